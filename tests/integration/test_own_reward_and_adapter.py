"""A run as a user of another stack sets it up: a reward in EasyR1's form, SwanLab, and an adapter at the end."""

import json

import pytest

from harness import LOOPBACK, ROOT, TINY_SIZES, htsr, run, steps_of, train
from htsr_npu.runs.metrics import read_metrics
from releases import installed

pytestmark = pytest.mark.launch
KEY = "swanlab-secret-0123456"
REWARD = """
import signal, zlib
import numpy as np

def main(inputs, scale):
    # Only a main thread may do this.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    odd = [zlib.crc32(each["response"].encode()) % 2 for each in inputs]
    return [
        {"overall": scale * np.float32(one), "acc": np.bool_(one), "tokens": each["response_length"], "reward": 7}
        | ({"rare": 5} if one else {})
        for one, each in zip(odd, inputs)
    ]
"""


@pytest.fixture(scope="module")
def folder(tiny_model, verdict_task, tmp_path_factory):
    """It trains the tower too."""
    folder = tmp_path_factory.mktemp("own") / "run"
    (reward := folder.with_name("reward.py")).write_text(REWARD)
    settings = [*TINY_SIZES, "trainer.total_training_steps=2", "trainer.val_before_train=False", "trainer.test_freq=2"]
    settings += [f"reward.custom_reward_function.path={reward}", "+reward.custom_reward_function.reward_kwargs.scale=2"]
    settings += ["trainer.logger=[console,swanlab]", "trainer.log_val_generations=2"]
    settings += ["actor_rollout_ref.model.exclude_modules=null"]
    swanlab = {"PYTHONPATH": installed("swanlab", "0.10.7"), "SWANLAB_MODE": "offline", "SWANLAB_API_KEY": KEY}
    (cwd := folder.with_name("cwd")).mkdir()
    done = train(*settings, DATA_DIR=verdict_task, MODEL_PATH=tiny_model, RUN_DIR=folder, cwd=cwd, **swanlab)
    assert KEY not in done.stdout + done.stderr
    assert not list(cwd.iterdir())
    return folder


def test_the_reward_and_its_parts_reach_the_metrics(folder):
    assert [(step["critic/score/min"], step["critic/score/max"]) for step in steps_of(folder)] == [(0, 2)] * 2
    logged = {name: value for _, data in read_metrics(folder / "metrics.jsonl") for name, value in data.items()}
    validation = {name.split("/")[2]: value for name, value in logged.items() if "/mean@" in name}
    assert validation["reward"] == 2 * validation["acc"]
    assert (validation["own_reward"], validation.get("rare", 5)) == (7, 5)
    assert 1 <= validation["tokens"] <= 3


def test_swanlab_writes_into_the_run_beside_tensorboard_and_never_its_key(folder):
    (records,) = folder.glob("swanlab/*/*.swanlab")
    assert b"critic/score/mean" in records.read_bytes()
    assert list(folder.glob("tensorboard/events.*"))
    assert not [path for path in folder.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


@pytest.mark.slow
def test_the_adapter_gives_the_merged_models_log_probabilities_in_peft_and_vllm(folder, vllm_environment, tmp_path):
    assert "--enable-tower-connector-lora" in htsr("merge", folder, "--adapter", "--out", tmp_path / "adapter").stderr
    htsr("merge", folder, "--out", tmp_path / "merged")
    compare = [vllm_environment["HTSR_PYTHON"], ROOT / "tests/support/compare_adapter.py"]
    printed = run([*LOOPBACK, *compare, tmp_path / "adapter", tmp_path / "merged"]).stdout
    distances = json.loads(printed.splitlines()[-1])
    print(distances)
    assert distances["base"] > 0.05
    assert max(distances["peft"], distances["vllm"]) < 1e-4
