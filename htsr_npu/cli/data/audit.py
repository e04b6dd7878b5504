"""`htsr-npu data audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from htsr_npu._base.finding import Finding
from htsr_npu.cli.data.dataset_options import Json
from htsr_npu.cli.progress import progress
from htsr_npu.cli.tables import print_table


def audit(
    folder: Annotated[Path, typer.Argument(help="A dataset, or labelled files as they are before an import.")],
    as_json: Json = False,
) -> None:
    """Check whether a model could score on a dataset without looking. Exits 1 if it could."""
    from htsr_npu.data.audit import findings as report

    with progress("Reading questions") as advance:
        result = report.audit(folder, advance)
    findings = [Finding(**each) for each in result["findings"]]
    if as_json:
        print(json.dumps(result, ensure_ascii=False))
    else:
        blind = result["blind"]
        policies = next(iter(blind.values()))
        print_table(
            ["blind policy", *blind], ([name, *(f"{got[name]:.3f}" for got in blind.values())] for name in policies)
        )
        print()
        rows = ([name, each["series"], each["normal"], len(each["causes"])] for name, each in result["balance"].items())
        print_table(["split", "series", "normal", "causes"], rows)
        print("", *sorted(findings, key=lambda finding: finding.gravity), sep="\n")
    if any(finding.level == "error" for finding in findings):
        raise typer.Exit(1)
