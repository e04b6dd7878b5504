"""What the rest of the package may ask of a kind of device. The kinds themselves are in `kinds/`."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from htsr_npu._base.finding import Finding, ok, warning
from htsr_npu.stack.devices.host import find_in_file, older
from htsr_npu.stack.devices.packages import Stack
from htsr_npu.stack.devices.smi import Chip, Hardware, up_to_first_invalid

if TYPE_CHECKING:
    import torch

    from htsr_npu.stack.patching.packages import Package

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))
MERGE_REMEDY = f"Set {MODEL}.lora.merge=True"
ENOUGH_RAY_CPUS = "ray_kwargs.ray_init.num_cpus=96"
# vLLM adds an adapter to an output that is already rounded, which loses most of a young one, and ignores a tower's.
MERGED_WEIGHTS = f"++{MODEL}.lora.merge=True"
# Before this, a compiled Qwen3-VL can ignore its deepstack features, and says nothing.
OLDEST_VLLM = "0.23"
# The profile fields that suit any accelerator with room for the 8B model.
ACCELERATOR_FIELDS = {
    "model": "Qwen/Qwen3-VL-8B-Instruct",
    "dtype": "bfloat16",
    "warm_start_rate": 1e-4,
    # flash-attn has to be compiled. Our prompts are of nearly one length, so padding costs little.
    "model_settings": {"override_config.attn_implementation": "sdpa", "use_remove_padding": False},
    "overrides": [ENOUGH_RAY_CPUS, MERGED_WEIGHTS],
}
# Takes queries, keys and values as (tokens, heads, size), and the scale. Several heads may share their keys.
AttentionKernel = Callable[["torch.Tensor", "torch.Tensor", "torch.Tensor", float], "torch.Tensor"]


class CheckedProfile(Protocol):
    """What a kind's checks read of the run's `Profile`."""

    @property
    def title(self) -> str: ...
    @property
    def vllm_build(self) -> str | None: ...

    def with_toolkit(self, environ: Mapping[str, str], for_vllm: bool = False) -> dict[str, str]: ...


class CheckedRun(Protocol):
    """The run that a kind's checks look at. Doctor's `CheckContext` is one."""

    @property
    def profile(self) -> CheckedProfile: ...
    @property
    def stack(self) -> Stack: ...
    @property
    def hardware(self) -> Hardware: ...
    @property
    def environ(self) -> Mapping[str, str]: ...
    @property
    def uses_vllm(self) -> bool: ...
    @property
    def lora_rank(self) -> int: ...

    def get(self, key: str, default: Any = None) -> Any:
        """A setting of verl's config, by its dotted key."""

    def package(self, name: str) -> "Package | None":
        """An installed package, found without importing it."""

    def variable(self, name: str) -> str | None:
        """An environment variable as Ray's workers get it."""


