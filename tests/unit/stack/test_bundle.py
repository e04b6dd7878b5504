"""`htsr-npu bundle`, and the installer that it writes."""

import json
import os
import platform
import shutil
import sys
import sysconfig
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from harness import LOOPBACK, ROOT, TINY_SIZES, assert_trained, htsr, run
from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import reporting_to
from htsr_npu.stack.install import bundle, offline
from htsr_npu.stack.install.catalogue import load_stacks
from smi_samples import machine

UV = Path(sys.executable).with_name("uv")
PYTHON = sysconfig.get_python_version()
OTHER_PYTHON = "3.10" if PYTHON != "3.10" else "3.12"
OTHER_ARCHITECTURE = "aarch64" if platform.machine() == "x86_64" else "x86_64"
LONG = 3000


def write_wheel(folder, name, version, tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(folder / f"{stem}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")


def zipped_installer(wheels):
    """Stands in for the product's wheel, which takes seconds and a network to build."""
    wheels.mkdir()
    with zipfile.ZipFile(wheels / "htsr_npu-0-py3-none-any.whl", "w") as wheel:
        for path in ROOT.glob("htsr_npu/**/*.py"):
            wheel.write(path, path.relative_to(ROOT))
        for path in ROOT.glob("launch/**/*.*"):
            wheel.write(path, f"htsr_npu/bundled/{path.relative_to(ROOT)}")
    return wheels / "htsr_npu-0-py3-none-any.whl"


def small_bundle(folder, name="cpu", lock="alpha==1.0", architecture=None, python=PYTHON, model=None):
    """Of a stack whose lock is `lock`, gathered by pip from a folder of tiny wheels."""
    for each in ("index", "locks"):
        (folder / each).mkdir()
    write_wheel(folder / "index", "uv", "1.0")
    write_wheel(folder / "index", "alpha", "1.0")
    for each in ("x86_64", "aarch64"):
        for tag in ("cp310-cp310-manylinux2014", "cp312-cp312-manylinux2014", "cp310-cp310-manylinux_2_99"):
            write_wheel(folder / "index", "compiled", "1.0", f"{tag}_{each}")
    stack = replace(load_stacks()[name], constraints=folder / "constraints" / "none.txt")
    stack.lock.write_text(lock)
    stack.dev_lock.write_text("uv==1.0")
    target = replace(bundle.choose_target(name, architecture, python), stack=stack)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "_product_wheel", zipped_installer)
        patch.setenv("PIP_NO_INDEX", "1")
        patch.setenv("PIP_FIND_LINKS", str(folder / "index"))
        bundle.write_bundle(target, folder / "out", model)
    return folder / "out"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = tmp_path_factory.mktemp("model")
    (model / ".git").mkdir()
    for name in ("config.json", "odd\\name\n.txt", ".git/blob"):
        (model / name).write_text(name)
    (model / "model.safetensors").symlink_to(model / ".git" / "blob")
    return small_bundle(tmp_path_factory.mktemp("bundle"), model=model)


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "my bundle, copied", symlinks=True)


def refusal(folder, *options, **variables):
    venv = folder.parent / "venv"
    said = run(["bash", folder / "install.sh", "--venv", venv, *options], expect=1, **variables).stderr
    assert not venv.exists()
    return said


def test_a_whole_bundle_passes_its_checks_and_has_the_models_own_files(copy):
    done = run(["bash", copy / "install.sh"], DRY_RUN=1)
    assert done.stdout.splitlines()[-2].endswith("apply-patches")
    assert f"MODEL_PATH='{copy}/model'" in done.stderr
    assert {path.name for path in (copy / "model").iterdir()} == {"config.json", "odd\\name\n.txt", "model.safetensors"}
    assert not (copy / "model" / "model.safetensors").is_symlink()


def test_every_missing_and_damaged_file_is_named(copy):
    (copy / "wheels" / "alpha-1.0-py3-none-any.whl").unlink()
    (copy / "model" / "model.safetensors").write_text(".git/blub")
    said = refusal(copy)
    assert "wheels/alpha-1.0-py3-none-any.whl is missing" in said
    assert "model/model.safetensors is damaged" in said
    assert "config.json" not in said


