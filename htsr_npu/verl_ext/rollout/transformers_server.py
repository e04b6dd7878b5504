"""The Ray actor that answers verl's requests, one for each answer, with one prefill for each group."""

import asyncio
import pickle
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import safetensors.torch
import torch
import xxhash
from cachetools import LRUCache
from omegaconf import DictConfig
from PIL.Image import Image
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.profiler.torch_profile import get_torch_profiler
from verl.workers.config import HFModelConfig
from verl.workers.rollout.replica import TokenOutput
from verl.workers.rollout.utils import get_vision_placeholder_token_ids

from htsr_npu.config.switches import tower_cache
from htsr_npu.models.adapter import lora_factors, store_rounded
from htsr_npu.models.families.tower import Features
from htsr_npu.models.loading import load_model
from htsr_npu.verl_ext.cpu.kernels import store_narrow, use_cpu_kernels
from htsr_npu.verl_ext.cpu.platform import release_freed_memory
from htsr_npu.verl_ext.group_engine.tower_cache import pictures_of
from htsr_npu.verl_ext.group_engine.tower_store import TowerStore
from htsr_npu.verl_ext.rollout import checksums
from htsr_npu.verl_ext.rollout.experts import with_experts_fused
from htsr_npu.verl_ext.rollout.sampler import Answer, Prefix, Sampler
from htsr_npu.verl_ext.verl_types import SamplingParams

MAX_DECODE_ROWS = 64
# How long a batch waits for another request: so many times its longest prefill, and at most so many seconds.
PATIENCE, MAX_WAIT_SECONDS = 3, 1.0

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Request:
    key: bytes
    prompt: list[int]
    images: list[Image]
    processing: dict[str, object]
    sampling: SamplingParams
    done: "asyncio.Future[Answer]"


