#!/usr/bin/env bash
# Run a command where verl's Megatron engine works on CPU ranks. README.md beside this file says what stands in for what.
#
#   bash tests/megatron_on_cpu/run.sh COMMAND...
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source "$here/../../launch/lib/python.sh"

if (($# == 0)); then
  echo "usage: bash tests/megatron_on_cpu/run.sh COMMAND..." >&2
  exit 2
fi
(find_python 2>/dev/null) || bash "$LAUNCH_DIR/install.sh" cpu --dev >&2
find_python
HTSR_PYTHON=$(command -v "$HTSR_PYTHON")
PATH=$(dirname "$HTSR_PYTHON"):$PATH

# Apart from the environment, where verl would import it in every other run too.
lock=$LAUNCH_DIR/locks/megatron.txt
packages=$REPOSITORY/.cache/megatron-$({ "$HTSR_PYTHON" --version && cat "$lock"; } | cksum | cut -d' ' -f1)
mkdir -p "$REPOSITORY/.cache"
(
  flock 9
  [[ -f $packages/installed ]] ||
    timeout 600 uv pip install --quiet --python "$HTSR_PYTHON" --compile-bytecode --no-deps --target "$packages" -r "$lock"
  touch "$packages/installed"
) 9>"$packages.lock" >&2

export HTSR_PYTHON PATH PYTHONPATH=$here/site:$packages${PYTHONPATH:+:$PYTHONPATH}
export HTSR_DEVICE=cpu VERL_PLATFORM=cpu HTSR_WAIVE=strategy${HTSR_WAIVE:+,$HTSR_WAIVE}
export VERL_USE_EXTERNAL_MODULES=htsr_npu.verl_ext.plugin,megatron_on_cpu${VERL_USE_EXTERNAL_MODULES:+,$VERL_USE_EXTERNAL_MODULES}
# Megatron would compile its small functions on each rank. A rank is one thread, since more would spin on each other.
export TORCHDYNAMO_DISABLE=1 OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
exec "$@"
