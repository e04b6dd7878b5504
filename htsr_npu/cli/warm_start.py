"""`htsr-npu warm-start`."""

from pathlib import Path
from typing import Annotated

import typer

from htsr_npu.cli.launch import Overrides


def warm_start(
    data: Annotated[Path, typer.Option(help="A dataset folder with worked answers.")],
    out: Annotated[Path, typer.Option(help="The model folder to write, for use as MODEL_PATH.")],
    model: Annotated[str | None, typer.Option(help="A folder or hub name. By default, the device's model.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Each takes 4 answers a device.")] = 80,
    max_pixels: Annotated[int, typer.Option(min=4096, envvar="MAX_PIXELS", help="A plot's pixel budget.")] = 512 * 512,
    devices: Annotated[int | None, typer.Option(min=1, envvar="DEVICES_PER_NODE", help="By default, all.")] = None,
    overrides: Overrides = None,
) -> None:
    """Teach a model the answer format with a short supervised run, so that GRPO has rewards to compare."""
    from htsr_npu.training.sft import warm_model

    warm_model(data, out, model, steps, max_pixels, devices, overrides or [])
    print(f"Wrote {out}")