class RolloutServer:
    """Holds a copy of the policy on the CPU, takes new weights from the trainer, and samples answers in batches."""

    def __init__(self, config: DictConfig, model_config: DictConfig, rank: int = 0) -> None:
        self.config, self._rank = config, rank
        self._profiler: torch.profiler.profile | None = None
        # Each thread that computes gets an OpenMP team. With more than one, the teams sleep between operations.
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(self._load, omega_conf_to_dataclass(model_config, dataclass_type=HFModelConfig)).result()
        self.step: int | None = None
        self._base_weights: dict[torch.Tensor, torch.Tensor] = {}
        # Taken as weights arrive: later, the question would wait for a batch to be decoded.
        self._held: list[checksums.Checksums] = []
        # For the answers of a group that arrive after the others have started.
        self._prefixes: LRUCache[bytes, Prefix] = LRUCache(MAX_DECODE_ROWS)
        self._answers_to: Counter[tuple[bytes, float]] = Counter()
        self._answers_last_step = 0
        # A separate rollout is sent new weights while it samples.
        self._sampling = asyncio.Lock()
        self._waiting: list[_Request] = []
        self._worker: asyncio.Task[None] | None = None

    def _load(self, model_config: HFModelConfig) -> None:
        self.processor = model_config.processor
        dtype, remote_code = getattr(torch, self.config.dtype), model_config.trust_remote_code
        self.model = load_model(model_config.local_path, dtype, remote_code).requires_grad_(False)
        use_cpu_kernels(self.model)
        if model_config.lora_rank and not model_config.lora.get("merge"):
            # The decoder's matrices become the base into which each adapter is folded.
            store_narrow(self.model, self.model.get_decoder().children())
        ends = self.model.generation_config.eos_token_id
        stop_tokens = [model_config.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        banned = get_vision_placeholder_token_ids(self.processor)
        self.sampler = Sampler(self.model, [] if self.config.ignore_eos else stop_tokens, banned)
        if self.sampler.tower and (root := tower_cache()):
            self.sampler.tower.store = TowerStore(root, Path(model_config.local_path), self.model.dtype, "cpu")

    async def _compute(self, function: Callable[..., Result], *arguments: object) -> Result:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))

    async def _nothing(self, *_: object, **__: object) -> None:
        """verl's calls to free and restore an accelerator's memory, and to interrupt sampling."""

    wake_up = clear_kv_cache = release_kv_cache = resume_kv_cache = _nothing
    abort_all_requests = resume_generation = _nothing

    async def start_profile(self, **_: object) -> None:
        """Trace the sampling, if verl's settings ask that of this rank. It is on the CPU, whatever trains."""
        wanted = self.config.profiler
        if wanted.enable and (wanted.all_ranks or self._rank in wanted.ranks):
            step = (self.step or 0) + 1
            self._profiler = get_torch_profiler(
                ["cpu"], wanted.save_path, "rollout", rank=self._rank, profile_step=step
            )
            await self._compute(self._profiler.start)

    async def stop_profile(self) -> None:
        if profiler := self._profiler:
            self._profiler = None
            await self._compute(profiler.stop)

    async def sleep(self, *_: object, **__: object) -> None:
        self._prefixes.clear()
        release_freed_memory()

    async def features(self, keys: list[str], dtype: torch.dtype) -> dict[str, Features]:
        """What the tower has made of these images while sampling, if it computed in this type."""
        return self.sampler.tower.held(keys) if self.sampler.tower and dtype == self.model.dtype else {}

    async def load_adapter(self, adapter: bytes, alpha: float, step: int | None) -> None:
        """Fold this step's LoRA adapter, given as safetensors' bytes, into the base weights."""
        await self._compute(self._fold, safetensors.torch.load(adapter), alpha)
        self._start_step(step, tower_changed=self._touches_tower())

    def _fold(self, adapter: dict[str, torch.Tensor], alpha: float) -> None:
        """Add the adapter to the base weights, which halves the matrix products of decoding."""
        is_first, is_wide = not self._base_weights, self.config.dtype == "float32"
        for weight, left, right, scale in lora_factors(self.model, adapter, alpha):
            if weight not in self._base_weights:
                self._base_weights[weight] = weight.data
                weight.data = torch.empty_like(weight, dtype=torch.float32 if is_wide else None)
            base = self._base_weights[weight]
            if weight.dtype == torch.float32:
                weight.copy_(base).addmm_(left, right, alpha=scale)
            else:
                store_rounded(weight, base + left @ right * scale)
        if is_first and is_wide:
            # A model may read the weight of a layer that has no adapter, such as a router's, by itself.
            for layer in self.model.get_decoder().modules():
                if isinstance(layer, torch.nn.Linear):
                    layer.float()
            release_freed_memory(keep_bytes=0)
        folded = checksums.Tally()
        for name, factor in adapter.items():
            scaling = alpha / factor.shape[0 if ".lora_A" in name else 1]
            folded.add_factor(name, checksums.as_served(name, factor, scaling, self.model.dtype))
        self._held = [folded.read()]

    async def load_weights(self, weights: dict[str, torch.Tensor], step: int | None) -> None:
        """Take this step's whole weights."""
        async with self._sampling:
            weights = await self._compute(with_experts_fused, weights, self.model)
            # Not strict: a tied head is sent only once.
            loaded = await self._compute(lambda: self.model.load_state_dict(weights, strict=False))
            if unknown := loaded.unexpected_keys:
                raise ValueError(f"The trainer sent weights that the rollout's model lacks: {unknown[:3]}")
            self._held = [await self._compute(checksums.of_weights, self.model.named_parameters())]
            self._start_step(step, tower_changed=True)

    async def held_checksums(self) -> list[checksums.Checksums]:
        """The checksums of the model's weights, or of the adapter that is folded into them."""
        return self._held

    def _touches_tower(self) -> bool:
        modules = self.sampler.tower.tower.modules if self.sampler.tower else []
        return any(weight in self._base_weights for module in modules for weight in module.parameters())

    def _start_step(self, step: int | None, tower_changed: bool) -> None:
        self.step = step
        self._prefixes.clear()
        self._answers_last_step = self._answers_to.total()
        self._answers_to.clear()
        if tower_changed and self.sampler.tower:
            self.sampler.tower.clear()
            self.sampler.tower.store = None

    async def generate(
        self,
        prompt_ids: list[int],
        sampling_params: SamplingParams,
        request_id: str,
        image_data: list[Image] | None = None,
        video_data: list[object] | None = None,
        mm_processor_kwargs: dict[str, object] | None = None,
    ) -> TokenOutput:
        """Sample one answer, in a batch with the requests that arrive about the same time."""
        if video_data:
            raise ValueError("The transformers rollout takes no video.")
        prompt, images = list(prompt_ids), image_data or []
        key = xxhash.xxh3_128_digest(pickle.dumps((prompt, [(image.size, image.tobytes()) for image in images])))
        done = asyncio.get_running_loop().create_future()
        self._waiting.append(_Request(key, prompt, images, mm_processor_kwargs or {}, sampling_params, done))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._serve())
        answer = await done
        return TokenOutput(
            token_ids=answer.tokens,
            log_probs=answer.log_probs if sampling_params.get("logprobs") else None,
            stop_reason="completed",
            extra_fields={"global_steps": self.step},
        )

    async def _serve(self) -> None:
        """Decoding a few rows takes nearly as long as decoding many, so a batch waits briefly for the rest."""
        while self._waiting:
            requests: list[_Request] = []
            try:
                answers, wait = [], 0.0
                async with self._sampling:
                    while self._waiting and len(requests) < MAX_DECODE_ROWS:
                        requests.append(self._waiting.pop(0))
                        started = time.monotonic()
                        answers.append(await self._compute(self._begin, requests[-1]))
                        wait = min(max(wait, PATIENCE * (time.monotonic() - started)), MAX_WAIT_SECONDS)
                        if not self._waiting and self._answers_to.total() < self._answers_last_step:
                            await asyncio.sleep(wait)
                    await self._compute(self.sampler.decode, answers)
            except Exception as error:
                for request in requests:
                    request.done.set_exception(error)
            else:
                for request, answer in zip(requests, answers, strict=True):
                    request.done.set_result(answer)

    def _begin(self, request: _Request) -> Answer:
        if request.key not in self._prefixes:
            self._prefixes[request.key] = self.sampler.prefill(request.prompt, self._pictures(request))
        # Validation, which a resumed run does not repeat, must not shift the seeds of the next step's answers.
        asked = request.key, request.sampling["temperature"]
        self._answers_to[asked] += 1
        identity = (self.config.seed, self.step, request.key, self._answers_to[asked])
        return Answer(
            self._prefixes[request.key],
            seed=xxhash.xxh32_intdigest(repr(identity).encode()),
            max_tokens=request.sampling.get("max_tokens", self.config.response_length),
            temperature=request.sampling["temperature"],
            top_p=request.sampling["top_p"],
            top_k=request.sampling["top_k"],
        )

    def _pictures(self, request: _Request) -> dict[str, torch.Tensor]:
        if not request.images:
            return {}
        # As verl gets the trainer's pixels, so that both see the same image.
        return pictures_of(self.processor(images=request.images, text=[""], return_tensors="pt", **request.processing))
