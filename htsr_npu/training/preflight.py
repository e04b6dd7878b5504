"""Run doctor's checks on a launch, and stop it before Ray starts if one finds an error."""

from collections.abc import Iterable, Mapping, Sequence

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import MissingPatch
from htsr_npu._base.progress import Progress, report, warn
from htsr_npu.config.resolved import ResolvedConfig
from htsr_npu.doctor import CheckContext, Finding, run_checks
from htsr_npu.training.request import LaunchRequest


def findings_for(
    request: LaunchRequest, config: ResolvedConfig, waived: Sequence[str] = (), environment_only: bool = False
) -> list[Finding]:
    """What doctor finds in the config that `request` was resolved to."""
    context = CheckContext.of(config, request.has_data, request.environ)
    return run_checks(context, [*waived, *_waived_ids(request.environ)], environment_only)


def act_on(findings: Sequence[Finding], quiet: bool = False) -> None:
    """Report the warnings, with all missing patches as one, and raise if there is an error."""
    warnings = [finding for finding in findings if finding.level == "warning" and not quiet]
    unpatched = [each for each in warnings if isinstance(each, MissingPatch)]
    if unpatched:
        warn(f"{len(unpatched)} fixes for the installed packages are missing. {unpatched[0].remedy}")
    for finding in warnings:
        if finding not in unpatched:
            report(
                Progress("warning", "\n  ".join(filter(None, [finding.message, finding.remedy])), finding=finding.id)
            )
    if errors := [str(finding) for finding in findings if finding.level == "error"]:
        raise HtsrError(
            "\n".join(["The run was not started.", *errors, "HTSR_WAIVE=ID,... starts it in spite of a finding."])
        )


def unless_waived(findings: Iterable[Finding], environ: Mapping[str, str]) -> list[Finding]:
    return [finding for finding in findings if finding.id not in _waived_ids(environ)]


def _waived_ids(environ: Mapping[str, str]) -> list[str]:
    return environ.get("HTSR_WAIVE", "").replace(",", " ").split()
