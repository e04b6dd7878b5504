"""verl's dataset, for any file name, with a recipe's instructions, and with overlong prompts found before training."""

import copy
import glob
from pathlib import Path
from typing import TypedDict, cast

from qwen_vl_utils import process_vision_info
from transformers import BatchEncoding, BatchFeature
from verl.utils.dataset.rl_dataset import RLHFDataset

from htsr_npu._base.errors import HtsrError
from htsr_npu.config.options import RecipeOptions
from htsr_npu.data.files import paths_in
from htsr_npu.runs import events
from htsr_npu.series.store import series_path
from htsr_npu.task.thinking import at_depth
from htsr_npu.tools.toolbox import ToolContext, toolbox_for
from htsr_npu.verl_ext.task import TOOL_LOOP
from htsr_npu.verl_ext.verl_types import Message


class ExtraInfo(TypedDict, total=False):
    """The part of a row's `extra_info` that the dataset reads."""

    language: str
    series_id: str


class PromptDataset(RLHFDataset):
    """Gives verl the questions of a GRPO run, with the recipe's instructions for thinking and for tools."""

    data_files: list[str]

    @events.recording_errors()
    def _read_files_and_tokenize(self) -> None:
        self.options = RecipeOptions.of(self.config)
        # Series lie beside the file that asks about them.
        self._folders = [path.parent for path in paths_in(self.data_files)]
        # `datasets` takes a path for a pattern.
        paths, self.data_files = self.data_files, [glob.escape(path) for path in self.data_files]
        super()._read_files_and_tokenize()
        self.data_files = paths
        if not self.filter_overlong_prompts:
            self._refuse_overlong_prompts()

    def _refuse_overlong_prompts(self) -> None:
        """verl would cut a text prompt short, and drop a group with pictures when it came to it."""
        # Pictures of the same sizes take the same number of tokens, so the processor runs once for each set of sizes.
        picture_tokens: dict[tuple[object, ...], int] = {}
        for index in range(len(self.dataframe)):
            messages = self.messages(index)
            text = self.prompt_text(messages)
            length = len(self.tokenizer(text, add_special_tokens=False)["input_ids"])
            parts = [
                part for message in messages if isinstance(message["content"], list) for part in message["content"]
            ]
            # A picture given by its path has no size to look at, and stands for itself.
            sizes = tuple(getattr(part["image"], "size", part["image"]) for part in parts if part["type"] == "image")
            if sizes and sizes not in picture_tokens:
                picture_tokens[sizes] = self.encode(messages, text)["input_ids"].shape[1] - length
            length += picture_tokens.get(sizes, 0)
            if length > self.max_prompt_length:
                raise HtsrError(
                    f"Row {index} of {', '.join(self.data_files)} has a prompt of {length} tokens, and "
                    f"data.max_prompt_length is {self.max_prompt_length}. Raise it, or lower MAX_PIXELS."
                )

    @events.recording_errors()
    def __getitem__(self, index: int) -> dict[str, object]:
        row = super().__getitem__(index)
        if self.options.thinking_depth is not None:
            row["extra_info"]["thinking_depth"] = self.options.thinking_depth
        if self.options.uses_tools:
            row["extra_info"]["dataset"], row["agent_name"] = str(self._folder_of(row["extra_info"])), TOOL_LOOP
        return row

    def _folder_of(self, about: ExtraInfo) -> Path:
        series = about.get("series_id") or ""
        return next((each for each in self._folders if series_path(each, series).is_file()), self._folders[0])

    def _build_messages(self, example: dict[str, object], key: str) -> list[Message]:
        about = cast(ExtraInfo, example.get("extra_info") or {})
        messages = at_depth(cast(list[Message], example[key]), self.options.thinking_depth, about.get("language"))
        if self.options.uses_tools:
            subject = ToolContext.in_dataset(self._folder_of(about), about.get("series_id"))
            messages = toolbox_for(self.options).offer(messages, subject)
        return super()._build_messages(example | {key: messages}, key)

    def messages(self, index: int) -> list[Message]:
        """A row's prompt as a chat, with its images decoded."""
        return self._build_messages(copy.deepcopy(self.dataframe[index]), key=self.prompt_key)

    def prompt_text(self, messages: list[Message], *, answered: bool = False) -> str:
        """A chat as the model's template writes it. Unless it is `answered`, it ends where the answer begins."""
        return (self.processor or self.tokenizer).apply_chat_template(
            messages, add_generation_prompt=not answered, tokenize=False, **self.apply_chat_template_kwargs
        )

    def encode(self, messages: list[Message], text: str) -> BatchEncoding | BatchFeature:
        """The prompt's tokens and pixels, as the rollout gets them."""
        if self.processor is None:
            return self.tokenizer([text], add_special_tokens=False, return_tensors="pt")
        images, _ = process_vision_info(messages, image_patch_size=self.processor.image_processor.patch_size)
        settings = self.config.get("mm_processor_kwargs") or {}
        return self.processor(text=[text], images=images, add_special_tokens=False, return_tensors="pt", **settings)
