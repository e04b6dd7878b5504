"""One emulated die of the ledger. It runs verl's own worker through a step's phases, and reads the emulator's counters.

`ledger` starts it by its path, with whichever revision of the product is being counted, so it imports no benchmark.
"""

import asyncio
import gc
import json
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from _emulated_npu import counts
from tensordict import TensorDict
from torch.distributed.tensor import DTensor
from verl.utils import tensordict_utils as tu
from verl.workers.engine_workers import ActorRolloutRefWorker

from htsr_npu.config.compose import compose_config
from htsr_npu.config.overrides import join, text

PICTURE_TOKENS = 256
# Huawei's attention takes a mask of this size, whatever the model's.
FIXED_MASK = (2048, 2048)


class Ledger:
    """Counts a phase, and tells apart the bytes of shards, which more dies would make smaller."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._shards = [weight for weight in module.parameters() if isinstance(weight, DTensor)]
        self._own: Counter[str] = Counter()
        module.register_forward_pre_hook(lambda *_: self.note_held_shards(), prepend=True)
        module.get_input_embeddings().register_forward_hook(lambda *_: self._own.update(["micro_batches"]))
        DTensor.to, DTensor.cpu = map(self._counting_shards, (DTensor.to, DTensor.cpu))

    def _counting_shards(self, move: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        def counted_move(shard: DTensor, *args: Any, **kwargs: Any) -> torch.Tensor:
            before, moved = counts(), move(shard, *args, **kwargs)
            for way in ("to_device", "to_host"):
                self._own[f"{way}_shard_bytes"] += counts()[f"{way}_bytes"] - before[f"{way}_bytes"]
            return moved

        return counted_move

    def shard_bytes_on_device(self) -> int:
        return sum(shard._local_tensor.nbytes for shard in self._shards if not shard.is_cpu)

    def note_held_shards(self) -> None:
        self._own["held_shard_bytes"] = self.shard_bytes_on_device()

    def phase(self, work: Callable[[], object]) -> dict[str, int]:
        gc.collect()
        torch.npu.reset_peak_memory_stats()
        before, self._own = counts(), Counter(to_device_shard_bytes=0, to_host_shard_bytes=0)
        work()
        found = {name: value - before[name] for name, value in counts().items()}
        return found | self._own | {"peak_bytes": torch.npu.max_memory_allocated()}


class ColocatedSampler:
    """Stands in for vLLM, which takes each weight on the die. `ledger` adds vLLM's own memory."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    async def resume(self, **_: object) -> None:
        """It holds no memory to wake."""

    async def update_weights(self, weights: Iterable[tuple[str, torch.Tensor]], **_: object) -> None:
        for place, (name, weight) in enumerate(weights):
            assert weight.is_npu, f"{name} would reach vLLM through the host"
            if not place:
                self._ledger.note_held_shards()


