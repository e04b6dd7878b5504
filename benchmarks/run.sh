#!/usr/bin/env bash
# Time the standard step with htsr-npu, stock verl and TRL. Arguments go to benchmarks.speed.standard_step.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source launch/lib/python.sh

bash launch/install.sh cpu
# The peer has an environment of its own, so that neither changes the other.
make_venv .venv/bin/python "$PWD/.venv-trl" --constraints launch/constraints/cpu.txt \
  trl==1.21.0 torch torchvision transformers peft num2words pillow
exec .venv/bin/python -m benchmarks.speed.standard_step --trl-python .venv-trl/bin/python "$@"
