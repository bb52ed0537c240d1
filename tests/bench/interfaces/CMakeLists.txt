# Triton names a backend's file so, and supplies the functions that it calls.
add_library(triton_identity MODULE EXCLUDE_FROM_ALL triton_identity.cc)
