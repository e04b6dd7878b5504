"""verl's Megatron engine on CPU ranks, with a tensor and a pipeline parallelism of 2."""

import json
import os
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from benchmarks.reliability.drill import Moment, kill_at
from harness import BASELINES, HTSR, LOOPBACK, ROOT, UNVALIDATED, environment, htsr, run, script, steps_of
from htsr_npu.config.overrides import text
from htsr_npu.runs.folder import RunFolder
from toys import halvable_model, text_data

ACTOR = "actor_rollout_ref.actor"
# The fixture comes first, since it may have to download.
MEGATRON = ["bash", ROOT / "tests" / "megatron_on_cpu" / "run.sh", *LOOPBACK]
WORDS = ["1", "2", "3"]
PIPELINE = f"{ACTOR}.megatron.pipeline_model_parallel_size=2"


def errors_of(tmp_path, is_tied, *cases, **variables):
    model = halvable_model(tmp_path / "model", WORDS, is_tied)
    program = ROOT / "tests" / "support" / "engine" / "megatron_steps.py"
    errors = json.loads(run([*MEGATRON, sys.executable, program, model, *cases], **variables).stdout.splitlines()[-1])
    print(errors)
    return errors


def test_three_steps_are_those_of_plain_transformers(tmp_path):
    errors = errors_of(tmp_path, True, "whole", "no sum of the norms")
    assert max(errors["whole"].values()) < 1e-5
    assert min(errors["no sum of the norms"].values()) > 1e-4


@pytest.mark.slow
def test_tied_embeddings_need_their_sum_across_the_pipeline(tmp_path):
    (errors,) = errors_of(tmp_path, True, "no sum of the embeddings").values()
    assert min(errors.values()) > 1e-4


@pytest.mark.slow
def test_a_fresh_optimiser_goes_on_from_the_checkpoints_weights(tmp_path):
    """Only in a 16-bit type does the optimiser have weights of its own."""
    moves = errors_of(tmp_path, False, "resume", HTSR_DTYPE="bfloat16")
    assert moves["patched"] < 1e-9
    assert moves["unpatched"] > 5e-3


@pytest.mark.parametrize(
    ("recipes", "is_tied", "refusal"),
    [("megatron", None, "megatron-model"), ("ppo,megatron", True, "megatron-critic"), ("megatron", True, None)],
)
def test_doctor_refuses_what_the_bridge_cannot_convert(tmp_path, recipes, is_tied, refusal):
    model = "Qwen/Qwen3-VL-8B-Instruct" if is_tied is None else halvable_model(tmp_path, WORDS, is_tied)
    program = "import sys; from htsr_npu.training.check_launch import check_launch as c\n"
    program += "for each in c(script='grpo_cpu', quick=True): print(each.id, each.message, each.remedy)"
    said = run([*MEGATRON, sys.executable, "-c", program], RECIPE=recipes, MODEL_PATH=model, DEVICES_PER_NODE=2).stdout
    assert [line.split()[0] for line in said.splitlines() if line.startswith("megatron")] == [refusal] * bool(refusal)
    if refusal == "megatron-model":
        assert "cannot convert a qwen3_vl model" in said
        assert "qwen3, qwen3_moe" in said


@pytest.mark.slow
@pytest.mark.launch
def test_ppo_keeps_to_its_baseline_through_a_kill_and_gives_a_model(tmp_path):
    model, folder = halvable_model(tmp_path / "model", WORDS), RunFolder(tmp_path / "run")
    data = text_data(tmp_path / "data", [{"question": f"{'2 ' * n}{m}", "answer": 1} for n in range(9) for m in WORDS])
    (tmp_path / "r.py").write_text("def compute_score(solution_str, **_): return solution_str.split().count('1') / 2")
    settings = [PIPELINE, "data.max_response_length=2", "data.train_batch_size=4", f"{ACTOR}.optim.lr=1e-3"]
    settings += [f"{ACTOR}.optim.lr_decay_style=cosine", "critic.optim.lr=1e-3", "critic.optim.lr_decay_style=cosine"]
    settings += [f"htsr.rewards.ones.path={tmp_path}/r.py", "htsr.task_weight=0", *UNVALIDATED]
    settings += ["trainer.total_training_steps=15", "trainer.total_epochs=4", "trainer.save_freq=5"]
    variables = {"RECIPE": "text,ppo,megatron", "DEVICES_PER_NODE": 4, "DATA_DIR": data, "MODEL_PATH": model}
    command, baseline = [*MEGATRON, *script("grpo_cpu"), *settings], BASELINES / "megatron_ppo.json"
    if os.environ.get("RECORD_BASELINES") == "1":
        run([*command, "htsr.record_answers=True"], RUN_DIR=tmp_path / "unbroken", **variables)
        htsr("baseline", "record", tmp_path / "unbroken", "--out", baseline, "--overwrite")

    command, variables["RUN_DIR"] = [*command, f"htsr.replay={text(baseline)}"], folder.path
    kill_at(Moment("step", 6, 0), list(map(str, command)), environment(**variables), folder)
    other_sizes = run([*command, f"{ACTOR}.megatron.pipeline_model_parallel_size=1"], expect=1, **variables)
    assert "pipeline_model_parallel_size was 2, and is 1" in other_sizes.stderr
    assert "resuming after step 5" in run(command, **variables).stderr
    print(htsr("baseline", "compare", baseline, folder.path, "--numbers-only").stdout)
    # The answers are those that the unbroken run's sampler gave, from the weights that Megatron sent it.
    rewards = [step["critic/score/mean"] for step in steps_of(folder.path)]
    assert len(rewards) == 15
    assert np.mean(rewards[-3:]) > np.mean(rewards[:3]) + 0.2

    run([*HTSR, "merge", folder.path, "--out", tmp_path / "merged"])
    before, saved, merged = (
        load_file(each / "model.safetensors")
        for each in (model, folder.shards() / "model" / "huggingface", tmp_path / "merged")
    )
    assert before.keys() == merged.keys()
    assert all(torch.equal(merged[name], saved[name]) for name in merged)
    assert not any(torch.equal(merged[name], before[name].float()) for name in merged)
