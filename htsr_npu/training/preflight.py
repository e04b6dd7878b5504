"""What stops a launch before Ray starts."""

import os
from collections.abc import Iterable, Sequence

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.progress import inform, warn
from htsr_npu.doctor import Finding


def act_on(findings: Sequence[Finding], quiet: bool = False) -> None:
    warnings = [finding for finding in findings if finding.level == "warning" and not quiet]
    unpatched = [each for each in warnings if each.id.startswith("patch-") and each.remedy.endswith("apply-patches")]
    if unpatched:
        warn(f"{len(unpatched)} fixes for the installed packages are missing. {unpatched[0].remedy}")
    for finding in warnings:
        if finding not in unpatched:
            inform(str(finding))
    if errors := [str(finding) for finding in findings if finding.level == "error"]:
        raise HtsrError(
            "\n".join(["The run was not started.", *errors, "HTSR_WAIVE=ID,... starts it in spite of a finding."])
        )


def waived_ids() -> list[str]:
    return os.environ.get("HTSR_WAIVE", "").replace(",", " ").split()


def unless_waived(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.id not in waived_ids()]
