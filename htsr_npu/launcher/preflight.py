"""What stops a launch before Ray starts."""

import os
from collections.abc import Iterable, Sequence

from htsr_npu.doctor import Finding
from htsr_npu.doctor.software import MODULES
from htsr_npu.errors import HtsrError
from htsr_npu.launcher.progress import say
from htsr_npu.patching import Site


def act_on(findings: Sequence[Finding], quiet: bool = False) -> None:
    warnings = [finding for finding in findings if finding.level == "warning" and not quiet]
    unpatched = [each for each in warnings if each.id.startswith("patch-") and each.remedy.endswith("apply-patches")]
    if unpatched:
        say(f"warning: {len(unpatched)} fixes for the installed packages are missing. {unpatched[0].remedy}")
    for finding in warnings:
        if finding not in unpatched:
            say(str(finding))
    if errors := [str(finding) for finding in findings if finding.level == "error"]:
        raise HtsrError(
            "\n".join(["The run was not started.", *errors, "HTSR_WAIVE=ID,... starts it in spite of a finding."])
        )


def waived_ids() -> list[str]:
    return os.environ.get("HTSR_WAIVE", "").replace(",", " ").split()


def unless_waived(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.id not in waived_ids()]


def check_packages(*names: str) -> None:
    site = Site()
    if missing := [name for name in names or ("verl", "torch", "transformers", *MODULES) if site.find(name) is None]:
        raise HtsrError(f"This environment lacks {', '.join(missing)}. Run: bash launch/install.sh ascend|cuda|cpu")
