"""What `launch/install.sh` runs."""

import argparse
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.resources import bundled
from htsr_npu.stack.install import host
from htsr_npu.stack.install.catalogue import CUDA_LIBRARIES, TORCH, Pin, Stack, load_stacks

REPOSITORY = bundled("launch").parent
VENDOR_STACK = ("torch-npu", "vllm", "vllm-ascend")
# A vendor's builds of these fit each other and CANN, whatever their metadata says.
HELD = (*VENDOR_STACK, *TORCH, "triton", "triton-ascend", "numpy", "fastapi")
STAMP = "htsr-npu-stack"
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
    """The command gets `pins` on its standard input."""

    title: str
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    pins: list[Pin] = field(default_factory=list)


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


def in_vendor_image(stack: Stack) -> bool:
    return stack.kind == "npu" and len(installed(*VENDOR_STACK)) == len(VENDOR_STACK)


def vendor_constraints(pins: list[Pin]) -> str:
    """What the image lacks is locked. What it has stays, or rises as far as the lock if we need a later one."""
    present = installed(*(pin.name for pin in pins))
    lines = [f"{name}=={version}" for name, version in installed(*HELD).items()]
    for pin in pins:
        if pin.name not in present or pin.name == "verl":
            lines.append(str(pin))
        elif pin.name not in HELD:
            ceiling = max(pin.version, present[pin.name].partition("+")[0], key=_numbers)
            lines.append(str(replace(pin, version=ceiling)).replace("==", "<=", 1))
    return "".join(f"{line}\n" for line in lines)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def verl_steps(install: list[str], stack: Stack, extras: list[str], wheel: Path | None = None) -> list[Step]:
    """htsr-npu comes from the clone, unless there is a `wheel` of it."""
    wanted = f"[{','.join(['modelscope', *extras])}]"
    product = [f"{wheel}{wanted}"] if wheel else ["-e", f".{wanted}"]
    requirements = ["-r", str(bundled("launch") / "verl-requirements.txt")]
    return [
        Step("htsr-npu, and what verl needs", [*install, *requirements, *product]),
        Step("verl, without its demand for numpy 2", [*install, "--no-deps", f"verl{stack.pins['verl']}"]),
    ]


def vendor_steps(stack: Stack, extras: list[str], held: Path, wheel: Path | None = None) -> list[Step]:
    """With pip, which leaves alone the conflicts that the image already has."""
    held.write_text(vendor_constraints(stack.locked(dev=True)))
    return verl_steps([sys.executable, "-m", "pip", "install", "-c", str(held)], stack, extras, wheel)


def uv_pip(venv: Path, verb: str = "install") -> list[str]:
    command = [str(venv / "bin" / "uv"), "pip", verb, "--python", str(venv / "bin" / "python")]
    # Without compiled bytecode, each of Ray's processes may compile torch anew.
    return [*command, "--compile-bytecode"] if verb == "install" else command


def uv_steps(stack: Stack, venv: Path) -> list[Step]:
    """A virtual environment with uv in it."""
    python = venv / "bin" / "python"
    steps = [] if python.exists() else [Step("a virtual environment", [sys.executable, "-m", "venv", str(venv)])]
    return [*steps, Step("uv", [str(python), "-m", "pip", "install", "--quiet", *map(str, stack.locked_uv())])]


def triton_steps(stack: Stack, venv: Path) -> list[Step]:
    """triton and triton-ascend write the same folder, so only the second may be there, and whole."""
    install = [*uv_pip(venv), "--no-deps", f"triton-ascend{stack.pins['triton-ascend']}"]
    return [
        Step("no other triton", [*uv_pip(venv, "uninstall"), "--quiet", "triton", "triton-ascend"]),
        Step("triton-ascend, which is only on Huawei's index", install),
    ]


def venv_steps(stack: Stack, extras: list[str], venv: Path, for_driver: list[str]) -> list[Step]:
    install = [*uv_pip(venv), "--build-constraints", str(stack.dev_lock)]
    if stack.kind == "npu":
        return [*uv_steps(stack, venv), *_ascend_steps(stack, extras, venv, [*install, "--no-deps"])]
    wanted = [*for_driver, "-e", f".[{','.join([stack.name, *extras])}]"]
    # The builds for CUDA 12 bring their own libraries.
    pins = [pin for pin in stack.locked(dev=True) if not (for_driver and pin.name.startswith(CUDA_LIBRARIES))]
    step = Step(f"the stack, at the versions of {stack.lock}", [*install, "-c", "/dev/stdin", *wanted], pins=pins)
    return [*uv_steps(stack, venv), step]


