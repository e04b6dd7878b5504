"""What a trainer tells about each step's answers: metrics by level and part, and samples for the report."""

import io
import time
from collections import defaultdict
from contextlib import suppress
from statistics import fmean
from typing import Any

import transfer_queue as tq
from PIL import Image
from verl.utils import tensordict_utils as tu

from htsr_npu._base.errors import HtsrError
from htsr_npu.config.options import RecipeOptions
from htsr_npu.data.files import paths_in
from htsr_npu.rewards import KEYS
from htsr_npu.rewards.htsr import scored_parts
from htsr_npu.runs import metrics as names
from htsr_npu.runs.samples import Sample, Samples, ScoredAnswer, write_samples
from htsr_npu.series.store import series_path
from htsr_npu.task.card import Card
from htsr_npu.task.claim import Truth, parse_truth
from htsr_npu.verl_ext.trainer.durable import Durable
from htsr_npu.verl_ext.trainer.groups import real_groups, uid_of

SAMPLES, SECONDS_BETWEEN_SAMPLES = 4, 20
LARGEST_PLOT = (1024, 1024)
TEXT_PARTS = ("valid", "verdict", "length")


class Observed(Durable):
    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.options = RecipeOptions.of(config)
        # The questions that are being answered, in the order in which they were asked.
        self.asked: dict[str, dict[str, Any]] = {}
        self._sampled_at = -float("inf")

    def _submit_batch_to_rollout(self, batch: Any) -> int:
        for uid, prompt, about in zip(
            *(tu.get(batch, key) for key in ("uid", "raw_prompt", "extra_info")), strict=True
        ):
            self.asked[uid] = {"messages": prompt, "series": (about or {}).get("series_id")}
        return super()._submit_batch_to_rollout(batch)

    def observe(self, batch: Any, metrics: dict[str, Any]) -> None:
        rows = tq.kv_batch_get(batch.keys, batch.partition_id, ["rm_scores", "reward_model", "extra_fields"])
        rewards = [float(row.sum()) for row in rows["rm_scores"].unbind()]
        truths, extras, groups = tu.get(rows, "reward_model"), tu.get(rows, "extra_fields"), real_groups(batch)
        values = defaultdict(list)
        for group in groups:
            truth = _truth(truths[group[0]].get("ground_truth"))
            unscored = self._unscored_parts(truth)
            values[names.SPREAD].append(float(len({rewards[row] for row in group}) > 1))
            for row in group:
                values[names.CUT_OFF].append(batch.tags[row]["response_len"] >= self.config.data.max_response_length)
                if truth:
                    values[names.BY_LEVEL + truth.level].append(rewards[row])
                for part, value in ((extras[row] or {}).get("reward_extra_info") or {}).items():
                    if part not in unscored and names.is_finite(value):
                        values[names.BY_PART + part].append(value)
        metrics |= {name: fmean(found) for name, found in values.items()}

        asked = [self.asked.pop(uid_of(batch.keys[group[0]]), None) for group in groups]
        # Groups that verl drops as stale or flat never come back, and each holds its plots.
        for uid in list(self.asked)[: -8 * self.config.data.train_batch_size]:
            del self.asked[uid]
        is_last = self.global_steps >= self.total_training_steps
        if is_last or time.monotonic() > self._sampled_at + SECONDS_BETWEEN_SAMPLES:
            self._sampled_at = time.monotonic()
            chosen = [(group, question) for group, question in zip(groups, asked, strict=True) if question][:SAMPLES]
            samples = [self._sample(batch, group, rewards, truths[group[0]], **question) for group, question in chosen]
            write_samples(self.run.path, Samples(step=self.global_steps, samples=samples))

    def _unscored_parts(self, truth: Truth | None) -> set[str]:
        """The reward gives every part's key for every question."""
        scored = scored_parts(truth) if truth else set(TEXT_PARTS)
        if self.options.thinking_depth is not None:
            scored.add("length")
        return {*KEYS, "acc"} - scored

    def _sample(
        self, batch: Any, group: list[int], rewards: list[float], truth: Any, messages: list[Any], series: str | None
    ) -> Sample:
        ranked = sorted(group, key=lambda row: -rewards[row])
        rows = list(dict.fromkeys([ranked[0], ranked[-1]]))
        responses = tq.kv_batch_get([batch.keys[row] for row in rows], batch.partition_id, ["responses"])["responses"]
        texts = [self.tokenizer.decode(tokens, skip_special_tokens=True) for tokens in responses.unbind()]
        contents = [message["content"] for message in messages]
        parts = [part for each in contents for part in ([{"text": each}] if isinstance(each, str) else each)]
        folders = [path.parent for path in paths_in(self.config.data.train_files)]
        plot = next((Card.read(each).plot for each in folders if series_path(each, series or "").is_file()), None)
        return Sample(
            question="\n".join(part["text"] for part in parts if "text" in part),
            ground_truth=str(truth.get("ground_truth")),
            plots=[png for part in parts if (png := _png(part.get("image")))],
            plot_width=plot.width if plot else None,
            answers=[ScoredAnswer(text=text, reward=rewards[row]) for text, row in zip(texts, rows, strict=True)],
        )


def _truth(ground_truth: Any) -> Truth | None:
    with suppress(HtsrError):
        return parse_truth(str(ground_truth))
    return None


def _png(image: Any) -> bytes | None:
    if isinstance(image, str):
        # It may be an address or inline data, which are left out.
        with suppress(OSError):
            image = Image.open(image.removeprefix("file://"))
    if not isinstance(image, Image.Image):
        return None
    image, png = image.convert("RGB"), io.BytesIO()
    image.thumbnail(LARGEST_PLOT)
    image.save(png, "PNG")
    return png.getvalue()
