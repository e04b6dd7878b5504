# shellcheck shell=bash
# Find the Python that has htsr-npu, or set one up.

LAUNCH_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
REPOSITORY=$(dirname "$LAUNCH_DIR")

# HTSR_PYTHON wins, then the active environment, then the repository's .venv.
find_python() {
  local candidate
  [[ -n ${HTSR_PYTHON:-} ]] && return
  for candidate in python3 "$REPOSITORY/.venv/bin/python"; do
    if "$candidate" -c 'from importlib.metadata import version; version("htsr-npu")' 2>/dev/null; then
      HTSR_PYTHON=$candidate
      return
    fi
  done
  echo "error: no Python here has htsr-npu. Activate its environment, or run: bash '$LAUNCH_DIR/install.sh' ascend|cuda|cpu" >&2
  exit 1
}

install_stack() {
  local python
  python=$(supported_python)
  "$python" -c 'import sys; sys.path.insert(0, sys.argv.pop(1)); from htsr_npu.stack.install.installer import main; main()' \
    "$REPOSITORY" "$@"
}

# make_venv PYTHON FOLDER UV_INSTALL_ARGUMENT...: for the tests' and benchmarks' other environments.
# It does nothing if neither they nor our requirements have changed.
make_venv() {
  local python=$1 venv=$2 stamp
  shift 2
  [[ -x $venv/bin/python && $(version_of "$venv/bin/python") == "$(version_of "$python")" ]] ||
    "$python" -m venv --clear "$venv"
  stamp=$({ echo "$*"; cat "$REPOSITORY/pyproject.toml" "$LAUNCH_DIR"/{constraints,locks}/*; } | cksum)
  grep -qxF "$stamp" "$venv/installed" 2>/dev/null && return
  echo "Installing into $venv (about 6 GB)" >&2
  [[ -x $venv/bin/uv ]] || "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv
  # Without compiled bytecode, each of Ray's processes may compile torch anew.
  (cd "$REPOSITORY" && "$venv/bin/uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode "$@")
  echo "$stamp" >>"$venv/installed"
}

# Such as 3.12, or nothing if that Python does not run.
version_of() {
  "$1" -c 'import sysconfig; print(sysconfig.get_python_version())' 2>/dev/null || true
}

supported_python() {
  local candidate
  for candidate in python3 python3.12 python3.11 python3.10; do
    if "$candidate" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 13))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "error: htsr-npu needs Python 3.10, 3.11 or 3.12, and none is on PATH." >&2
  return 1
}
