"""Put into the run folder all that is needed to tell how the run was started."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.staging import replace_text
from htsr_npu.config.options import RecipeOptions
from htsr_npu.data.files import count_rows, fingerprint
from htsr_npu.runs.folder import DataFile, RunFolder, RunRecord
from htsr_npu.task.card import Card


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
    options = RecipeOptions.of(config)
    chat_settings: dict[str, Any] = {"thinking_depth": options.thinking_depth}
    if options.uses_tools:
        from htsr_npu.tools.toolbox import toolbox_for

        chat_settings |= {"tools": [tool.name for tool in toolbox_for(options).tools], "turns": options.turns}
    card.model_copy(update=budget | chat_settings).write(run.path)
    run.write_record(record)