@pytest.mark.parametrize("name", ["manifest.json", "SHA256SUMS", "wheels/htsr_npu-0-py3-none-any.whl"])
@pytest.mark.parametrize("harm", ["missing", "damaged"])
def test_the_installers_own_files_are_checked_too(copy, name, harm):
    lines = (copy / name).read_bytes().splitlines(keepends=True)
    (copy / name).unlink()
    if harm == "damaged":
        (copy / name).write_bytes(b"".join(lines[:-1]))
    assert f"{name} is {harm}" in refusal(copy)


def test_a_bundle_for_another_machine_has_its_wheels_and_is_refused_here(tmp_path):
    lock = f'compiled==1.0 ; platform_machine == "{OTHER_ARCHITECTURE}"\nabsent==1.0 ; python_version == "3.11"'
    out = small_bundle(tmp_path, lock=lock, architecture=OTHER_ARCHITECTURE, python="3.10")
    (wheel,) = out.glob("wheels/compiled-*")
    assert wheel.name == f"compiled-1.0-cp310-cp310-manylinux2014_{OTHER_ARCHITECTURE}.whl"
    assert f"is for {OTHER_ARCHITECTURE}, and this machine is {platform.machine()}" in refusal(out)


def test_the_wrong_python_is_named(tmp_path):
    out = small_bundle(tmp_path, python=OTHER_PYTHON)
    (tmp_path / "python3").symlink_to(sys.executable)
    (tmp_path / f"python{OTHER_PYTHON}").symlink_to(shutil.which("false"))
    said = refusal(out, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert f"is for Python {OTHER_PYTHON}, and python3 here is Python {PYTHON}" in said


def test_an_environment_of_another_python_is_left_alone(copy, tmp_path):
    python = tmp_path / "venv" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f"#!/bin/sh\necho {OTHER_PYTHON}\n")
    python.chmod(0o755)
    assert f"has {OTHER_PYTHON}" in run(["bash", copy / "install.sh", "--venv", tmp_path / "venv"], expect=1).stderr


def test_an_old_c_library_is_named(copy, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.17"))
    with pytest.raises(HtsrError, match=r"need glibc 2\.28, and this machine has 2\.17"):
        offline.install(copy, None, host_check=True, dry=False)


def test_a_cuda_bundle_needs_its_driver(tmp_path):
    out = small_bundle(tmp_path, "cuda")
    assert "finds no driver" in refusal(out, **machine(tmp_path))
    assert "built for CUDA 13, and the driver is 550.54.15" in refusal(out, **machine(tmp_path, cuda="550.54.15\n"))


def test_what_was_not_gathered_is_listed_and_can_be_added(tmp_path):
    out = small_bundle(tmp_path, "ascend", "alpha==1.0\ntriton-ascend==3.2.2\nvllm==0.23.0")
    assert set(json.loads((out / "manifest.json").read_text())["not_gathered"]) == {
        "triton-ascend==3.2.2",
        "vllm==0.23.0",
    }
    write_wheel(out / "added", "vllm", "0.23.0+empty")
    said = refusal(out, "--no-host-check")
    assert "triton-ascend==3.2.2: it is on Huawei's index" in said
    assert "vllm==" not in said

    write_wheel(out / "added", "triton-ascend", "3.2.2")
    steps = run(["bash", out / "install.sh", "--no-host-check"], DRY_RUN=1).stdout.splitlines()
    assert "triton-ascend==3.2.2" in steps[-3]


def test_ascend_on_x86_gets_the_cpu_build_of_torch():
    for architecture, torch in [("amd64", "torch==2.10.0+cpu"), ("ARM64", "torch==2.10.0")]:
        target = bundle.choose_target("ascend", architecture)
        assert target.python == "3.12"
        assert torch in map(str, target.pins())


def test_a_pip_that_takes_too_long_is_ended(monkeypatch):
    monkeypatch.setattr(bundle, "PIP_SECONDS", 0.2)
    with pytest.raises(HtsrError, match="nearer index"):
        bundle._run_pip(["sleep", "1000"], dict(os.environ), quiet=False)


def test_a_wheel_that_cannot_be_had_is_reported_and_leaves_no_bundle(tmp_path, capfd):
    reports = []
    with pytest.raises(HtsrError, match="no bundle was written"), reporting_to(reports.append):
        small_bundle(tmp_path, lock="alpha==1.0\nabsent==1.0")
    assert any(each.kind == "log" and "absent==1.0" in each.message for each in reports)
    assert capfd.readouterr() == ("", "")
    assert {path.name for path in tmp_path.iterdir()} == {"index", "locks"}


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--stack", "npu"], 2, "Choose one of cpu, cuda, ascend"),
        (["--stack", "cpu", "--arch", "riscv64"], 2, "Choose one of x86_64, aarch64"),
        (["--stack", "cpu", "--python", "3.13"], 2, "Choose one of 3.10, 3.11, 3.12"),
        (["--stack", "cpu", "--model", "."], 1, "not a whole model"),
        (["--stack", "cpu", "--out", ROOT / "docs"], 1, "already exists"),
    ],
)
def test_bad_options_are_refused_before_any_download(tmp_path, options, status, message):
    assert message in htsr("bundle", "--out", "out", *options, cwd=tmp_path, expect=status, PIP_NO_INDEX=1).stderr
    assert not any(tmp_path.iterdir())


