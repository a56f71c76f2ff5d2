# Zig's Clang with its headers for macOS, and LLVM's linker and C++ library, in .env/macos. Apple's
# own SDK may be used only on a Mac.
macos=$prefix/macos
settings+=(-DCMAKE_BUILD_TYPE=Debug -DCMAKE_{C,CXX}_FLAGS_DEBUG=)

install_macos() {
  "$root/scripts/conda.sh" "$macos/tools" lld=22 llvm-tools=22
  CONDA_SUBDIR=osx-arm64 CONDA_OVERRIDE_OSX=13.0 "$root/scripts/conda.sh" "$macos/target" libcxx=22
  rm -rf "$macos/zig"
  "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore \
    --target "$macos/zig" ziglang==0.14.1
  local zig=$macos/zig/ziglang usr=$macos/sysroot/usr
  rm -rf "$macos/sysroot"
  mkdir -p "$macos/bin" "$usr/lib" "$usr/include/c++/v1"
  cp -r "$zig"/lib/libc/include/any-macos-any/* "$usr/include"
  cp -r "$zig"/lib/libcxx{,abi}/include/* "$usr/include/c++/v1"
  cp "$zig/lib/libc/darwin/libSystem.tbd" "$macos"/target/lib/libc++.dylib "$usr/lib"
  ln -s libSystem.tbd "$usr/lib/libm.tbd"
  local driver
  for driver in clang:gcc clang++:g++; do
    printf '#!/bin/sh\nexec "%s" clang --driver-mode=%s -resource-dir "%s" "$@"\n' \
      "$zig/zig" "${driver#*:}" "$zig/lib" >"$macos/bin/${driver%:*}"
    chmod +x "$macos/bin/${driver%:*}"
  done
}

install_spirv_cross() {
  open_debian "$macos/spirv-cross/apt" amd64 deb:trixie
  unpack_with_dependencies "$macos/spirv-cross" spirv-cross
  close_debian
  use_own_glibc "$macos/spirv-cross" usr/bin/spirv-cross
}

# Only what MoltenVK translates shaders with can run here.
run_program() {
  [[ $1 == spirv-cross ]] || { echo "Nothing built for macOS can run here" >&2 && exit 2; }
  when_changed install_spirv_cross scripts/debian.sh
  exec "$macos/spirv-cross/usr/bin/spirv-cross" "${@:2}"
}
