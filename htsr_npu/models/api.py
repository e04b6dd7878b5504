"""The public function that turns a run into a model folder."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ModelFolder:
    """A model that was written to `path`. It serves wherever a model's path does."""

    path: Path
    warnings: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return str(self.path)
