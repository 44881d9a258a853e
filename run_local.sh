#!/usr/bin/env bash
# ./run_local.sh              sets up .venv, and runs the example
# ./run_local.sh test [...]   runs the tests; further arguments go to pytest
# ./run_local.sh gpu          runs every CUDA test, and the kernel's benchmark
# ./run_local.sh run ...      and `prompts ...`: rollsift itself
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
venv=$root/.venv

find_python() {
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "run_local.sh: rollsift needs Python 3.11 or later. PYTHON=/path/to/python names one." >&2
  return 1
}

set_up() {
  local wanted python
  wanted=$({ echo "$root"; cat "$root"/{setup.py,requirements.txt,requirements-dev.txt}; } | cksum)
  [ "$(cat "$venv/installed" 2>/dev/null)" = "$wanted" ] && return
  echo "Setting up $venv. The first time, torch is a download of about 3 GB." >&2
  if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    python=$(find_python)
    "$python" -m venv --clear "$venv" >&2
  fi
  # uv links every environment to one cache. pip is the way out where only pip knows the mirror.
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv >&2
  "$venv/bin/uv" pip install --quiet --compile-bytecode --python "$venv" -e "${root}[dev]" >&2 ||
    "$venv/bin/python" -m pip install --quiet -e "${root}[dev]" >&2
  echo "$wanted" >"$venv/installed"
}

set_up
case "${1-}" in
  "")
    cd "$root"
    exec "$venv/bin/rollsift" run --config examples/job.yaml --output out/example --overwrite
    ;;
  test)
    cd "$root"
    # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile these again.
    "$venv/bin/python" -m compileall -q rollsift pipelines transforms
    exec "$venv/bin/python" -m pytest --numprocesses 2 "${@:2}"
    ;;
  gpu)
    cd "$root"
    "$venv/bin/python" -c 'import sys, torch; torch.cuda.is_available() or sys.exit(
      f"run_local.sh: torch {torch.__version__} finds no GPU here, so nothing was run.")'
    "$venv/bin/python" -m pytest -m cuda
    exec "$venv/bin/python" -m benchmarks.kernel
    ;;
  *) exec "$venv/bin/rollsift" "$@" ;;
esac
