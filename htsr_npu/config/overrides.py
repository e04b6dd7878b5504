"""Write values as Hydra overrides, so that a user's text stays text, and join layers of overrides."""

import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from htsr_npu._base.errors import UsageError
from htsr_npu.config.options import SECTION, RecipeOptions

Overrides = str | Sequence[str] | Mapping[str, object]

_OVERRIDE = re.compile(r"(~|\+{0,2})([\w.@/-]+)(=.*)?", re.DOTALL)


def text(value: object) -> str:
    """`value` as a string that Hydra takes literally."""
    if "\n" in str(value):
        raise UsageError(f"A path or setting cannot hold a line break: {str(value)!r}")
    if re.fullmatch(r"/[\w/.-]*|[A-Za-z][\w.-]*/[\w/.-]+", str(value), re.ASCII):
        return str(value)
    no_interpolation = re.sub(r"(\\*)\$\{", lambda found: found[1] * 2 + r"\${", str(value))
    return QuotedString(no_interpolation, Quote.single).with_quotes()


def as_overrides(given: Overrides) -> list[str]:
    """The overrides that a caller means. A mapping's values are Python's, and its strings are taken literally."""
    if isinstance(given, Mapping):
        return [f"{key}={_literal(value)}" for key, value in given.items()]
    return [given] if isinstance(given, str) else list(map(str, given))


def _literal(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return text(os.fspath(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_literal(each)}" for key, each in value.items()) + "}"
    if isinstance(value, Sequence):
        return f"[{','.join(map(_literal, value))}]"
    if value is None or isinstance(value, numbers.Real):
        return "null" if value is None else str(value)
    raise UsageError(f"An override cannot be {value!r}. Give a number, a string, a path, None, or a list of those.")


def file_list(paths: Sequence[Path]) -> str:
    """The value of an override that names these files."""
    return text(paths[0]) if len(paths) == 1 else f"[{','.join(map(text, paths))}]"


def require_counts(config: DictConfig, *keys: str) -> None:
    """Raise unless each of these settings is a whole number above 0."""
    for key in keys:
        if not isinstance(value := OmegaConf.select(config, key), int) or value < 1:
            raise UsageError(f"{key} is {value!r}. Give a whole number above 0.")


def under(prefix: str, settings: Mapping[str, Any]) -> list[str]:
    """Overrides that set or add these keys in the section `prefix`."""
    return [f"++{prefix}.{key}={value}" for key, value in settings.items()]


def absolute_paths(options: RecipeOptions) -> list[str]:
    """Overrides that make the user's paths absolute, since a worker on another node starts in another folder."""
    paths = {f"rewards.{name}.path": text(each.path) for name, each in options.rewards.items()}
    paths |= {"documents": text(options.documents)} if options.documents else {}
    paths |= {"replay": text(options.replay)} if options.replay else {}
    paths |= {"tool_files": f"[{','.join(map(text, options.tool_files))}]"} if options.tool_files else {}
    return under(SECTION, paths)


def join(*layers: Iterable[str]) -> list[str]:
    """Keep only the last override of each key.

    Hydra would reject a repeated `+key`, and a bare key that an earlier layer added.
    """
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
