"""Two nodes, each in a network namespace of its own, joined by one cable."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib import metadata
from statistics import fmean

import psutil
import pytest

from benchmarks.reliability.drill import history, still_alive
from harness import (
    LEARNING_APART,
    TINY_SIZES,
    UNVALIDATED,
    assert_trained,
    environment,
    listening_addresses,
    read_until,
    run,
    script,
    started,
    steps_of,
)
from htsr_npu._base.process import process_tree
from htsr_npu.runs.folder import RunFolder

pytestmark = pytest.mark.launch

ADDRESSES = ("10.77.0.1", "10.77.0.2")
SETTINGS = [*TINY_SIZES, "data.train_batch_size=4", "trainer.save_freq=1", *UNVALIDATED]


@pytest.fixture
def spaces():
    """For each node, the start of a command that runs on it."""
    if os.geteuid() or not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], timeout=30).returncode:
        pytest.skip("this needs root, iproute2 and network namespaces")
    with ExitStack() as stack:
        holder = ["unshare", "--net", "sh", "-c", "echo made >&2; exec sleep 3600"]
        holders = [stack.enter_context(started(holder)) for _ in ADDRESSES]
        for each in holders:
            stack.callback(each.kill)
            read_until(each, "made")
        inside = [["nsenter", f"--net=/proc/{each.pid}/ns/net"] for each in holders]
        run(
            [
                *inside[0],
                "ip",
                "link",
                "add",
                "cable0",
                "type",
                "veth",
                "peer",
                "name",
                "cable1",
                "netns",
                holders[1].pid,
            ]
        )
        for rank, address in enumerate(ADDRESSES):
            run([*inside[rank], "ip", "address", "add", f"{address}/24", "dev", f"cable{rank}"])
            for link in ("lo", f"cable{rank}"):
                run([*inside[rank], "ip", "link", "set", link, "up"])
        yield inside


@pytest.fixture
def node(spaces, tiny_model, verdict_task, tmp_path):
    def start(rank, *overrides, **variables):
        shared = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path / "run", "NNODES": 2}
        node = {"NODE_RANK": rank, "MASTER_ADDR": ADDRESSES[0]}
        return started([*spaces[rank], *script("grpo_cpu"), *SETTINGS, *overrides], **shared | node | variables)

    return start


def lose(launcher):
    for process in (psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.mark.slow
def test_a_node_with_a_missing_patch_is_named_before_training(node, tmp_path):
    verl, site = metadata.distribution("verl"), tmp_path / "site"
    for name in ("verl", f"verl-{verl.version}.dist-info"):
        shutil.copytree(verl.locate_file(name), site / name, ignore=shutil.ignore_patterns("__pycache__"))
    logger = site / "verl" / "utils" / "tracking.py"
    logger.write_text(logger.read_text().replace('open(self.filepath, "ab"', 'open(self.filepath, "wb"'))

    with node(0) as leader, node(1, PYTHONPATH=site) as other:
        for launcher in (leader, other):
            said = launcher.communicate(timeout=300)[1]
            print(said)
            assert launcher.returncode == 1
            assert f"{ADDRESSES[1]}) lacks the patches verl-metrics-append" in said
            assert "node 0 (" not in said.partition("error: ")[2]
    assert not (tmp_path / "run" / "train.log").exists()


@pytest.mark.slow
def test_the_others_hear_why_node_0_was_refused(node):
    with node(1) as other:
        read_until(other, "Node 1 waits")
        with node(0, "data.train_batch_size=1000") as leader:
            said = leader.communicate(timeout=120)[1].rpartition("error: ")[2]
        assert f"Node 0 ended the run. {said}" in other.communicate(timeout=20)[1]
    assert (leader.returncode, other.returncode) == (1, 1)


@pytest.mark.slow
def test_a_missing_node_is_named(node):
    batch = "data.train_batch_size=3"
    with node(0, batch, NNODES=3, JOIN_SECONDS=10) as leader, node(1, batch, NNODES=3) as other:
        said = leader.communicate(timeout=120)[1]
        assert (leader.returncode, other.wait(60)) == (1, 1)
    assert "node 2 is missing" in said
    assert "node 1 is missing" not in said
    with node(1, JOIN_SECONDS=2) as alone:
        assert "Node 0 is missing" in alone.communicate(timeout=60)[1]


@pytest.mark.slow
def test_two_nodes_train_lose_one_and_resume(node, spaces, tiny_model, tmp_path):
    folder, steps = RunFolder(tmp_path / "run"), "trainer.total_training_steps=5"
    with node(0, steps) as leader, node(1, steps) as other:
        said = read_until(leader, "step 2/5")
        print(said)
        assert f"{ADDRESSES[1]}): Ray uses cable1, gloo uses cable1" in said
        trees = [psutil.Process(each.pid).children(recursive=True) for each in (leader, other)]
        for title in ("WorkerDict", "RolloutServer"):
            assert [sum(title in " ".join(each.cmdline()) for each in tree) for tree in trees] == [1, 1]
        token = (folder.path / "nodes" / "token").read_text()
        assert (folder.path / "nodes" / "token").stat().st_mode & 0o077 == 0

        start = time.monotonic()
        lose(other)
        said = leader.communicate(timeout=90)[1]
        print(f"Ended in {time.monotonic() - start:.0f} s:\n{said}")
    assert leader.returncode == 1
    assert "A node was lost:\n  node 1 has gone" in said
    assert not still_alive(trees[0])
    assert not any(token.encode() in path.read_bytes() for path in folder.path.rglob("*") if path.is_file())

    with node(1, steps) as other, node(0, steps) as leader:
        said = leader.communicate(timeout=600)[1]
        assert (leader.returncode, other.wait(60)) == (0, 0), said
    assert "resuming after step" in said
    assert [step for step, *_ in history(folder)] == [1, 2, 3, 4, 5]
    taken = assert_trained(folder.path, tiny_model, tmp_path / "merged")
    assert max(step["training/rollout_probs_diff_max"] for step in taken) < 1e-3


@pytest.mark.slow
def test_a_lost_node_comes_back_and_its_sigterm_stops_the_run(node, tmp_path):
    folder, steps = RunFolder(tmp_path / "run"), "trainer.total_training_steps=1000"
    with node(0, steps, MAX_RESTARTS=1) as leader:
        with node(1, steps) as other:
            read_until(leader, "step 1/1000")
            lose(other)
        assert "node 1 has gone" in read_until(leader, "Restart 1 of 1")
        with node(1, steps) as other:
            read_until(leader, "resuming after step")
            read_until(leader, "/1000  reward")
            other.terminate()
            assert (leader.wait(90), other.wait(60)) == (143, 143)
    assert [step for step, *_ in history(folder)] == list(range(1, folder.saved_steps()[-1] + 1))


@pytest.mark.slow
def test_a_rollout_on_another_node_gets_the_weights(node, tmp_path):
    settings = [*LEARNING_APART, "trainer.save_freq=-1"]
    separate = {"RECIPE": "separate", "ROLLOUT_NODES": 1}
    with node(0, *settings, **separate) as leader, node(1, *settings, **separate) as other:
        read_until(leader, "step 1/30")
        trees = [psutil.Process(each.pid).children(recursive=True) for each in (leader, other)]
        trainers, rollouts = (
            [sum(title in " ".join(each.cmdline()) for each in still_alive(tree)) for tree in trees]
            for title in ("WorkerDict", "CheckpointEngineWorker")
        )
        said = leader.communicate(timeout=600)[1]
        assert (leader.returncode, other.wait(60)) == (0, 0), said
    assert sorted(zip(trainers, rollouts, strict=True)) == [(0, 1), (1, 0)]
    rewards = [step["critic/score/mean"] for step in steps_of(tmp_path / "run")]
    assert fmean(rewards[-3:]) > fmean(rewards[:3]) + 0.2, "only new weights can make the rollout answer better"


@pytest.mark.slow
def test_one_node_keeps_to_loopback_where_it_has_a_network(node, spaces):
    run([*spaces[0], "ip", "route", "add", "default", "via", ADDRESSES[1]])
    with node(0, "trainer.total_training_steps=1000", NNODES=1, DEVICES_PER_NODE=2) as launcher:
        read_until(launcher, "step 1/1000")
        assert listening_addresses(psutil.Process(launcher.pid).children(recursive=True)) == {"127.0.0.1"}


@pytest.mark.slow
def test_a_running_cluster_is_joined_only_with_its_token(node, spaces, tmp_path):
    secret = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    address = f"{ADDRESSES[0]}:6400"
    ray = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
    ray += ["--num-gpus=1", "--num-cpus=32", "--object-store-memory=500000000"]
    roles = (["--head", "--port=6400", "--include-dashboard=false"], [f"--address={address}"])
    with ExitStack() as stack:
        for rank, role in enumerate(roles):
            command = [*spaces[rank], *ray, *role, f"--node-ip-address={ADDRESSES[rank]}"]
            env, log = environment(GLOO_SOCKET_IFNAME=f"cable{rank}", **secret), tmp_path / f"{rank}.log"
            theirs = stack.enter_context(process_tree(command, env, log))
            while "Ray runtime started" not in log.read_text():
                assert theirs.poll() is None, log.read_text()
                time.sleep(0.5)
        joining = {"NODE_RANK": "", "RAY_ADDRESS": address, **secret}
        with node(0, **joining | {"RAY_AUTH_TOKEN": "0" * 64}) as stranger:
            assert "could not be used" in stranger.communicate(timeout=300)[1]
        with node(0, "trainer.total_training_steps=1", **joining) as launcher:
            said = launcher.communicate(timeout=600)[1]
        print(said)
        assert launcher.returncode == 0
        assert "step 1/1  reward" in said
        assert theirs.poll() is None, "the cluster is not ours to end"
