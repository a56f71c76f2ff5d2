# MinGW from conda-forge, and Wine from Debian, in .env/windows. Wine 10 is the first whose Vulkan
# needs no display.
wine=$prefix/windows/wine

install_windows() { "$root/scripts/conda.sh" "$prefix/windows/tools" gxx_impl_win-64=14; }

install_wine() {
  echo "Setting up Wine in .env/windows" >&2
  open_debian "$wine/apt" amd64 deb:trixie
  # Wine's other dependencies are for sound, video and windows.
  unpack_packages "$wine" wine64 libwine libz-mingw-w64 libc6 libgcc-s1 libunwind8 liblzma5
  close_debian
  use_own_glibc "$wine" usr/lib/wine/wine64 usr/lib/wine/wineserver64
  # Debian's Wine is made to lie in /usr, and finds these nowhere else.
  ln -sfn wineserver64 "$wine/usr/lib/wine/wineserver"
  ln -sfn . "$wine/usr/share/wine/wine"
  ln -sfn "$prefix/lib/libvulkan.so.1" "$wine/usr/lib/x86_64-linux-gnu/"
  rm -rf "$WINEPREFIX"
  mkdir -p "$WINEPREFIX/drive_c/windows/system32"
  cp "$wine/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$WINEPREFIX/drive_c/windows/system32"
  "$wine/usr/lib/wine/wine64" wineboot --init &>/dev/null
  "$wine/usr/lib/wine/wineserver" --wait
}

run_program() {
  # Wine reads the names of files by the locale. Its debugger would wait for ever after a crash.
  export WINEPREFIX=$prefix/windows/home LC_ALL=C.UTF-8 WINEDEBUG=${WINEDEBUG:--all}
  export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe,winemenubuilder.exe='
  when_changed install_wine scripts/cross/windows.sh scripts/debian.sh
  local program=$1
  [[ ! -e $build/bin/$1.exe ]] || program=$build/bin/$1.exe
  exec "$wine/usr/lib/wine/wine64" "$program" "${@:2}"
}
