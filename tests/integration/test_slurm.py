"""The batch script, under a real Slurm."""

import os
import shutil
import subprocess

import psutil
import pytest

from benchmarks.reliability.drill import history, still_alive
from harness import LAUNCH_SECONDS, ROOT, TINY_SIZES, UNVALIDATED, assert_trained, run, script
from htsr_npu.runs.folder import RunFolder
from slurm import PROGRAMS, UNFINISHED, slurm_cluster, wait_for

SETTINGS = [*TINY_SIZES, "data.train_batch_size=4", *UNVALIDATED, "trainer.save_freq=1000"]


@pytest.fixture
def slurm():
    if os.geteuid() or not all(map(shutil.which, PROGRAMS)) or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("this needs root, network namespaces, iproute2 and slurm-wlm")
    with slurm_cluster() as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        (["true"], {"SLURM_JOB_ID": "", "RUN_DIR": "run"}, "Submit this as"),
        ([], {"SLURM_JOB_ID": 1, "RUN_DIR": "run"}, "LAUNCH_COMMAND"),
        (["true"], {"SLURM_JOB_ID": 1}, "RUN_DIR is not set"),
    ],
)
def test_a_job_that_could_not_run_or_resume_is_refused(command, variables, message):
    assert message in run(["bash", ROOT / "launch" / "slurm.sbatch", *command], expect=2, **variables).stderr


@pytest.mark.slow
def test_each_node_gets_its_rank_the_whole_command_and_the_request_to_stop(slurm, tmp_path):
    node = 'echo "$NODE_RANK of $NNODES at $MASTER_ADDR: $1"; until [[ -e $RUN_DIR/stop ]]; do sleep 1; done; exit 3'
    job = slurm.submit(["--nodes=2"], ["bash", "-c", node, "node", "it's [one, word]"], RUN_DIR=tmp_path)
    wait_for(lambda: slurm.output(job).count("word") == 2 or slurm.status(job)[0] not in UNFINISHED, 120)
    assert slurm.status(job)[0] == "RUNNING", slurm.output(job)
    slurm.call("scancel", "--batch", "--signal=USR1", job)
    assert slurm.outcome(job, 120) == ("FAILED", "3:0")
    shown = sorted(line for line in slurm.output(job).splitlines() if not line.startswith("srun:"))
    assert shown == [f"{rank} of 2 at 127.0.0.1: it's [one, word]" for rank in (0, 1)]


@pytest.mark.slow
@pytest.mark.launch
def test_a_run_outlasts_its_time_limits(slurm, tiny_model, verdict_task, tmp_path):
    folder = RunFolder(tmp_path / "my run")

    def submit(steps, *options):
        command = [*script("grpo_cpu"), *SETTINGS, f"trainer.total_training_steps={steps}"]
        variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": folder.path}
        return slurm.submit(["--time=60", *options], command, **variables)

    def reach_the_limit(job, minutes):
        """The limit is lowered once the job trains, since the time that it takes to start depends on the machine."""
        wait_for(lambda: "/1000  reward" in slurm.output(job) or slurm.status(job)[0] not in UNFINISHED, LAUNCH_SECONDS)
        assert slurm.status(job)[0] == "RUNNING", slurm.output(job)
        pids = [int(row.split()[0]) for row in slurm.call("scontrol", "listpids", job).splitlines()[1:]]
        processes = [psutil.Process(pid) for pid in pids if pid > 0 and psutil.pid_exists(pid)]
        assert any("WorkerDict" in " ".join(each.cmdline()) for each in still_alive(processes))
        slurm.call("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes}")
        outcome = slurm.outcome(job, 300)
        assert not still_alive(processes, 30)
        return outcome

    # With the script's 15 minutes of warning, the run saves its last step.
    assert reach_the_limit(submit(1000), 15) == ("FAILED", "143:0")
    (saved,) = folder.saved_steps()
    assert [step for step, *_ in history(folder)] == list(range(1, saved + 1))

    # With no warning that it heeds, Slurm kills it.
    killed = submit(1000, "--signal=B:CONT@1")
    assert reach_the_limit(killed, 1)[0] == "TIMEOUT"
    assert f"resuming after step {saved}." in slurm.output(killed)

    saved = folder.saved_steps()[-1]
    last = submit(saved + 2)
    assert slurm.outcome(last, LAUNCH_SECONDS) == ("COMPLETED", "0:0")
    assert f"resuming after step {saved}." in slurm.output(last)
    assert [step for step, *_ in history(folder)] == list(range(1, saved + 3))
    assert_trained(folder.path, tiny_model, tmp_path / "merged")
