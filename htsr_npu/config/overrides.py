"""Hydra overrides: write them and join them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.errors import UsageError
from htsr_npu.config.options import SECTION, RecipeOptions

_OVERRIDE = re.compile(r"(~|\+{0,2})([\w.@/-]+)(=.*)?", re.DOTALL)


def text(value: object) -> str:
    """`value` as a string that Hydra takes literally."""
    if "\n" in str(value):
        raise UsageError(f"A path or setting cannot hold a line break: {str(value)!r}")
    if re.fullmatch(r"/[\w/.-]*|[A-Za-z][\w.-]*/[\w/.-]+", str(value), re.ASCII):
        return str(value)
    no_interpolation = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + r"\${", str(value))
    return QuotedString(no_interpolation, Quote.single).with_quotes()


def file_list(paths: Sequence[Path]) -> str:
    return text(paths[0]) if len(paths) == 1 else f"[{','.join(map(text, paths))}]"


def require_counts(config: DictConfig, *keys: str) -> None:
    for key in keys:
        if not isinstance(value := OmegaConf.select(config, key), int) or value < 1:
            raise UsageError(f"{key} is {value!r}. Give a whole number above 0.")


def under(prefix: str, settings: Mapping[str, Any]) -> list[str]:
    return [f"++{prefix}.{key}={value}" for key, value in settings.items()]


def absolute_paths(options: RecipeOptions) -> list[str]:
    """A worker on another node starts in another folder."""
    paths = {f"rewards.{name}.path": text(each.path) for name, each in options.rewards.items()}
    paths |= {"documents": text(options.documents)} if options.documents else {}
    paths |= {"replay": text(options.replay)} if options.replay else {}
    paths |= {"tool_files": f"[{','.join(map(text, options.tool_files))}]"} if options.tool_files else {}
    return under(SECTION, paths)


def join(*layers: Iterable[str]) -> list[str]:
    """One override a key: the last. Hydra rejects a repeated `+key`, and a bare key that an earlier layer added."""
    joined: dict[str, str] = {}
    for override in (override for layer in layers for override in layer):
        parts = _OVERRIDE.fullmatch(override)
        if parts is None or (parts[3] is None and parts[1] != "~"):
            raise UsageError(f"{override!r} is not an override. Write key=value, such as trainer.total_epochs=2.")
        sign, key, value = parts.groups(default="")
        earlier = joined.pop(key, "")
        if sign == "~" and earlier.startswith("+"):
            continue
        # Our own section is in none of verl's files.
        if sign != "~" and (earlier.startswith("+") or (earlier and sign) or key.startswith(f"{SECTION}.")):
            sign = "++"
        joined[key] = sign + key + value
    return list(joined.values())
