#!/usr/bin/env bash
# Time the standard step with htsr-npu and with TRL. Arguments go to standard_step.py.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source launch/lib/python.sh

make_venv "$PWD/.venv" --constraints launch/constraints/cpu.txt --editable '.[cpu]'
# verl cannot build a model in an environment that has this TRL.
make_venv "$PWD/.venv-trl" --constraints launch/constraints/cpu.txt \
  trl==1.20.0 torch torchvision transformers peft num2words pillow
exec .venv/bin/python benchmarks/standard_step.py --trl-python .venv-trl/bin/python "$@"
