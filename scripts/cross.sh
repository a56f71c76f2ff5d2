#!/usr/bin/env bash
# Builds Pumice without glslang for aarch64 Linux, in build-aarch64. Run it through ./dev exec.
#   cross.sh                 builds the library, the command, the examples and the C++ tests
#   cross.sh PROGRAM ARG...  runs one of them under qemu-user, as in `cross.sh pumice --version`
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
build=$root/build-aarch64
source "$root/scripts/environment.sh"
tools=$root/.env/aarch64/tools
target=$root/.env/aarch64/target

configure() {
  cmake -G Ninja --log-level=WARNING --toolchain "$root/cmake/aarch64.cmake" \
    -DCMAKE_BUILD_TYPE=MinSizeRel -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@"
}

# The host's headers may be found first, so the target's library must be of the same version.
as_on_host() {
  local record
  record=$(basename "$prefix/conda-meta/$1"-[0-9]*.json)
  record=${record%-*}
  echo "$1=${record##*-}"
}

install_cross_tools() {
  "$root/scripts/conda.sh" "$tools" gxx_impl_linux-aarch64=14 sysroot_linux-aarch64=2.28 \
    qemu-execve-aarch64
  CONDA_SUBDIR=linux-aarch64 "$root/scripts/conda.sh" "$target" "$(as_on_host fmt)" \
    "$(as_on_host libdeflate)" "$(as_on_host pcre2)" "$(as_on_host libutf8proc)"
  # Debian's googletest package puts its source here.
  if [[ -d /usr/src/googletest ]]; then
    configure -S /usr/src/googletest -B "$build/googletest" -DCMAKE_INSTALL_PREFIX="$target" \
      -DCMAKE_BUILD_TYPE=None -DCMAKE_INSTALL_MESSAGE=NEVER
    cmake --build "$build/googletest" --target install
  else
    CONDA_SUBDIR=linux-aarch64 "$root/scripts/conda.sh" "$target" "$(as_on_host gtest)"
  fi
}

if (($# > 0)); then
  exec "$tools/bin/qemu-execve-aarch64" -L "$tools/aarch64-conda-linux-gnu/sysroot" \
    -E LD_LIBRARY_PATH="$target/lib" "$build/bin/$1" "${@:2}"
fi

when_changed install_cross_tools scripts/cross.sh environment.yml
configure -S "$root" -B "$build" -DPUMICE_GLSLANG=OFF -DPUMICE_PYTHON=OFF \
  -DCMAKE_COMPILE_WARNING_AS_ERROR=ON
cmake --build "$build" --target all pumice_tests --parallel "$(nproc)"
