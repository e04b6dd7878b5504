"""Real runs of verl's trainers, through the launcher."""

import gzip
import json
import os
import re
import subprocess
from contextlib import suppress

import psutil
import pytest
import yaml

from harness import (
    HTSR,
    LEARNING,
    LOOPBACK,
    TINY_SIZES,
    assert_trained,
    changed_weights,
    htsr,
    listening_addresses,
    run,
    steps_of,
    train,
)
from htsr_npu.datasets.files import fingerprint
from htsr_npu.datasets.toy_task import picture
from htsr_npu.runs.metrics import read_metrics

pytestmark = pytest.mark.launch
COMPARED = ("critic/score/mean", "actor/entropy", "actor/loss", "actor/grad_norm", "actor/ppo_kl")
COMPARED += ("rollout_corr/training_ppl",)


def test_the_reward_rises(learned, tiny_model, tmp_path):
    folder, result = learned
    rewards = [step["critic/score/mean"] for step in assert_trained(folder, tiny_model, tmp_path / "merged")]
    assert len(rewards) == 17
    assert sum(rewards[-3:]) / 3 > sum(rewards[:3]) / 3 + 0.2
    assert result.stdout.startswith("Validation reward: ")
    assert "step 17/17  reward" in result.stderr
    assert re.search(r"step 9/17 .* tokens/s  \d+ (s|min) left", result.stderr)
    assert "100% of the answers were cut off" in result.stderr


def test_the_rollout_follows_the_trainer_and_each_plot_is_encoded_once(learned):
    steps = steps_of(learned[0])
    assert max(step["training/rollout_probs_diff_max"] for step in steps) < 1e-3
    assert [steps[at]["actor/plots_from_rollout"] for at in (0, -1)] == [4, 8]
    assert steps[-1]["actor/plots_encoded"] == 0
    assert all(step["actor/prompts_shared"] == 1 for step in steps)


def assert_same_steps(by_verl, by_the_group_engine):
    """verl's own engine computes the old log-probabilities in a pass of their own, so it is an independent check."""
    for expected, found in zip(by_verl, by_the_group_engine, strict=True):
        assert (expected.get("actor/prompts_shared"), found["actor/prompts_shared"]) == (None, 1)
        assert all(name.startswith(("global_seq", "timing")) for name in expected.keys() - found.keys())
        for name in COMPARED:
            assert found[name] == pytest.approx(expected[name], rel=2e-3, abs=1e-6), name


@pytest.mark.slow
@pytest.mark.parametrize("updates", [1, 2])
def test_with_the_group_engine_off_a_run_is_the_same(updates, learned, tiny_model, verdict_task, tmp_path):
    """With one update a step, ours also leaves out the old-log-probability pass."""
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "SEED": 7, "MAX_PIXELS": 6144}
    settings, ours = [*LEARNING, "trainer.total_training_steps=3", "trainer.test_freq=-1"], learned[0]
    if updates == 2:
        settings += ["data.train_batch_size=1", "actor_rollout_ref.actor.ppo_epochs=2"]
        train(*settings, RUN_DIR=(ours := tmp_path / "ours"), **variables)
    train(*settings, RUN_DIR=tmp_path / "verl", HTSR_GROUP_ENGINE=0, **variables)
    assert_same_steps(steps_of(tmp_path / "verl"), steps_of(ours)[:3])
    if updates == 2:
        assert max(abs(step["actor/ppo_kl"]) for step in steps_of(ours)) > 1e-4, "the second update is off-policy"


def test_the_run_folder_says_how_it_was_made(learned, verdict_task, tiny_model):
    folder, _ = learned
    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["seed"], record["device"]["kind"]) == (1, 7, "cpu")
    assert record["versions"]["verl"] == "0.9.1"
    assert record["data"][0]["sha256"] == fingerprint(verdict_task / "train.parquet")
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert config["actor_rollout_ref"]["model"]["path"] == str(tiny_model)
    assert config["actor_rollout_ref"]["actor"]["ppo_mini_batch_size"] == 4
    assert next((folder / "tensorboard").glob("events.*")).stat().st_size > 1000
    assert (folder / "checkpoints" / "global_step_17" / "actor").is_dir()
    assert "step:17 - " in (folder / "train.log").read_text()


def test_a_profiled_step_leaves_traces_of_the_update_and_of_sampling(learned):
    traces = {path.name: gzip.decompress(path.read_bytes()) for path in (learned[0] / "profile").rglob("*.json.gz")}
    assert len(traces) == 2
    for name, trace in traces.items():
        assert "step3" in name
        assert (b"aten::searchsorted" if name.startswith("rollout") else b"Optimizer.step") in trace


