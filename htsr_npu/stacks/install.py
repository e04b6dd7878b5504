"""What `launch/install.sh` runs."""

import argparse
import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from htsr_npu.errors import HtsrError
from htsr_npu.resources import bundled
from htsr_npu.stacks import host
from htsr_npu.stacks.catalogue import Stack, load_stacks

REPOSITORY = bundled("launch").parent
VENDOR_STACK = ("torch-npu", "vllm", "vllm-ascend")
# A vendor's builds of these fit each other and CANN, whatever their metadata says.
HELD = (*VENDOR_STACK, "torch", "torchvision", "torchaudio", "triton", "triton-ascend", "numpy", "fastapi")
PIP_TO_UV = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "no-index": "UV_NO_INDEX",
    "cert": "SSL_CERT_FILE",
}


@dataclass(frozen=True)
class Step:
    title: str
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)


def check_host(stack: Stack) -> list[str]:
    """Raise if the stack cannot run here. Return what uv needs besides to get builds that suit the driver."""
    if stack.kind == "cpu":
        return []
    driver = host.driver_version(stack.kind)
    if not driver:
        tool = "nvidia-smi" if stack.kind == "cuda" else "npu-smi"
        raise HtsrError(f"{tool} finds no driver. Install it, give the container the devices, or use --no-host-check.")
    if stack.cann:
        if not (cann := host.cann_version()):
            raise HtsrError(f"{host.cann_file()} is missing. Install CANN {stack.cann}, or source its set_env.sh.")
        if host.older(cann, stack.cann):
            raise HtsrError(
                f"CANN is {cann}, and this stack needs {stack.cann}. Upgrade it, or use the vendor's image."
            )
    if not stack.cuda12_driver or not host.older(driver, stack.driver):
        return []
    if host.older(driver, stack.cuda12_driver):
        raise HtsrError(f"Driver {driver} is older than CUDA 12. Upgrade it to {stack.driver} or later.")
    if not os.environ.get("VLLM_WHEEL"):
        raise HtsrError(
            f"Driver {driver} supports CUDA 12, and the published vLLM is built for 13. Upgrade it to {stack.driver}, "
            f"or set VLLM_WHEEL to the +{stack.cuda12_backend} wheel on the release page of vllm{stack.pins['vllm']}."
        )
    wheel = os.environ["VLLM_WHEEL"]
    return [f"--torch-backend={stack.cuda12_backend}", wheel if "://" in wheel else str(Path(wheel).resolve())]


def installed(*names: str) -> dict[str, str]:
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def verl_steps(install: list[str], stack: Stack, extras: list[str]) -> list[Step]:
    requirements = ["-r", "launch/verl-requirements.txt", "-e", f".[{','.join(['modelscope', *extras])}]"]
    return [
        Step("htsr-npu, and what verl needs", [*install, *requirements]),
        Step("verl, without its demand for numpy 2", [*install, "--no-deps", f"verl{stack.pins['verl']}"]),
    ]


def vendor_steps(stack: Stack, extras: list[str], held: Path) -> list[Step]:
    """With pip, which leaves alone the conflicts that the image already has."""
    held.write_text("".join(f"{name}=={version}\n" for name, version in installed(*HELD).items()))
    return verl_steps([sys.executable, "-m", "pip", "install", "-c", str(held)], stack, extras)


def venv_steps(stack: Stack, extras: list[str], venv: Path, for_driver: list[str]) -> list[Step]:
    python = str(venv / "bin" / "python")
    # Without compiled bytecode, each of Ray's processes may compile torch anew.
    install = [str(venv / "bin" / "uv"), "pip", "install", "--python", python, "--compile-bytecode"]
    install += ["-c", str(stack.constraints.relative_to(REPOSITORY))]
    steps = [] if Path(python).exists() else [Step("a virtual environment", [sys.executable, "-m", "venv", str(venv)])]
    steps.append(Step("uv", [python, "-m", "pip", "install", "--quiet", "uv"]))
    if stack.kind != "npu":
        return [*steps, Step("the stack", [*install, *for_driver, "-e", f".[{','.join([stack.name, *extras])}]"])]
    # torch_npu does not import beside a CUDA build of torch, which is what x86-64 gets by default.
    install += ["--torch-backend=cpu"] if os.uname().machine == "x86_64" else []
    return [
        *steps,
        Step("torch for Ascend", [*install, "torch", "torchvision", "torch-npu"]),
        Step(
            "vLLM from source, since its wheel wants another torch",
            [*install, "--no-binary", "vllm", "vllm"],
            {"VLLM_TARGET_DEVICE": "empty"},
        ),
        Step("vllm-ascend; its triton-ascend needs Huawei's index in your pip settings", [*install, "vllm-ascend"]),
        *verl_steps(install, stack, extras),
    ]