class DeviceKind:
    """A kind of device, as torch counts them: how it is detected, what is installed for it, and what doctor checks.

    A subclass sets `name` and `verl_vendor`, and defines `list_chips`. All else has a default that suits an
    accelerator without peculiarities.
    """

    # torch's device type, which is also the value of HTSR_DEVICE and --device.
    name: str
    # The vendor under which verl registers this device's platform and engines.
    verl_vendor: str
    # Detection takes the first kind, in ascending order, that has a visible device.
    detection_order = 50
    is_accelerator = True
    # The program that lists the devices and knows the driver.
    smi = ""
    # The variable that hides devices from a process.
    visible_variable = ""
    # Named to a user whose chip has no profile.
    supported_chips = "only chips with a profile"
    # The vendor's distributions, whose versions a run records, and the modules that torch would load by itself.
    vendor_packages: tuple[str, ...] = ()
    torch_plugins: tuple[str, ...] = ()
    supports_torch_compile = True
    # Whether flash_attention_2 works without the flash-attn package.
    has_own_flash_attention = False
    # The number types in which `fused_attention` works.
    fused_attention_types: tuple[str, ...] = ()
    # Whether verl has a sleeping vLLM keep its weights on the host, even where the next sync sends them all anew.
    keeps_sleeping_weights = False
    # The tool of verl's `global_profiler` that traces this device.
    profiler = "torch"
    # Dense bfloat16 TFLOPS, by a pattern for the device's name. The first that matches counts.
    peaks: Mapping[str, float] = {}
    # The ids of the findings that say only that the device is absent. The installer's --no-host-check waives them.
    host_findings: tuple[str, ...] = ("hardware", "driver")

    @property
    def usual_profile(self) -> str:
        """The profile that doctor checks where the hardware is absent."""
        return self.name

    def list_chips(self, environ: Mapping[str, str]) -> list[Chip]:
        """Every chip of this kind in the machine, hidden or not. Raises `HtsrError` if they cannot be listed."""
        raise NotImplementedError

    def visible_chips(self, listing: str, chips: list[Chip]) -> list[int]:
        """The indices that torch reads from `visible_variable`. Raises `HtsrError` if torch would refuse the list."""
        entries = [entry.strip() for entry in listing.split(",")]
        return up_to_first_invalid([int(entry) if entry.isdecimal() else None for entry in entries], len(chips))

    def usable_bytes(self, listed: int) -> int:
        """The memory that torch sees of a device that `smi` lists with so many bytes. vLLM's share is of this."""
        return listed

    def peak_teraflops(self, device_name: str) -> float | None:
        """The most that the device which torch calls so can compute in a 16-bit type, if that is known."""
        return next((peak for pattern, peak in self.peaks.items() if re.search(pattern, device_name)), None)

    def driver_version(self, environ: Mapping[str, str]) -> str:
        """The installed driver's version, or nothing."""
        return ""

    def stack(self) -> Stack | None:
        """The packages for this kind, or None if the CPU's serve."""
        return None

    def check_driver(self, run: CheckedRun) -> Iterable[Finding]:
        """Check the driver's version. Called where the device is present, and the stack names a driver."""
        driver, needed = self.driver_version(run.environ), run.stack.driver
        is_recent = driver and not older(driver, needed)
        return [ok("driver", f"Driver {driver}") if is_recent else doubtful_driver(driver, needed)]

    def check_toolkit(self, run: CheckedRun) -> Iterable[Finding]:
        """Check the vendor's toolkit. Called where the device is present."""
        return ()

    def check_vllm_build(self, run: CheckedRun) -> Iterable[Finding]:
        """Check that vLLM was built for this chip. Called where the device is present, and the run uses vLLM."""
        return ()

    def check_packages(self, run: CheckedRun) -> Iterable[Finding]:
        """Check that the installed builds suit the device and each other."""
        return ()

    def check_variables(self, run: CheckedRun) -> Iterable[Finding]:
        """Check the user's own environment variables."""
        return ()

    def check_settings(self, run: CheckedRun) -> Iterable[Finding]:
        """Check for settings that do not work on this device."""
        return ()

    def check_lora_in_vllm(self, run: CheckedRun, narrowest_slice: int | None) -> Iterable[Finding]:
        """Check a run that gives vLLM the adapter itself. `narrowest_slice` is that of a layer on a rank, if known."""
        return ()

    def needs_patch(self, run: CheckedRun, required_for: str | None) -> bool:
        """Whether the device makes a patch necessary, by the patch's `required_for`."""
        return required_for == "accelerator" and self.is_accelerator

    def syncs_through_host(self, run: CheckedRun) -> bool:
        """Whether weights reach vLLM through the host's shared memory, and not on the device."""
        return not self.is_accelerator

    def fused_attention(
        self, query_ends: Sequence[int], key_ends: Sequence[int], device: "torch.device"
    ) -> AttentionKernel:
        """The device's kernel for causal attention over sequences that lie end to end, and end at these tokens.

        A sequence may have more keys than queries, and its last query then sees its last key.
        """
        raise NotImplementedError


def doubtful_driver(driver: str, needed: str) -> Finding:
    """The warning about a driver that is older than the stack's, or does not tell its version."""
    return warning("driver", f"The driver is {driver or 'of unknown version'}.", f"This stack is made for {needed}.")


def torch_cuda_version(run: CheckedRun) -> str:
    """The CUDA version that the installed torch was built for, or nothing."""
    torch = run.package("torch")
    return find_in_file(torch.folder / "version.py", r"^cuda\b.*= ['\"]([\d.]+)") if torch else ""