def test_the_report_of_a_real_run(learned, tmp_path):
    steps = steps_of(learned[0])
    assert [step["reward/level/L1"] for step in steps] == pytest.approx([step["critic/score/mean"] for step in steps])
    assert {name for name in steps[0] if "/part/" in name} == {"reward/part/valid", "reward/part/verdict"}, (
        "as labelled"
    )
    htsr("report", learned[0], "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for words in ("Reward at L1", "KL from the", "Entropy", "no spread", "Peak memory", "weight sync", "at step 17"):
        assert words in page
    assert page.count("data:image/png") == 8
    assert "TFLOPS of a device" in page
    assert "Share of the device" not in page, "a CPU's peak is not known"


def test_a_merged_model_gives_the_policys_logits(learned, tiny_model, tmp_path):
    import peft
    import torch
    from transformers import AutoModelForImageTextToText, AutoProcessor

    folder, _ = learned
    htsr("merge", folder, "--out", tmp_path / "merged", "--step", 16)
    processor = AutoProcessor.from_pretrained(tmp_path / "merged")
    inputs = processor(text=["<|vision_start|><|image_pad|><|vision_end|>Hm?"], images=[picture(0, (512, 512))])
    inputs = inputs.convert_to_tensors("pt")
    assert inputs["image_grid_thw"].tolist() == [[1, 4, 4]], "the run's pixel budget came along"
    assert json.loads((tmp_path / "merged" / "htsr.json").read_text())["max_pixels"] == 6144

    base = AutoModelForImageTextToText.from_pretrained(tiny_model)
    untrained = base(**inputs).logits
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", exclude_modules=".*visual.*")
    policy = peft.get_peft_model(base, lora)
    saved = torch.load(folder / "checkpoints/global_step_16/actor/model_world_size_1_rank_0.pt")
    assert not policy.load_state_dict({k: v._local_tensor for k, v in saved.items()}, strict=False).unexpected_keys
    merged = AutoModelForImageTextToText.from_pretrained(tmp_path / "merged")(**inputs).logits
    torch.testing.assert_close(merged, policy(**inputs).logits, atol=1e-4, rtol=1e-4)
    assert (merged - untrained).abs().max() > 0.1
    assert "These were: 2, 4" in htsr("merge", folder, "--out", tmp_path / "x", "--step", 3, expect=1).stderr


def train_on_two_ranks(model, data, folder, **variables):
    overrides = [*TINY_SIZES, "data.train_batch_size=4", "trainer.total_training_steps=4"]
    train(*overrides, DATA_DIR=data, MODEL_PATH=model, RUN_DIR=folder, DEVICES_PER_NODE=2, **variables)
    return folder


@pytest.fixture(scope="module")
def two_ranks(tiny_model, verdict_task, tmp_path_factory):
    return train_on_two_ranks(tiny_model, verdict_task, tmp_path_factory.mktemp("two ranks") / "run")


def mean_gradients(folder, rank):
    """Adam's running mean of the gradient, for a rank's shard of each trained weight."""
    import torch.distributed.tensor  # torch.load needs it for shards.

    state = torch.load(folder / f"checkpoints/global_step_4/actor/optim_world_size_2_rank_{rank}.pt")["state"]
    return {index: each["exp_avg"]._local_tensor for index, each in state.items()}


def test_on_two_ranks_every_gradient_is_that_of_verls_own_engine(two_ranks, tiny_model, verdict_task, tmp_path):
    by_verl = train_on_two_ranks(tiny_model, verdict_task, tmp_path / "verl", HTSR_GROUP_ENGINE=0)
    assert_same_steps(steps_of(by_verl), steps_of(two_ranks))
    for rank in (0, 1):
        expected, found = mean_gradients(by_verl, rank), mean_gradients(two_ranks, rank)
        assert len(expected) == len(found) == 2 * 7 * 2, "both halves of the adapter of each linear layer"
        errors = [float((found[index] - value).norm() / value.norm()) for index, value in expected.items()]
        print(f"rank {rank}: the largest relative error is {max(errors):.1e}")
        assert all(error < 2e-3 for error in errors), errors


def test_two_ranks(two_ranks, tiny_model, tmp_path):
    import torch
    from transformers import AutoModelForImageTextToText

    steps = assert_trained(two_ranks, tiny_model, tmp_path / "merged")
    assert steps[0]["actor/plots_from_rollout"] == 2, "each rank has two whole groups"
    assert max(step["training/rollout_probs_diff_max"] for step in steps) < 1e-3

    # The shards are joined in the right order if the merged weights differ by the trainer's own adapter.
    shards = [torch.load(path) for path in sorted(two_ranks.glob("checkpoints/global_step_4/actor/model_*.pt"))]
    layer = "model.language_model.layers.1.mlp.up_proj"
    up, down = (
        torch.cat([shard[f"base_model.model.{layer}.lora_{side}.default.weight"]._local_tensor for shard in shards])
        for side in "BA"
    )
    before, after = (
        AutoModelForImageTextToText.from_pretrained(path).get_submodule(layer).weight
        for path in (tiny_model, tmp_path / "merged")
    )
    torch.testing.assert_close(after - before, 2 * up @ down)


@pytest.mark.slow
def test_a_warm_start_on_two_ranks_lowers_the_loss_and_goes_on_after_a_kill(tiny_model, verdict_task, tmp_path):
    out = tmp_path / "暖 start"
    arguments = ["--data", verdict_task, "--model", tiny_model, "--out", out, "--epochs", 60, "--devices", 2]
    command = list(map(str, [*LOOPBACK, *HTSR, "warm-start", *arguments, "optim.lr=1e-2"]))
    with subprocess.Popen(command, env=os.environ | {"HTSR_DEVICE": "cpu"}, stderr=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("step 20/60") and "left" in line for line in first.stderr)
        processes = psutil.Process(first.pid).children(recursive=True)
        assert listening_addresses(processes) == {"127.0.0.1"}
        for each in [*processes, first]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    told = run(command, HTSR_DEVICE="cpu").stderr
    assert re.search(r"Resuming after step (12|24|36) of 60", told)
    assert "which has the lowest validation loss" in told
    entries = read_metrics(out / "warm_start" / "metrics.jsonl")
    losses = {step: data["train/loss"] for step, data in entries if "train/loss" in data}
    assert (list(losses), len(entries)) == (list(range(1, 61)), 65)
    assert max(losses[step] for step in range(25, 61)) < 0.6 * losses[1]
    assert changed_weights(tiny_model, out)
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.slow
def test_smolvlm_from_simulated_data_to_a_merged_model(smolvlm, pump, tmp_path):
    warm, folder = tmp_path / "warm", tmp_path / "run"
    run([*LOOPBACK, *HTSR, "warm-start", "--data", pump, "--out", warm, "--steps", 2], HTSR_DEVICE="cpu")
    changed = changed_weights(smolvlm, warm)
    assert len(changed) == 30 * 7
    assert all("text_model" in name for name in changed)
    card = json.loads((warm / "htsr.json").read_text())
    assert "seal_leak" in card["causes"]
    assert (card["plot"], card["max_pixels"]) == ({"width": 512, "height": 512, "patch": 32}, 512 * 512)
    assert "{% block user" in card["prompt_template"]

    sizes = ["data.max_response_length=8", "actor_rollout_ref.rollout.n=2", "data.val_max_samples=1"]
    result = train(*sizes, "trainer.total_training_steps=1", DATA_DIR=pump, MODEL_PATH=warm, RUN_DIR=folder)
    (step,) = steps_of(folder)
    assert step["training/rollout_probs_diff_max"] < 1e-3
    assert step["prompt_length/max"] < 400, "the plot is one tile"
    # Eight tokens cannot hold a claim.
    assert step["reward/groups_with_spread"] == 0
    assert "no spread" in result.stderr
    assert "htsr-npu warm-start --data" in result.stderr


@pytest.mark.slow
def test_the_trainer_refuses_an_overlong_prompt_that_doctor_let_through(tiny_model, pump, tmp_path):
    variables = {"DATA_DIR": pump, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path, "HTSR_WAIVE": "prompt-length"}
    result = train("data.max_prompt_length=600", expect=1, **variables)
    assert "tokens, and data.max_prompt_length is 600" in result.stderr
    assert steps_of(tmp_path) == []


@pytest.mark.slow
def test_flat_groups_are_left_out_without_changing_the_update(tiny_model, verdict_task, tmp_path):
    settings = [*TINY_SIZES, "data.train_batch_size=8", "actor_rollout_ref.rollout.n=4", "trainer.test_freq=-1"]
    settings += ["actor_rollout_ref.actor.use_kl_loss=False", "trainer.total_training_steps=1"]
    for on in (0, 1):
        train(*settings, DATA_DIR=verdict_task, MODEL_PATH=tiny_model, RUN_DIR=tmp_path / str(on), HTSR_GROUP_ENGINE=on)
    (expected,), (found,) = steps_of(tmp_path / "0"), steps_of(tmp_path / "1")
    assert 0 < found["reward/groups_with_spread"] < 1
    assert 0 < found["actor/plots_from_rollout"] < 8
    assert found["actor/grad_norm"] == pytest.approx(expected["actor/grad_norm"], rel=1e-3)
