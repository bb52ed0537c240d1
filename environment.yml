# Compilers and libraries. ./dev creates this in .env/ and recreates it when the file changes.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=14
  - sysroot_linux-64=2.34
  - cmake=4
  - ninja=1
  - ccache=4
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-cuobjdump
  - cuda-nvdisasm
  - libcublas-dev
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil=20260526
  - prometheus-cpp=1.3
  - libhwy=1.4
  - onednn=3.13=omp_*
  - openssl=3
  - cli11=2
  - nlohmann_json=3
  - gtest=1.17
  - gmock=1.17
