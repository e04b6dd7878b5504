"""Each patch's state: gated on versions, then decided by the file's content, never by the journal."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from htsr_npu.stack.patching.diff import Diff
from htsr_npu.stack.patching.packages import Package, Site
from htsr_npu.stack.patching.registry import Patch, load_diff, load_patches, load_registry

State = Literal["needed", "applied", "fixed-upstream", "not-applicable", "conflict"]


@dataclass(frozen=True)
class PatchTarget:
    """The installed file that a patch changes, and the diff for its version."""

    package: Package
    file: Path
    diff: Diff


@dataclass(frozen=True)
class Status:
    """A patch's state in one site. `target` is there for the states needed, applied and conflict."""

    patch: Patch
    state: State
    reason: str
    target: PatchTarget | None = None


def survey(site: Site) -> list[Status]:
    """The state of every patch of the registry in `site`."""
    names = {name for patch in load_patches() for name in (patch.package, *patch.partners)}
    packages: dict[str, Package] = {name: package for name in names if (package := site.find(name))}
    return [_status(patch, packages) for patch in load_patches()]


def unknown_versions(site: Site) -> list[str]:
    """A message for each package that is newer than the registry knows. No patch applies to it, whatever its faults."""
    return [
        f"{name} {package.version or 'of an unknown version'} is installed, and the patches know {name} only up to "
        f"{newest}, so its faults would go unfixed. Install {name}=={newest}, or upgrade htsr-npu."
        for name, newest in load_registry().newest_known.items()
        if (package := site.find(name)) and not package.within(f"<={newest}")
    ]


def _status(patch: Patch, packages: dict[str, Package]) -> Status:
    if (package := packages.get(patch.package)) is None:
        return Status(patch, "not-applicable", f"{patch.package} is not installed")
    installed = f"{package.name} {package.version or 'of an unknown version'}"
    if patch.fixed_in and package.within(f">={patch.fixed_in}"):
        return Status(patch, "fixed-upstream", f"in {package.name} {patch.fixed_in}")
    name = next((name for versions, name in patch.diffs.items() if package.within(versions)), None)
    if name is None:
        return Status(patch, "not-applicable", f"not for {installed}")
    diff = load_diff(name)
    target = PatchTarget(package, package.folder.parent / diff.path, diff)
    if not target.file.is_file():
        return Status(patch, "not-applicable", f"{installed} has no {diff.path}")

    source = target.file.read_bytes()
    unmet = [
        f"{partner}{versions}"
        for partner, versions in patch.partners.items()
        if partner not in packages or not packages[partner].within(versions)
    ]
    if diff.is_in(source):
        if unmet:
            return Status(patch, "conflict", f"{target.file} is patched for {unmet[0]}, which is gone", target)
        return Status(patch, "applied", installed, target)
    if unmet:
        return Status(patch, "not-applicable", f"only with {unmet[0]}")
    if patch.fixed_by and patch.fixed_by.encode() in source:
        return Status(patch, "fixed-upstream", f"in this copy of {installed}")
    if diff.apply(source) is None:
        return Status(patch, "conflict", f"{target.file} is not as {installed} has it", target)
    meanwhile = " (our own runs apply this patch in memory)" if patch.in_memory else ""
    return Status(patch, "needed", patch.symptom + meanwhile, target)
