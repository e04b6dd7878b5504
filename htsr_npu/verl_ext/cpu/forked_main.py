"""verl's main_ppo, with Ray's workers forked from one process that has already imported the training stack.

A run has eight workers, and each would spend 8 s and 0.5 GiB on the same imports. This is for a CPU only: an
accelerator's runtime may not survive a fork.
"""

import gc
import importlib
import json
import os
import runpy
import shlex
import socket
import socketserver
import sys
import tempfile
from pathlib import Path

import numpy as np

# What workers import beyond verl and our plugin.
PRELOADED = (
    "verl.workers.engine_workers",
    "verl.experimental.reward_loop",
    "htsr_npu.rewards",
    "htsr_npu.verl_ext.group_engine.engine",
    "htsr_npu.verl_ext.group_engine.agent_worker",
    "htsr_npu.verl_ext.task.reward_manager",
    "htsr_npu.verl_ext.trainer.adapter",
    "htsr_npu.verl_ext.rollout.transformers_server",
    "transformers.models.auto.processing_auto",
)
STREAMS = (0, 1, 2)
# As for a submitted job, `ray.init` merges the runtime environment in this variable with its own.
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


class _BecomeWorker(socketserver.StreamRequestHandler):
    """Runs in the fork, as the process that Ray asked for."""

    def handle(self) -> None:
        _, streams, _, _ = socket.recv_fds(self.request, 1, len(STREAMS))
        for theirs, ours in zip(streams, STREAMS, strict=True):
            os.dup2(theirs, ours)
            os.close(theirs)
        sys.argv, environment, folder = json.loads(self.rfile.readline())
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        sys.path[:0] = [path for path in environment.get("PYTHONPATH", "").split(":") if path not in ("", *sys.path)]
        # Ray ends a worker's whole process group.
        os.setpgid(0, 0)
        np.random.seed()
        runpy.run_path(sys.argv[0], run_name="__main__")


class _Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    max_children = request_queue_size = 1024
    block_on_close = False


def _serve_while_alive(server: _Server, parent: int) -> None:
    server.timeout = 1
    while os.getppid() == parent:
        server.handle_request()
        server.collect_children()
    os._exit(0)


def _start_workers_with(command: str) -> None:
    """Through Ray's environment, so that verl's config stays exactly what the launcher resolved."""
    job = json.loads(os.environ.get(JOB_CONFIG, "{}"))
    job["runtime_env"] = {"py_executable": command} | (job.get("runtime_env") or {})
    # A py_executable in the user's own overrides wins, where Ray would otherwise refuse the two.
    os.environ.update({JOB_CONFIG: json.dumps(job), "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"})


def main() -> None:
    """Import the stack, start the server that forks workers, and run verl with this process's arguments."""
    for name in PRELOADED:
        importlib.import_module(name)
    # The collector writes to every object that it visits, which would copy the shared pages.
    gc.freeze()
    # Only this user can enter the folder.
    with tempfile.TemporaryDirectory(prefix="htsr-") as folder:
        address, driver = f"{folder}/fork", os.getpid()
        with _Server(address, _BecomeWorker) as server:
            if os.fork() == 0:
                _serve_while_alive(server, driver)
        client = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("fork_client.py")), address])
        _start_workers_with(client)
        runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
