"""The build of vllm-ascend is checked first, and leaves the user's git alone. A local server stands in for its site."""

import http.server
import shutil
import socket
import threading

import pytest

from harness import ROOT, run
from htsr_npu.stack.devices.kinds.ascend import stack as ascend_stack
from htsr_npu.stack.devices.kinds.ascend.build_check import PROGRAMS
from htsr_npu.stack.install.catalogue import load_stacks


@pytest.fixture
def site():
    """It has no handler for HEAD, and so answers with an error, as a site may to a program."""
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def tools(tmp_path):
    """A PATH of programs that succeed."""
    for name in PROGRAMS:
        (tmp_path / name).symlink_to(shutil.which("true"))
    return tmp_path


@pytest.fixture
def steps_for(tmp_path, monkeypatch):
    def steps(site, chip="ascend910_9391"):
        monkeypatch.setattr(ascend_stack, "BUILD_DOWNLOADS_FROM", site)
        monkeypatch.setenv("SOC_VERSION", chip)
        return load_stacks()["ascend"].install_steps(["uv", "pip", "install"], [], tmp_path, [])

    return steps


def check(step, tools, expect):
    assert "build_check" in " ".join(step.command)
    return run(step.command, cwd=ROOT, expect=expect, PATH=tools, no_proxy="*").stderr


def test_the_first_step_passes_a_ready_host_and_an_a2_needs_none(steps_for, site, tools):
    assert check(steps_for(site)[0], tools, expect=0) == ""
    assert not any(site in step.command for step in steps_for(site, chip="ascend910b1"))


def test_the_first_step_names_all_that_is_missing(steps_for, site, tools):
    for name in ("git", "patch", "gcc"):
        (tools / name).unlink()
    (tools / "gcc").symlink_to(shutil.which("false"))
    said = check(steps_for(site)[0], tools, expect=1)
    assert said.startswith("error: Building vllm-ascend needs patch, git, numa.h.\nInstall ")


def test_the_first_step_stops_where_the_build_could_not_download(steps_for, tools):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        site = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        said = check(steps_for(site)[0], tools, expect=1)
    assert said.startswith(f"error: Building vllm-ascend downloads from {site}, which cannot be reached")


def test_the_build_leaves_the_users_git_config_alone(steps_for, site, tmp_path, monkeypatch):
    (build,) = [step for step in steps_for(site) if "SOC_VERSION" in step.env]
    (home := tmp_path / "home").mkdir()
    monkeypatch.delenv("GIT_CONFIG_GLOBAL", raising=False)
    as_the_build_does = ["git", "config", "--global", "--add", "safe.directory", "/the/build"]
    run(as_the_build_does, HOME=home, XDG_CONFIG_HOME=home, **build.env)
    assert not list(home.iterdir())
