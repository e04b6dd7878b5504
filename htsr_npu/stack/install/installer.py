"""Install a stack, patch it and check it. `launch/install.sh` runs this, and it prints as a command does."""

import argparse
import hashlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.resources import bundled
from htsr_npu.stack.devices.kinds import all_kinds, kind_named
from htsr_npu.stack.devices.packages import Pin, Stack, Step, uv_pip
from htsr_npu.stack.install.catalogue import load_stacks

REPOSITORY = bundled("launch").parent
# The file in which a virtual environment records what it holds.
STAMP = "htsr-npu-stack"
PIP_TO_UV = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "no-index": "UV_NO_INDEX",
    "cert": "SSL_CERT_FILE",
}


def check_host(stack: Stack) -> list[str]:
    """Raise if the stack cannot run here. Return what uv needs besides to get builds that suit the driver."""
    kind = kind_named(stack.kind)
    driver = kind.driver_version(os.environ)
    if stack.driver and not driver:
        raise HtsrError(
            f"{kind.smi} finds no driver. Install it, give the container the devices, or use --no-host-check."
        )
    return stack.check_host(driver)


def installed(*names: str) -> dict[str, str]:
    """The version of each of these packages that this interpreter has."""
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def in_vendor_image(stack: Stack) -> bool:
    """Whether this interpreter has the vendor's own builds, which an installation must keep."""
    return 0 < len(installed(*stack.image_packages)) == len(stack.image_packages)


def vendor_constraints(pins: list[Pin], held: tuple[str, ...]) -> str:
    """pip's constraints for installing into a vendor's image.

    What the image lacks is locked. What it has stays or, unless it is `held`, rises as far as the lock if need be.
    """
    present = installed(*(pin.name for pin in pins))
    lines = [f"{name}=={version}" for name, version in installed(*held).items()]
    for pin in pins:
        if pin.name not in present or pin.name == "verl":
            lines.append(str(pin))
        elif pin.name not in held:
            ceiling = max(pin.version, present[pin.name].partition("+")[0], key=_numbers)
            lines.append(str(replace(pin, version=ceiling)).replace("==", "<=", 1))
    return "".join(f"{line}\n" for line in lines)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def verl_steps(install: list[str], stack: Stack, extras: list[str], wheel: Path | None = None) -> list[Step]:
    """Install htsr-npu and verl with pip. htsr-npu comes from the clone, unless there is a `wheel` of it."""
    wanted = f"[{','.join(['modelscope', *extras])}]"
    product = [f"{wheel}{wanted}"] if wheel else ["-e", f".{wanted}"]
    requirements = ["-r", str(bundled("launch") / "verl-requirements.txt")]
    return [
        Step("htsr-npu, and what verl needs", [*install, *requirements, *product]),
        Step("verl, without its demand for numpy 2", [*install, "--no-deps", f"verl{stack.pins['verl']}"]),
    ]


def vendor_steps(stack: Stack, extras: list[str], held: Path, wheel: Path | None = None) -> list[Step]:
    """Install into a vendor's image, with pip, which leaves alone the conflicts that the image already has."""
    held.write_text(vendor_constraints(stack.locked(dev=True), stack.held_in_image))
    return verl_steps([sys.executable, "-m", "pip", "install", "-c", str(held)], stack, extras, wheel)


def uv_steps(stack: Stack, venv: Path) -> list[Step]:
    """Make a virtual environment with uv in it."""
    python = venv / "bin" / "python"
    steps = [] if python.exists() else [Step("a virtual environment", [sys.executable, "-m", "venv", str(venv)])]
    return [*steps, Step("uv", [str(python), "-m", "pip", "install", "--quiet", *map(str, stack.locked_uv())])]


def venv_steps(stack: Stack, extras: list[str], venv: Path, for_driver: list[str]) -> list[Step]:
    """Install the whole stack into a virtual environment."""
    install = [*uv_pip(venv), "--build-constraints", str(stack.dev_lock)]
    return [*uv_steps(stack, venv), *stack.install_steps(install, extras, venv, for_driver)]


def uv_environment() -> dict[str, str]:
    """The environment with the user's pip settings, which uv does not read. It may hold passwords: never show it."""
    listing = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True, timeout=60
    )
    settings = dict(line.split("=", 1) for line in listing.stdout.splitlines() if "=" in line)
    variables = {"UV_INDEX_STRATEGY": "unsafe-best-match"}
    for option, variable in PIP_TO_UV.items():
        values = [
            settings[key] for section in (":env:", "install", "global") if (key := f"{section}.{option}") in settings
        ]
        entries = values[0].strip("'\"").replace("\\n", " ").split() if values else []
        # pip passes over a wheel folder that is not there, and uv stops.
        entries = [entry for entry in entries if not entry.startswith(("/", "file:")) or _exists(entry)]
        if entries:
            variables[variable] = ("," if option == "find-links" else " ").join(entries)
    return variables | dict(os.environ)


def _exists(location: str) -> bool:
    return Path(location.removeprefix("file://")).exists()


def run_steps(steps: list[Step], dry: bool, env: dict[str, str] | None = None) -> None:
    """Run the steps or, if `dry`, print them. `env` is by default this process's, with the user's pip settings."""
    env = env or ({} if dry or not steps else uv_environment())
    for step in steps:
        print(f"# {step.title}", file=sys.stderr, flush=True)
        if dry:
            print(shlex.join([*(f"{name}={value}" for name, value in step.env.items()), *step.command]), flush=True)
            continue
        pins = "".join(f"{pin}\n" for pin in step.pins).encode()
        if subprocess.run(step.command, input=pins, cwd=REPOSITORY, env=env | step.env, stdout=sys.stderr).returncode:
            raise HtsrError(f"This step failed: {step.title}. Mend the cause above, and run the installer again.")


