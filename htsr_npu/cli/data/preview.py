"""`htsr-npu data preview`: write a page of a dataset's prompts, pictures and answers."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu._base.progress import report
from htsr_npu.cli.data.dataset_options import Seed


def preview(
    folder: Annotated[Path, typer.Argument(help="A dataset.")],
    out: Annotated[
        Path | None, typer.Option(help="The page to write. By default, preview.html in the dataset.")
    ] = None,
    series: Annotated[
        int, typer.Option("--series", "--count", min=1, max=1000, help="How many to show, drawn at random.")
    ] = 24,
    split: Annotated[str | None, typer.Option(help="train, val or test. By default, all.")] = None,
    seed: Seed = 0,
) -> None:
    """Write a page of a dataset's prompts, pictures and answers."""
    from htsr_npu.data import api

    page = api.preview(folder, out=out, series=series, split=split, seed=seed, progress=report)
    print(f"Wrote {page.path}, which shows {page.series} examples.")
