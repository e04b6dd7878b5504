"""Run the product as a user does, and read what it leaves."""

import ipaddress
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

from htsr_npu.config.overrides import text
from htsr_npu.runs.metrics import REWARD, read_metrics

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = {"grpo_a3": 16, "grpo_a2": 8, "grpo_h100": 8, "grpo_a800": 2, "grpo_cpu": 1}
HTSR = [sys.executable, "-m", "htsr_npu"]
LOOPBACK = [sys.executable, str(ROOT / "tests" / "loopback.py")]
EMULATED = [*LOOPBACK, "bash", str(ROOT / "tests" / "emulated_npu" / "run.sh")]
LAUNCH_SECONDS = 600
USER_VARIABLES = ("DATA_DIR", "MODEL_PATH", "MODEL_HUB", "RUN_DIR", "RECIPE", "DRY_RUN", "NNODES", "DEVICES_PER_NODE")
USER_VARIABLES += ("NODE_RANK", "MASTER_ADDR", "RAY_ADDRESS", "RESUME", "MAX_RESTARTS", "HTSR_DEVICE")
BASELINES = ROOT / "tests" / "baselines"
UNVALIDATED = ["trainer.val_before_train=False", "trainer.test_freq=-1"]
TINY_SIZES = ["data.max_response_length=3", "actor_rollout_ref.actor.optim.lr=5e-3"]
LEARNING = [
    "data.max_response_length=1",
    "data.train_batch_size=4",
    "actor_rollout_ref.rollout.n=16",
    "actor_rollout_ref.actor.optim.lr=3e-3",
    "actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu=16",
    "trainer.total_training_steps=17",
]
# A separate rollout samples a step behind, in an order that no seed fixes, so its gain needs longer to pass the noise.
LEARNING_APART = [*LEARNING, "trainer.total_training_steps=30"]
# The settings of the GRPO baseline.
GRPO = [*TINY_SIZES, "actor_rollout_ref.actor.optim.lr=1e-3", "trainer.total_training_steps=8", *UNVALIDATED]


def environment(**variables):
    inherited = {name: value for name, value in os.environ.items() if name not in USER_VARIABLES}
    return inherited | {"HTSR_PYTHON": sys.executable} | {name: str(value) for name, value in variables.items()}


@contextmanager
def started(command, cwd=None, **variables):
    env = environment(**variables)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), env=env, cwd=cwd, **pipes) as process:
        try:
            yield process
        finally:
            # Not a kill, which would leave the launcher no time to end Ray.
            process.send_signal(signal.SIGINT)


def run(command, timeout=LAUNCH_SECONDS, expect=0, **variables):
    with started(command, **variables) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    assert process.returncode == expect, stdout + stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def htsr(*arguments, **options):
    return run([*HTSR, *arguments], **options)


def script(name):
    return ["bash", ROOT / "launch" / f"{name}.sh"]


def train(*overrides, **options):
    return run([*LOOPBACK, *script("grpo_cpu"), *overrides], **options)


def train_to_baseline(name, *overrides, **variables):
    """On the baseline's answers, which another processor might not sample. RECORD_BASELINES=1 makes it anew."""
    baseline, folder = BASELINES / f"{name}.json", variables["RUN_DIR"]
    if os.environ.get("RECORD_BASELINES") == "1":
        train(*overrides, "htsr.record_answers=True", **variables)
        htsr("baseline", "record", folder, "--out", baseline, "--overwrite")
    else:
        train(*overrides, f"htsr.replay={text(baseline)}", **variables)
    print(htsr("baseline", "compare", baseline, folder, "--numbers-only").stdout)


def read_until(launcher, words):
    """What it has said, up to the line with those words."""
    said = ""
    for line in launcher.stderr:
        said += line
        if words in line:
            return said
    raise AssertionError(said)


def listening_addresses(processes):
    """psutil sees only the sockets of its own network namespace."""
    addresses = set()
    for process in processes:
        folder, files = Path(f"/proc/{process.pid}"), set()
        with suppress(OSError):
            for descriptor in (folder / "fd").iterdir():
                with suppress(OSError):
                    files.add(str(descriptor.readlink()))
            for row in (line.split() for table in folder.glob("net/tcp*") for line in table.read_text().splitlines()):
                if row[3] == "0A" and f"socket:[{row[9]}]" in files:
                    words = [socket.ntohl(int(row[1][at : at + 8], 16)) for at in range(0, len(row[1]) - 5, 8)]
                    address = ipaddress.ip_address(b"".join(word.to_bytes(4, "big") for word in words))
                    addresses.add(str(getattr(address, "ipv4_mapped", None) or address))
    return addresses


def dry_run(name, *overrides, **variables):
    return run([*script(name), *overrides], DRY_RUN=1, **variables).stdout.splitlines()


def steps_of(folder):
    return [data for _, data in read_metrics(folder / "metrics.jsonl") if REWARD in data]


def changed_weights(base, trained):
    from safetensors.torch import load_file

    before, after = (load_file(folder / "model.safetensors") for folder in (base, trained))
    return {name for name, weight in before.items() if not weight.to(after[name].dtype).equal(after[name])}


def assert_trained(folder, base, merged):
    """verl exits 0 after many a failure, so look at the rewards and the weights."""
    steps = steps_of(folder)
    assert any(step["reward/groups_with_spread"] > 0 and step["actor/grad_norm"] > 0 for step in steps)
    assert max(step["critic/score/max"] for step in steps) == 1
    htsr("merge", folder, "--out", merged)
    changed = changed_weights(base, merged)
    assert len(changed) == 2 * 7, "every linear layer of the two decoder blocks"
    assert all("language_model" in name for name in changed)
    return steps
