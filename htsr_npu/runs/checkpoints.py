"""A run's checkpoints: which are complete, whether they are intact, and which to keep."""

import errno
import hashlib
import json
import lzma
import os
import re
import shutil
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.staging import replace_text

TRACKER = "latest_checkpointed_iteration.txt"
MANIFEST = "checkpoint.json"
# There from a save's start, until it is renamed to the manifest.
PARTIAL_MANIFEST = "checkpoint.json.partial"
REMOVING = ".removing"
# What verl's config calls each kind of shard, and how its files begin.
SHARDS = {"model": "model", "optimizer": "optim", "extra": "extra_state"}
WEIGHTS, ADAPTER_SETTINGS = "model_world_size_*_rank_*.pt", "lora_train_meta.json"
# Megatron's ranks save their weights joined, in transformers' own form.
JOINED_WEIGHTS = "model/huggingface/*.safetensors"
# Megatron's optimiser is saved in pieces that only these sizes can read.
MEGATRON_SIZES = tuple(f"{kind}_model_parallel_size" for kind in ("tensor", "pipeline", "expert"))


class CheckpointManifest(BaseModel):
    """The record that marks a checkpoint as complete, and is therefore written last.

    `files` has each file's size, and `metrics` what was known of the step before its validation.
    """

    format_version: int = Field(default=1, le=1)
    files: dict[str, int]
    optimiser: dict[str, Any]
    metrics: dict[str, float]


@dataclass(frozen=True)
class Checkpoints:
    """The folder that holds a run's checkpoints, one `global_step_N` for each."""

    path: Path

    def folder(self, step: int) -> Path:
        return self.path / f"global_step_{step}"

    def policy(self, step: int) -> Path:
        """The folder with the policy's shards. The SFT trainer has only one model, and no subfolder for it."""
        return self.folder(step) / "actor" if (self.folder(step) / "actor").is_dir() else self.folder(step)

    def begun(self) -> list[int]:
        """The steps that have a folder, whether or not their save finished."""
        names = (re.fullmatch(r"global_step_(\d+)", path.name) for path in self.path.glob("global_step_*"))
        return sorted(int(name[1]) for name in names if name)

    def saved(self) -> list[int]:
        """The steps whose save finished, oldest first."""
        return [
            step
            for step in self.begun()
            if (self.folder(step) / MANIFEST).is_file() or (self.ranks(step) and not self._is_unfinished(step))
        ]

    def ranks(self, step: int) -> int | None:
        """How many ranks saved a step. None for Megatron's checkpoints, which fit any number."""
        counts = (shard.name.split("_")[3] for shard in self.policy(step).glob(WEIGHTS))
        return next((int(count) for count in counts if count.isdecimal()), None)

    def begin(self, step: int) -> None:
        """Mark a save as started. From here on, only its manifest makes it count."""
        self.folder(step).mkdir(parents=True, exist_ok=True)
        (self.folder(step) / PARTIAL_MANIFEST).touch()

    def finish(self, step: int, optimiser: dict[str, Any], metrics: dict[str, float]) -> None:
        """Finish a save: flush its files to the disk, and write its manifest."""
        folder = self.folder(step)
        files = [path for path in folder.rglob("*") if path.is_file() and path.name != PARTIAL_MANIFEST]
        # An older checkpoint is removed on the strength of this one, so it has to outlast a power cut.
        for path in files:
            with path.open("rb") as file:
                os.fsync(file.fileno())
        sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
        manifest = CheckpointManifest(files=sizes, optimiser=optimiser, metrics=metrics)
        replace_text(folder / PARTIAL_MANIFEST, json.dumps(manifest.model_dump()))
        (folder / PARTIAL_MANIFEST).replace(folder / MANIFEST)

    def manifest(self, step: int) -> CheckpointManifest | None:
        """Read a step's manifest. None if it has none, as when verl saved it without our trainer."""
        path = self.folder(step) / MANIFEST
        try:
            return CheckpointManifest.model_validate_json(path.read_bytes()) if path.is_file() else None
        except ValidationError:
            raise HtsrError(f"{MANIFEST} is damaged or from a newer htsr-npu") from None

    def damage(self, step: int, contents: Collection[str] = tuple(SHARDS)) -> str | None:
        """Say what is wrong with a checkpoint, or give None if it is intact.

        This reads every tensor file, since torch writes a checksum with each record. Without a manifest, `contents`
        says which kinds of shard to expect.
        """
        folder, ranks = self.folder(step), self.ranks(step) or 0
        try:
            manifest = self.manifest(step)
        except HtsrError as problem:
            return str(problem)
        shards = [
            f"{role.name}/{part}_world_size_{ranks}_rank_{rank}.pt"
            for role in (folder / "actor", *folder.glob("critic"))
            for part in (SHARDS[name] for name in contents if name in SHARDS)
            for rank in range(ranks)
        ]
        expected: Mapping[str, int | None] = manifest.files if manifest else dict.fromkeys([*shards, "data.pt"])
        return _damage(folder, expected)

    def damage_for_merging(self, step: int) -> str | None:
        """As `damage`, but what only resuming needs, such as the optimiser, may have been deleted to save room."""
        folder, ranks = self.folder(step), self.ranks(step) or 0
        try:
            manifest = self.manifest(step)
        except HtsrError as problem:
            return str(problem)
        policy = self.policy(step).relative_to(folder)
        shards = [str(policy / f"model_world_size_{ranks}_rank_{rank}.pt") for rank in range(ranks)]
        needed = {*shards, str(policy / ADAPTER_SETTINGS)}
        sizes = manifest.files if manifest else {}
        needed |= {name for name in sizes if Path(name).match(str(policy / JOINED_WEIGHTS))}
        return _damage(
            folder,
            {name: sizes.get(name) for name in [*shards, *sizes] if name in needed or (folder / name).exists()},
        )

    def best(self, rewards: Mapping[int, float]) -> int | None:
        """The saved step with the highest validation reward, and of equals the latest."""
        return max((step for step in self.saved() if step in rewards), key=lambda s: (rewards[s], s), default=None)

    def keep_newest(self, count: int, rewards: Mapping[int, float]) -> None:
        """Remove all checkpoints but the newest `count`, and the best one."""
        best = self.best(rewards)
        for step in self.saved()[:-count]:
            if step != best:
                self._remove(step)

    def clear_interrupted(self) -> None:
        """Remove what is left of saves and removals that were cut short. Only for a run that is not live."""
        shutil.rmtree(self.path / REMOVING, ignore_errors=True)
        for step in self.begun():
            if self._is_unfinished(step):
                # It does not count either way, and this must not hide the fault that cut it short.
                with suppress(OSError):
                    self._remove(step)

    def set_aside(self, step: int) -> Path:
        """Rename a damaged checkpoint so that it no longer counts, and give its new path."""
        return self.folder(step).replace(tempfile.mkdtemp(prefix=f"damaged_step_{step}_", dir=self.path))

    def track(self, step: int) -> None:
        """Point verl's tracker file at `step`, so that later saves count only once they are over."""
        self.path.mkdir(parents=True, exist_ok=True)
        replace_text(self.path / TRACKER, str(step))

    def _is_unfinished(self, step: int) -> bool:
        """For a save that was never to get a manifest, verl's tracker decides: it moves once the save is over."""
        if (self.folder(step) / MANIFEST).is_file():
            return False
        tracker = self.path / TRACKER
        newest = tracker.read_text(errors="replace").strip() if tracker.is_file() else ""
        return (self.folder(step) / PARTIAL_MANIFEST).exists() or (newest.isdecimal() and step > int(newest))

    def _remove(self, step: int) -> None:
        """Renamed first, so that half a checkpoint never has a checkpoint's name."""
        shutil.rmtree(self.folder(step).rename(self.path / REMOVING))


