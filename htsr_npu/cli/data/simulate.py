"""`htsr-npu data simulate`: make a dataset of simulated machines."""

from enum import Enum
from typing import Annotated

import typer

from htsr_npu._base.progress import report
from htsr_npu.cli.data import dataset_options


class Severity(str, Enum):
    """The choices of --severity."""

    mild = "mild"
    moderate = "moderate"
    severe = "severe"


def simulate(
    out: dataset_options.Out,
    series: Annotated[int, typer.Option(help="How many series. Each gets a question at each level.")] = 300,
    seed: dataset_options.Seed = 0,
    machine: Annotated[
        list[str] | None, typer.Option(help="coal_mill, pump, transformer, wind_turbine, or your own YAML file.")
    ] = None,
    channel: Annotated[list[str] | None, typer.Option(help="Show only this channel.")] = None,
    fault: Annotated[list[str] | None, typer.Option(help="Simulate only this fault.")] = None,
    severity: Annotated[list[Severity] | None, typer.Option(case_sensitive=False, help="Of the faults.")] = None,
    length: Annotated[
        list[int] | None, typer.Option(min=200, max=100_000, help="Steps. By default, 500 to 10,000.")
    ] = None,
    max_events: Annotated[int, typer.Option(min=1, max=3, help="The most faults in a series.")] = 3,
    shutdowns: Annotated[float, typer.Option(min=0, max=1, help="The share of series with a planned stop.")] = 0.15,
    load_changes: Annotated[float, typer.Option(min=0, max=1, help="The share with a change of load.")] = 0.3,
    level: dataset_options.Levels = None,
    language: dataset_options.Languages = None,
    brief: dataset_options.Brief = False,
    prompt_template: dataset_options.Template = None,
    plot_size: dataset_options.PlotSize = None,
    patch_size: dataset_options.PatchSize = 32,
    workers: dataset_options.Workers = 0,
    as_json: dataset_options.Json = False,
) -> None:
    """Simulate machines, running normally or with faults. An option that chooses may be repeated; none means all."""
    from htsr_npu.data import api

    dataset = api.simulate(
        out,
        series=series,
        seed=seed,
        machine=machine,
        channel=channel,
        fault=fault,
        severity=severity,
        length=length,
        max_events=max_events,
        shutdowns=shutdowns,
        load_changes=load_changes,
        level=level,
        language=language,
        brief=brief,
        prompt_template=prompt_template,
        plot_size=plot_size,
        patch_size=patch_size,
        workers=workers,
        progress=report,
    )
    dataset_options.print_dataset(dataset, out, as_json)
