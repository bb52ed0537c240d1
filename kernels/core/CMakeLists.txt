deformd_library(core
  SOURCES attribute.cc digest.cc dtype.cc host_tensor.cc schema.cc tensor_spec.cc tolerance.cc
    version.cc
  PUBLIC absl::inlined_vector absl::span absl::status_macros absl::statusor absl::strings hwy::hwy
  PRIVATE OpenSSL::Crypto)
set_property(SOURCE version.cc PROPERTY COMPILE_DEFINITIONS DEFORMD_VERSION="${PROJECT_VERSION}")
