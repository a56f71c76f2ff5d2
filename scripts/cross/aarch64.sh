# GCC's libraries and qemu-user from conda-forge, and Mesa for arm64 from Debian, in .env/aarch64.
# Programs run on lavapipe, or with PUMICE_MALI=1 on the driver of a Mali-G610 that executes nothing.
mesa=$prefix/aarch64/mesa
settings+=(-DCMAKE_BUILD_TYPE=MinSizeRel)

install_aarch64() {
  "$root/scripts/conda.sh" "$prefix/aarch64/tools" gxx_impl_linux-aarch64=14 \
    sysroot_linux-aarch64=2.28 qemu-execve-aarch64
}

install_arm_mesa() {
  echo "Setting up Mesa for arm64 in .env/aarch64" >&2
  open_debian "$mesa/apt" arm64 deb:trixie deb:trixie-backports
  unpack_with_dependencies "$mesa" -t trixie-backports mesa-vulkan-drivers mesa-drm-shim
  close_debian
  ln -sfn usr/lib "$mesa/lib"
}

run_program() {
  when_changed install_arm_mesa scripts/cross/aarch64.sh scripts/debian.sh
  local program=$1 libraries=$mesa/usr/lib/aarch64-linux-gnu driver=lvp variables=()
  [[ ! -e $build/bin/$1 ]] || program=$build/bin/$1
  if [[ ${PUMICE_MALI-} == 1 ]]; then
    driver=panfrost
    variables=(-E "LD_PRELOAD=$libraries/libpanfrost_noop_drm_shim.so" -E PAN_GPU_ID=a867
      -E PAN_I_WANT_A_BROKEN_VULKAN_DRIVER=1 -E MESA_SHADER_CACHE_DISABLE=true)
  fi
  # The validation layer is for x86-64.
  unset VK_ADD_DRIVER_FILES VK_ADD_LAYER_PATH PUMICE_VALIDATE
  VK_DRIVER_FILES=$(echo "$mesa/usr/share/vulkan/icd.d/$driver"_icd*.json)
  export VK_DRIVER_FILES
  # Later processors have pointer authentication, which is slow to emulate.
  exec "$prefix/aarch64/tools/bin/qemu-execve-aarch64" -cpu cortex-a76 -L "$mesa" \
    -E LD_LIBRARY_PATH="$libraries:$build/lib" "${variables[@]}" "$program" "${@:2}"
}
