#!/usr/bin/env bash
# Builds the workers' image with the Python and the Beam of the active environment, which must be
# the one that launches the jobs. Further arguments go to `docker build`.
set -euo pipefail
image=${1:?usage: deploy/build.sh IMAGE [--build-arg PACKAGES=...]}
root=$(dirname "${BASH_SOURCE[0]}")/..
wheels=$(mktemp -d)
trap 'rm -r "$wheels"' EXIT

version=$(python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
beam=$(python -c 'from importlib.metadata import version; print(version("apache-beam"))')
uv build --quiet --out-dir "$wheels" "$root"
docker build --file "$root/deploy/Dockerfile" --tag "$image" \
  --build-arg "PYTHON=$version" --build-arg "BEAM=$beam" "${@:2}" "$wheels"
