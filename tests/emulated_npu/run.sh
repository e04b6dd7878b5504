#!/usr/bin/env bash
# Run a command on a machine that seems to be an Ascend A3 node. README.md beside this file lists the variables.
#
#   bash tests/emulated_npu/run.sh COMMAND...
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source "$here/../../launch/lib/python.sh"

if (($# == 0)); then
  echo "usage: bash tests/emulated_npu/run.sh COMMAND..." >&2
  exit 2
fi
(find_python 2>/dev/null) || bash "$LAUNCH_DIR/install.sh" cpu --dev >&2
find_python
HTSR_PYTHON=$(command -v "$HTSR_PYTHON")
build=$("$HTSR_PYTHON" "$here/build.py")

PATH=$here/bin:$(dirname "$HTSR_PYTHON"):$PATH
export HTSR_PYTHON PATH PYTHONPATH=$build/site${PYTHONPATH:+:$PYTHONPATH}
export HTSR_ASCEND_ROOT=$build/Ascend HTSR_MACHINE_SETTINGS=$here/small_machine.sh
export EMU_NPU_DIES=${EMU_NPU_DIES:-2}
export DEVICES_PER_NODE=${DEVICES_PER_NODE:-$EMU_NPU_DIES}
# The real torch_npu needs a CPU build of torch. This one works beside any.
export HTSR_WAIVE=torch-build${HTSR_WAIVE:+,$HTSR_WAIVE}
# Each die is one thread. More would spin on each other.
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
if [[ -n ${EMU_NPU_LOG:-} ]]; then
  mkdir -p "$EMU_NPU_LOG"
  EMU_NPU_LOG=$(cd "$EMU_NPU_LOG" && pwd)
fi
if [[ ${EMU_NPU_UNSOURCED:-0} == 0 ]]; then
  source "$HTSR_ASCEND_ROOT/ascend-toolkit/set_env.sh"
  source "$HTSR_ASCEND_ROOT/nnal/atb/set_env.sh"
fi
exec "$@"
