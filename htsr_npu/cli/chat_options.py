"""What `evaluate` and `analyze` share: the thinking depth and the tools that a model is asked with."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from htsr_npu._base.errors import UsageError

if TYPE_CHECKING:
    from htsr_npu.inference.chat import ChatSettings
    from htsr_npu.task.card import Card

Depth = Annotated[int | None, typer.Option(min=0, max=3, help="By default, the model's own.")]
Tools = Annotated[
    list[str] | None,
    typer.Option(help="zoom, analyze_interval, query_rag, a Python file, or none. By default, the model's own."),
]
Documents = Annotated[Path | None, typer.Option(exists=True, help="A folder or JSONL file for query_rag.")]
RetrievalUrl = Annotated[str | None, typer.Option(help="A retrieval server for query_rag.")]
Turns = Annotated[
    int | None, typer.Option(min=1, max=20, help="The model's, with tools. By default, as trained, or 3.")
]


@dataclass(frozen=True)
class ChatOptions:
    thinking_depth: int | None
    tools: list[str] | None
    documents: Path | None
    retrieval_url: str | None
    turns: int | None

    def chat_settings(self, card: "Card") -> "ChatSettings":
        """A card comes with a model, from anywhere, so it never names a file to run or an address to call."""
        from htsr_npu.config.options import BUILT_IN_TOOLS, SECTION, RecipeOptions
        from htsr_npu.inference.chat import ChatSettings
        from htsr_npu.tools.toolbox import toolbox_for

        named = [each for each in self.tools or card.tools if each != "none"]
        files = [each for each in named if each.endswith(".py") and self.tools]
        if unknown := [each for each in named if each not in (*BUILT_IN_TOOLS, *files)]:
            raise UsageError(
                f"--tool takes {', '.join(BUILT_IN_TOOLS)}, a Python file or none, and not {unknown[0]!r}."
                if self.tools
                else f"The model was trained with the tools {', '.join(named)}. Pass each, or its file, as --tool."
            )
        searches = bool(self.documents or self.retrieval_url)
        if "query_rag" in named and not searches:
            raise UsageError("query_rag needs --documents or --retrieval-url. Or choose other tools with --tool.")
        settings = {
            "thinking_depth": card.thinking_depth if self.thinking_depth is None else self.thinking_depth,
            "tools": [each for each in BUILT_IN_TOOLS if each in named or (each == "query_rag" and searches)],
            "tool_files": files,
            "documents": self.documents,
            "retrieval_url": self.retrieval_url,
            "turns": self.turns or card.turns or RecipeOptions().turns,
        }
        options = RecipeOptions.of({SECTION: settings})
        # A mistake in a file shows before any server starts.
        toolbox_for(options)
        return ChatSettings(options)
