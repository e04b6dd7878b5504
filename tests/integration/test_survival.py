"""Real runs that are killed, stopped, broken and resumed."""

import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from safetensors.torch import load_file, save_file

from benchmarks.reliability.drill import SCRIPT, Moment, history, kill_at, largest_difference, still_alive
from harness import (
    BASELINES,
    GRPO,
    LEARNING,
    UNVALIDATED,
    environment,
    htsr,
    listening_addresses,
    read_until,
    started,
    steps_of,
    train,
    train_to_baseline,
)
from htsr_npu.runs.checkpoints import Checkpoints
from htsr_npu.runs.folder import RunFolder

pytestmark = pytest.mark.launch

ACTOR = "actor_rollout_ref.actor"
SMALL = ["data.max_response_length=3", f"{ACTOR}.optim.lr=1e-3", "trainer.save_freq=1", *UNVALIDATED]
ENDLESS = [*SMALL, "trainer.total_training_steps=1000"]
# Each fault happens once its file exists.
FAULTS = """
import os, pathlib, time
from htsr_npu.verl_ext.group_engine.engine import GroupEngine
from htsr_npu.verl_ext.task.reward_manager import WeightedRewards
from htsr_npu.verl_ext.rollout.transformers_rollout import TransformersRollout

def wanted(name):
    return (pathlib.Path(__file__).parent / name).exists()

score, step, send = WeightedRewards._score, GroupEngine.optimizer_step, TransformersRollout.update_weights

async def _score(self, *args, **kwargs):
    if wanted("reward"):
        raise ValueError("my reward is broken")
    time.sleep(3600 * wanted("stall"))
    return await score(self, *args, **kwargs)

def optimizer_step(self):
    if wanted("nan"):
        next(each for each in self.module.parameters() if each.grad is not None).grad.mul_(float("nan"))
    return step(self)

async def update_weights(self, weights, **options):
    await send(self, ((name, weight[:1] if wanted("weights") else weight) for name, weight in weights), **options)

WeightedRewards._score, GroupEngine.optimizer_step = _score, optimizer_step
TransformersRollout.update_weights = update_weights
"""


@pytest.fixture
def variables(tiny_model, verdict_task, tmp_path):
    return {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path / "run"}


def tree_of(launcher):
    return psutil.Process(launcher.pid).children(recursive=True)


def assert_ends_cleanly(launcher, tree, folder, *messages):
    """Within 60 s, with a whole checkpoint and no process left."""
    start = time.monotonic()
    said = launcher.communicate(timeout=60)[1]
    print(f"Ended in {time.monotonic() - start:.0f} s:\n{said}")
    assert launcher.returncode == 1
    assert all(message in said.partition("error: ")[2] for message in messages), said
    checkpoints = Checkpoints(folder / "checkpoints")
    assert checkpoints.begun() == checkpoints.saved()
    assert checkpoints.damage(checkpoints.saved()[-1]) is None
    assert f"from the checkpoint of step {checkpoints.saved()[-1]}" in said
    assert "Traceback" not in said
    assert not still_alive(tree)


def test_kills_and_a_sigterm_change_nothing(learned, variables):
    variables |= {"SEED": 7, "MAX_PIXELS": 6144}
    unbroken, run = RunFolder(learned[0]), RunFolder(variables["RUN_DIR"])
    settings = [*LEARNING, "trainer.save_freq=2", "trainer.max_actor_ckpt_to_keep=1", *UNVALIDATED]
    command, env = [*SCRIPT, *settings], environment(**variables)

    assert "halfway through optim" in kill_at(Moment("shard", 4, 0.5), command, env, run)
    assert run.saved_steps() == [2]
    assert "before remove" in kill_at(Moment("rotation", 4, 0.3), command, env, run)
    assert run.saved_steps() == [4]

    with started([*command, "trainer.max_actor_ckpt_to_keep=3"], **variables) as launcher:
        assert "resuming after step 4" in read_until(launcher, "Starting Ray")
        assert "is in use" in train(*settings, expect=1, **variables).stderr
        launcher.send_signal(signal.SIGHUP)
        read_until(launcher, "step 6/17")
        tree = tree_of(launcher)
        assert listening_addresses(tree) == {"127.0.0.1"}
        # A terminal that has gone takes nothing with it.
        launcher.stderr.close()
        launcher.terminate()
        assert launcher.wait(90) == 128 + signal.SIGTERM
    assert not still_alive(tree)
    assert "Stopped by SIGTERM" in run.progress.read_text()
    last = run.saved_steps()[-1]
    assert last > 6
    assert history(run) == history(unbroken)[1 : last + 1]
    assert largest_difference(run, unbroken, 6) == 0


