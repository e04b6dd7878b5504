"""Turn verl's rows, each a prompt and an answer, into one row that holds each prompt once, and the scores back."""

from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict
from torch.nn.functional import pad

from htsr_npu.models.group_attention import Group
from htsr_npu.models.micro_batches import Row, by_group


def rows_of(data: TensorDict, picture_keys: Sequence[str]) -> list[Row]:
    """Rows share a prompt if its tokens and pictures are the same.

    The prompt's last token goes with each answer, in place of the answer's last, which predicts nothing. An answer's
    positions are then exactly those that are scored.
    """
    parts = zip(data["input_ids"].unbind(), data["responses"].offsets().diff().tolist(), picture_keys, strict=True)
    return [
        Row(index, (ids[: len(ids) - answer - 1].numpy().tobytes(), pictures), len(ids) - answer - 1, answer)
        for index, (ids, answer, pictures) in enumerate(parts)
    ]


def has_pictures_in_an_answer(data: TensorDict, rows: Sequence[Row], config: Any) -> bool:
    placeholders = [getattr(config, name, None) for name in ("image_token_id", "video_token_id")]
    answers = torch.cat([ids[row.prompt :] for ids, row in zip(data["input_ids"].unbind(), rows, strict=True)])
    return any(bool((answers == token).any()) for token in placeholders if token is not None)


class Pack:
    """A micro-batch as one row. `rows` describes its rows in order, with those of a group side by side."""

    def __init__(self, micro_batch: TensorDict, rows: Sequence[Row]) -> None:
        self.rows, self._offsets = rows, micro_batch["input_ids"].offsets()
        ids = micro_batch["input_ids"].values()
        # The place in `rows` of each group's first row, and of each packed token among the rows' own tokens.
        self.leaders: list[int] = []
        sources, scored, groups = [], [], []
        place = start = 0
        for group in by_group(rows):
            self.leaders.append(place)
            groups.append(Group(group[0].prompt, [row.answer for row in group], ids.device))
            sources.append(torch.arange(start, start + group[0].prompt))
            scored.append(torch.zeros(group[0].prompt, dtype=torch.bool))
            for row in group:
                sources.append(torch.arange(row.answer) + start + row.prompt)
                scored.append(torch.ones(row.answer, dtype=torch.bool))
                start += row.prompt + row.answer + 1
            place += len(group)
        source, is_scored = torch.cat(sources), torch.cat(scored)
        self.positions = is_scored.nonzero()[:, 0].to(ids.device)
        self.labels = ids[(source[is_scored] + 1).to(ids.device)]
        source = source.to(ids.device)
        self.inputs = {
            "input_ids": ids[source][None],
            "position_ids": micro_batch["position_ids"].values()[..., source].unsqueeze(-2),
            "groups": groups,
        }
        each_row = torch.as_tensor(micro_batch["temperature"], dtype=torch.float32).cpu().expand(len(rows))
        answers = torch.tensor([row.answer for row in rows])
        # As verl clamps it.
        self.temperatures = each_row.clamp(min=1e-8).repeat_interleave(answers).to(ids.device)

    def spread(self, scores: torch.Tensor) -> torch.Tensor:
        """As verl has scores: one for each token of each row, about the next token. Those of the prompt are 0."""
        answers = scores.split([row.answer for row in self.rows])
        values = torch.cat([pad(answer, (row.prompt, 1)) for answer, row in zip(answers, self.rows, strict=True)])
        return torch.nested.nested_tensor_from_jagged(values, self._offsets)
