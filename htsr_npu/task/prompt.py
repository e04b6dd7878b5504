"""Chat messages from a Jinja template that has a `user` block and may have a `system` block."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from htsr_npu.errors import HtsrError
from htsr_npu.task.claim import Level
from htsr_npu.task.entries import Language

DEFAULT_TEMPLATE = Path(__file__).with_name("prompt.jinja")
IMAGE_PLACEHOLDER = "<image>"
_MEDIA_TAG = re.compile("<(image|video|audio)>")


class Prompt:
    def __init__(self, source: str) -> None:
        self.source = source
        try:
            # Sandboxed because templates travel with model folders. Not escaped: the result is plain text.
            self._template = SandboxedEnvironment(undefined=StrictUndefined).from_string(source)
        except TemplateError as error:
            raise HtsrError(f"The prompt template is not valid Jinja: {error}") from None
        if "user" not in self._template.blocks:
            raise HtsrError(f"The prompt template has no {{% block user %}}. Start from a copy of {DEFAULT_TEMPLATE}.")

    def __reduce__(self) -> tuple[Callable[[str], "Prompt"], tuple[str]]:
        """A compiled template cannot be sent to a worker."""
        return _compiled, (self.source,)

    @classmethod
    def load(cls, path: Path | None = None) -> "Prompt":
        return cls((path or DEFAULT_TEMPLATE).read_text(encoding="utf-8-sig"))

    def messages(
        self,
        *,
        question: str,
        level: Level,
        length: int,
        channels: Sequence[str],
        causes: Sequence[str],
        language: Language = "en",
        plots: int = 1,
    ) -> list[dict[str, str]]:
        variables = {
            "plot": IMAGE_PLACEHOLDER * plots,
            "question": _as_text(question),
            "level": level,
            "language": language,
            "length": length,
            "channels": [_as_text(name) for name in channels],
            "causes": [_as_text(name) for name in causes],
        }
        blocks = self._template.blocks
        try:
            # Macros and `set` statements outside the blocks are only defined once the whole template has run.
            exported = vars(self._template.make_module(variables))
            context = self._template.new_context({**exported, **variables})
            texts = {role: "".join(blocks[role](context)).strip() for role in ("system", "user") if role in blocks}
        except TemplateError as error:
            raise HtsrError(f"The prompt template failed: {error}. Its variables are {', '.join(variables)}.") from None
        if [texts.get("system", "").count(IMAGE_PLACEHOLDER), texts["user"].count(IMAGE_PLACEHOLDER)] != [0, plots]:
            raise HtsrError("The prompt template must place {{ plot }} exactly once, in its user block.")
        return [{"role": role, "content": text} for role, text in texts.items() if text]


@cache
def _compiled(source: str) -> Prompt:
    return Prompt(source)


def _as_text(text: str) -> str:
    """verl would take `<image>` in a channel's name for another picture."""
    return _MEDIA_TAG.sub(r"(\1)", text)


def with_instruction(messages: Sequence[dict[str, Any]], instruction: str) -> list[dict[str, Any]]:
    """At the end of the system message, which is added if there is none."""
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": instruction}, *messages]
    given = messages[0]["content"]
    content = f"{given}\n{instruction}" if isinstance(given, str) else [*given, {"type": "text", "text": instruction}]
    return [messages[0] | {"content": content}, *messages[1:]]
