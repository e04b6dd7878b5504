"""Which hardware is here, and everything that differs between kinds of hardware. Imports no torch."""

from htsr_npu.stack.devices.detect import Hardware, detect
from htsr_npu.stack.devices.profiles import Profile, default_profile, load_profile, profile_for, require_hardware

__all__ = ["Hardware", "Profile", "default_profile", "detect", "load_profile", "profile_for", "require_hardware"]
