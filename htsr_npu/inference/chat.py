"""Ask a model as it was trained: at its thinking depth, and with its tools."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from htsr_npu.config.options import RecipeOptions
from htsr_npu.inference.service import Reply, Service, with_pictures
from htsr_npu.task.thinking import at_depth
from htsr_npu.tools.toolbox import ToolContext, toolbox_for


@dataclass(frozen=True)
class ChatSettings:
    options: RecipeOptions = field(default_factory=RecipeOptions)

    def opening(self, messages: Sequence[dict[str, Any]], language: str | None, subject: ToolContext) -> list[Any]:
        return toolbox_for(self.options).offer(at_depth(messages, self.options.thinking_depth, language), subject)

    def converse(self, service: Service, opening: Sequence[Any], subject: ToolContext, **settings: Any) -> Reply:
        """The model's last turn. What came before it is in `turns`."""
        toolbox, messages, turns = toolbox_for(self.options), list(opening), list[str]()
        while True:
            reply = service.chat(messages, lambda reply: reply, **settings)
            if (result := toolbox.respond(reply.text, len(turns) // 2 + 1, subject)) is None:
                return replace(reply, turns=turns)
            turns += [reply.text, result.text]
            messages += [{"role": "assistant", "content": reply.text}]
            messages += with_pictures([{"role": "user", "content": result.text}], result.pictures)

    def fingerprint(self) -> list[Any]:
        """What can change an answer without showing in the opening messages."""
        if not self.options.uses_tools:
            return []
        paths = [*self.options.tool_files, *filter(None, [self.options.documents])]
        files = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        return [str(self.options.retrieval_url), stamps]
