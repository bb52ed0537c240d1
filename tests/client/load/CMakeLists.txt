deformd_test(load_test
  SOURCES logic_test.cc program_test.cc
  LINK deformd::files deformd::load deformd::process deformd::rpc deformd::workloads)
add_dependencies(load_test deformd deformd-load)
