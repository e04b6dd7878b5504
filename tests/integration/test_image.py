"""The Dockerfile's commands, run in likenesses of its bases. No test builds the image."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import LOOPBACK, ROOT, htsr, run
from htsr_npu.stack.devices.packages import read_lock
from htsr_npu.stack.install.bundle import choose_target
from images import HELD, INSTALL_SECONDS, UV, bare_image, build, instructions, vendor_image


def versions(environment):
    listing = json.loads(run([UV, "pip", "list", "--python", environment, "--format=json"]).stdout)
    return {each["name"]: each["version"] for each in listing}


def locked(stack):
    return {pin.name: pin.version for pin in choose_target(stack, python="3.12").pins()}


def assert_it_launches(script, container, room):
    """As a container would, in its own folder and with the context gone."""
    found = shutil.which("htsr-npu", path=container["PATH"])
    assert Path(found).is_relative_to(room)
    launch = [*LOOPBACK, "env", "-u", "HTSR_PYTHON", "htsr-npu", "launch", script]
    assert "trainer.device=" in run(launch, cwd=room, DRY_RUN=1, **container).stdout


def test_the_commands_pass_shellcheck():
    commands = [text for name, text in instructions() if name == "RUN"]
    shellcheck = [Path(sys.executable).with_name("shellcheck"), "--shell=bash", "-"]
    checked = subprocess.run(shellcheck, input="\n".join(commands), capture_output=True, text=True, timeout=60)
    assert commands
    assert (checked.returncode, checked.stdout) == (0, "")


def test_a_clone_is_installed_with_the_builds_arguments(tmp_path):
    arguments = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "DRY_RUN": 1}
    assert "Give --build-arg STACK=" in build(ROOT, tmp_path / "unsaid", arguments, expect=1)[1]
    said = build(ROOT, tmp_path / "cuda", arguments | {"STACK": "cuda", "OPTIONS": "--megatron"})[1]
    assert f"{tmp_path}/cuda/opt/htsr-npu/launch/locks/cuda-megatron.txt" in said


@pytest.mark.slow
@pytest.mark.timeout(2 * INSTALL_SECONDS)
@pytest.mark.parametrize("source", ["clone", "bundle"])
def test_the_vendors_image_keeps_its_packages_and_gets_ours(room, source):
    base = vendor_image(room / "base")
    if source == "bundle":
        listed = htsr("bundle", "--stack", "ascend", "--out", room / "bundle", timeout=INSTALL_SECONDS).stdout
        assert "vllm-ascend==0.23.0: it must be built for the chip" in listed
        # With no network and a home of its own, so that no cache can help.
        container, _ = build(room / "bundle", room / "root", base | {"HOME": room}, LOOPBACK)
    else:
        container, _ = build(ROOT, room / "root", base | {"STACK": "ascend"})

    raised = {name: locked("ascend")[name] for name in ("ray", "pyarrow", "peft")}
    assert (HELD | raised).items() <= versions(room / "base").items()
    assert_it_launches("grpo_a3", container, room)
    shutil.rmtree(next(room.glob("base/lib/*/site-packages/torch_npu")))
    run([*LOOPBACK, "python3", "-c", "import pyarrow, datasets, verl.trainer.main_ppo"], cwd=room, **container)


@pytest.mark.slow
@pytest.mark.timeout(2 * INSTALL_SECONDS)
def test_cudas_image_gets_the_lock_and_megatron(room):
    arguments = {"STACK": "cuda", "OPTIONS": "--megatron"}
    container, _ = build(ROOT, room / "root", bare_image(room / "base") | arguments)

    present = versions(room / "root" / "opt" / "htsr-venv")
    assert locked("cuda").items() <= present.items()
    megatron = {(pin.name, pin.version) for pin in read_lock(ROOT / "launch/locks/cuda-megatron.txt") if not pin.marker}
    assert megatron <= present.items()
    assert_it_launches("grpo_h100", container, room)
    imports = "import vllm, transformer_engine.pytorch, mbridge, verl.workers.engine.megatron"
    run([*LOOPBACK, "python3", "-c", imports], cwd=room, **container)
