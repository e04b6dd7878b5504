"""The example's four files go from EasyR1's form to an adapter, on emulated Ascend dies."""

import json

import pytest

from harness import EMULATED, LOOPBACK, ROOT, UNVALIDATED, htsr, run, script, steps_of
from htsr_npu.runs import metrics

pytestmark = [pytest.mark.launch, pytest.mark.slow]


def test_two_steps_with_grpo_a3_give_an_adapter_for_peft_and_vllm(smolvlm, vllm_environment, tmp_path):
    task, folder = tmp_path / "my task", tmp_path / "run"
    # A step takes minutes on dies that are two CPU cores, so it has fewer questions and no warm-up.
    smaller = ["data.rollout_batch_size=2", "worker.actor.global_batch_size=2", "worker.actor.optim.lr_warmup_ratio=0"]
    htsr("convert", "easyr1", "examples/rings/config.yaml", *smaller, "trainer.max_steps=2", "--out", task, cwd=ROOT)
    run([*EMULATED, *script("grpo_a3"), *UNVALIDATED], 1100, RECIPE=task / "recipe.sh", RUN_DIR=folder)
    steps = steps_of(folder)
    print([(step[metrics.GRADIENT_NORM], step[metrics.SAMPLER_KL]) for step in steps])
    assert [step[metrics.SHARED] for step in steps] == [1, 1]
    assert any(step[metrics.GRADIENT_NORM] > 0 for step in steps)

    htsr("merge", folder, "--adapter", "--out", tmp_path / "adapter")
    htsr("merge", folder, "--dtype", "float32", "--out", tmp_path / "merged")
    compare = [vllm_environment["HTSR_PYTHON"], ROOT / "tests/support/compare_adapter.py", "--no-pictures"]
    printed = run([*LOOPBACK, *compare, tmp_path / "adapter", tmp_path / "merged"], HF_HUB_OFFLINE=1).stdout
    distances = json.loads(printed.splitlines()[-1])
    print(distances)
    assert distances["base"] > 0.01
    assert max(distances["peft"], distances["vllm"]) < 5e-4
