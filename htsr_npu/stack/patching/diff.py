"""A unified diff of one file, applied by exact context wherever in the file that context is."""

import re
from dataclasses import dataclass

from htsr_npu._base.errors import HtsrError

_HUNK_HEADER = re.compile(r"^@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Diff:
    """A change to the file `path`.

    `hunks` pairs the text before with the text after. Each begins with a line break, so it matches whole lines.
    """

    path: str
    hunks: tuple[tuple[bytes, bytes], ...]

    @classmethod
    def parse(cls, text: str) -> "Diff":
        head, *rest = _HUNK_HEADER.split(text)
        target = re.fullmatch(r"--- a/(\S+)\n\+\+\+ b/\1\n", head)
        if target is None or not rest or ".." in target[1].split("/"):
            raise HtsrError("a diff must change one file inside its package, named as a/PATH and b/PATH")
        hunks = []
        for old_count, new_count, body in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            lines = re.findall(r".*\n", body)
            old, new = ([line[1:] for line in lines if line[0] in kept] for kept in (" -", " +"))
            if (len(old), len(new)) != (int(old_count or 1), int(new_count or 1)) or not (old and new):
                raise HtsrError(f"a hunk for {target[1]} has no context, or not the lines that its header counts")
            hunks.append((("\n" + "".join(old)).encode(), ("\n" + "".join(new)).encode()))
        return cls(target[1], tuple(hunks))

    def apply(self, source: bytes) -> bytes | None:
        """The changed source, or None unless every hunk's context is there exactly once."""
        source = b"\n" + source
        for before, after in self.hunks:
            start = source.find(before)
            if start < 0 or source.find(before, start + 1) >= 0:
                return None
            source = source.replace(before, after)
        return source[1:]

    def is_in(self, source: bytes) -> bool:
        return all(after in b"\n" + source for _, after in self.hunks)
