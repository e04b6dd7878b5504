"""The public function that turns a run into a model folder."""

from dataclasses import dataclass
from pathlib import Path

from htsr_npu._base import keywords
from htsr_npu._base.keywords import PathLike
from htsr_npu._base.progress import ProgressCallback, api_call
from htsr_npu.models.merge_run import merge_run

DTYPES = ("float32", "bfloat16")


@dataclass(frozen=True)
class ModelFolder:
    """A model that was written to `path`. It serves wherever a model's path does."""

    path: Path
    warnings: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return str(self.path)


def merge(
    run: PathLike,
    out: PathLike,
    *,
    step: int | str = "last",
    dtype: str | None = None,
    base: PathLike | None = None,
    allow_other_base: bool = False,
    adapter: bool = False,
    progress: ProgressCallback | None = None,
) -> ModelFolder:
    """Fold a run's adapter into its base model, and write the whole model to `out`. It needs no accelerator.

    Args:
        run: A run's folder, or what `train` returned.
        out: A folder that is new or empty. It appears whole or not at all.
        step: A saved step's number, "last", or "best" by validation.
        dtype: "float32" or "bfloat16". By default, the type that the run sampled in, or float32 for an adapter.
        base: The base model, if it has moved since the run.
        allow_other_base: Merge even if the base has other weights than the run's had.
        adapter: Write only the LoRA adapter, in the form that peft and vLLM load.
        progress: Called with each `Progress` report.

    Raises:
        HtsrError: The checkpoint or the base model is missing or damaged, or `out` cannot be written.
    """
    with api_call(progress) as warnings:
        folder = keywords.path_of("--out", out)
        merge_run(
            keywords.path_of("RUN", run),
            folder,
            str(step),
            None if dtype is None else keywords.one_of("--dtype", dtype, DTYPES),
            base if base is None or isinstance(base, str) else str(keywords.path_of("--base", base)),
            allow_other_base,
            adapter=adapter,
        )
        return ModelFolder(folder, tuple(warnings))