def real_bundle(room, stack, *options):
    return htsr("bundle", "--stack", stack, "--out", room / "bundle", *options, timeout=LONG).stdout


def install_offline(room, *options, **variables):
    # With a home of its own, so that no cache can help.
    run([*LOOPBACK, "bash", room / "bundle" / "install.sh", *options], timeout=LONG, HOME=room, **variables)


def versions(venv):
    listing = json.loads(run([UV, "pip", "list", "--python", venv, "--format=json"]).stdout)
    return {each["name"]: each["version"] for each in listing}


def assert_locked(venv, stack):
    assert {(pin.name, pin.version) for pin in bundle.choose_target(stack).pins()} <= versions(venv).items()


@pytest.mark.slow
@pytest.mark.launch
@pytest.mark.timeout(LONG)
def test_the_cpu_bundle_installs_and_trains_with_no_network(room, tiny_model, verdict_task):
    real_bundle(room, "cpu", "--model", tiny_model)
    venv = room / "venv"
    install_offline(room, "--venv", venv)
    assert_locked(venv, "cpu")

    command = [*LOOPBACK, venv / "bin" / "htsr-npu", "launch", "grpo_cpu", *TINY_SIZES, "data.train_batch_size=4"]
    run(command, cwd=room, RECIPE="smoke", DATA_DIR=verdict_task, MODEL_PATH=room / "bundle" / "model", RUN_DIR="run")
    assert_trained(room / "run", tiny_model, room / "merged")

    # An installed copy has no clone to build from, and still bundles the same htsr-npu.
    pack = "import pathlib, htsr_npu.stack.install.bundle as bundle; bundle._product_wheel(pathlib.Path('again'))"
    run([venv / "bin" / "python", "-c", pack], cwd=room)
    (built,), (packed,) = room.glob("bundle/wheels/htsr_npu-*"), room.glob("again/*.whl")
    with zipfile.ZipFile(built) as first, zipfile.ZipFile(packed) as second:
        assert set(first.namelist()) == set(second.namelist())
    run([UV, "pip", "install", "--no-deps", "--target", room / "target", packed])


@pytest.mark.slow
@pytest.mark.timeout(LONG)
def test_the_cuda_bundle_installs_with_no_network(room):
    real_bundle(room, "cuda")
    install_offline(room, "--venv", room / "venv", "--no-host-check")
    assert_locked(room / "venv", "cuda")
    run([*LOOPBACK, room / "venv" / "bin" / "python", "-c", "import vllm, verl.trainer.main_ppo"], cwd=room)
