"""Build a question's chat messages from a Jinja template that has a `user` block and may have a `system` block."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from traceback import extract_tb

from jinja2 import StrictUndefined, TemplateError, nodes
from jinja2.sandbox import SandboxedEnvironment

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.question_kinds import Level
from htsr_npu.prompts.markup import IMAGE_PLACEHOLDER, marked_measurements
from htsr_npu.task.entries import Language, without_tags

DEFAULT_TEMPLATE = Path(__file__).with_name("prompt.jinja")


class Prompt:
    """A checked prompt template. It shows a model the plot, the measurements or both."""

    def __init__(self, source: str) -> None:
        self.source = source
        try:
            # Sandboxed because templates travel with model folders. Not escaped: the result is plain text.
            sandbox = SandboxedEnvironment(undefined=StrictUndefined)
            self._template = sandbox.from_string(source)
            used = {each.name for each in sandbox.parse(source).find_all(nodes.Name) if each.ctx == "load"}
        except (TemplateError, RecursionError, SyntaxError) as error:
            raise HtsrError(f"The prompt template is not valid Jinja: {error}") from None
        if "user" not in self._template.blocks:
            raise HtsrError(f"The prompt template has no {{% block user %}}. Start from a copy of {DEFAULT_TEMPLATE}.")
        self.shows_measurements = "measurements" in used
        self.shows_plot = "plot" in used or not self.shows_measurements

    def __reduce__(self) -> tuple[Callable[[str], "Prompt"], tuple[str]]:
        """A compiled template cannot be sent to a worker."""
        return _compiled, (self.source,)

    @classmethod
    def load(cls, path: Path | None = None) -> "Prompt":
        """Load a user's template, or else the default one."""
        try:
            return cls((path or DEFAULT_TEMPLATE).read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError:
            raise HtsrError(f"The prompt template {path} is not UTF-8 text. Save it as UTF-8.") from None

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
        measurements: str | None = None,
    ) -> list[dict[str, str]]:
        """Fill in the template for one question, with a placeholder for each of its `plots`.

        `measurements` are None for a series that has only images, or for a model that was trained without them.
        """
        marked = marked_measurements(measurements) if measurements is not None and self.shows_measurements else ""
        if not (self.shows_plot or marked):
            raise HtsrError("The prompt template has no {{ plot }}, and there are no readings to measure.")
        plots = plots if self.shows_plot else 0
        variables = {
            "plot": IMAGE_PLACEHOLDER * plots,
            "measurements": marked,
            "question": without_tags(question),
            "level": level,
            "language": language,
            "length": length,
            "channels": [without_tags(name) for name in channels],
            "causes": [without_tags(name) for name in causes],
        }
        blocks = self._template.blocks
        try:
            # Macros and `set` statements outside the blocks are only defined once the whole template has run.
            exported = vars(self._template.make_module(variables))
            context = self._template.new_context({**exported, **variables})
            texts = {role: "".join(blocks[role](context)).strip() for role in ("system", "user") if role in blocks}
        except Exception as error:
            # A template is a user's program, and can raise anything.
            lines = [each.lineno for each in extract_tb(error.__traceback__) if each.filename == "<template>"]
            problem = str(error) if isinstance(error, TemplateError) else f"{type(error).__name__}: {error}"
            where = f" on line {self._template.get_corresponding_lineno(lines[-1] or 1)}" if lines else ""
            raise HtsrError(
                f"The prompt template failed{where}: {problem}. Its variables are {', '.join(variables)}."
            ) from None
        if [texts.get("system", "").count(IMAGE_PLACEHOLDER), texts["user"].count(IMAGE_PLACEHOLDER)] != [0, plots]:
            raise HtsrError("The prompt template must place {{ plot }} exactly once, in its user block.")
        # A control could not blank measurements that a template has rewritten.
        if marked and [texts.get("system", "").count(marked), texts["user"].count(marked)] != [0, 1]:
            raise HtsrError("The prompt template must place {{ measurements }} once and unchanged, in its user block.")
        return [{"role": role, "content": text} for role, text in texts.items() if text]


@cache
def _compiled(source: str) -> Prompt:
    return Prompt(source)
