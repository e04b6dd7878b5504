"""The packages that training needs: whether they are installed, and in which versions."""

import platform
from contextlib import suppress
from importlib import metadata

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.resources import install_command
from htsr_npu.stack.devices import all_kinds
from htsr_npu.stack.devices.device_kind import OLDEST_VLLM
from htsr_npu.stack.install.catalogue import load_stacks
from htsr_npu.stack.patching import Site

# verl imports these without declaring them all.
MODULES = ("ray", "peft", "TransferQueue", "qwen-vl-utils", "orjson", "tensordict", "tensorboard", "torchvision")
# A run records their versions.
PACKAGES = (
    *("htsr-npu", "verl", "torch", "transformers", "peft", "ray", "vllm"),
    *(name for kind in all_kinds().values() for name in kind.vendor_packages),
)


def check_packages(*names: str) -> None:
    """Raise unless the named packages are installed: by default, all that training needs. vLLM must be recent."""
    site, stacks = Site(), "|".join(reversed(load_stacks()))
    if missing := [name for name in names or ("verl", "torch", "transformers", *MODULES) if site.find(name) is None]:
        raise HtsrError(f"This environment lacks {', '.join(missing)}. Run: {install_command(stacks)}")
    if "vllm" in names and (vllm := site.find("vllm")) and vllm.within(f"<{OLDEST_VLLM}"):
        raise HtsrError(
            f"vLLM is {vllm.version}, and releases before {OLDEST_VLLM} can silently lose some of an image's "
            f"features.\nUse --server transformers, or run: {install_command(stacks)}"
        )


def installed_versions() -> dict[str, str]:
    """The versions of Python and of those `PACKAGES` that are installed, for a run's record."""
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