def install(stack: Stack, venv: Path | None, extras: list[str], megatron: bool, host_check: bool, dry: bool) -> None:
    """Install from the clone: into `venv` or, without one, into the vendor's image or else .venv."""
    if not (REPOSITORY / "pyproject.toml").is_file():
        raise HtsrError(
            "The installer needs a clone. Beside a wheel, install the extra and run `htsr-npu apply-patches`."
        )
    for_driver = []
    try:
        for_driver = check_host(stack) if host_check else []
        if megatron:
            stack.check_megatron(for_driver)
    except HtsrError as error:
        if not dry:
            raise
        print(f"# A real run would stop here: {error}", file=sys.stderr)

    with tempfile.TemporaryDirectory() as scratch:
        if venv is None and in_vendor_image(stack):
            python = sys.executable
            run_steps(vendor_steps(stack, extras, Path(scratch) / "held.txt"), dry)
            if megatron:
                site = Path(sysconfig.get_path("purelib"))
                run_steps(stack.megatron_steps([python, "-m", "pip", "install"], site), dry)
        else:
            venv = (venv or REPOSITORY / ".venv").resolve()
            python = str(venv / "bin" / "python")
            _fill_venv(stack, extras, venv, for_driver, dry)
            if megatron:
                _add_megatron(stack, venv, dry)
    patch_and_check(stack, python, host_check, dry)


def patch_and_check(stack: Stack, python: str, host_check: bool, dry: bool, env: dict[str, str] | None = None) -> None:
    """End an installation: apply the patches, and let doctor check the environment."""
    htsr = [python, "-m", "htsr_npu"]
    about_host = dict.fromkeys(finding for kind in all_kinds().values() for finding in kind.host_findings)
    waived = [] if host_check else [f"--waive={finding}" for finding in about_host]
    doctor = Step("doctor", [*htsr, "doctor", "--device", stack.kind, "--environment-only", *waived])
    run_steps([Step("the patches", [*htsr, "apply-patches"]), doctor], dry, env)
    if not dry:
        print(f"Installed. To check it on the hardware, run: {shlex.join(htsr)} selftest", file=sys.stderr)


def read_stamp(stack: Stack, venv: Path) -> list[str]:
    """The stack that `venv` holds, a digest of its requirements, and its extras. Raise if `stack` cannot go there."""
    done = (venv / STAMP).read_text().split() if (venv / STAMP).is_file() else []
    exclusive = {name for name, each in load_stacks().items() if each.needs_own_venv}
    if done[:1] not in ([], [stack.name]) and exclusive & {done[0], stack.name}:
        raise HtsrError(f"{venv} holds the {done[0]} stack, whose torch cannot serve this one. Choose another --venv.")
    return done


def _fill_venv(stack: Stack, extras: list[str], venv: Path, for_driver: list[str], dry: bool) -> None:
    """Does nothing, and so needs no network, if this has been done with the same requirements."""
    done = read_stamp(stack, venv)
    inputs = [path.read_bytes() for path in (REPOSITORY / "pyproject.toml", stack.lock, stack.dev_lock)]
    digest = hashlib.sha256(repr([inputs, for_driver, stack.chip_to_build_for()]).encode()).hexdigest()
    if dry or done[:2] != [stack.name, digest] or not set(extras) <= set(done[2:]):
        run_steps(venv_steps(stack, extras, venv, for_driver), dry)
        if not dry:
            (venv / STAMP).write_text(" ".join([stack.name, digest, *extras]))


def _add_megatron(stack: Stack, venv: Path, dry: bool) -> None:
    """Does nothing if this has been done with the same lock, since `_fill_venv` last wrote the stamp."""
    done = read_stamp(stack, venv)
    mark = f"megatron-{hashlib.sha256(stack.megatron_lock.read_bytes()).hexdigest()}"
    if dry or mark not in done:
        # In a dry run, the environment may not be there yet.
        planned = venv / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
        run_steps(stack.megatron_steps(uv_pip(venv), next(venv.glob("lib/python*/site-packages"), planned)), dry)
        if not dry:
            (venv / STAMP).write_text(" ".join([*(word for word in done if not word.startswith("megatron-")), mark]))


def add_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that this installer shares with a bundle's."""
    parser.add_argument("--venv", type=Path, help="where to install; by default .venv, or a vendor's own environment")
    parser.add_argument("--no-host-check", action="store_true", help="for building an image where there is no device")


def is_dry_run() -> bool:
    return os.environ.get("DRY_RUN", "0").lower() not in ("", "0", "false")


def main() -> None:
    stacks = load_stacks()
    parser = argparse.ArgumentParser(prog="install.sh", description="Install a stack, patch it and check it.")
    parser.add_argument("stack", choices=stacks)
    add_options(parser)
    parser.add_argument("--dev", action="store_true", help="add the tools that the tests need")
    parser.add_argument("--megatron", action="store_true", help="add what RECIPE=megatron needs on an accelerator")
    options = parser.parse_args()
    if options.megatron and not stacks[options.stack].megatron_kernels:
        served = " or ".join(name for name, stack in stacks.items() if stack.megatron_kernels)
        parser.error(f"Megatron needs an accelerator, so --megatron goes with {served}.")
    extras = ["dev"] if options.dev else []
    try:
        install(stacks[options.stack], options.venv, extras, options.megatron, not options.no_host_check, is_dry_run())
    except (HtsrError, OSError) as error:
        sys.exit(f"error: {error}")
