"""Turn verl's rows, each a prompt and an answer, into one row that holds each prompt once, and the scores back."""

from collections.abc import Sequence

import torch
from tensordict import TensorDict
from torch.nn.functional import pad
from transformers import PretrainedConfig

from htsr_npu.verl_ext.group_engine.attention import GroupLayout
from htsr_npu.verl_ext.group_engine.micro_batches import BatchRow, by_group


def rows_of(data: TensorDict, picture_keys: Sequence[str]) -> list[BatchRow]:
    """Describe each row of a batch. Rows share a prompt if its tokens and pictures are the same.

    The prompt's last token goes with each answer, in place of the answer's last, which predicts nothing. An answer's
    positions are then exactly those that are scored.
    """
    parts = zip(data["input_ids"].unbind(), data["responses"].offsets().diff().tolist(), picture_keys, strict=True)
    return [
        BatchRow(index, (ids[: len(ids) - answer - 1].numpy().tobytes(), pictures), len(ids) - answer - 1, answer)
        for index, (ids, answer, pictures) in enumerate(parts)
    ]


def has_pictures_in_an_answer(data: TensorDict, rows: Sequence[BatchRow], config: PretrainedConfig) -> bool:
    """Whether any answer holds a picture, as one does after a tool has returned a plot."""
    placeholders = [getattr(config, name, None) for name in ("image_token_id", "video_token_id")]
    answers = torch.cat([ids[row.prompt :] for ids, row in zip(data["input_ids"].unbind(), rows, strict=True)])
    return any(bool((answers == token).any()) for token in placeholders if token is not None)


class Pack:
    """A micro-batch as one row. `rows` describes its rows in order, with those of a group side by side.

    The words that all of a group's answers begin with go with its prompt, and are scored once.
    """

    def __init__(self, micro_batch: TensorDict, rows: Sequence[BatchRow]) -> None:
        self.rows, self._offsets = rows, micro_batch["input_ids"].offsets()
        ids = micro_batch["input_ids"].values()
        host_ids, starts = ids.cpu(), self._offsets.tolist()
        # As verl clamps it.
        each_row = torch.as_tensor(micro_batch["temperature"], dtype=torch.float32).cpu().clamp(min=1e-8)
        each_row = each_row.expand(len(rows))
        # The place in `rows` of each group's first row.
        self.leaders: list[int] = []
        # The place of each packed token among the rows' own tokens, and of each row's scores among the packed ones.
        sources, scored, picks, groups = [], [], [], []
        place = scores = 0
        for group in by_group(rows):
            self.leaders.append(place)
            prompt, firsts = group[0].prompt, [start + group[0].prompt for start in starts[place : place + len(group)]]
            alike = len(each_row[place : place + len(group)].unique()) == 1
            common = _common_opening(host_ids, firsts, min(row.answer for row in group)) if alike else 0
            groups.append(GroupLayout(prompt + common, [row.answer - common for row in group], ids.device))
            sources.append(torch.arange(starts[place], firsts[0] + common))
            scored.append(torch.arange(prompt + common) >= prompt)
            opening = torch.arange(scores, scores := scores + common)
            for row, first in zip(group, firsts, strict=True):
                sources.append(torch.arange(first + common, first + row.answer))
                scored.append(torch.ones(row.answer - common, dtype=torch.bool))
                picks += [opening, torch.arange(scores, scores := scores + row.answer - common)]
            place += len(group)
        source, is_scored = torch.cat(sources), torch.cat(scored)
        self._picks = torch.cat(picks).to(ids.device)
        self.positions = is_scored.nonzero()[:, 0].to(ids.device)
        self.labels = host_ids[source[is_scored] + 1].to(ids.device)
        self.temperatures = each_row.repeat_interleave(self._offsets.diff().cpu())[source[is_scored]].to(ids.device)
        source = source.to(ids.device)
        self.inputs = {
            "input_ids": ids[source][None],
            "position_ids": micro_batch["position_ids"].values()[..., source].unsqueeze(-2),
            "groups": groups,
        }

    def spread(self, scores: torch.Tensor) -> torch.Tensor:
        """Turn packed scores into verl's: one for each token of each row, about the next token. The prompt's are 0."""
        answers = scores.index_select(0, self._picks).split([row.answer for row in self.rows])
        values = torch.cat([pad(answer, (row.prompt, 1)) for answer, row in zip(answers, self.rows, strict=True)])
        return torch.nested.nested_tensor_from_jagged(values, self._offsets)


def _common_opening(ids: torch.Tensor, firsts: Sequence[int], shortest: int) -> int:
    """How many tokens all the answers begin with. Each keeps at least one of its own."""
    if len(firsts) == 1 or shortest < 2:
        return 0
    answers = torch.stack([ids[first + 1 : first + shortest] for first in firsts])
    return int((answers == answers[0]).all(0).cumprod(0).sum())
