# Each pytest suite, in tests/NAME, runs as the program NAME_test.
foreach(suite IN ITEMS docs dropins inference lifecycle packages python security)
  configure_file(${PROJECT_SOURCE_DIR}/scripts/pytest-suite ${PROJECT_BINARY_DIR}/bin/${suite}_test
    COPYONLY)
  add_custom_target(${suite}_test)
endforeach()

# A bundle has those that need nothing of the toolchain, laid out as they are here.
set(root share/deformd/python)
install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/inference_test ${PROJECT_BINARY_DIR}/bin/python_test
  TYPE BIN COMPONENT tests)
install(FILES ${PROJECT_SOURCE_DIR}/pyproject.toml DESTINATION ${root} COMPONENT tests)
foreach(folder IN ITEMS client/python examples tests/inference tests/python)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder}/ DESTINATION ${root}/${folder} COMPONENT tests
    PATTERN __pycache__ EXCLUDE)
endforeach()
