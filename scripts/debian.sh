# Fetches from Debian through an apt of its own, which installs nothing on the system. The mirror is
# the system's, or PUMICE_DEBIAN_MIRROR where that is not Debian.

find_mirror() {
  local ID VERSION_CODENAME
  source /etc/os-release
  [[ $ID == debian ]] || return 0
  apt-get update --print-uris | sed -n "s|^'\(.*\)/dists/$VERSION_CODENAME/InRelease'.*|\1|p" | tail -1
}

# With no package marked as installed, apt fetches every dependency.
private_apt() {
  apt-get -qq -o Dir::State="$apt_folder/state" -o Dir::State::Status=/dev/null \
    -o Dir::Cache="$apt_folder/cache" -o Dir::Etc::SourceList="$apt_folder/sources.list" \
    -o Dir::Etc::SourceParts=/dev/null -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" \
    -o APT::Install-Recommends=0 -o APT::Architecture="$apt_architecture" \
    -o APT::Architectures="$apt_architecture" "$@"
}

# open_debian FOLDER ARCHITECTURE TYPE:SUITE...: reads lists, such as deb:trixie or deb-src:trixie,
# into a scratch folder, and enters that.
open_debian() {
  apt_folder=$1 apt_architecture=$2
  local mirror=${PUMICE_DEBIAN_MIRROR:-$(find_mirror)} list
  if [[ -z $mirror ]]; then
    echo "Set PUMICE_DEBIAN_MIRROR to a mirror of Debian, and install debian-archive-keyring" >&2
    exit 1
  fi
  mkdir -p "$apt_folder/state/lists/partial" "$apt_folder/cache/archives/partial"
  cd "$apt_folder"
  for list in "${@:3}"; do
    echo "${list%:*} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${list#*:} main"
  done >sources.list
  private_apt update --error-on=any
}

close_debian() { cd "$root" && rm -rf "$apt_folder"; }

unpack_downloads() {
  local package
  mkdir -p "$1"
  for package in $(find . -name '*.deb'); do
    dpkg-deb --extract "$package" "$1"
    rm "$package"
  done
}

# unpack_packages FOLDER PACKAGE...: these alone.
unpack_packages() {
  private_apt download "${@:2}"
  unpack_downloads "$1"
}

# unpack_with_dependencies FOLDER ARG...: with all that they load, glibc included.
unpack_with_dependencies() {
  private_apt install --yes --download-only "${@:2}"
  unpack_downloads "$1"
}

# unpack_source FOLDER PACKAGE[/SUITE]: the authors' own, without Debian's patches.
unpack_source() {
  private_apt source --download-only "$2" >/dev/null
  rm -rf "$1"
  mkdir -p "$1"
  tar -xf "${2%/*}"_*.orig.tar.?z -C "$1" --strip-components 1
}

# use_own_glibc FOLDER PROGRAM...: has unpacked programs start with the libraries unpacked there.
use_own_glibc() {
  local libraries=$1/usr/lib/x86_64-linux-gnu program
  for program in "${@:2}"; do
    "$prefix/bin/patchelf" --set-interpreter "$libraries/ld-linux-x86-64.so.2" "$1/$program"
    "$prefix/bin/patchelf" --force-rpath --set-rpath "$libraries" "$1/$program"
  done
}
