"""Installed outside the checkout, or on another Python, the package is whole, and trains."""

import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from harness import LOOPBACK, ROOT, TINY_SIZES, assert_trained, dry_run, run, script, train
from htsr_npu.stack.devices.packages import PYTHONS
from images import INSTALL_SECONDS, python_of

UV = Path(sys.executable).with_name("uv")


def wheel(folder):
    run([UV, "build", "--wheel", "--out-dir", folder, ROOT])
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


def test_the_wheel_is_whole_and_works_without_the_training_stack(tmp_path):
    url, venv = wheel(tmp_path), tmp_path / "venv"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        names = set(archive.namelist())
    tracked = run(["git", "-C", ROOT, "ls-files", "htsr_npu", "launch", "patches", "patch_summary.yaml"]).stdout.split()
    present = [name for name in tracked if (ROOT / name).exists()]
    expected = {name if name.startswith("htsr_npu/") else f"htsr_npu/bundled/{name}" for name in present}
    assert (expected | {"htsr_npu/py.typed", "htsr_npu/bundled/launch/lib/defaults.env"}) - names == set()
    assert {"LICENSE", "NOTICE"} <= {name.partition(".dist-info/licenses/")[2] for name in names}
    assert all(name.startswith("htsr_npu") for name in names)

    run([UV, "venv", "--python", sys.executable, venv])
    run([UV, "pip", "install", "--python", venv, "--constraints", ROOT / "launch/locks/cpu.txt", f"htsr-npu @ {url}"])
    outside = {"cwd": tmp_path, "PYTHONPATH": ""}
    program = "from htsr_npu import *; import htsr_npu; print(htsr_npu.__file__)"
    assert Path(run([venv / "bin" / "python", "-c", program], **outside).stdout.strip()).is_relative_to(venv)

    # A launch reads verl's config files, but a dry run imports neither verl nor torch.
    run([UV, "pip", "install", "--python", venv, "--no-deps", "--constraints", ROOT / "launch/locks/cpu.txt", "verl"])
    variables = {"RUN_DIR": tmp_path / "run", **outside}
    printed = run([venv / "bin" / "htsr-npu", "launch", "grpo_a3"], DRY_RUN=1, **variables).stdout.splitlines()
    assert "trainer.device=npu" in printed
    assert printed == dry_run("grpo_a3", **variables)


@pytest.mark.slow
@pytest.mark.launch
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_trains(source, tiny_model, verdict_task, tmp_path):
    venv = tmp_path / "venv"
    run([UV, "venv", "--python", sys.executable, venv])
    constraints = ["--constraints", ROOT / "launch" / "constraints" / "cpu.txt"]
    run([UV, "pip", "install", "--python", venv, *constraints, f"htsr-npu[cpu] @ {source(tmp_path)}"])
    (bundled,) = venv.glob("lib/*/site-packages/htsr_npu/bundled")
    assert {path.name for path in bundled.iterdir()} == {"launch", "patches", "patch_summary.yaml"}

    assert "needed" in run([venv / "bin" / "htsr-npu", "apply-patches", "--check"], expect=1).stdout

    command = [*LOOPBACK, venv / "bin" / "htsr-npu", "launch", "grpo_cpu", *TINY_SIZES, "data.train_batch_size=4"]
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": "run", "PYTHONDONTWRITEBYTECODE": ""}
    run(command, cwd=tmp_path, RECIPE="smoke", **variables)
    assert len(assert_trained(tmp_path / "run", tiny_model, tmp_path / "merged")) == 2


@pytest.mark.slow
@pytest.mark.launch
@pytest.mark.timeout(INSTALL_SECONDS)
@pytest.mark.parametrize("version", [each for each in PYTHONS if each != sysconfig.get_python_version()])
def test_each_other_python_installs_and_trains(version, tiny_model, verdict_task, room):
    python = room / "venv" / "bin" / "python"
    run([python_of(version), "-m", "venv", room / "venv"])
    run([*script("install"), "cpu", "--venv", room / "venv"], timeout=INSTALL_SECONDS)
    assert run([python, "--version"]).stdout.startswith(f"Python {version}.")
    # So that a module which this run does not load is at least parsed.
    run([python, "-m", "compileall", "-q", ROOT / "htsr_npu"], PYTHONPYCACHEPREFIX=room / "bytecode")

    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": room / "run", "HTSR_PYTHON": python}
    train(*TINY_SIZES, "data.train_batch_size=4", RECIPE="smoke", **variables)
    assert len(assert_trained(room / "run", tiny_model, room / "merged")) == 2
