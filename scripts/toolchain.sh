# shellcheck shell=bash
# Installs the toolchain and drives CMake. Source it from the repository's root.

BUILD_DIR=${DEFORMD_BUILD_DIR:-build}
CMAKE_OPTIONS=()
readonly MICROMAMBA_RELEASE=2.9.0-0
readonly MICROMAMBA_SHA256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

step() { printf '==> %s\n' "$*" >&2; }

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# Prints the path of a conda-compatible installer, fetching micromamba if there is none.
find_installer() {
  command -v micromamba || command -v mamba || command -v conda || fetch_micromamba
}

fetch_micromamba() {
  local program=$PWD/.env-installer/micromamba
  local releases=https://github.com/mamba-org/micromamba-releases/releases
  if [[ ! -x $program ]]; then
    step "Fetching micromamba $MICROMAMBA_RELEASE"
    curl --fail --location --progress-bar --create-dirs --output "$program" \
      "$releases/download/$MICROMAMBA_RELEASE/micromamba-linux-64" ||
      fail "could not download micromamba; put micromamba, mamba or conda on the PATH"
    sha256sum --check --status <<<"$MICROMAMBA_SHA256  $program" ||
      fail "the downloaded micromamba does not match its checksum"
    chmod +x "$program"
  fi
  echo "$program"
}

# Makes the folder $2 hold the environment that the file $1 describes.
install_environment() {
  local spec=$1 prefix installer
  prefix=$(readlink -f "$2")
  cmp --silent "$spec" "$prefix/.installed.yml" && return
  [[ $(uname -sm) == "Linux x86_64" ]] || fail "deformd builds on x86-64 Linux, not $(uname -sm)"
  installer=$(find_installer) || exit
  step "Installing $spec into $2 (once; about 2.5 GB)"
  rm -rf "$prefix"
  "$installer" env create --yes --prefix "$prefix" --file "$spec" >&2
  cp "$spec" "$prefix/.installed.yml"
}

use_toolchain() {
  install_environment environment.yml .env
  TOOLCHAIN=$(readlink -f .env)
  export PATH=$TOOLCHAIN/bin:$PATH
  export CCACHE_DIR=$TOOLCHAIN/ccache CCACHE_BASEDIR=$PWD
}

local_cuda_archs() {
  local archs
  archs=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
    awk '/^[0-9.]+$/ && $1 >= 7.5 { print ($1 == 9.0 ? "90a" : $1 * 10) "-real" }' |
    sort -u | paste -sd ';') || true
  echo "${archs:-90a-real}"
}

configure() {
  use_toolchain
  local archs=${DEFORMD_CUDA_ARCHS:-$(local_cuda_archs)}
  local compiler=$TOOLCHAIN/bin/x86_64-conda-linux-gnu-g++
  local options=(
    -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
    "-DCMAKE_PREFIX_PATH=$TOOLCHAIN" "-DCMAKE_CXX_COMPILER=$compiler"
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
    # One search path serves a program in a bundle and in the build folder.
    -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON
    "-DCMAKE_INSTALL_RPATH=\$ORIGIN/../lib;$TOOLCHAIN/lib;/usr/local/cuda/lib64"
    "-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath-link,$TOOLCHAIN/lib"
    "${CMAKE_OPTIONS[@]}"
  )
  if [[ $archs == none ]]; then
    options+=(-DDEFORMD_CUDA=OFF)
  else
    options+=(
      -DDEFORMD_CUDA=ON "-DCMAKE_CUDA_ARCHITECTURES=$archs"
      "-DCMAKE_CUDA_COMPILER=$TOOLCHAIN/bin/nvcc" "-DCMAKE_CUDA_HOST_COMPILER=$compiler"
      -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache
    )
  fi
  cmp --silent - "$BUILD_DIR/options" <<<"${options[*]}" && return
  step "Configuring $BUILD_DIR (CUDA architectures: $archs)"
  # An activated conda environment exports flags that point at its own libraries.
  env -u CXXFLAGS -u CUDAFLAGS -u LDFLAGS \
    cmake --fresh --log-level=WARNING -S . -B "$BUILD_DIR" "${options[@]}" >&2
  echo "${options[*]}" >"$BUILD_DIR/options"
}

build() {
  configure
  step "Building $*"
  cmake --build "$BUILD_DIR" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@" >&2
}
