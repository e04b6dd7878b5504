"""Sample answers with transformers: one prefill a prompt, then all answers decoded as one batch."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import torch
from transformers import Cache, PreTrainedModel, TopKLogitsWarper, TopPLogitsWarper

from htsr_npu.models.families import family_of
from htsr_npu.models.families.tower import Pictures
from htsr_npu.runs import events
from htsr_npu.runs.events import EventKind
from htsr_npu.verl_ext.group_engine import attention
from htsr_npu.verl_ext.group_engine.tower_cache import TowerCache
from htsr_npu.verl_ext.rollout.decoding import SharedPrompts


@dataclass(frozen=True)
class Prefix:
    """A prompt after its prefill. Multimodal positions make `next_position` differ from its length."""

    cache: Cache
    length: int
    logits: torch.Tensor
    next_position: int

    def __len__(self) -> int:
        return self.length


@dataclass
class Answer:
    """One answer to sample. A seed of its own makes it independent of what it is batched with.

    `likeliest` gets, for each token, the log-probabilities of the `runners_up` likeliest in its place.
    """

    prefix: Prefix
    seed: int
    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    runners_up: int = 0
    likeliest: list[dict[int, float]] = field(default_factory=list)


Draw = tuple[Answer, torch.Generator]


class Sampler:
    """Samples from one of transformers' models: `prefill` each prompt, then `decode` the answers to all of them."""

    def __init__(self, model: PreTrainedModel, stop_tokens: Collection[int], banned_tokens: Sequence[int] = ()) -> None:
        self.model = model
        self.stop_tokens, self.banned_tokens = set(stop_tokens), list(banned_tokens)
        self.tower = TowerCache.of(model)
        self._family = family_of(model.config.model_type)
        self._plain = attention.obstacle(model) is None

    @torch.inference_mode()
    def prefill(self, prompt: Sequence[int], pictures: Pictures) -> Prefix:
        """Run the model over a prompt, once for all its answers."""
        ids = torch.tensor([prompt], device=self.model.device)
        inputs = {name: value.to(ids.device) for name, value in pictures.items()}
        positions = self._family.sampling_positions(self.model, ids, inputs)
        with self.tower.serving([pictures], [self.tower.key(pictures)]) if self.tower and pictures else nullcontext():
            output = self.model(input_ids=ids, position_ids=positions, use_cache=True, logits_to_keep=1, **inputs)
        return Prefix(output.past_key_values, len(prompt), output.logits[0, -1], int(positions.max()) + 1)

    @torch.inference_mode()
    def decode(self, answers: Sequence[Answer]) -> None:
        """Fill in each answer's tokens and their log-probabilities. Answers share a row until they differ."""
        prefixes = list({id(answer.prefix): answer.prefix for answer in answers}.values())
        if self._plain:
            prompts = SharedPrompts([prefix.cache for prefix in prefixes])
            with prompts.attended_by(self.model):
                self._decode(answers, prefixes, prompts.cache, prompts.reorder)
            return
        # A window or a recurrent state cannot be split into a prompt's part and an answer's.
        for prefix in prefixes:
            self._decode(answers, [prefix], cache := copy.deepcopy(prefix.cache), partial(self._reorder, cache))

    def _reorder(self, cache: Cache, parents: Sequence[int]) -> None:
        cache.reorder_cache(torch.tensor(parents, device=self.model.device))

    def _decode(
        self, answers: Sequence[Answer], prefixes: Sequence[Prefix], cache: Cache, reorder: Callable[[list[int]], None]
    ) -> None:
        device = self.model.device
        draws = [(answer, torch.Generator().manual_seed(answer.seed)) for answer in answers]
        rows = [[draw for draw in draws if draw[0].prefix is prefix] for prefix in prefixes]
        logits = torch.stack([prefix.logits for prefix in prefixes])
        while branches := self._branch(rows, logits.float().cpu()):
            if (parents := [row for row, _ in branches]) != list(range(len(rows))):
                reorder(parents)
            rows = list(branches.values())
            leaders = [row[0][0] for row in rows]
            positions = [[answer.prefix.next_position + len(answer.tokens) - 1] for answer in leaders]
            logits = self.model(
                input_ids=torch.tensor([answer.tokens[-1:] for answer in leaders], device=device),
                position_ids=torch.tensor(positions, device=device),
                past_key_values=cache,
                use_cache=True,
            ).logits[:, -1]

    def _branch(self, rows: Sequence[list[Draw]], logits: torch.Tensor) -> dict[tuple[int, int], list[Draw]]:
        """Give each answer a token. Those that go on, by their row and that token."""
        if not logits.amax(-1).isfinite().all():
            raise events.recorded_failure(EventKind.NOT_FINITE, "The model's logits are not finite.")
        branches = defaultdict(list)
        for row, (draws, scores) in enumerate(zip(rows, logits, strict=True)):
            for answer, generator in draws:
                if self._extend(answer, generator, scores):
                    branches[row, answer.tokens[-1]].append((answer, generator))
        return branches

    def _extend(self, answer: Answer, generator: torch.Generator, logits: torch.Tensor) -> bool:
        """Append a token, and say whether the answer goes on."""
        logits = logits[None] / (answer.temperature or 1.0)
        # Before any token is ruled out, as the trainer computes it.
        log_probs = logits.log_softmax(-1)[0]
        logits[:, self.banned_tokens] = -torch.inf
        if answer.temperature == 0:
            token = int(logits.argmax())
        else:
            if answer.top_k > 0:
                logits = TopKLogitsWarper(answer.top_k)(None, logits)
            if answer.top_p < 1:
                logits = TopPLogitsWarper(answer.top_p)(None, logits)
            # One draw against the cumulative sum: torch.multinomial draws a number for every word.
            cumulative = logits[0].softmax(-1).double().cumsum(0)
            draw = torch.rand((), generator=generator, dtype=torch.float64) * cumulative[-1]
            token = int(torch.searchsorted(cumulative, draw, right=True))
        if answer.runners_up:
            best = log_probs.topk(answer.runners_up)
            answer.likeliest.append(dict(zip(best.indices.tolist(), best.values.tolist(), strict=True)))
        answer.tokens.append(token)
        answer.log_probs.append(float(log_probs[token]))
        return token not in self.stop_tokens and len(answer.tokens) < answer.max_tokens
