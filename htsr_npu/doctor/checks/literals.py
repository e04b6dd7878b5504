"""The check for text that verl would take for a reference to another setting."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.finding import Findings, error
from htsr_npu.doctor.context import CheckContext


def paths(run: CheckContext) -> Findings:
    """Check a GRPO run's settings and its model's folder for a literal `${`."""
    if run.composition.whole:
        # The launcher makes these absolute, and so brings in the names of the folders above.
        yield from references(run.composition.config, run.model_folder)


def references(config: DictConfig, *later: Path | None) -> Findings:
    """Report a literal `${` in the config, or in a path that goes into it `later`.

    verl resolves its config in place, which takes the escape off, and then reads it again.
    """
    texts = [*_texts(OmegaConf.to_container(config, resolve=True)), *map(str, later)]
    if found := [text for text in texts if "${" in text]:
        yield error(
            "literal-reference",
            f"verl would take the ${{ in {next((text for text in found if '/' in text), found[0])} for a reference.",
            "Use a name without it. If a shell's variable was meant, write it in double quotes.",
        )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
