"""On emulated dies: print what each case gives. The arguments are a folder and the cases, as JSON.

A case names a function of this file and its arguments. Those marked `released` run first, before our plugin has
given verl its patches in memory.
"""

import asyncio
import importlib
import json
import sys
from functools import cache, partial
from pathlib import Path

import families
import forked_ranks
import torch
from omegaconf import OmegaConf
from verl.trainer.config import CheckpointConfig
from verl.utils import tensordict_utils as tu
from verl.utils import ulysses
from verl.workers.config import ActorConfig, FSDPEngineConfig, FSDPOptimizerConfig, HFModelConfig
from verl.workers.engine import EngineRegistry
from verl.workers.utils.losses import ppo_loss

from htsr_npu.models.loading import load_model
from htsr_npu.verl_ext.rollout import checksums

FOLDER = Path(sys.argv[1])


@cache
def model_of(family):
    forked_ranks.on_ranks(1, build_with_a_long_memory, family)
    return FOLDER / family


@torch.no_grad()
def build_with_a_long_memory(family):
    """As it starts, a delta net forgets within a token or two, and a state that is lost would hardly show."""
    model = load_model(families.build(family, FOLDER / family), torch.float32)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):
            weight.fill_(-3)
    model.save_pretrained(FOLDER / family)


@cache
def plain_steps(family):
    return forked_ranks.on_ranks(1, forked_ranks.plain_steps, model_of(family))


def make_engine(folder, attention="flash_attention_2", split=1):
    """As the 80B script has it, but in float32."""
    model = HFModelConfig(
        path=str(folder),
        use_remove_padding=True,
        enable_activation_offload=True,
        override_config={"attn_implementation": attention},
    )
    settings = FSDPEngineConfig(
        strategy="fsdp2",
        use_torch_compile=False,
        mixed_precision={"param_dtype": "fp32"},
        ulysses_sequence_parallel_size=split,
    )
    optimizer = FSDPOptimizerConfig(lr=forked_ranks.RATE, weight_decay=0.0, total_training_steps=9)
    engine = EngineRegistry.new("language_model", "fsdp2", model, settings, optimizer, CheckpointConfig())
    engine.initialize()
    return engine


def train(engine, old, micro_batch):
    """Each step's gradient norm, and the last weights. Each replica has its own share of the answers."""
    loss = partial(ppo_loss, ActorConfig(strategy="fsdp2", rollout_n=1, ppo_micro_batch_size_per_gpu=1))
    norms = []
    for _ in range(forked_ranks.STEPS):
        batch = forked_ranks.batch(old, micro_batch)
        if hasattr(engine.model_config.hf_config, "vision_config"):
            axes = [row.repeat(4, 1) for row in batch["position_ids"].unbind()]
            batch["position_ids"] = tu.nested_tensor_from_tensor_list(axes)
        share = tu.chunk_tensordict(batch, engine.get_data_parallel_size())[engine.get_data_parallel_rank()]
        with engine.train_mode():
            # Only the first of a sequence's ranks reports it.
            norms.append(engine.train_batch(share, loss)["metrics"].get("grad_norm"))
    weights = {name: weight.full_tensor().cpu() for name, weight in engine.module.state_dict().items()}
    return {"norms": norms, "weights": weights}


def gather_without_the_sum(copies, seq_dim, head_dim):
    """The same forward pass. In the backward pass, a rank keeps only what its own outputs ask of its own tokens."""
    own = copies.chunk(ulysses.get_ulysses_sequence_parallel_world_size(), head_dim)[0].contiguous()
    return ulysses.gather_outputs_and_unpad(own, seq_dim, grad_scaler=False)


def split_steps(family, split, replicas=1, micro_batch=3, summed=True):
    """How far three steps with sequence parallelism are from plain transformers'."""
    folder, expected = model_of(family), plain_steps(family)

    def work():
        if not summed:
            # The attention has bound this name already, so only the recurrent layers get the other.
            ulysses.gather_seq_scatter_heads = gather_without_the_sum
        found = train(make_engine(folder, split=split), expected["old"], micro_batch)
        # The reference has no tower.
        found["weights"] = {name.replace("language_model.", ""): each for name, each in found["weights"].items()}
        return None if torch.distributed.get_rank() else forked_ranks.errors(found, expected)

    return forked_ranks.on_ranks(split * replicas, work)


def refusal(family, attention):
    def work(folder):
        try:
            make_engine(folder, attention, split=2)
        except ValueError as error:
            return str(error)

    return forked_ranks.on_ranks(2, work, model_of(family))


def synced(family, attention="sdpa"):
    """Train all weights, and send them to the transformers rollout. How far is it then from the trainer?"""
    from htsr_npu.verl_ext.rollout.transformers_server import RolloutServer

    def work(folder):
        sampling = OmegaConf.create({"dtype": "float32", "ignore_eos": True})
        model = OmegaConf.create({"path": str(folder), "override_config": {"attn_implementation": attention}})
        server = RolloutServer(sampling, model)
        # After the server, which has a process of its own in a run: the engine replaces classes of transformers.
        engine = make_engine(folder, attention)
        before = {name: weight.clone() for name, weight in server.model.named_parameters()}
        old = [torch.full((answer,), -6.0) for _, answer in forked_ranks.LENGTHS]
        trained = train(engine, old, micro_batch=1)["weights"]
        sent = {name: weight.cpu() for name, weight in engine.get_per_tensor_param()[0]}
        try:
            asyncio.run(server.load_weights(sent, 1))
        except RuntimeError as error:
            return {"error": str(error)}
        held = dict(server.model.named_parameters())
        return {
            "unlike the trainer's": [name for name, weight in held.items() if not weight.equal(trained[name])],
            "experts moved": [not held[name].equal(before[name]) for name in held if ".experts." in name],
            "checksums agree": checksums.of_weights(sent.items()) == asyncio.run(server.held_checksums())[0],
        }

    return forked_ranks.on_ranks(2, work, model_of(family))


def main(cases):
    results = {}
    for name, case in sorted(cases.items(), key=lambda each: "released" not in each[1]):
        if not case.pop("released", False):
            importlib.import_module("htsr_npu.verl_ext.plugin")
            # Before the ranks are forked, or each would import it.
            importlib.import_module("htsr_npu.verl_ext.group_engine.engine")
        results[name] = globals()[case.pop("function")](**case)
    print(json.dumps(results))


if __name__ == "__main__":
    main(json.loads(sys.argv[2]))
