"""The packages that training needs: whether they are installed, and in which versions."""

import platform
from contextlib import suppress
from importlib import metadata

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.resources import install_command
from htsr_npu.stack.devices import all_kinds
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
    """Raise unless the named packages are installed: by default, all that training needs."""
    site = Site()
    if missing := [name for name in names or ("verl", "torch", "transformers", *MODULES) if site.find(name) is None]:
        stacks = "|".join(reversed(load_stacks()))
        raise HtsrError(f"This environment lacks {', '.join(missing)}. Run: {install_command(stacks)}")


def installed_versions() -> dict[str, str]:
    """The versions of Python and of those `PACKAGES` that are installed, for a run's record."""
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
