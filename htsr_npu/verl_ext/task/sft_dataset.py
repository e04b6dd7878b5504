"""The dataset of the warm start: GRPO's own prompts, each followed by its worked answer."""

from typing import Any

import torch

from htsr_npu.verl_ext.group_engine.tower_cache import pictures_of
from htsr_npu.verl_ext.task.dataset import PromptDataset


class SftDataset(PromptDataset):
    def __init__(self, parquet_files: Any, tokenizer: Any, config: Any, processor: Any, max_samples: int = -1) -> None:
        super().__init__(parquet_files, tokenizer, config, processor, max_samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        messages = self.messages(index)
        prompt_text = self.prompt_text(messages)
        inputs = self.encode(messages, prompt_text)
        prompt = inputs["input_ids"][0]
        answer = self._answer_tokens(messages, prompt_text, self.dataframe[index]["extra_info"]["answer"])
        ids = torch.cat([prompt, torch.tensor(answer)])
        pictures = pictures_of(inputs)
        return {
            "input_ids": ids,
            "position_ids": self._positions(ids, pictures),
            "loss_mask": (torch.arange(len(ids)) >= len(prompt)).long(),
            "multi_modal_inputs": pictures,
        }

    def _answer_tokens(self, messages: list[dict[str, Any]], prompt_text: str, answer: str) -> list[int]:
        """The answer as the chat template would go on from the prompt, such as with a leading space."""
        chat = self.prompt_text([*messages, {"role": "assistant", "content": answer}], answered=True)
        lead = chat[len(prompt_text) : chat.rindex(answer)] if chat.startswith(prompt_text) else ""
        return [*self.tokenizer(lead + answer, add_special_tokens=False)["input_ids"], self.tokenizer.eos_token_id]

    def _positions(self, ids: torch.Tensor, pictures: dict[str, torch.Tensor]) -> torch.Tensor:
        text = torch.arange(len(ids))
        if not hasattr(self.processor, "get_rope_index"):
            return text
        kinds = (ids == self.processor.image_token_id).int()
        spatial, _ = self.processor.get_rope_index(
            input_ids=ids[None], mm_token_type_ids=kinds[None], image_grid_thw=pictures.get("image_grid_thw")
        )
        return torch.cat([text[None], spatial[:, 0]])
