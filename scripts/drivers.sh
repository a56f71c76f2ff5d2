#!/usr/bin/env bash
# Fetches other GPUs' drivers from Debian into .env/drivers, and installs nothing on the system.
#   mesa/         Mesa's Vulkan drivers with all that they load, glibc included, and its drm-shims,
#                 which stand in for the kernel so that shaders compile without the hardware
#   swiftshader/  Google's driver for the CPU
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
source "$root/scripts/environment.sh"
source "$root/scripts/debian.sh"
drivers=$prefix/drivers
work=$drivers/work
mesa_suite=trixie-backports
# SwiftShader is loaded into the tests' own process, so it must do with an old glibc.
swiftshader_suite=bookworm

fetch_mesa() {
  unpack_with_dependencies "$drivers/mesa" -t $mesa_suite mesa-vulkan-drivers mesa-drm-shim
}

fetch_swiftshader() {
  private_apt download chromium-common/$swiftshader_suite
  mkdir -p "$drivers/swiftshader"
  dpkg-deb --fsys-tarfile chromium-common_*.deb |
    tar -x -C "$drivers/swiftshader" --transform 's|.*/||' --wildcards '*vk_swiftshader*'
}

# Debian ships every shim but this one.
build_intel_shim() {
  local tools=$work/tools shim=src/intel/tools/libintel_noop_drm_shim.so
  unpack_source source mesa/$mesa_suite
  # The shim must replace stat, which is a function of that name only from glibc 2.33 on.
  "$root/scripts/conda.sh" "$tools" gxx_linux-64=14 'sysroot_linux-64>=2.34' python=3.12 meson mako \
    pyyaml packaging pkg-config libdrm expat zlib bison flex
  export PATH=$tools/bin:$prefix/bin:/usr/bin:/bin
  export CC=$tools/bin/x86_64-conda-linux-gnu-gcc CXX=$tools/bin/x86_64-conda-linux-gnu-g++
  rm -rf build
  meson setup build source --buildtype=plain --auto-features=disabled -Dtools=drm-shim,intel \
    -Dgallium-drivers= -Dvulkan-drivers= -Dplatforms= -Dopengl=false -Dglx=disabled \
    -Dexpat=enabled -Dzlib=enabled -Dbuild-tests=false >build.log || { cat build.log && exit 1; }
  ninja -C build -j "$(nproc)" $shim >>build.log || { tail -40 build.log && exit 1; }
  patchelf --remove-rpath --output "$drivers/mesa/usr/lib/x86_64-linux-gnu/${shim##*/}" build/$shim
}

fetch_all() {
  local step
  for step in fetch_mesa fetch_swiftshader build_intel_shim; do
    [[ ! -e $drivers/$step.done ]] || continue
    echo "Setting up .env/drivers: ${step//_/ }"
    open_debian "$work" amd64 deb:{${mesa_suite%-backports},$mesa_suite,$swiftshader_suite} \
      deb-src:$mesa_suite
    ($step)
    touch "$drivers/$step.done"
  done
  cd "$root" && rm -rf "$work"
}

locked drivers fetch_all
