# What the tests need of Python, and the stock clients that they drive.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - numpy=2
  - pillow=12
  - pytest=9
  - pytorch=2.13=cpu_generic*
  - torchvision=0.28=cpu*
  - patchelf
  - grpcurl=1
  - jq=1
  # perf_analyzer needs a newer C library than many hosts have, so it runs on this one.
  - sysroot_linux-64=2.39
  - pip
  - pip:
      - nanobind==3.*
      - nanobind-backend
      - safetensors==0.*
      - tritonclient[grpc]==2.76.*
      - types-grpcio
      - types-protobuf