def optimiser_settings(config: Any) -> dict[str, Any]:
    """The settings that a saved optimiser brings with it, whatever the config says by then."""
    roles = {"actor_rollout_ref.actor": config.actor_rollout_ref.actor, "critic": config.critic}
    settings = {
        f"{prefix}.optim.{name}": str(role.optim.get(name))
        for prefix, role in roles.items()
        for name in ("optimizer", "lr", "betas", "weight_decay")
    }
    if megatron := config.actor_rollout_ref.actor.get("megatron"):
        settings |= {f"actor_rollout_ref.actor.megatron.{name}": str(megatron[name]) for name in MEGATRON_SIZES}
    return settings


def weights_digest(shards: Path) -> str:
    """Tells one verified checkpoint from another, by the checksums that its shards carry."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in shards.glob(ADAPTER_SETTINGS)))
    for path in sorted(shards.glob(WEIGHTS)):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            digest.update(str([(record.filename, record.CRC) for record in archive.infolist()]).encode())
    # These carry none.
    digest.update(b"".join(b"%d" % path.stat().st_mtime_ns for path in sorted(shards.glob(JOINED_WEIGHTS))))
    return digest.hexdigest()


def _damage(folder: Path, expected: Mapping[str, int | None]) -> str | None:
    for name, size in expected.items():
        if not (folder / name).is_file():
            return f"{name} is missing"
        if size not in (None, found := (folder / name).stat().st_size):
            return f"{name} has {found} bytes, and had {size}"
    tensors, over = [name for name in expected if name.endswith(".pt")], threading.Event()
    with ThreadPoolExecutor(8) as pool:
        try:
            sound = pool.map(partial(_is_sound, over=over), (folder / name for name in tensors))
            return next((f"{name} fails its checksum" for name, ok in zip(tensors, sound, strict=True) if not ok), None)
        finally:
            # Or Ctrl-C would wait for gigabytes to be read.
            over.set()


def _is_sound(path: Path, over: threading.Event) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            for record in archive.infolist():
                with archive.open(record) as content:
                    while not over.is_set() and content.read(1 << 20):
                        pass
        return True
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError, OverflowError):
        return False
    except OSError as error:
        # A damaged offset makes a seek invalid. Any other error is the disk's, and must not condemn the checkpoint.
        if error.errno not in (None, errno.EINVAL):
            raise
        return False