def make_batch(config: Any, model: Any, scale: int, questions: int, answers: int) -> TensorDict:
    """Prompts and answers as long as the script allows, each prompt with a plot that has not been seen before."""
    prompt_tokens, answer_tokens = config.data.max_prompt_length // scale, config.data.max_response_length // scale
    side, rows, shown = 2 * math.isqrt(PICTURE_TOKENS // scale), [], []
    for _ in range(questions):
        prompt = torch.randint(256, (prompt_tokens,))
        prompt[1 : 1 + PICTURE_TOKENS // scale] = model.image_token_id
        pixels = torch.randn(side**2, 6 * model.vision_config.patch_size**2)
        shown += [{"pixel_values": pixels, "image_grid_thw": torch.tensor([[1, side, side]])}] * answers
        for answer in torch.randint(256, (answers, answer_tokens)):
            ids, ones = torch.cat([prompt, answer]), torch.ones(answer_tokens)
            row = {"prompts": prompt, "responses": answer, "input_ids": ids, "response_mask": ones, "loss_mask": ones}
            row |= {"old_log_probs": -9 * ones, "ref_log_prob": -9 * ones, "advantages": torch.randn(()) * ones}
            rows.append(row | {"position_ids": torch.arange(len(ids)).repeat(4, 1)})
    batch = TensorDict(
        {name: tu.nested_tensor_from_tensor_list([row[name] for row in rows]) for name in rows[0]}, len(rows)
    )
    tu.assign_non_tensor_stack(batch, "multi_modal_inputs", shown)
    tu.assign_non_tensor_stack(batch, "row_key", list(map(str, range(len(rows)))))
    tu.assign_non_tensor(batch, temperature=1.0, calculate_entropy=False)
    return batch


def step(worker: ActorRolloutRefWorker, ledger: Ledger, batch: TensorDict, is_first: bool) -> dict[str, dict[str, int]]:
    """The calls that the trainer makes of a worker. No stack runs a pass for the old log-probabilities."""
    reference, update, rows = batch.copy(), batch.copy(), len(batch) * torch.distributed.get_world_size()
    tu.assign_non_tensor(reference, compute_loss=False, no_lora_adapter=True)
    tu.assign_non_tensor(update, global_batch_size=rows, mini_batch_size=rows, on_policy="train")

    def train() -> None:
        reported = tu.get(worker.update_actor(update), "metrics")
        assert all(map(math.isfinite, reported["grad_norm"])), "the optimiser skipped its step"
        assert all(reported.get("prompts_shared", [])), "the group engine took verl's path"

    if is_first:
        # FSDP takes the gradients' type from its first pass, in which verl alone would have the adapter switched off.
        worker.compute_log_prob(tu.assign_non_tensor(batch.copy(), compute_loss=False))
    return {
        "reference": ledger.phase(lambda: worker.compute_log_prob(reference)),
        "update": ledger.phase(train),
        "sync": ledger.phase(lambda: asyncio.run(worker.update_weights())),
    }


def scale_the_products_chunks(scale: int) -> None:
    from htsr_npu.verl_ext.group_engine import head
    from htsr_npu.verl_ext.rollout import checksums

    head.CHUNK_TOKENS //= scale
    checksums.CHUNK_BYTES //= scale**2
    checksums.ROW_BYTES //= scale**2


def main(job: dict[str, Any]) -> None:
    scale, prefix = job["scale"], "actor_rollout_ref"
    config = compose_config("ppo_trainer", job["overrides"])
    smaller = [f"{prefix}.model.{key}={config[prefix].model[key] // scale}" for key in ("lora_rank", "lora_alpha")]
    smaller += [f"{prefix}.model.path={text(job['model'])}", f"{prefix}.actor.optim.total_training_steps=9"]
    config = compose_config("ppo_trainer", join(job["overrides"], smaller))
    if not job["stock"]:
        scale_the_products_chunks(scale)
    worker = ActorRolloutRefWorker(config[prefix], role="actor")
    torch.npu.set_device(worker.rank)
    worker.init_model()
    engine = worker.actor.engine
    ledger = Ledger(engine.module)
    worker.rollout, worker.base_sync_done, worker.layered_summon = ColocatedSampler(ledger), True, False
    worker.peft_merge = config[prefix].model.lora.merge
    torch.manual_seed(worker.rank)
    # The first step makes the optimiser's state and checks the weights, so it is not counted.
    sizes = [(1, job["batches"][0][1]), *job["batches"]]
    # The queue is on the host, and needs Ray.
    with patch("transfer_queue.kv_batch_put"):
        batches = (make_batch(config, engine.model_config.hf_config, scale, *size) for size in sizes)
        steps = [step(worker, ledger, batch, is_first=not place) for place, batch in enumerate(batches)]
    gc.collect()
    tensors = (each for each in gc.get_objects() if type(each) is torch.Tensor)
    masks = sum(each.nbytes for each in tensors if each.shape == FIXED_MASK and each.is_npu)
    resident = {"resident_bytes": torch.npu.memory_allocated(), "resident_shard_bytes": ledger.shard_bytes_on_device()}
    if not worker.rank:
        Path(job["result"]).write_text(json.dumps({"steps": steps[1:], "mask_bytes": masks, **resident}))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
