#!/usr/bin/env bash
# Builds Pumice for another system, in build-SYSTEM. Run it through ./dev exec. It needs apt.
#   cross.sh SYSTEM build [-DOPTION...] [TARGET...]  the library, the command and the examples
#   cross.sh SYSTEM run PROGRAM ARG...               one of them, or a program by its path
#   cross.sh SYSTEM install                          only fetches the compiler
# SYSTEM is aarch64, which runs under qemu-user, windows, which runs under Wine, or macos.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
system=${1-} verb=${2-}
if [[ ! $system =~ ^(aarch64|windows|macos)$ || ! $verb =~ ^(install|build|run)$ ]]; then
  sed -n '2,6s/^# //p' "$0" >&2 && exit 2
fi
shift 2
build=$root/build-$system
source "$root/scripts/environment.sh"
source "$root/scripts/debian.sh"
# It defines install_SYSTEM and run_program, and may add to settings.
settings=(-DPUMICE_PYTHON=OFF -DPUMICE_FETCH=OFF -DCMAKE_COMPILE_WARNING_AS_ERROR=ON)
source "$root/scripts/cross/$system.sh"

# The libraries are built from Debian's sources, which are also about the oldest that Pumice takes.
declare -A source_packages=([FMT]=fmtlib [GLSLANG]=glslang [GTEST]=googletest
  [LIBDEFLATE]=libdeflate [PCRE2]=pcre2 [UTF8PROC]=utf8proc)
# Named through .env, they have one relative path in every checkout, as ccache needs.
sources=$root/.env/sources

fetch_sources() {
  open_debian "$sources/apt" amd64 deb-src:trixie
  local package
  for package in "${source_packages[@]}"; do unpack_source "$sources/$package" "$package"; done
  close_debian
}

# Packages of headers alone are the host's. They stand apart from its other headers, which are Linux's.
link_headers() {
  local package=$1 header
  mkdir -p "$sources/$package/include"
  for header in "${@:3}"; do ln -sfn "../../../include/$header" "$sources/$package/include/"; done
  # CMake installs the licences that it finds beside a source.
  local unpacked
  unpacked=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$prefix/conda-meta/$2"-[0-9]*.json)
  cp -r "$unpacked"/info/licenses/* "$sources/$package" 2>/dev/null || true
  settings+=("-DFETCHCONTENT_SOURCE_DIR_$package=$sources/$package")
}

name_sources() {
  local package
  for package in "${!source_packages[@]}"; do
    settings+=("-DFETCHCONTENT_SOURCE_DIR_$package=$sources/${source_packages[$package]}")
  done
  link_headers CLI11 cli11 CLI
  link_headers FLATBUFFERS flatbuffers flatbuffers
  link_headers NLOHMANN_JSON nlohmann_json nlohmann
  link_headers VULKANHEADERS libvulkan-headers vulkan vk_video
  link_headers VULKANMEMORYALLOCATOR vulkan-memory-allocator vma/vk_mem_alloc.h
  # Debian's utf8proc asks for a CMake older than today's supports.
  settings+=(-DFLATC="$prefix/bin/flatc" -DCMAKE_POLICY_VERSION_MINIMUM=3.5)
}

build_targets() {
  when_changed fetch_sources scripts/debian.sh
  name_sources
  while [[ ${1-} == -D* ]]; do settings+=("$1") && shift; done
  cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING -Wno-deprecated \
    -DCMAKE_TOOLCHAIN_FILE="$root/cmake/toolchains/$system.cmake" \
    -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache -DPUMICE_{GLSLANG,TOKENIZER}=ON "${settings[@]}"
  cmake --build "$build" --parallel "$(nproc)" --target "${@:-all}" -- -k 0
}

when_changed "install_$system" "scripts/cross/$system.sh"
case $verb in
  build) build_targets "$@" ;;
  run) run_program "$@" ;;
esac
