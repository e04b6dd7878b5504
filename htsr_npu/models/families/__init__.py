"""Whatever differs between families of models, one file a family. Importing this loads no torch or transformers."""

import json
import re
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from htsr_npu.models.families.family import ModelFamily

# Resuming compares the pattern that these make, so a new family's names are added for its own models only.
COMMON_TOWER_NAMES = ("visual", "vision_model", "connector")


def family_of(model_type: object) -> ModelFamily:
    """The family that lists this `model_type` of a config.json, or the defaults if none does."""
    modules = (import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__))
    families = (module.FAMILY for module in modules if hasattr(module, "FAMILY"))
    return next((family for family in families if model_type in family.model_types), ModelFamily())


def tower_pattern(folder: Path | None) -> str:
    """The regular expression for verl's `exclude_modules` that keeps LoRA off this model's vision tower."""
    try:
        family = family_of(json.loads((folder / "config.json").read_bytes())["model_type"] if folder else None)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        family = ModelFamily()
    names = dict.fromkeys((*COMMON_TOWER_NAMES, *family.tower_names))
    return f".*({'|'.join(map(re.escape, names))}).*"
