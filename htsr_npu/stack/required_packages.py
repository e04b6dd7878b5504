"""The packages that training needs: whether they are installed, and in which versions."""

import platform
from contextlib import suppress
from importlib import metadata

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.patching import Site

# verl imports these without declaring them all.
MODULES = ("ray", "peft", "TransferQueue", "qwen-vl-utils", "orjson", "tensordict", "tensorboard", "torchvision")
# A run records their versions.
PACKAGES = ("htsr-npu", "verl", "torch", "torch-npu", "transformers", "peft", "ray", "vllm", "vllm-ascend")


def check_packages(*names: str) -> None:
    site = Site()
    if missing := [name for name in names or ("verl", "torch", "transformers", *MODULES) if site.find(name) is None]:
        raise HtsrError(f"This environment lacks {', '.join(missing)}. Run: bash launch/install.sh ascend|cuda|cpu")


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