def test_a_finished_run_is_left_alone_and_another_is_refused(learned, verdict_task, tiny_model, pump, tmp_path):
    folder = shutil.copytree(learned[0], tmp_path / "run")
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": folder, "SEED": 7, "MAX_PIXELS": 6144}
    assert "already finished, at step 17" in train(*LEARNING, **variables).stderr

    other = shutil.copytree(tiny_model, tmp_path / "other")
    save_file(
        {name: -each for name, each in load_file(other / "model.safetensors").items()}, other / "model.safetensors"
    )
    changed = variables | {"MODEL_PATH": other, "DATA_DIR": pump, "HTSR_WAIVE": "prompt-length,response-length"}
    said = train(*LEARNING, "actor_rollout_ref.model.lora_rank=8", expect=1, **changed).stderr
    for words in (f"the model was {tiny_model}", f"and is {pump}/train.parquet", "lora_rank was 16, and is 8"):
        assert words in said

    longer = [*LEARNING, "trainer.total_training_steps=20", f"{ACTOR}.optim.lr=1e-4"]
    said = train(*longer, expect=1, DEVICES_PER_NODE=2, **variables).stderr
    for words in ("optim.lr was 0.003", "saved by 1 rank(s), and this launch has 2", "RESUME=weights"):
        assert words in said
    assert (folder / "metrics.jsonl").read_bytes() == (learned[0] / "metrics.jsonl").read_bytes()


def test_grpo_keeps_to_its_baseline(variables):
    train_to_baseline("grpo", *GRPO, **variables)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "metric"),
    [(f"{ACTOR}.optim.lr=1.2e-3", "actor/kl_loss"), (f"{ACTOR}.loss_agg_mode=seq-mean-token-sum", "actor/grad_norm")],
)
def test_a_changed_rate_or_loss_scale_leaves_the_baseline(change, metric, variables):
    train(*GRPO, change, f"htsr.replay={BASELINES / 'grpo.json'}", **variables)
    table = htsr(
        "baseline", "compare", BASELINES / "grpo.json", variables["RUN_DIR"], "--numbers-only", expect=1
    ).stdout
    print(table)
    results = dict(line.split()[:2] for line in table.splitlines())
    assert (results[metric], results["critic/score/mean"]) == ("FAILED", "ok")


@pytest.mark.parametrize(
    ("fault", "messages"),
    [
        ("reward", ["A reward or rollout raised an error", "ValueError: my reward is broken"]),
        pytest.param("nan", ["a NaN", "actor/grad_norm"], marks=pytest.mark.slow),
        pytest.param("weights", ["Weights could not be loaded"], marks=pytest.mark.slow),
        pytest.param("stall", ["has stalled", "STALL_SECONDS"], marks=pytest.mark.slow),
    ],
)
def test_a_fault_ends_the_run(fault, messages, variables, tmp_path):
    (tmp_path / "faults_at_will.py").write_text(FAULTS)
    variables |= {"PYTHONPATH": tmp_path, "VERL_USE_EXTERNAL_MODULES": "faults_at_will"}
    with started([*SCRIPT, *ENDLESS], STALL_SECONDS=20 if fault == "stall" else "", **variables) as launcher:
        read_until(launcher, "step 1/1000")
        tree = tree_of(launcher)
        (tmp_path / fault).touch()
        assert_ends_cleanly(launcher, tree, variables["RUN_DIR"], *messages)