def uv_environment() -> dict[str, str]:
    """The user's pip settings, which uv does not read. They may hold passwords, so they are never shown."""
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


def run_steps(steps: list[Step], dry: bool) -> None:
    env = {} if dry or not steps else uv_environment()
    for step in steps:
        print(f"# {step.title}", file=sys.stderr, flush=True)
        if dry:
            print(shlex.join([*(f"{name}={value}" for name, value in step.env.items()), *step.command]), flush=True)
        elif subprocess.run(step.command, cwd=REPOSITORY, env=env | step.env, stdout=sys.stderr).returncode:
            raise HtsrError(f"This step failed: {step.title}. Mend the cause above, and run the installer again.")


def install(stack: Stack, venv: Path | None, extras: list[str], host_check: bool, dry: bool) -> None:
    if not (REPOSITORY / "pyproject.toml").is_file():
        raise HtsrError(
            "The installer needs a clone. Beside a wheel, install the extra and run `htsr-npu apply-patches`."
        )
    for_driver = []
    try:
        for_driver = check_host(stack) if host_check else []
    except HtsrError as error:
        if not dry:
            raise
        print(f"# A real run would stop here: {error}", file=sys.stderr)

    with tempfile.TemporaryDirectory() as scratch:
        if stack.kind == "npu" and venv is None and len(installed(*VENDOR_STACK)) == len(VENDOR_STACK):
            python = sys.executable
            run_steps(vendor_steps(stack, extras, Path(scratch) / "held.txt"), dry)
        else:
            venv = (venv or REPOSITORY / ".venv").resolve()
            python = str(venv / "bin" / "python")
            _fill_venv(stack, extras, venv, for_driver, dry)
    htsr = [python, "-m", "htsr_npu"]
    waived = [] if host_check else [f"--waive={finding}" for finding in ("hardware", "driver", "cann")]
    doctor = Step("doctor", [*htsr, "doctor", "--device", stack.kind, "--environment-only", *waived])
    run_steps([Step("the patches", [*htsr, "apply-patches"]), doctor], dry)
    if not dry:
        print(f"Installed. To check it on the hardware, run: {shlex.join(htsr)} selftest", file=sys.stderr)


def _fill_venv(stack: Stack, extras: list[str], venv: Path, for_driver: list[str], dry: bool) -> None:
    """Does nothing, and so needs no network, if this has been done with the same requirements."""
    stamp = venv / "htsr-npu-stack"
    done = stamp.read_text().split() if stamp.is_file() else []
    if done[:1] not in ([], [stack.name]) and "ascend" in (done[0], stack.name):
        raise HtsrError(f"{venv} holds the {done[0]} stack, whose torch cannot serve this one. Choose another --venv.")
    inputs = [REPOSITORY / "pyproject.toml", stack.constraints, REPOSITORY / "launch" / "verl-requirements.txt"]
    digest = hashlib.sha256(repr([path.read_bytes() for path in inputs] + for_driver).encode()).hexdigest()
    if dry or done[:2] != [stack.name, digest] or not set(extras) <= set(done[2:]):
        run_steps(venv_steps(stack, extras, venv, for_driver), dry)
        if not dry:
            stamp.write_text(" ".join([stack.name, digest, *extras]))


def main() -> None:
    stacks = load_stacks()
    parser = argparse.ArgumentParser(prog="install.sh", description="Install a stack, patch it and check it.")
    parser.add_argument("stack", choices=stacks)
    parser.add_argument("--venv", type=Path, help="where to install; by default .venv, or a vendor's own environment")
    parser.add_argument("--dev", action="store_true", help="add the tools that the tests need")
    parser.add_argument("--no-host-check", action="store_true", help="for building an image where there is no device")
    options = parser.parse_args()
    dry = os.environ.get("DRY_RUN", "0").lower() not in ("", "0", "false")
    try:
        install(stacks[options.stack], options.venv, ["dev"] if options.dev else [], not options.no_host_check, dry)
    except (HtsrError, OSError) as error:
        sys.exit(f"error: {error}")
