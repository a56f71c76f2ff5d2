#!/usr/bin/env bash
# Fetches other GPUs' drivers from Debian into .env/drivers, and installs nothing on the system.
#   mesa/         Mesa's Vulkan drivers with all that they load, glibc included, and its drm-shims,
#                 which stand in for the kernel so that shaders compile without the hardware
#   swiftshader/  Google's driver for the CPU
# It needs apt. The mirror is the system's own, or PUMICE_DEBIAN_MIRROR where that is not Debian.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
source "$root/scripts/environment.sh"
drivers=$prefix/drivers
work=$drivers/work
mesa_suite=trixie-backports
# SwiftShader is loaded into the tests' own process, so it must do with an old glibc.
swiftshader_suite=bookworm

find_mirror() {
  local ID VERSION_CODENAME
  source /etc/os-release
  [[ $ID == debian ]] || return 0
  apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/$VERSION_CODENAME/InRelease'.*|\1|p" | tail -1
}

# With no package marked as installed, apt fetches every dependency.
private_apt() {
  apt-get -qq -o Dir::State="$work/state" -o Dir::State::Status=/dev/null -o Dir::Cache="$work/cache" \
    -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o APT::Install-Recommends=0 "$@"
}

read_package_lists() {
  [[ ! -e $work/listed ]] || return 0
  local mirror=${PUMICE_DEBIAN_MIRROR:-$(find_mirror)}
  local signed='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
  if [[ -z $mirror ]]; then
    echo "Set PUMICE_DEBIAN_MIRROR to a mirror of Debian, and install debian-archive-keyring" >&2
    exit 1
  fi
  mkdir -p "$work/state/lists/partial" "$work/cache/archives/partial"
  {
    printf "deb $signed %s %s main\n" "$mirror" "${mesa_suite%-backports}" "$mirror" $mesa_suite \
      "$mirror" $swiftshader_suite
    echo "deb-src $signed $mirror $mesa_suite main"
  } >"$work/sources.list"
  private_apt update --error-on=any
  touch "$work/listed"
}

fetch_mesa() {
  private_apt install --yes --download-only -t $mesa_suite mesa-vulkan-drivers mesa-drm-shim
  local package
  for package in "$work"/cache/archives/*.deb; do dpkg-deb --extract "$package" "$drivers/mesa"; done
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
  private_apt source --download-only mesa/$mesa_suite
  mkdir -p source
  tar -xf mesa_*.orig.tar.?z -C source --strip-components 1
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
    read_package_lists
    (cd "$work" && $step)
    touch "$drivers/$step.done"
  done
  rm -rf "$work"
}

locked drivers fetch_all
