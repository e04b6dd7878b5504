"""A model folder from a run."""

import os
from pathlib import Path

from htsr_npu.devices.host_process import HostProcess
from htsr_npu.launcher.preflight import check_packages
from htsr_npu.launcher.progress import say
from htsr_npu.models.hub import model_folder
from htsr_npu.runs.folder import RunFolder
from htsr_npu.staging import require_unused
from htsr_npu.task.card import Card

TRUST_REMOTE_CODE = "TRUST_REMOTE_CODE"


def merge_run(run: Path, out: Path, step: str = "last", dtype: str | None = None, base: str | None = None) -> None:
    folder = RunFolder(run)
    record, shards = folder.record(), folder.shards(step)
    require_unused(out)
    check_packages("torch", "transformers")
    base_folder = model_folder(base or (record.model_path if Path(record.model_path).is_dir() else record.model))
    # Not from the run's config: a folder from elsewhere must not switch this on.
    remote_code = os.environ.get(TRUST_REMOTE_CODE) == "1"
    say(f"Folding {shards} into {base_folder}")
    arguments = (base_folder, shards, out, Card.read(run), dtype or record.dtype, remote_code)
    with HostProcess() as host:
        host.call("htsr_npu.models.merge:merge_checkpoint", *arguments)


def weights_of(model: str, step: str = "last") -> Path:
    """The folder of a model, a hub's model or a run. A run's step is merged once, into its `merged` folder."""
    run = RunFolder(Path(model).expanduser())
    if not run.has_record:
        return model_folder(model)
    shards = run.shards(step)
    merged = run.path / "merged" / shards.relative_to(run.checkpoints).parts[0]
    if not merged.is_dir():
        merge_run(run.path, merged, step)
    return merged.absolute()
