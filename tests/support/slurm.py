"""A Slurm cluster of the test's own: two nodes on this machine, in a network namespace that has only loopback."""

import os
import re
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, environment, read_until, run, started
from htsr_npu._base.process import process_tree

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "ip")
NODES = ("first", "second")
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
NodeName=first NodeHostname={host} NodeAddr=127.0.0.1 Port=6818 CPUs=2 RealMemory=8000
NodeName=second NodeHostname={host} NodeAddr=127.0.0.1 Port=6819 CPUs=2 RealMemory=8000
PartitionName=all Nodes=ALL Default=YES
"""
UNFINISHED = ("PENDING", "CONFIGURING", "RUNNING", "COMPLETING")


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(0.5)


@dataclass(frozen=True)
class Slurm:
    folder: Path
    # The start of a command that runs in the cluster's namespace, and knows no other cluster.
    inside: list[str]

    def call(self, *command, **variables):
        return run([*self.inside, *command], timeout=60, cwd=self.folder, **variables).stdout.strip()

    def submit(self, options, command, **variables):
        return self.call("sbatch", "--parsable", *options, ROOT / "launch" / "slurm.sbatch", *command, **variables)

    def output(self, job):
        path = self.folder / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def status(self, job):
        """Its state, and its exit code with the signal that ended it."""
        return re.search(r"JobState=(\w+).* ExitCode=(\S+)", self.call("scontrol", "-o", "show", "job", job)).groups()

    def outcome(self, job, seconds):
        wait_for(lambda: self.status(job)[0] not in UNFINISHED, seconds)
        print(self.output(job))
        return self.status(job)


@contextmanager
def slurm_cluster():
    with ExitStack() as stack:
        # pytest's folders are too long for a socket's path, and munged wants one that all may enter.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, host=socket.gethostname().partition(".")[0]))

        holder = stack.enter_context(started(["unshare", "--net", "sh", "-c", "echo made >&2; exec sleep 3600"]))
        stack.callback(holder.kill)
        read_until(holder, "made")
        unset = [f"--unset={name}" for name in os.environ if name.startswith(("SLURM_", "SBATCH_"))]
        inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net", "env", *unset, f"SLURM_CONF={folder}/slurm.conf"]
        slurm = Slurm(folder, inside)
        slurm.call("ip", "link", "set", "lo", "up")
        # Slurm resolves no address on a machine whose only one is 127.0.0.1.
        slurm.call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")

        def start(name, *command):
            stack.enter_context(process_tree([*inside, *command], environment(), folder / f"{name}.log"))

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "munged", "--foreground", *(f"--{flag}={folder}/munge.{end}" for flag, end in files.items()))
        try:
            wait_for((folder / "munge.socket").exists, 30)
            start("slurmctld", "slurmctld", "-D")
            for node in NODES:
                start(node, "slurmd", "-D", "-N", node)
            ask = [*inside, "sinfo", "--noheader", "--format=%t"]
            wait_for(lambda: subprocess.run(ask, capture_output=True, timeout=60).stdout == b"idle\n", 60)
            try:
                yield slurm
            finally:
                # A job's processes leave slurmd's session, so Slurm must end them.
                if jobs := slurm.call("squeue", "--noheader", "--format=%i").split():
                    slurm.call("scancel", *jobs)
                    wait_for(lambda: not slurm.call("squeue", "--noheader"), 90)
        finally:
            print(*(f"{log.name}:\n{log.read_text()}" for log in folder.glob("*.log")), sep="\n")
