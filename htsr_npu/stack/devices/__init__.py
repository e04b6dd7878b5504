"""Which hardware is here, and everything that differs between kinds of hardware. Imports no torch.

Each kind has one file or folder in `kinds/`, and no module outside this package asks which kind it has.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from htsr_npu.stack.devices.detect import KINDS, detect
from htsr_npu.stack.devices.device_kind import DeviceKind
from htsr_npu.stack.devices.kinds import all_kinds, kind_named
from htsr_npu.stack.devices.smi import Hardware

if TYPE_CHECKING:
    from htsr_npu.stack.devices.profiles import Profile, default_profile, load_profile, profile_for, require_hardware

__all__ = [
    "KINDS",
    "DeviceKind",
    "Hardware",
    "Profile",
    "all_kinds",
    "default_profile",
    "detect",
    "kind_named",
    "load_profile",
    "profile_for",
    "require_hardware",
]


def __getattr__(name: str) -> Any:
    # Profiles need pydantic, and the installer imports this package before anything is installed.
    if name in __all__:
        return getattr(import_module(f"{__name__}.profiles"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
