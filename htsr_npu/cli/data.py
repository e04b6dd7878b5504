"""`htsr-npu data`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from htsr_npu.errors import UsageError

app = typer.Typer(no_args_is_help=True, help="Make a dataset.")

Out = Annotated[Path, typer.Option(help="The dataset folder to write.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same data.")]
Template = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, help="A Jinja file in place of the default prompt.")
]
PlotSize = Annotated[int, typer.Option(min=128, max=4096, help="A plot's width and height in pixels.")]
Json = Annotated[bool, typer.Option("--json", help="Print the manifest.")]


@app.command()
def simulate(
    out: Out,
    series: Annotated[int, typer.Option(help="How many series. Each gets four questions.")] = 300,
    seed: Seed = 0,
    prompt_template: Template = None,
    plot_size: PlotSize = 512,
    as_json: Json = False,
) -> None:
    """Simulate a pump, running normally or with one of ten faults."""
    from htsr_npu.data.simulate import simulate_dataset

    with _drawing(series) as advance:
        manifest = simulate_dataset(out, series, seed, on_series=advance, **_asking(prompt_template, plot_size))
    _report(out, manifest, as_json)


@app.command("import")
def import_series(
    paths: Annotated[list[Path], typer.Argument(help="CSV or TSV files, or folders of them.")],
    out: Out,
    label_column: Annotated[
        str | None, typer.Option(help="1 during a fault, else 0. By default, anomaly or label.")
    ] = None,
    cause: Annotated[list[str] | None, typer.Option(help="PATTERN=CAUSE, such as 'valve1/*=inlet_closed'.")] = None,
    normal: Annotated[list[str] | None, typer.Option(help="A pattern for unlabelled files of normal running.")] = None,
    preset: Annotated[str | None, typer.Option(help="--cause and --normal for a public dataset: skab.")] = None,
    channel: Annotated[list[str] | None, typer.Option(help="A column to plot. By default, all but the labels.")] = None,
    window: Annotated[int, typer.Option(min=20, help="Rows in a window.")] = 500,
    windows_per_file: Annotated[int, typer.Option(min=1, max=100_000)] = 12,
    seed: Seed = 0,
    prompt_template: Template = None,
    plot_size: PlotSize = 512,
    as_json: Json = False,
) -> None:
    """Cut labelled recordings into windows. --cause, --normal and --channel may be repeated."""
    from htsr_npu.data.importer import import_dataset
    from htsr_npu.data.labels import Labelling

    pairs = [entry.rpartition("=") for entry in cause or []]
    if not all(pattern and name for pattern, _, name in pairs):
        raise UsageError("--cause takes PATTERN=CAUSE, such as 'valve1/*=inlet_closed'.")
    labelling = Labelling(label_column, {pattern: name for pattern, _, name in pairs}, normal or [], channel or [])
    with _drawing(None) as advance:
        manifest = import_dataset(
            paths,
            out,
            labelling.with_preset(preset) if preset else labelling,
            window=window,
            windows_per_file=windows_per_file,
            seed=seed,
            on_series=advance,
            **_asking(prompt_template, plot_size),
        )
    _report(out, manifest, as_json)


def _asking(template: Path | None, plot_size: int) -> dict[str, Any]:
    from htsr_npu.task.card import PlotSettings
    from htsr_npu.task.prompt import Prompt

    return {"prompt": Prompt.load(template), "plot": PlotSettings(width=plot_size, height=plot_size)}


@contextmanager
def _drawing(total: int | None) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("Drawing plots", total=total)
        yield lambda: progress.advance(task)


def _report(out: Path, manifest: dict[str, Any], as_json: bool) -> None:
    for note in manifest["origin"].get("notes", []):
        typer.echo(f"note: {note}", err=True)
    if as_json:
        print(json.dumps(manifest, ensure_ascii=False))
        return
    for split, counts in manifest["splits"].items():
        print(f"{split}: {counts['series']} series, {counts['normal']} of them normal, {counts['questions']} questions")
    print(f"Wrote {out}. {out / 'previews'} shows what the model will see.")
