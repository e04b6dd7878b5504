"""Put into the run folder all that is needed to tell how the run was started."""

import platform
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


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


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
