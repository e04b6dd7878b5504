"""`htsr-npu merge`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer


class Dtype(str, Enum):
    float32 = "float32"
    bfloat16 = "bfloat16"


def merge(
    run: Annotated[Path, typer.Argument(help="The RUN_DIR of a launch.")],
    out: Annotated[Path, typer.Option(help="The model folder to write.")],
    step: Annotated[str, typer.Option(help="A saved step's number, or last.")] = "last",
    dtype: Annotated[Dtype | None, typer.Option(help="By default, the type that the run sampled in.")] = None,
    base: Annotated[str | None, typer.Option(help="The base model, if it has moved since the run.")] = None,
) -> None:
    """Fold a run's adapter into its base model. Needs no accelerator."""
    from htsr_npu.launcher.preflight import check_packages
    from htsr_npu.models.hub import model_folder
    from htsr_npu.runs.folder import RunFolder
    from htsr_npu.staging import require_unused
    from htsr_npu.task.card import Card

    folder = RunFolder(run)
    record, shards = folder.record(), folder.shards(step)
    require_unused(out)
    check_packages("torch", "transformers")
    base_folder = model_folder(base or (record.model_path if Path(record.model_path).is_dir() else record.model))
    typer.echo(f"Folding {shards} into {base_folder}", err=True)

    from htsr_npu.models.merge import merge_checkpoint

    merge_checkpoint(base_folder, shards, out, Card.read(run), dtype.value if dtype else record.dtype)
    print(f"Wrote {out}")
