"""Installed outside the checkout, the package trains."""

import sys
from pathlib import Path

import pytest

from harness import LOOPBACK, ROOT, TINY_SIZES, assert_trained, run

pytestmark = [pytest.mark.launch, pytest.mark.slow]
UV = Path(sys.executable).with_name("uv")


def wheel(folder):
    run([UV, "build", "--wheel", "--out-dir", folder, ROOT])
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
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
