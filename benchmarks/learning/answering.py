"""Greedy answers to a set of questions, in batches and with the vision tower's features from disk."""

import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoProcessor

from htsr_npu.config.defaults import MAX_PIXELS
from htsr_npu.evaluation.predictions import Row
from htsr_npu.evaluation.question_sets import Case, QuestionSet
from htsr_npu.models.loading import load_model, pixel_budget_settings
from htsr_npu.stack.devices import load_profile
from htsr_npu.task.prompt import IMAGE_PLACEHOLDER
from htsr_npu.verl_ext.group_engine.tower_cache import pictures_of
from htsr_npu.verl_ext.group_engine.tower_store import TowerStore
from htsr_npu.verl_ext.rollout.sampler import Answer, Sampler

BATCH = 50
MAX_TOKENS = 96


class Answerer:
    """Answers questions with the model in `folder` on a CPU, and keeps its image features in `towers`."""

    def __init__(self, folder: Path, towers: Path) -> None:
        dtype = getattr(torch, load_profile("cpu").dtype)
        self.processor = AutoProcessor.from_pretrained(folder)
        self.sampler = Sampler(load_model(folder, dtype), [self.processor.tokenizer.eos_token_id])
        assert self.sampler.tower, f"{folder} is not a vision-language model"
        self.sampler.tower.store = TowerStore(towers, folder, dtype, "cpu")

    def rows(self, question_set: QuestionSet, blank: bool = False) -> Iterator[Row]:
        """Answer every question, giving the rows that `evaluate` would write to predictions.jsonl."""
        asked = zip(question_set.cases, question_set.pictures(question_set.cases), strict=True)
        if not blank:
            return self.answer(asked)
        # With blank images, most questions are the same.
        distinct = {repr(case.example.messages): (case, list(map(_blank, shown))) for case, shown in asked}
        answered = dict(zip(distinct, self.answer(iter(distinct.values())), strict=True))
        return (answered[repr(case.example.messages)] | case.row for case in question_set.cases)

    def answer(self, asked: Iterator[tuple[Case, list[bytes]]]) -> Iterator[Row]:
        while batch := list(islice(asked, BATCH)):
            prefixes = [self.sampler.prefill(*self.encode(case, shown)) for case, shown in batch]
            answers = [Answer(prefix, 0, MAX_TOKENS, temperature=0) for prefix in prefixes]
            self.sampler.decode(answers)
            for (case, _), answer in zip(batch, answers, strict=True):
                text = self.processor.tokenizer.decode(answer.tokens, skip_special_tokens=True)
                yield case.row | {"prediction": text.strip(), "cut_off": len(answer.tokens) == MAX_TOKENS}

    def store_features(self, question_set: QuestionSet) -> None:
        """Run the vision tower on each plot whose features are not on disk yet."""
        tower = self.sampler.tower
        for case, shown in zip(question_set.cases, question_set.pictures(question_set.cases), strict=True):
            ids, pictures = self.encode(case, shown)
            if tower and tower.lacking([tower.key(pictures)]):
                self.sampler.prefill(ids, pictures)

    def encode(self, case: Case, pictures: Sequence[bytes]) -> tuple[list[int], dict[str, torch.Tensor]]:
        images = [Image.open(io.BytesIO(each)).convert("RGB") for each in pictures]
        messages = [each | {"content": _parts(each["content"])} for each in case.example.messages]
        text = self.processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        settings = pixel_budget_settings(self.processor.image_processor, MAX_PIXELS)
        inputs = self.processor(text=[text], images=images, add_special_tokens=False, return_tensors="pt", **settings)
        return inputs["input_ids"][0].tolist(), pictures_of(inputs)


def _blank(picture: bytes) -> bytes:
    white = io.BytesIO()
    Image.new("RGB", Image.open(io.BytesIO(picture)).size, "white").save(white, "PNG")
    return white.getvalue()


def _parts(content: str) -> list[dict[str, Any]]:
    parts = [
        part
        for text in content.split(IMAGE_PLACEHOLDER)
        for part in ({"type": "image"}, {"type": "text", "text": text})
    ]
    return [part for part in parts[1:] if part.get("text") != ""]
