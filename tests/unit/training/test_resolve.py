"""A launch's settings are made final once, and the dry run, doctor, the record and the job all get the same."""

import dataclasses
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf, ReadonlyConfigError

import htsr_npu
from harness import USER_VARIABLES, run, script
from htsr_npu.config import compose as composing
from htsr_npu.config.compose import compose_config, with_overrides
from htsr_npu.config.overrides import as_overrides


@pytest.fixture
def folders(tiny_model, verdict_task, tmp_path, monkeypatch):
    for name in USER_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return {"data_dir": verdict_task, "model_path": tiny_model, "run_dir": tmp_path / "run"}


def resolved(name="grpo_cpu", **keywords):
    return htsr_npu.train(name, dry_run=True, **keywords).config


@pytest.mark.parametrize(
    "keywords",
    [
        {"overrides": ["trainer.logger=console", "trainer.total_training_steps=9", "trainer.n_gpus_per_node=2"]},
        {"recipe": ["ppo", "full"], "overrides": {"htsr.rewards.mine.path": "a, b=[c].py"}},
        {"name": "grpo_a3", "nnodes": 2, "env": {"RAY_ADDRESS": "127.0.0.1:1"}},
    ],
)
def test_the_settings_are_what_hydra_makes_of_the_overrides(folders, keywords):
    config = resolved(**folders, **keywords)
    assert config.settings == compose_config("ppo_trainer", list(config.overrides))
    assert "file" in config.settings.trainer.logger
    assert config.steps <= config.settings.trainer.total_epochs * max(1, 8 // config.settings.data.train_batch_size)


def test_they_are_composed_once_and_cannot_be_changed(folders, monkeypatch):
    calls = []
    monkeypatch.setattr(composing, "compose", lambda *arguments: calls.append(arguments) or compose(*arguments))
    config = resolved(**folders)
    assert (len(calls), config.unresolved, config.questions) == (1, (), 8)
    with pytest.raises(ReadonlyConfigError):
        config.settings.trainer.total_epochs = 5
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.steps = 5
    with pytest.raises(TypeError):
        config.variables["HTSR_GROUP_ENGINE"] = "0"
    assert not folders["run_dir"].exists()


def test_a_bare_dry_run_names_what_is_unresolved(tmp_path):
    done = run(script("grpo_a3"), DRY_RUN=1, HF_HOME=tmp_path, HF_HUB_CACHE=tmp_path, cwd=tmp_path)
    unresolved = "\n".join(line for line in done.stderr.splitlines() if line.startswith("unresolved: "))
    for cause in ("DATA_DIR is not set", "has not been downloaded", "This script is for Ascend A3", "RUN_DIR is not"):
        assert cause in unresolved
    assert compose_config("ppo_trainer", done.stdout.splitlines()).trainer.n_gpus_per_node == 16
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("trainer.total_epoch=1", "total_epoch"),
        ("data.train_batch_size=many", "data.train_batch_size is 'many'"),
        ("data.train_files=/no/such.parquet", "/no/such.parquet"),
        ("trainer.n_gpus_per_node=0", "trainer.n_gpus_per_node is 0"),
        ("htsr.turn=2", "no such setting"),
    ],
)
def test_a_mistake_is_unresolved_and_would_stop_a_launch(folders, override, cause):
    config = resolved(**folders, overrides=override)
    assert cause in str(config.unresolved[0])
    with pytest.raises(htsr_npu.HtsrError):
        _ = config.final_settings


def test_keywords_win_over_variables_and_leave_them_alone(folders, monkeypatch):
    monkeypatch.setenv("SEED", "3")
    monkeypatch.setenv("MAX_PIXELS", "8192")
    before = dict(os.environ)
    with ThreadPoolExecutor(2) as pool:
        asked = [{"seed": 5, "env": {"HTSR_DTYPE": "bfloat16"}}, {}]
        one, other = (each.settings for each in pool.map(lambda given: resolved(None, **folders, **given), asked))
    assert (one.data.seed, one.actor_rollout_ref.rollout.dtype) == (5, "bfloat16")
    assert (other.data.seed, other.actor_rollout_ref.rollout.dtype) == (3, "float32")
    assert one.data.mm_processor_kwargs.max_pixels == 8192
    assert os.environ == before


def test_a_variable_that_one_call_cannot_change_is_refused(folders):
    with pytest.raises(htsr_npu.UsageError, match="env cannot set HF_ENDPOINT"):
        resolved(**folders, env={"HF_ENDPOINT": "http://127.0.0.1:1"})


def test_a_recipe_may_be_a_path(folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ppo.sh").write_text("DATA+=(data.train_batch_size=4)")
    settings = resolved(**folders, recipe=[Path("ppo.sh"), "smoke"]).settings
    assert (settings.data.train_batch_size, settings.trainer.total_training_steps) == (4, 2)


def test_a_caller_may_be_a_hydra_application(folders, tmp_path):
    (tmp_path / "theirs.yaml").write_text("rate: 1")
    with initialize_config_dir(str(tmp_path), version_base=None):
        assert resolved(**folders).unresolved == ()
        assert compose("theirs").rate == 1


_text = st.text("a1/ ,=:'\"\\${}[]()*泵.-", max_size=8) | st.sampled_from(["null", "1e3", "True", "${oc.env:HOME}"])
_value = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | _text


@given(_value | st.lists(_value, max_size=3) | st.dictionaries(st.sampled_from(["a", "b"]), _value))
def test_a_python_value_reaches_verl_as_it_was_given(value):
    config = with_overrides(OmegaConf.create({"key": 0}), as_overrides({"key": value}))
    assert OmegaConf.to_container(config, resolve=True) == {"key": value}
