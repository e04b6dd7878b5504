"""What a launch makes of the reward files and the loggers that a user names."""

import pytest

import htsr_npu
from harness import USER_VARIABLES

TASK = "reward.custom_reward_function"


@pytest.fixture
def resolved(tiny_model, verdict_task, tmp_path, monkeypatch):
    for name in (*USER_VARIABLES, "SWANLAB_MODE", "SWANLAB_API_KEY", "SWANLAB_LOG_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    folders = {"data_dir": verdict_task, "model_path": tiny_model, "run_dir": tmp_path / "run"}
    return lambda *overrides, **env: (
        htsr_npu.train("grpo_cpu", dry_run=True, overrides=overrides, env=env, **folders).config
    )


@pytest.mark.parametrize(("given", "name"), [("r.py", "main"), ("r.py:other", "other")])
def test_verl_gets_a_rewards_file_and_function_apart(given, name, resolved, tmp_path):
    (tmp_path / "r.py").write_text("# No compute_score here.\ndef main(inputs): ...\ndef other(inputs): ...")
    settings = resolved(f"{TASK}.path={given}", f"htsr.rewards.mine.path={given}").settings
    for each in (settings.reward.custom_reward_function, settings.htsr.rewards.mine):
        assert (each.path, each.name) == (str(tmp_path / "r.py"), name)


def test_a_reward_with_two_names_is_refused(resolved):
    (unresolved,) = resolved(f"{TASK}.path=r.py:a", f"{TASK}.name=b").unresolved
    assert "names the function a, and" in str(unresolved.error)


@pytest.mark.parametrize(
    ("env", "mode", "key"),
    [
        ({}, "offline", ""),
        ({"SWANLAB_API_KEY": "sk-secret"}, "cloud", None),
        ({"SWANLAB_API_KEY": "sk-secret", "SWANLAB_MODE": "offline"}, "offline", ""),
    ],
)
def test_swanlab_is_added_to_the_runs_own_loggers_and_is_offline_unless_asked(env, mode, key, resolved, tmp_path):
    config = resolved("trainer.logger=[console,swanlab]", **env)
    assert list(config.settings.trainer.logger) == ["console", "swanlab", "file", "tensorboard"]
    workers = config.settings.ray_kwargs.ray_init.runtime_env.env_vars
    assert (workers.SWANLAB_MODE, workers.get("SWANLAB_API_KEY")) == (mode, key)
    assert workers["SWANLAB_LOG_DIR"] == str(tmp_path / "run" / "swanlab")
    assert "sk-secret" not in str(config.overrides)
