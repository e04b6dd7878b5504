"""Install a bundle with no network. Its install.sh runs this, once it has checked the files."""

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.devices.host import older
from htsr_npu.stack.devices.kinds import kind_named
from htsr_npu.stack.devices.packages import Pin, Stack, Step, uv_pip
from htsr_npu.stack.install import installer as online
from htsr_npu.stack.install.catalogue import load_stacks

FORMAT_VERSION = 1
MANIFEST, CHECKSUMS = "manifest.json", "SHA256SUMS"
# The folders of a bundle. The user fills ADDED with what could not be gathered.
WHEELS, ADDED, MODEL = "wheels", "added", "model"


def install(bundle: Path, venv: Path | None, host_check: bool, dry: bool) -> None:
    """Install a bundle: into `venv` or, without one, into the vendor's image or else the bundle's .venv."""
    manifest = json.loads((bundle / MANIFEST).read_text(encoding="utf-8"))
    stack = load_stacks()[manifest["stack"]]
    _check_machine(stack, host_check)
    env = _environment()
    with tempfile.TemporaryDirectory() as scratch:
        # pip and uv split their settings at spaces and commas, which the bundle's own path may have.
        folders = [Path(scratch, name) for name in (WHEELS, ADDED) if (bundle / name).is_dir()]
        for folder in folders:
            folder.symlink_to(bundle / folder.name)
        env |= {"PIP_FIND_LINKS": " ".join(map(str, folders)), "UV_FIND_LINKS": ",".join(map(str, folders))}
        product = folders[0] / manifest["product"]
        if venv is None and online.in_vendor_image(stack):
            python = sys.executable
            online.run_steps(_vendor_steps(stack, product, Path(scratch, "held.txt")), dry, env)
        else:
            venv = (venv or bundle / ".venv").resolve()
            python = str(venv / "bin" / "python")
            online.read_stamp(stack, venv)
            _check_venv(venv, manifest["python"])
            _check_added(bundle, manifest["not_gathered"])
            pins = [Pin(*each.split("==")) for each in [*manifest["packages"], *manifest["not_gathered"]]]
            online.run_steps(_venv_steps(stack, product, pins, venv), dry, env)
            if not dry:
                (venv / online.STAMP).write_text(f"{stack.name} bundle")
    online.patch_and_check(stack, python, host_check, dry, env)
    if manifest["model"]:
        print(f"To use the bundle's model: export MODEL_PATH={shlex.quote(str(bundle / MODEL))}", file=sys.stderr)


def _environment() -> dict[str, str]:
    """None of the machine's own settings, which may name an index or other wheels."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PIP_", "UV_"))}
    pip = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return kept | pip | {"UV_NO_CONFIG": "1", "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}


def _check_machine(stack: Stack, host_check: bool) -> None:
    library, version = platform.libc_ver()
    if library != "glibc" or older(version, stack.glibc):
        raise HtsrError(
            f"This bundle's wheels need glibc {stack.glibc}, and this machine has {version or 'none'}. "
            "Install it in a container with a newer system."
        )
    if not host_check:
        return
    if driver := kind_named(stack.kind).driver_version(os.environ):
        stack.check_bundle_host(driver)
    online.check_host(stack)


def _check_venv(venv: Path, wanted: str) -> None:
    if (python := venv / "bin" / "python").exists():
        ask = [str(python), "-c", "import sysconfig; print(sysconfig.get_python_version())"]
        found = subprocess.run(ask, capture_output=True, text=True, timeout=60).stdout.strip()
        if found != wanted:
            raise HtsrError(f"This bundle is for Python {wanted}, and {venv} has {found}. Choose another --venv.")


def _check_added(bundle: Path, not_gathered: dict[str, str]) -> None:
    present = [wheel.name.lower().split("-")[:2] for wheel in (bundle / ADDED).glob("*.whl")]
    # A build such as 0.23.0+empty serves for 0.23.0.
    added = {f"{name}=={each}" for name, version in present for each in (version, version.partition("+")[0])}
    if lacking := [f"  {pin}: {why}" for pin, why in not_gathered.items() if pin.replace("-", "_") not in added]:
        remedy = f"Put their wheels into {bundle / ADDED}. Or run this in the vendor's image, without --venv."
        raise HtsrError("\n".join(["A new environment needs these, and the bundle lacks them:", *lacking, remedy]))


def _vendor_steps(stack: Stack, product: Path, held: Path) -> list[Step]:
    # pip would keep the htsr-npu of an earlier bundle, if it has the same version number.
    renew = [sys.executable, "-m", "pip", "install", "--no-deps", "--force-reinstall", str(product)]
    return [*online.vendor_steps(stack, [], held, product), Step("this bundle's htsr-npu", renew)]


def _venv_steps(stack: Stack, product: Path, pins: list[Pin], venv: Path) -> list[Step]:
    renewed = [f"--reinstall-package={name}" for name in ("htsr-npu", *stack.built_for_chip)]
    command = [*uv_pip(venv), "--no-index", "--no-deps", *renewed, "-r", "/dev/stdin", str(product)]
    pins = [pin for pin in pins if pin.name not in stack.installed_last]
    # uv unpacks gigabytes before it links them, and /tmp is often small.
    steps = [*online.uv_steps(stack, venv), Step("the stack", command, {"TMPDIR": str(venv)}, pins)]
    return [*steps, *stack.last_offline_steps(venv)]


def main(bundle: str) -> None:
    parser = argparse.ArgumentParser(prog="install.sh", description="Install this bundle, with no network.")
    online.add_options(parser)
    options = parser.parse_args()
    try:
        install(Path(bundle), options.venv, not options.no_host_check, online.is_dry_run())
    except (HtsrError, OSError) as error:
        sys.exit(f"error: {error}")
