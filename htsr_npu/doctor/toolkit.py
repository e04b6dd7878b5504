"""What an accelerator's kernels need on the host, beside the Python packages."""

import os
import platform
import re
from pathlib import Path

from htsr_npu.doctor.situation import Situation
from htsr_npu.errors import HtsrError
from htsr_npu.finding import Findings, error, ok
from htsr_npu.stacks import host


def cann(run: Situation) -> Findings:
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


def _found(pattern: str, file: Path) -> str:
    found = re.search(pattern, file.read_text(errors="replace"), re.MULTILINE) if file.is_file() else None
    return found[1] if found else ""
