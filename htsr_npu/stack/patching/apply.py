"""Apply every needed patch, or restore every original."""

from collections.abc import Callable
from pathlib import Path

from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.patching.journal import Change, Content, Journal, locked, sha256
from htsr_npu.stack.patching.packages import Site
from htsr_npu.stack.patching.states import Status, survey

Say = Callable[[str], None]
CONFLICT_REMEDY = "Undo your edit, or run `htsr-npu revert-patches`, or reinstall the package; then apply the patches."


def apply_patches(site: Site, say: Say = lambda _: None) -> list[Status]:
    """Apply every needed patch in `site`, or none, and return those that were applied now."""
    with locked(site.folder) as journal:
        _recover(journal, say)
        statuses = survey(site)
        if conflicts := [f"  {each.patch.id}: {each.reason}" for each in statuses if each.state == "conflict"]:
            raise HtsrError("\n".join(["Nothing was changed, because of conflicts:", *conflicts, CONFLICT_REMEDY]))
        needed = [status for status in statuses if status.state == "needed"]
        patched = {status.target.file for status in statuses if status.target and status.state == "applied"}
        new: dict[Path, Content] = {}
        files = dict(journal.files)
        for status in needed:
            assert status.target is not None
            file = status.target.file
            current = new.get(file) or Content.of(file)
            record = files.get(file)
            if record and record.after_sha256 == sha256(current.data):
                original = record.before
            elif record and file in patched:
                raise _edited([file])
            else:
                original = current
            new[file] = Content(data=_patched(status, current.data), mode=current.mode)
            version = status.target.package.version
            files[file] = Change(before=original, after_sha256=sha256(new[file].data), version=version)
        if new:
            journal.commit(new, files)
        return needed


def revert_patches(site: Site, say: Say = lambda _: None) -> list[Path]:
    """Restore every patched file in `site`, and return those files."""
    with locked(site.folder) as journal:
        _recover(journal, say)
        versions = {each.target.file: each.target.package.version for each in survey(site) if each.target}
        originals, edited = {}, []
        for file, change in journal.files.items():
            data = file.read_bytes() if file.is_file() else change.before.data
            if sha256(data) == change.after_sha256:
                originals[file] = change.before
            # Otherwise the package was reinstalled, upgraded or removed, and there is nothing to restore.
            elif data != change.before.data and versions.get(file) == change.version:
                edited.append(file)
        if edited:
            raise _edited(edited)
        journal.commit(originals, {})
        return list(originals)


def _recover(journal: Journal, say: Say) -> None:
    if journal.roll_back():
        say("An earlier run was interrupted, and has been undone.")


def _patched(status: Status, source: bytes) -> bytes:
    assert status.target is not None
    result = status.target.diff.apply(source)
    try:
        if result is None:
            raise SyntaxError("another patch changes the same lines")
        compile(result, status.target.file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        problem = f"Nothing was changed: with {status.patch.id}, {status.target.file} would not compile ({error})."
        raise HtsrError(f"{problem}\n{CONFLICT_REMEDY}") from None
    return result


def _edited(files: list[Path]) -> HtsrError:
    lines = ["Nothing was changed. These were edited after they were patched:", *(f"  {file}" for file in files)]
    return HtsrError("\n".join([*lines, "Undo the edits, or keep a copy and reinstall the package."]))
