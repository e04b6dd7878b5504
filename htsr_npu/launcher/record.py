"""Put into the run folder all that is needed to tell how the run was started."""

import hashlib
import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from htsr_npu.data.files import count_rows, fingerprint
from htsr_npu.runs.folder import DataFile, RunFolder, RunRecord
from htsr_npu.staging import replace_text
from htsr_npu.task.card import Card
from htsr_npu.task.options import Options

PACKAGES = ("htsr-npu", "verl", "torch", "torch-npu", "transformers", "peft", "ray", "vllm", "vllm-ascend")
SAMPLED_BLOCKS, SAMPLED_BYTES = 256, 1 << 14


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def model_fingerprint(folder: Path) -> str:
    """Of blocks spread through the weights: reading a large model whole would take minutes on each node."""
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = path.stat().st_size
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for offset in range(0, size, max(SAMPLED_BYTES, size // SAMPLED_BLOCKS)):
                digest.update(os.pread(file.fileno(), SAMPLED_BYTES, offset))
    return digest.hexdigest()


def processor() -> str:
    """A step's speed depends on the host, on an accelerator too."""
    name = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def describe_file(path: Path) -> DataFile:
    return DataFile(path=str(path), rows=count_rows(path), sha256=fingerprint(path))


def open_run(run: RunFolder, record: RunRecord, config: DictConfig, overrides: list[str], card: Card) -> None:
    run.path.mkdir(parents=True, exist_ok=True)
    replace_text(run.path / "config.yaml", OmegaConf.to_yaml(config, resolve=True))
    replace_text(run.path / "overrides.txt", "".join(f"{override}\n" for override in overrides))
    budget = {key: OmegaConf.select(config, f"data.mm_processor_kwargs.{key}") for key in ("min_pixels", "max_pixels")}
    options = Options.of(config)
    manner: dict[str, Any] = {"thinking_depth": options.thinking_depth}
    if options.uses_tools:
        from htsr_npu.tools.toolbox import toolbox_for

        manner |= {"tools": [tool.name for tool in toolbox_for(options).tools], "turns": options.turns}
    card.model_copy(update=budget | manner).write(run.path)
    run.write_record(record)
