"""`htsr-npu warm-start`."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu._base.progress import report
from htsr_npu.cli.launch import Overrides
from htsr_npu.config.defaults import MAX_PIXELS, MIN_PIXELS


def warm_start(
    data: Annotated[Path, typer.Option(help="A dataset folder with worked answers.")],
    out: Annotated[Path, typer.Option(help="The model folder to write, for use as MODEL_PATH.")],
    model: Annotated[str | None, typer.Option(help="A folder or hub name. By default, the device's model.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Each takes 4 answers a device. By default, 80.")] = None,
    epochs: Annotated[float | None, typer.Option(help="Passes over the data, in place of --steps.")] = None,
    max_pixels: Annotated[
        int, typer.Option(min=MIN_PIXELS, envvar="MAX_PIXELS", help="A plot's pixel budget.")
    ] = MAX_PIXELS,
    devices: Annotated[int | None, typer.Option(min=1, envvar="DEVICES_PER_NODE", help="By default, all.")] = None,
    overrides: Overrides = None,
) -> None:
    """Train a model on a dataset's worked answers, and keep its best step. After a kill, run it again to go on."""
    from htsr_npu.training import api

    api.warm_start(
        data,
        out,
        model=model,
        steps=steps,
        epochs=epochs,
        max_pixels=max_pixels,
        devices=devices,
        overrides=overrides or [],
        progress=report,
    )
    print(f"Wrote {out}")
