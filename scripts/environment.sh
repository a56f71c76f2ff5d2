# Creates, updates and activates the environment in .env. The sourcing script sets root and build.

# .env may be a link to an environment that several checkouts share.
mkdir -p "$root/.env/"
prefix=$(cd "$root/.env" && pwd -P)
state=$prefix/var/pumice
lavapipe=$prefix/share/vulkan/icd.d/lvp_icd.$(uname -m).json

# locked NAME CMD...: runs CMD in one at a time of the checkouts that share the environment.
locked() {
  local name=$1
  shift
  (
    mkdir -p "$state"
    exec 9>>"$state/$name.lock"
    flock 9
    "$@" 9>&-
  )
}

# when_changed INSTALLER FILE...: runs INSTALLER unless it has already run for these contents.
when_changed() {
  local stamp
  stamp=$state/$1-$(cd "$root" && cat "${@:2}" | sha256sum | cut -c1-16)
  [[ -e $stamp ]] || locked setup install_and_stamp "$1" "$stamp"
}

install_and_stamp() {
  [[ ! -e $2 ]] || return 0
  "$1"
  touch "$2"
}

install_conda_packages() {
  echo "Installing the packages of environment.yml into .env; the first time, this takes some minutes"
  local specs
  mapfile -t specs < <(sed -n '/^dependencies:/,$s/^  - //p' "$root/environment.yml")
  "$root/scripts/conda.sh" "$prefix" "${specs[@]}"
}

install_pip_packages() {
  echo "Installing the packages of requirements-dev.txt into .env"
  local pip=("$prefix/bin/python" -m pip install --quiet --root-user-action=ignore --no-warn-conflicts)
  # Held at the CPU build that is installed: PyPI's would bring gigabytes of CUDA.
  "$prefix/bin/python" -m pip list --format=freeze | grep -E '^torch(vision)?==' >"$state/torch.txt"
  "${pip[@]}" --constraint "$state/torch.txt" -r "$root/requirements-dev.txt"
  # ExecuTorch installs a flatc of its own, too old for the FlatBuffers headers.
  cp "$prefix/bin/flatc" "$state/flatc"
  "${pip[@]}" --no-deps -r "$root/requirements-no-deps.txt"
  mv "$state/flatc" "$prefix/bin/flatc"
}

set_up_environment() {
  when_changed install_conda_packages environment.yml
  when_changed install_pip_packages requirements-dev.txt requirements-no-deps.txt
}

activate_environment() {
  export PATH=$build/bin:$prefix/bin:$PATH
  export PYTHONPATH=$build/python${PYTHONPATH:+:$PYTHONPATH} PYTHONNOUSERSITE=1
  export CC=$prefix/bin/$(uname -m)-conda-linux-gnu-gcc
  export CXX=$prefix/bin/$(uname -m)-conda-linux-gnu-g++
  # Relative paths let checkouts in different folders share compiled objects.
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CCACHE_SLOPPINESS=pch_defines,time_macros
  export CCACHE_COMPILERCHECK='%compiler% -dumpmachine; %compiler% -dumpversion'
  # Beside the system's drivers, not in place of them.
  export VK_ADD_DRIVER_FILES=$lavapipe${VK_ADD_DRIVER_FILES:+:$VK_ADD_DRIVER_FILES}
  export VK_ADD_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d
}
