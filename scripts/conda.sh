#!/usr/bin/env bash
# conda.sh PREFIX SPEC...: installs packages from conda-forge into a folder, with whichever client
# there is. CONDA_SUBDIR, as in linux-aarch64, takes those of another platform.
set -euo pipefail

prefix=$1
shift
# An empty history makes the folder an environment, so that one command creates and updates it.
mkdir -p "$prefix/conda-meta"
touch "$prefix/conda-meta/history"

for tool in micromamba mamba conda; do
  if command -v $tool >/dev/null; then
    # With --quiet, micromamba would not say why it fails.
    log=$($tool install --yes --prefix "$prefix" --override-channels -c conda-forge "$@" 2>&1) && exit
    echo "$log" >&2
    exit 1
  fi
done

if ! python3 -c "import rattler" 2>/dev/null; then
  export PYTHONPATH=$prefix/var/pumice/rattler
  if ! PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --upgrade --target "$PYTHONPATH" py-rattler; then
    echo "Install micromamba, mamba, conda or a python3 with pip: see https://mamba.readthedocs.io" >&2
    exit 1
  fi
fi
exec python3 "$(dirname "$0")/create_environment.py" "$prefix" "$@"