@pytest.mark.slow
def test_a_killed_worker_is_restarted_a_bounded_number_of_times(variables):
    def kill(title):
        tree = tree_of(launcher)
        next(each for each in tree if title in " ".join(each.cmdline())).kill()
        return tree

    with started([*SCRIPT, *ENDLESS], MAX_RESTARTS=1, **variables) as launcher:
        read_until(launcher, "step 1/1000")
        # verl would wait for ever for this one's answers.
        first = kill("GroupWorker")
        assert "A worker died" in read_until(launcher, "Restart 1 of 1")
        assert not still_alive(first)
        read_until(launcher, "resuming after step")
        read_until(launcher, "/1000  reward")
        assert_ends_cleanly(launcher, kill("WorkerDict"), variables["RUN_DIR"], "A worker died")
    steps = [step for step, *_ in history(RunFolder(variables["RUN_DIR"]))]
    assert steps == list(range(1, len(steps) + 1))


@pytest.mark.slow
def test_a_full_disk(variables, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], timeout=30).returncode:
        pytest.skip("no small file system can be mounted here")
    try:
        with started([*SCRIPT, *ENDLESS], **variables | {"RUN_DIR": disk / "run"}) as launcher:
            read_until(launcher, "step 1/1000")
            tree = tree_of(launcher)
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 300_000))
            assert_ends_cleanly(launcher, tree, disk / "run", "A disk is full")
    finally:
        subprocess.run(["umount", "--lazy", disk], timeout=30, check=True)


@pytest.mark.slow
def test_another_rank_count_goes_on_past_a_damaged_checkpoint(learned, variables):
    folder = shutil.copytree(learned[0], variables["RUN_DIR"])
    os.truncate(next(folder.glob("checkpoints/global_step_17/actor/optim_*")), 100)
    variables |= {"SEED": 7, "MAX_PIXELS": 6144, "DEVICES_PER_NODE": 2, "RESUME": "weights"}
    said = train(*LEARNING, "trainer.max_actor_ckpt_to_keep=1", **variables).stderr
    assert "step 17 is damaged" in said
    assert "fresh optimiser" in said
    before, after = steps_of(learned[0]), steps_of(folder)
    assert len(after) == 17
    for name in ("critic/score/mean", "actor/kl_loss", "actor/grad_norm"):
        assert after[-1][name] == pytest.approx(before[-1][name], rel=1e-3), "the same weights, data and answers"
    assert RunFolder(folder).saved_steps() == [17]
    assert Checkpoints(folder / "checkpoints").ranks(17) == 2


def wound_back(folder, step):
    """A copy of a run that has lost its checkpoints after `step`."""
    copy = shutil.copytree(folder, folder.with_name("resumed"))
    checkpoints = Checkpoints(copy / "checkpoints")
    for later in checkpoints.saved():
        if later > step:
            shutil.rmtree(checkpoints.folder(later))
    return copy


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "metric"), [("ppo", "critic/vf_loss"), ("online_dpo", "dpo/loss"), ("full", "actor/kl_loss")]
)
def test_other_recipes_resume_as_if_unbroken(recipe, metric, variables):
    settings = [*LEARNING, "trainer.total_training_steps=4", "trainer.save_freq=2", *UNVALIDATED]
    train(*settings, RECIPE=recipe, **variables)
    folder = wound_back(variables["RUN_DIR"], 2)
    assert "resuming after step 2" in train(*settings, RECIPE=recipe, **variables | {"RUN_DIR": folder}).stderr
    for name in ("critic/score/mean", "actor/grad_norm", metric):
        unbroken, resumed = ([step[name] for step in steps_of(each)] for each in (variables["RUN_DIR"], folder))
        assert resumed == unbroken
        assert any(resumed[2:])


@pytest.mark.slow
def test_ctrl_c_ends_our_processes_and_no_others(variables):
    lookalike = [sys.executable, "-c", "import time; time.sleep(600)", "raylet", "verl.trainer.main_ppo"]
    with started(lookalike) as bystander, started([*SCRIPT, *ENDLESS], **variables) as launcher:
        read_until(launcher, "step 1/1000")
        ours = tree_of(launcher)
        assert "raylet" in [process.name() for process in ours]
        launcher.send_signal(signal.SIGINT)
        assert launcher.wait(60) == 130
        assert "Stopped by SIGINT" in launcher.stderr.read()
        assert not still_alive(ours)
        assert bystander.poll() is None
