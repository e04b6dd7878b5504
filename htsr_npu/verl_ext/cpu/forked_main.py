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
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import transformers
from packaging.version import Version
from ray._private import ray_constants
from ray._private.workers import setup_worker

from htsr_npu.verl_ext.cpu import fork_client

# What workers import beyond verl and our plugin.
PRELOADED = (
    "verl.workers.engine_workers",
    "verl.experimental.reward_loop",
    "htsr_npu.rewards",
    "htsr_npu.verl_ext.group_engine.engine",
    "htsr_npu.verl_ext.group_engine.agent_worker",
    "htsr_npu.verl_ext.task.dataset",
    "htsr_npu.verl_ext.task.reward_manager",
    "htsr_npu.verl_ext.trainer.adapter",
    "htsr_npu.verl_ext.rollout.transformers_server",
    "transformers.models.auto.processing_auto",
    "torch.utils.tensorboard",
    "pydantic.v1",
)
STREAMS = (0, 1, 2)
# Ray 2.60, the last for Python 3.10, reads a worker's job id as it is imported, so a fork would have none.
OLDEST_FORKABLE_RAY = Version("2.61")
# `ray.init` passes its runtime environment through the function that the first of these variables names.
RAY_HOOK, USERS_HOOK, WORKER_COMMAND = "RAY_RUNTIME_ENV_HOOK", "HTSR_USERS_RAY_HOOK", "HTSR_WORKER_COMMAND"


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
        # Ray's set-up script ends by becoming the worker's command, and Ray has to see it live on.
        self.request.set_inheritable(True)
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


def with_forked_workers(runtime_env: dict[str, object] | None) -> dict[str, object]:
    """Give Ray the command that starts a worker, unless the user has set one. verl's default for it is None."""
    if users_hook := os.environ[USERS_HOOK]:
        runtime_env = resolve_name(users_hook)(runtime_env)
    runtime_env = runtime_env or {}
    return runtime_env | {"py_executable": runtime_env.get("py_executable") or os.environ[WORKER_COMMAND]}


def _start_workers_from(address: str) -> None:
    """Through Ray's hook, so that verl's config stays exactly what the launcher resolved."""
    command = shlex.join([sys.executable, "-I", "-S", fork_client.__file__, address])
    os.environ.update({WORKER_COMMAND: command, USERS_HOOK: os.environ.get(RAY_HOOK, "")})
    os.environ[RAY_HOOK] = f"{__package__}.forked_main.{with_forked_workers.__name__}"
    # Before that command, Ray runs a script that imports Ray: half a second for each worker, one after another.
    script = Path(address).with_name("setup_worker.py")
    arguments = [fork_client.__file__, address, setup_worker.__file__]
    script.write_text(f"import runpy, sys\nsys.argv[:1] = {arguments!r}\nrunpy.run_path(sys.argv[0], None, '__main__')")
    ray_constants.SETUP_WORKER_FILENAME = str(script)


def preload() -> None:
    """Import what the workers will need."""
    for name in PRELOADED:
        importlib.import_module(name)
    # verl lists these to choose a model's class, which imports the config of each.
    transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.keys()


def _run_verl() -> None:
    runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)


def main() -> None:
    """Import the stack, start the server that forks workers, and run verl with this process's arguments."""
    if Version(metadata.version("ray")) < OLDEST_FORKABLE_RAY:
        _run_verl()
        return
    preload()
    # The collector writes to every object that it visits, which would copy the shared pages.
    gc.freeze()
    # Only this user can enter the folder.
    with tempfile.TemporaryDirectory(prefix="htsr-") as folder:
        address, driver = f"{folder}/fork", os.getpid()
        with _Server(address, _BecomeWorker) as server:
            if os.fork() == 0:
                _serve_while_alive(server, driver)
        _start_workers_from(address)
        _run_verl()


if __name__ == "__main__":
    main()
