"""Sharding, offloading and the micro-batch follow the model and the device, unless someone has set them."""

from dataclasses import replace

import pytest

import htsr_npu
from harness import USER_VARIABLES, run, script
from htsr_npu.config.run_settings import ACTOR, ROLLOUT, TrialSettings
from htsr_npu.datasets.files import count_rows
from htsr_npu.models.footprint import (
    FSDP,
    GIB,
    MICRO_BATCH,
    OFFLOAD_OPTIMISER,
    OFFLOAD_WEIGHTS,
    REDUCE_ONCE,
    SHARD_BASE,
    VLLM_SHARE,
    VLLM_SLEEPS,
    Footprint,
)
from htsr_npu.models.shape import ModelShape
from htsr_npu.training.memory_plan import plan_memory

EIGHT_B = ModelShape.of("Qwen/Qwen3-VL-8B-Instruct", None)
LAYOUT = (SHARD_BASE, OFFLOAD_WEIGHTS, OFFLOAD_OPTIMISER)


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for name in USER_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def resolved(*overrides, name="grpo_a3", **keywords):
    return htsr_npu.train(name, dry_run=True, overrides=list(overrides), **keywords).config


def chosen(config, keys=(*LAYOUT, MICRO_BATCH)):
    return tuple(map(TrialSettings(config.settings).get, keys))


@pytest.mark.parametrize(
    ("name", "answers", "sleeps", "share"),
    [("grpo_a3", 4, False, 0.42), ("grpo_a2", 8, True, 0.5), ("grpo_h100", 8, False, 0.38)],
)
def test_the_8b_model_stays_whole_on_each_device_and_vllm_awake_where_it_fits(name, answers, sleeps, share):
    config = resolved(name=name)
    assert chosen(config, (*LAYOUT, MICRO_BATCH, REDUCE_ONCE)) == (False, False, False, answers, True)
    assert config.settings.actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu == answers
    assert chosen(config, (VLLM_SLEEPS, VLLM_SHARE)) == (sleeps, share)
    assert ("vLLM stays awake" in config.memory_plan) != sleeps


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (f"{VLLM_SLEEPS}=True", (True, 0.5, 8)),
        (f"{VLLM_SHARE}=0.5", (True, 0.5, 8)),
        (f"{OFFLOAD_WEIGHTS}=True", (True, 0.6, 8)),
        ("reward.reward_model.enable=True", (True, 0.5, 8)),
        # The cache of so many answers no longer fits beside the update.
        ("data.train_batch_size=256", (True, 0.5, 8)),
    ],
)
def test_vllm_sleeps_where_the_user_says_so_or_its_room_is_needed(override, expected):
    assert chosen(resolved(override), (VLLM_SLEEPS, VLLM_SHARE, MICRO_BATCH)) == expected


def test_a_vllm_that_the_user_keeps_awake_is_counted_in_the_update():
    config = resolved(f"{VLLM_SLEEPS}=False", f"{VLLM_SHARE}=0.6")
    assert chosen(config, (VLLM_SLEEPS, SHARD_BASE, MICRO_BATCH)) == (False, True, 4)


def test_the_dry_run_gives_the_steps_and_a_bound_on_the_tokens(verdict_task):
    sizes = ["data.train_batch_size=4", "data.max_response_length=100", "trainer.total_epochs=3"]
    said = run([*script("grpo_cpu"), *sizes], DRY_RUN=1, DATA_DIR=verdict_task).stderr
    questions = 3 * (count_rows(verdict_task / "train.parquet") // 4) * 4
    assert f"\nsize: {questions // 4} steps of 4 questions with 8 answers each." in said
    assert f"at most {questions * 1024:,} tokens of prompts and {questions * 800:,} of answers." in said


def test_the_dry_run_says_what_was_chosen_and_a_cpu_has_no_plan():
    assert "\nmemory: The frozen base is whole on each device, nothing is" in run(script("grpo_a3"), DRY_RUN=1).stderr
    assert resolved(name="grpo_cpu").memory_plan == ""


@pytest.mark.parametrize(
    ("ranks", "gib", "share", "expected"),
    [
        (16, 64, 0.5, (False, False, False, 8)),
        (16, 64, 0.7, (True, False, False, 8)),
        (16, 28, 0.6, (True, False, False, 4)),
        (2, 32, 0.6, (True, True, True, 1)),
        (2, 48, 0.7, (True, True, True, 8)),
    ],
)
def test_less_room_brings_shards_and_then_offloading(ranks, gib, share, expected):
    settings = resolved(f"{ROLLOUT}.gpu_memory_utilization={share}", devices_per_node=ranks).settings
    plan = plan_memory(settings, [VLLM_SHARE], EIGHT_B, gib * GIB, group_engine=True)
    assert tuple(plan.choices[key] for key in (*LAYOUT, MICRO_BATCH)) == expected
    peak = Footprint(TrialSettings(settings, plan.choices), EIGHT_B).peak(gib * GIB)
    assert (peak <= 0.9 * gib * GIB) == (expected[-1] > 1), "only the last resort does not fit"


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (f"{MICRO_BATCH}=2", (False, False, False, 2)),
        (f"++{SHARD_BASE}=True", (True, False, False, 8)),
        (f"{OFFLOAD_WEIGHTS}=True", (True, True, False, 8)),
        (f"{FSDP}={{optimizer_offload:True}}", (False, False, True, 8)),
        (f"{FSDP}.fsdp_size=8", (True, False, False, 8)),
        (f"{ACTOR}.use_dynamic_bsz=True", (False, False, False, None)),
        # Three answers to each of four questions on a die.
        (f"{ROLLOUT}.n=3", (False, False, False, 6)),
    ],
)
def test_a_users_setting_wins_and_the_rest_is_chosen_around_it(override, expected):
    assert chosen(resolved(override, f"{VLLM_SLEEPS}=True")) == expected


def test_a_recipes_setting_wins_and_full_training_keeps_no_whole_gradient():
    assert chosen(resolved(recipe="tools"), [MICRO_BATCH]) == (1,)
    assert chosen(resolved(recipe="full"), [SHARD_BASE, REDUCE_ONCE]) == (None, False)


def test_a_separate_vllm_is_no_part_of_the_trainers_plan():
    plan = resolved(recipe="separate").memory_plan
    assert plan.startswith("The frozen base is whole")
    assert "vLLM" not in plan


def test_a_recurrent_layer_holds_the_whole_sequence_on_every_rank():
    settings = resolved(f"{ACTOR}.use_dynamic_bsz=True", f"{ACTOR}.ppo_max_token_len_per_gpu=2816").settings
    split = TrialSettings(settings, {f"{FSDP}.ulysses_sequence_parallel_size": 8})
    plain, recurrent = (Footprint(split, replace(EIGHT_B, width=2048, recurrent=on)) for on in (False, True))
    assert (recurrent.activations - plain.activations) / GIB == pytest.approx(11.6, abs=0.1)


def test_a_model_of_unknown_size_is_offloaded():
    config = resolved(model_path="plant/not-downloaded")
    assert chosen(config) == (None, True, True, 4)
    assert config.memory_plan.startswith("The model's size is not known")
