"""The trainer on a real GPU or NPU. Skipped where there is none."""

import json

import pytest

from harness import HTSR, LEARNING, LOOPBACK, assert_trained, changed_weights, run, script
from htsr_npu.runs.metrics import read_metrics
from htsr_npu.stack.devices import detect, profile_for

HARDWARE = detect()
pytestmark = [pytest.mark.launch, pytest.mark.skipif(HARDWARE.kind == "cpu", reason="there is no accelerator")]


def test_detection_agrees_with_torch():
    import torch

    assert len(HARDWARE.chips) == getattr(torch, HARDWARE.kind).device_count()


def test_warm_start(tiny_model, verdict_task, tmp_path):
    arguments = ["--data", verdict_task, "--model", tiny_model, "--out", tmp_path, "--steps", 12, "--devices", 1]
    run([*LOOPBACK, *HTSR, "warm-start", *arguments, "optim.lr=1e-2"])
    entries = read_metrics(tmp_path / "warm_start" / "metrics.jsonl")
    losses = [data["train/loss"] for _, data in entries if "train/loss" in data]
    assert losses[-1] < 0.6 * losses[0]
    assert changed_weights(tiny_model, tmp_path)


def test_the_devices_own_script_raises_the_reward(tiny_model, verdict_task, tmp_path):
    """With the transformers rollout, so that it needs no vLLM."""
    folder = tmp_path / "run"
    rollout = ["actor_rollout_ref.rollout.name=transformers", "actor_rollout_ref.rollout.dtype=float32"]
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": folder, "DEVICES_PER_NODE": 1}
    run([*LOOPBACK, *script(profile_for(HARDWARE).script), *LEARNING, *rollout], **variables)
    steps = assert_trained(folder, tiny_model, tmp_path / "merged")
    rewards = [step["critic/score/mean"] for step in steps]
    gap = max(step["training/rollout_probs_diff_mean"] for step in steps)
    print(f"{HARDWARE}: rewards {[round(reward, 2) for reward in rewards]}, largest mean probability gap {gap:.1e}")
    assert sum(rewards[-3:]) / 3 > sum(rewards[:3]) / 3 + 0.2
    assert gap < 0.01
    assert steps[-1]["actor/plots_encoded"] == 8
    assert json.loads((folder / "run.json").read_text())["device"]["kind"] == HARDWARE.kind


def test_selftest(tmp_path):
    result = run([*LOOPBACK, *HTSR, "selftest", "--out", tmp_path / "report.json"])
    print(result.stderr)
    stages = json.loads((tmp_path / "report.json").read_text())["stages"]
    assert {stage["result"] for stage in stages if stage["name"] != "vllm"} == {"passed"}
