"""`htsr-npu merge`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from htsr_npu._base.progress import report


class Dtype(str, Enum):
    float32 = "float32"
    bfloat16 = "bfloat16"


def merge(
    run: Annotated[Path, typer.Argument(help="The RUN_DIR of a launch.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    step: Annotated[str, typer.Option(help="A saved step's number, last, or best by validation.")] = "last",
    dtype: Annotated[
        Dtype | None, typer.Option(help="By default, the type that the run sampled in, or float32 for an adapter.")
    ] = None,
    base: Annotated[str | None, typer.Option(help="The base model, if it has moved since the run.")] = None,
    allow_other_base: Annotated[
        bool, typer.Option("--allow-other-base", help="Merge even if the base has other weights than the run's had.")
    ] = False,
    adapter: Annotated[
        bool, typer.Option("--adapter", help="Write only the LoRA adapter, in the form that peft and vLLM load.")
    ] = False,
) -> None:
    """Fold a run's adapter into its base model, or write it alone. Needs no accelerator."""
    from htsr_npu.models import api

    merged = api.merge(
        run, out, step=step, dtype=dtype, base=base, allow_other_base=allow_other_base, adapter=adapter, progress=report
    )
    print(f"Wrote {merged.path}")
