"""`htsr_npu.train` on a real verl: from a thread, in silence, and with exactly the dry run's overrides."""

import json
import sys

import pytest
import yaml

from harness import LOOPBACK, TINY_SIZES, dry_run, run
from htsr_npu.config.overrides import join

# Loaded by verl as a plugin. The trainer's own config, once it has trained, shows whether anything changed it.
WITNESS = """
import json, os, pathlib, sys
from omegaconf import OmegaConf
from wrapt import when_imported

folder = pathlib.Path(__file__).parent

@when_imported("verl.trainer.ppo.v1.trainer_base")
def watch(module):
    fit = module.PPOTrainer.fit

    def watched(self, *arguments):
        fit(self, *arguments)
        (folder / "trained_with.yaml").write_text(OmegaConf.to_yaml(self.config, resolve=True))

    module.PPOTrainer.fit = watched

@when_imported("ray")
def watch_the_driver(ray):
    init = ray.init

    def watched(*arguments, **keywords):
        (folder / "arguments.txt").write_text("\\n".join(sys.argv[1:]))
        return init(*arguments, **keywords)

    ray.init = watched
"""
PROGRAM = """
import json, pathlib, sys, threading
import psutil
import htsr_npu

overrides, out = json.loads(sys.argv[1]), pathlib.Path(sys.argv[2])
seen = {"steps": []}

def hear(progress):
    if progress.kind == "step":
        seen["steps"].append([progress.done, progress.total, "critic/score/mean" in progress.metrics])
        tree = psutil.Process().children(recursive=True)
        seen["forks"] = seen.get("forks") or sum("fork_client.py" in str(each.as_dict(["cmdline"])) for each in tree)

def work():
    run = htsr_npu.train("grpo_cpu", overrides=overrides, progress=hear)
    left = len(psutil.Process().children(recursive=True))
    found = {"rewards": run.rewards, "saved": run.checkpoints, "config": run.config.overrides, "left": left}
    out.write_text(json.dumps(seen | found))

thread = threading.Thread(target=work)
thread.start()
thread.join()
"""
SET_BY_VERL = {
    # It fills these in itself, from other settings.
    *("actor_rollout_ref.actor.optim.total_training_steps", "critic.optim.total_training_steps"),
    *("reward.reward_model.nnodes", "reward.reward_model.n_gpus_per_node", "transfer_queue.enable"),
    # It finds our trainer by this, and then has to read "sync".
    "trainer.v1.trainer_mode",
}


@pytest.mark.launch
def test_a_run_from_a_thread_uses_the_dry_runs_overrides(tiny_model, verdict_task, tmp_path):
    (tmp_path / "witness.py").write_text(WITNESS)
    folder = tmp_path / "run"
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": folder}
    variables |= {"PYTHONPATH": tmp_path, "VERL_USE_EXTERNAL_MODULES": "witness"}
    # The launcher has to add a logger and an epoch to these, and to take over the removal of checkpoints.
    overrides = [*TINY_SIZES, "trainer.logger=console", "trainer.total_training_steps=5", "trainer.save_freq=2"]
    overrides += ["trainer.max_actor_ckpt_to_keep=1", "trainer.val_before_train=False", "trainer.test_freq=-1"]
    printed = dry_run("grpo_cpu", *overrides, **variables)

    done = run([*LOOPBACK, sys.executable, "-c", PROGRAM, json.dumps(overrides), tmp_path / "seen"], **variables)
    assert (done.stdout, done.stderr) == ("", "")
    seen = json.loads((tmp_path / "seen").read_text())
    given = (tmp_path / "arguments.txt").read_text().splitlines()
    assert given == seen["config"] == (folder / "overrides.txt").read_text().splitlines() == printed
    assert seen["forks"] > 1, "on a CPU, Ray's workers are forks"
    assert seen["steps"] == [[step, 5, True] for step in range(1, 6)]
    assert (list(seen["rewards"]), seen["saved"], seen["left"]) == (list("12345"), [5], 0)
    recorded, used = (
        yaml.safe_load(path.read_bytes()) for path in (folder / "config.yaml", tmp_path / "trained_with.yaml")
    )
    assert differences(recorded, used) <= SET_BY_VERL

    further = join(overrides, ["trainer.total_training_steps=6"])
    resuming = dry_run("grpo_cpu", *further, **variables)
    assert f"trainer.resume_from_path={folder}/checkpoints/global_step_5" in resuming


def differences(one, other, prefix=""):
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return set() if one == other else {prefix[:-1]}
    return {key for name in one | other for key in differences(one.get(name), other.get(name), f"{prefix}{name}.")}
