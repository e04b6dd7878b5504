"""Check that this machine can build vllm-ascend. The installer runs this before anything that takes long."""

import os
import shutil
import subprocess
import sys
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.devices.host import TOOL_SECONDS

PROGRAMS = ("gcc", "g++", "make", "patch", "git")
OTHERWISE = "Or use vllm-ascend's image, which needs no build."


def check_tools() -> None:
    """Raise unless the programs that the build calls are here, and the header that vllm-ascend's guide asks for."""
    missing = [program for program in PROGRAMS if shutil.which(program) is None]
    if "gcc" not in missing and not _has_header("numa.h"):
        missing.append("numa.h")
    if missing:
        raise HtsrError(
            f"Building vllm-ascend needs {', '.join(missing)}.\n"
            "Install build-essential, git and libnuma-dev, or on openEuler gcc-c++, make, patch, git and "
            f"numactl-devel. {OTHERWISE}"
        )


def check_download(site: str) -> None:
    """Raise unless `site` answers. Like the build's CMake, this goes through the proxy that the environment names."""
    try:
        urlopen(Request(site, method="HEAD"), timeout=TOOL_SECONDS).close()
    except HTTPError as refusal:
        # Its front page may refuse a program to which it gives the files.
        refusal.close()
    except (OSError, HTTPException) as error:
        raise HtsrError(
            f"Building vllm-ascend downloads from {site}, which cannot be reached: {getattr(error, 'reason', error)}.\n"
            f"Allow that, or set https_proxy. {OTHERWISE}"
        ) from None


def _has_header(name: str) -> bool:
    preprocess = ["gcc", "-E", "-x", "c", "-include", name, os.devnull]
    return subprocess.run(preprocess, capture_output=True, timeout=TOOL_SECONDS).returncode == 0


if __name__ == "__main__":
    try:
        check_tools()
        check_download(sys.argv[1])
    except HtsrError as problem:
        sys.exit(f"error: {problem}")
