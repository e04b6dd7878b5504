"""`htsr-npu apply-patches` and `revert-patches`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

SiteOption = Annotated[
    Path | None, typer.Option(help="A folder that holds the packages. By default, this environment.")
]
_say = partial(typer.echo, err=True)


def apply_patches(
    site: SiteOption = None,
    check: Annotated[
        bool,
        typer.Option("--check", help="Write nothing; exit 1 if any is needed or in conflict, or if verl is too new."),
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print each patch's state as JSON.")] = False,
) -> None:
    """Fix known faults in the installed verl, EasyR1, vLLM and vllm-ascend."""
    from htsr_npu.stack import patching

    where = patching.Site(site)
    try:
        if not check:
            _say(f"Applied {len(patching.apply_patches(where, _say))} patches.")
    finally:
        statuses = patching.survey(where)
        if as_json:
            states = [{"id": s.patch.id, "package": s.patch.package, "state": s.state} for s in statuses]
            print(json.dumps({"patches": states}))
    if not as_json:
        for status in statuses:
            print(f"{status.state:<15} {status.patch.id:<27} {status.reason}")
    for message in (unknown := patching.unknown_versions(where)):
        _say(f"{'error' if check else 'warning'}: {message}")
    if (check and unknown) or any(status.state in ("needed", "conflict") for status in statuses):
        raise typer.Exit(1)


def revert_patches(site: SiteOption = None) -> None:
    """Restore every patched file, byte for byte."""
    from htsr_npu.stack import patching

    print(f"Restored {len(patching.revert_patches(patching.Site(site), _say))} files.")
