"""`htsr-npu baseline`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from htsr_npu._base.errors import HtsrError
from htsr_npu.cli.tables import print_table

app = typer.Typer(no_args_is_help=True, help="Keep a run's numbers, and hold other runs to them.")

Run = Annotated[Path, typer.Argument(help="A run folder, a baseline, a metrics.jsonl or verl's console log.")]


@app.command()
def record(
    run: Run,
    out: Annotated[Path, typer.Option(help="The JSON file to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Store each step's loss, gradient norm, reward, speed and memory, and the answers if the run recorded them."""
    from htsr_npu._base.staging import require_writable
    from htsr_npu.runs.baseline import read_baseline

    require_writable(out)
    if out.is_file() and not overwrite:
        raise HtsrError(f"{out} already exists. Choose another --out, or add --overwrite.")
    baseline = read_baseline(run)
    if flaw := baseline.flaw():
        raise HtsrError(f"{run} cannot be a baseline: {flaw}.")
    baseline.write(out)
    print(f"Wrote {out}: {len(baseline.steps)} steps" + (", with answers to replay" if baseline.answers else ""))


@app.command()
def compare(
    baseline: Annotated[Path, typer.Argument(help="What `baseline record` wrote, or anything that it reads.")],
    run: Run,
    tolerance: Annotated[float, typer.Option(min=0, max=1, help="For a number, as a share of its size.")] = 0.02,
    speed_tolerance: Annotated[float, typer.Option(min=0, max=1, help="The share of speed that may be lost.")] = 0.25,
    memory_tolerance: Annotated[float, typer.Option(min=0, help="The share of memory that may be added.")] = 0.1,
    numbers_only: Annotated[bool, typer.Option("--numbers-only", help="Leave out speed and memory.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the checks as JSON.")] = False,
) -> None:
    """Exit 1 if a step or a metric is missing, a number differs or drifts, or the same hardware does worse."""
    from htsr_npu.runs import comparison
    from htsr_npu.runs.baseline import read_baseline

    expected, found = read_baseline(baseline), read_baseline(run)
    if flaw := expected.flaw():
        raise HtsrError(f"{baseline} cannot be a baseline: {flaw}.")
    tolerances = comparison.Tolerances(tolerance, speed_tolerance, memory_tolerance)
    checks = comparison.compare(expected, found, tolerances, numbers_only)
    passed = all(check.passed is not False for check in checks)
    sides = {"baseline": expected, "run": found}
    if as_json:
        about = {name: side.model_dump(include={"device", "dtype", "versions"}) for name, side in sides.items()}
        result = {"passed": passed, "tolerances": asdict(tolerances), "checks": list(map(asdict, checks))}
        print(json.dumps({"format_version": 1, **result, **about}))
    else:
        for name, side in sides.items():
            if device := side.device:
                ranks = device.nodes * device.ranks_per_node
                print(f"The {name}: {ranks} x {device.name}, {side.dtype}, on {device.processor or 'an unknown host'}")
        for package in sorted(expected.versions.keys() & found.versions.keys()):
            if expected.versions[package] != found.versions[package]:
                print(f"{package} is {found.versions[package]}, and was {expected.versions[package]}")
        words = {True: "ok", False: "FAILED", None: "-"}
        print_table(("metric", "result", "detail"), ((each.name, words[each.passed], each.detail) for each in checks))
        print(f"{'Passed' if passed else 'Failed'}, with numbers held to {100 * tolerance:g}%.")
    if not passed:
        raise typer.Exit(1)
