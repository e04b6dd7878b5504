"""What an accelerator's kernels need on the host: the vendor's toolkit, the right build, and a compiler."""

import os
import platform
import re
import shutil
import sysconfig
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error, ok
from htsr_npu.doctor.context import CheckContext
from htsr_npu.stack.install import host


def cann(run: CheckContext) -> Findings:
    """CANN as a run gets it, once the launcher has sourced its scripts."""
    needed = run.stack.cann
    if not needed or not run.hardware.chips:
        return
    try:
        home = run.profile.with_toolkit(os.environ, run.uses_vllm).get("ASCEND_HOME_PATH", host.CANN_HOME)
    except HtsrError as problem:
        message, _, remedy = str(problem).partition("\n")
        yield error("cann", message, remedy or f"Install CANN {needed}.")
        return
    info = Path(home, f"{platform.machine()}-linux", "ascend_toolkit_install.info")
    if not (version := _found(r"^version=(\S+)", info)):
        yield error(
            "cann", f"verl reads {info}, which is missing.", f"Install CANN {needed}, or source its set_env.sh."
        )
    elif host.older(version, needed):
        yield error("cann", f"CANN {version} is too old for this stack.", f"Install CANN {needed}.")
    else:
        yield ok("cann", f"CANN {version}")


def vllm_build(run: CheckContext) -> Findings:
    """Each build of vllm-ascend has the kernels of one chip, and the published wheel is for A2."""
    plugin, needed = run.package("vllm-ascend"), run.profile.vllm_build
    if not (plugin and needed and run.uses_vllm and run.hardware.chips):
        return
    built = _found(r"^__device_type__ = ['\"]_?(\w+)", plugin.folder / "_build_info.py")
    if built and built != needed:
        yield error(
            "vllm-ascend-build",
            f"This vllm-ascend was built for {built}, and does not start on {run.profile.title}.",
            f"Use vllm-ascend's image for {needed}. Or run on this machine: bash launch/install.sh {run.stack.name}",
        )


def compiler(run: CheckContext) -> Findings:
    """triton compiles a Python extension as vLLM starts."""
    if not (run.profile.compilers and run.uses_vllm and run.hardware.chips and run.package("triton")):
        return
    names = [os.environ["CC"]] if "CC" in os.environ else run.profile.compilers
    if not any(map(shutil.which, names)):
        yield error(
            "compiler",
            f"vLLM needs a compiler for triton, and there is no {' or '.join(names)}.",
            "Install one (on Debian, build-essential), or set CC to one.",
        )
    folders = [sysconfig.get_path("include", "posix_prefix"), *os.environ.get("CPATH", "").split(":")]
    if not any(Path(folder, "Python.h").is_file() for folder in folders):
        yield error(
            "python-headers",
            f"vLLM needs Python's headers for triton, and there is no Python.h in {folders[0]}.",
            f"Install them (on Debian, python{sysconfig.get_python_version()}-dev), or set CPATH to their folder.",
        )


def _found(pattern: str, file: Path) -> str:
    found = re.search(pattern, file.read_text(errors="replace"), re.MULTILINE) if file.is_file() else None
    return found[1] if found else ""
