"""`htsr-npu detector`: the learned baseline."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu._base.progress import report

app = typer.Typer(no_args_is_help=True, help="Boosted trees on the readings: a quick model, and a baseline to beat.")


@app.command()
def fit(
    data: Annotated[Path, typer.Option(help="A dataset folder, from `data import` or `data simulate`.")],
    out: Annotated[Path, typer.Option(help="The folder to write, for use as a model.")],
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same trees.")] = 0,
) -> None:
    """Fit the detector on a dataset's training split. It takes minutes on a CPU, and needs no torch."""
    from htsr_npu.training import api

    api.fit_detector(data, out, seed=seed, progress=report)
    print(f"Wrote {out}. Score it with `htsr-npu evaluate --models {out} --data-dir {data}`.")
