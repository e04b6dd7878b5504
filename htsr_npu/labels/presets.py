"""The options that suit a public dataset, by its name."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from htsr_npu._base.errors import UsageError


@dataclass(frozen=True)
class Preset:
    """Defaults for an import's options. `only` and `flags_only` are those of `LabelOptions`.

    `splits` are patterns of files. They apply only if they cover every file, since another copy may have others.
    Without patterns for train, that has the rest.
    """

    causes: dict[str, str] = field(default_factory=dict)
    normal: list[str] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    column: str | None = None
    flags_only: bool = False
    channels: list[str] = field(default_factory=list)
    windows: list[int] = field(default_factory=list)
    injected: int = 0
    group: str | None = None
    splits: dict[str, list[str]] = field(default_factory=dict)


def load_preset(name: str | None) -> Preset:
    """The preset of this name, in any letter case. No name gives one that changes nothing."""
    if not name:
        return Preset()
    presets = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text(encoding="utf-8"))
    if str(name).lower() not in presets:
        raise UsageError(f"There is no preset {name!r}. Choose one of {', '.join(presets)}.")
    return Preset(**presets[str(name).lower()])
