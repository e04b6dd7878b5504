"""Recipes as settings: they compose on every script, and doctor refuses what cannot work."""

import json
import shutil

import pytest

from harness import SCRIPTS, dry_run, run, script
from htsr_npu.config.compose import compose_config
from htsr_npu.doctor import CheckContext, run_checks
from htsr_npu.training.resolve import resolve
from htsr_npu.training.scripts import read_script
from script_findings import ACTOR, MODEL, about_settings, clean_environment, findings  # noqa: F401
from smi_samples import gpus, machine

pytestmark = pytest.mark.timeout(600)
RECIPES = ("text", "tools", "separate", "ppo", "online_dpo", "full", "megatron", "mixed", "dapo", "gspo", "tower")
LARGE = "grpo_qwen3next_80b_a3"


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_composes_on_each_script(name, recipe, monkeypatch):
    monkeypatch.setenv("RECIPE", recipe)
    found = about_settings(findings(name))
    if (name, recipe) == ("grpo_cpu", "megatron"):
        assert found["strategy"] == "error"
    else:
        assert found == {}


@pytest.mark.parametrize("recipe", ["dapo", "gspo"])
@pytest.mark.parametrize(("batch", "mini_batch"), [(2, 1), (128, 32)])
def test_a_recipes_updates_follow_the_users_batch(recipe, batch, mini_batch):
    config = compose_config("ppo_trainer", dry_run("grpo_cpu", f"data.train_batch_size={batch}", RECIPE=recipe))
    assert config.actor_rollout_ref.actor.ppo_mini_batch_size == mini_batch


@pytest.mark.parametrize("recipes", ["ppo,megatron", "megatron,ppo"])
def test_megatrons_critic_trains_all_weights_on_the_actors_ranks(recipes):
    overrides = dry_run("grpo_h100", f"{ACTOR}.megatron.pipeline_model_parallel_size=2", RECIPE=recipes)
    critic = compose_config("ppo_trainer", overrides).critic
    assert (critic.enable, critic.strategy, critic.model.lora_rank, critic.optim.lr) == (True, "megatron", 0, 1e-5)
    assert (critic.megatron.tensor_model_parallel_size, critic.megatron.pipeline_model_parallel_size) == (2, 2)


@pytest.mark.parametrize(
    "recipes", ["text,tools", "ppo,separate", "text,full,online_dpo", "text,megatron,separate", "text,ppo,megatron"]
)
def test_recipes_combine(recipes, monkeypatch):
    monkeypatch.setenv("RECIPE", recipes)
    assert about_settings(findings("grpo_a3")) == {}


@pytest.mark.parametrize(
    ("recipes", "overrides", "id"),
    [
        ("ppo,online_dpo", [], "dpo-critic"),
        ("online_dpo,separate", [], "dpo-separate"),
        ("separate,online_dpo", [], "dpo-separate"),
        ("online_dpo", [f"{ACTOR}.ppo_epochs=2"], "dpo-gradient"),
        ("", [f"{ACTOR}.strategy=fsdp"], "lora-rounding"),
        ("megatron", [f"{ACTOR}.megatron.pipeline_model_parallel_size=8"], "sizes"),
        ("separate", [f"{MODEL}.lora.merge=False"], "adapter-sync"),
        ("separate", [f"{ACTOR}.ppo_mini_batch_size=32"], "separate-batch"),
        ("", ["htsr.thinking_depth=4"], "recipe-setting"),
        ("", ["htsr.thinking_dept=1"], "recipe-setting"),
        ("", ["htsr.rewards.mine.path=absent.py"], "own-reward"),
        ("", ["htsr.false_alarm_cost=3"], "false-alarm-cost"),
        ("mixed,online_dpo", ["htsr.false_alarm_cost=3"], "false-alarm-cost"),
        ("mixed", ["htsr.false_alarm_cost=3", "reward.reward_manager.name=naive"], "reward-manager"),
        ("", ["htsr.task_weight=0"], "no-reward"),
        ("", ["htsr.documents=docs"], "documents"),
        ("tools", ["reward.reward_manager.name=naive"], "reward-manager"),
        ("ppo", ["reward.reward_model.enable=True", "reward.reward_model.model_path=some/judge"], "reward-model"),
    ],
)
def test_what_cannot_work_is_refused(recipes, overrides, id, monkeypatch):
    monkeypatch.setenv("RECIPE", recipes)
    assert about_settings(findings("grpo_a3", *overrides))[id] == "error"


def test_recipes_that_do_not_fit_the_data_the_model_or_the_devices(verdict_task, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA_DIR", str(verdict_task))
    monkeypatch.setenv("RECIPE", "text,tools,separate")
    monkeypatch.setenv("DEVICES_PER_NODE", "1")
    monkeypatch.setenv("PATH", machine(tmp_path, cuda=gpus(1))["PATH"])
    found = findings("grpo_h100")
    assert {"no-tools", "separate-devices", "separate-packages"} <= found.keys()
    assert "reads only text" in found["data"].message

    model = shutil.copytree(tiny_model, tmp_path / "model")
    (model / "chat_template.jinja").unlink()
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | {"auto_map": {}}))
    monkeypatch.setenv("MODEL_PATH", str(model))
    assert {"remote-code", "chat-template"} <= findings("grpo_cpu").keys()
    assert "remote-code" not in findings("grpo_cpu", f"{MODEL}.trust_remote_code=True")


@pytest.mark.parametrize(
    ("variables", "trainer", "rollout"),
    [
        ({}, (1, 8), (1, 8)),
        ({"ROLLOUT_DEVICES": 4}, (1, 12), (1, 4)),
        ({"NNODES": 3, "ROLLOUT_NODES": 1}, (2, 16), (1, 16)),
    ],
)
def test_a_separate_rollout_divides_the_devices(variables, trainer, rollout):
    config = compose_config("ppo_trainer", dry_run("grpo_a3", RECIPE="separate", **variables))
    sides = config.trainer, config.actor_rollout_ref.rollout
    assert [(side.nnodes, side.n_gpus_per_node) for side in sides] == [trainer, rollout]


def test_a_count_is_never_run_as_a_command(tmp_path):
    result = run(
        script("grpo_a3"), DRY_RUN=1, RECIPE="separate", ROLLOUT_DEVICES=f"x[$(touch {tmp_path}/ran)]", expect=2
    )
    assert "whole number" in result.stderr
    assert not (tmp_path / "ran").exists()


def test_the_80b_script():
    assert about_settings(findings(LARGE)) == {}
    config = compose_config("ppo_trainer", dry_run(LARGE))
    assert (config.trainer.nnodes, config.actor_rollout_ref.model.path) == (4, "Qwen/Qwen3-Next-80B-A3B-Instruct")
    actor, reference = config.actor_rollout_ref.actor, config.actor_rollout_ref.ref
    assert actor.fsdp_config.ulysses_sequence_parallel_size == reference.fsdp_config.ulysses_sequence_parallel_size == 8
    assert actor.ppo_max_token_len_per_gpu == 22528 // 8
    assert "attention-sequence-parallel" in findings(LARGE, f"{MODEL}.override_config.attn_implementation=sdpa")
    context = CheckContext.of(resolve(read_script(LARGE, [])), has_data=False, environ={})
    assert context.shape.parameters == pytest.approx(80e9, rel=0.02)
    assert "memory-training" in {finding.id for finding in run_checks(context)}
