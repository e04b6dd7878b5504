"""What `htsr-npu doctor` does: resolve a launch as a real one would be, and check it without starting it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from htsr_npu._base.errors import UsageError
from htsr_npu._base.finding import Finding
from htsr_npu.stack.devices import default_profile, detect
from htsr_npu.training.preflight import Preflight
from htsr_npu.training.resolve import resolve
from htsr_npu.training.scripts import read_script


def check_launch(
    device: str | None = None,
    script: str | None = None,
    overrides: Sequence[str] = (),
    waived: Sequence[str] = (),
    environment_only: bool = False,
    environ: Mapping[str, str] = os.environ,
    quick: bool = False,
) -> list[Finding]:
    """Check `script`, or the usual one for `device` or this machine. The hardware may be absent.

    `quick` leaves out what needs a child process: the names, the rows and the rewards.
    """
    if device or script:
        # These say which device is meant, whatever the variable does.
        environ = {name: value for name, value in environ.items() if name != "HTSR_DEVICE"}
    hardware = detect({**environ, "HTSR_DEVICE": device} if device else environ)
    request = read_script(script or default_profile(hardware, environ).script, list(overrides), environ=environ)
    if device and request.profile.kind != device:
        raise UsageError(f"{script} is for {request.profile.title}, not for --device {device}.")
    if not script and not environ.get("DEVICES_PER_NODE") and hardware.chips:
        request = replace(request, ranks=min(request.ranks, len(hardware.chips)))
    checks = Preflight(request, resolve(request), waived)
    findings = checks.quick_findings(environment_only)
    return findings if quick or environment_only else findings + checks.trial(findings, calls_rewards=False)[1]
