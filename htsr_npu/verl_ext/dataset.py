"""verl's dataset, for any file name, and with overlong prompts found before training."""

import copy
import glob
from typing import Any

from qwen_vl_utils import process_vision_info
from verl.utils.dataset.rl_dataset import RLHFDataset

from htsr_npu.errors import HtsrError


class PromptDataset(RLHFDataset):
    data_files: list[str]

    def _read_files_and_tokenize(self) -> None:
        # `datasets` takes a path for a pattern.
        paths, self.data_files = self.data_files, [glob.escape(path) for path in self.data_files]
        super()._read_files_and_tokenize()
        self.data_files = paths
        if not self.filter_overlong_prompts:
            self._refuse_overlong_prompts()

    def _refuse_overlong_prompts(self) -> None:
        """verl would cut a text prompt short, and drop a group with pictures when it came to it."""
        # Pictures of the same sizes take the same number of tokens, so the processor runs once for each set of sizes.
        picture_tokens: dict[tuple[Any, ...], int] = {}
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

    def messages(self, index: int) -> list[dict[str, Any]]:
        return self._build_messages(copy.deepcopy(self.dataframe[index]), key=self.prompt_key)

    def prompt_text(self, messages: list[dict[str, Any]], *, answered: bool = False) -> str:
        return (self.processor or self.tokenizer).apply_chat_template(
            messages, add_generation_prompt=not answered, tokenize=False, **self.apply_chat_template_kwargs
        )

    def encode(self, messages: list[dict[str, Any]], text: str) -> Any:
        """The prompt's tokens and pixels, as the rollout gets them."""
        if self.processor is None:
            return self.tokenizer([text], add_special_tokens=False, return_tensors="pt")
        images, _ = process_vision_info(messages, image_patch_size=self.processor.image_processor.patch_size)
        settings = self.config.get("mm_processor_kwargs") or {}
        return self.processor(text=[text], images=images, add_special_tokens=False, return_tensors="pt", **settings)
