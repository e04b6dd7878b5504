#!/usr/bin/env bash
# Make .venv-ascend: the Ascend lock without the packages that need an NPU, for tests on the emulated device.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source launch/lib/python.sh

# As in the vendor's image.
python=$(bash tests/python.sh 3.12)
venv=$PWD/.venv-ascend
locks=(launch/locks/ascend.txt launch/locks/ascend-dev.txt)
# With its dependencies: on x86-64 the public build of torch needs CUDA's libraries, which the lock leaves out.
make_venv "$python" "$venv" --constraints "${locks[0]}" torch
grep -hvE '^(torch-npu|vllm|vllm-ascend|triton-ascend)==' "${locks[@]}" >"$venv/requirements.txt"
make_venv "$python" "$venv" --no-deps --requirements "$venv/requirements.txt" --editable .
"$venv/bin/htsr-npu" apply-patches >/dev/null
