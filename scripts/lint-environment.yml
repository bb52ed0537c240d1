# Linters, apart from the toolchain so that a first build does not wait for them.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22.1.0
  - clangxx=22.1.0
  - cuda-version=13.0
  - libcurand-dev # clang's CUDA wrapper includes one of its headers
  - shellcheck
  - buf=1
  - python=3.12
  - numpy=2
  - ruff
  - mypy