def _ascend_steps(stack: Stack, extras: list[str], venv: Path, install: list[str]) -> list[Step]:
    """Nothing is resolved, since these packages' own lists contradict each other. The lock has all that they need."""
    pins = [pin for pin in stack.locked("dev" in extras) if pin.name not in ("vllm", "vllm-ascend", "triton-ascend")]
    cpu_torch = ["--torch-backend=cpu"] if platform.machine() == "x86_64" else []
    libraries = [*install, *cpu_torch, "-r", "/dev/stdin", "-e", "."]
    vllm, plugin = (name + stack.pins[name] for name in ("vllm", "vllm-ascend"))
    # uv's cache does not know which device a build was for.
    build = [*install, "--no-build-isolation", "--no-cache", "--reinstall", "--no-binary", ":all:"]
    if chip := host.chip_to_build_for():
        with_cmake = f"{venv / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"
        variables = {"SOC_VERSION": chip, "PATH": with_cmake}
        plugin_step = Step(f"vllm-ascend, built for {chip}", host.with_cann([*build, plugin]), variables)
    else:
        title = "vllm-ascend as published, for an A2; SOC_VERSION names another chip"
        plugin_step = Step(title, [*install, "--reinstall", plugin])
    # The build imports torch, which would load torch_npu, which needs CANN.
    no_device = {"VLLM_TARGET_DEVICE": "empty", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    return [
        Step(f"htsr-npu, torch, verl and the rest of {stack.lock}", libraries, pins=pins),
        Step("vLLM from source, since its wheel is for CUDA", [*build, vllm], no_device),
        plugin_step,
        *triton_steps(stack, venv),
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


def run_steps(steps: list[Step], dry: bool, env: dict[str, str] | None = None) -> None:
    """By default with the user's pip settings."""
    env = env or ({} if dry or not steps else uv_environment())
    for step in steps:
        print(f"# {step.title}", file=sys.stderr, flush=True)
        if dry:
            print(shlex.join([*(f"{name}={value}" for name, value in step.env.items()), *step.command]), flush=True)
            continue
        pins = "".join(f"{pin}\n" for pin in step.pins).encode()
        if subprocess.run(step.command, input=pins, cwd=REPOSITORY, env=env | step.env, stdout=sys.stderr).returncode:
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
        if venv is None and in_vendor_image(stack):
            python = sys.executable
            run_steps(vendor_steps(stack, extras, Path(scratch) / "held.txt"), dry)
        else:
            venv = (venv or REPOSITORY / ".venv").resolve()
            python = str(venv / "bin" / "python")
            _fill_venv(stack, extras, venv, for_driver, dry)
    patch_and_check(stack, python, host_check, dry)


def patch_and_check(stack: Stack, python: str, host_check: bool, dry: bool, env: dict[str, str] | None = None) -> None:
    htsr = [python, "-m", "htsr_npu"]
    waived = [] if host_check else [f"--waive={finding}" for finding in ("hardware", "driver", "cann")]
    doctor = Step("doctor", [*htsr, "doctor", "--device", stack.kind, "--environment-only", *waived])
    run_steps([Step("the patches", [*htsr, "apply-patches"]), doctor], dry, env)
    if not dry:
        print(f"Installed. To check it on the hardware, run: {shlex.join(htsr)} selftest", file=sys.stderr)


def read_stamp(stack: Stack, venv: Path) -> list[str]:
    """The stack that `venv` holds, a digest of its requirements, and its extras. Raise if `stack` cannot go there."""
    done = (venv / STAMP).read_text().split() if (venv / STAMP).is_file() else []
    if done[:1] not in ([], [stack.name]) and "ascend" in (done[0], stack.name):
        raise HtsrError(f"{venv} holds the {done[0]} stack, whose torch cannot serve this one. Choose another --venv.")
    return done


def _fill_venv(stack: Stack, extras: list[str], venv: Path, for_driver: list[str], dry: bool) -> None:
    """Does nothing, and so needs no network, if this has been done with the same requirements."""
    done = read_stamp(stack, venv)
    inputs = [path.read_bytes() for path in (REPOSITORY / "pyproject.toml", stack.lock, stack.dev_lock)]
    chip = host.chip_to_build_for() if stack.kind == "npu" else ""
    digest = hashlib.sha256(repr([inputs, for_driver, chip]).encode()).hexdigest()
    if dry or done[:2] != [stack.name, digest] or not set(extras) <= set(done[2:]):
        run_steps(venv_steps(stack, extras, venv, for_driver), dry)
        if not dry:
            (venv / STAMP).write_text(" ".join([stack.name, digest, *extras]))


def add_options(parser: argparse.ArgumentParser) -> None:
    """Those that a bundle's installer has too."""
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
    options = parser.parse_args()
    extras = ["dev"] if options.dev else []
    try:
        install(stacks[options.stack], options.venv, extras, not options.no_host_check, is_dry_run())
    except (HtsrError, OSError) as error:
        sys.exit(f"error: {error}")
