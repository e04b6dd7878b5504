"""How far PPO steps in verl's Megatron engine, at TP 2 x PP 2, end from plain transformers'.

megatron_steps.py MODEL CASE...
"""

import contextlib
import io
import json
import sys
import tempfile
from functools import partial
from importlib import import_module

import verl.models.mcore.mbridge  # noqa: F401  (before the ranks are forked)
from forked_ranks import RATE, STEPS, batch, errors, on_ranks, plain_steps
from verl.trainer.config import CheckpointConfig
from verl.workers.config import ActorConfig, HFModelConfig, McoreEngineConfig, McoreOptimizerConfig
from verl.workers.engine import EngineRegistry
from verl.workers.utils.losses import ppo_loss

# The controls: each leaves out one of Megatron's sums across ranks.
SUMS = {
    "no sum of the norms": "_allreduce_non_tensor_model_parallel_grads",
    "no sum of the embeddings": "_allreduce_word_embedding_grads",
}
LOSS = partial(ppo_loss, ActorConfig(strategy="megatron", rollout_n=1, ppo_micro_batch_size_per_gpu=2))


def engine_for(folder, rate=RATE, **checkpoint):
    settings = McoreEngineConfig(
        tensor_model_parallel_size=2,
        pipeline_model_parallel_size=2,
        vanilla_mbridge=True,
        override_transformer_config={
            "recompute_granularity": "full",
            "recompute_method": "uniform",
            "recompute_num_layers": 1,
        },
    )
    optimizer = McoreOptimizerConfig(lr=rate, weight_decay=0.0, total_training_steps=10, lr_decay_style="constant")
    model = HFModelConfig(path=folder, use_remove_padding=True)
    engine = EngineRegistry.new(
        "language_model", "megatron", model, settings, optimizer, CheckpointConfig(**checkpoint)
    )
    engine.initialize()
    return engine


def step(engine, old):
    with engine.train_mode():
        output = engine.train_batch(batch(old, micro_batch=2), LOSS)
    engine.lr_scheduler_step()
    return float(output["metrics"]["grad_norm"]) if engine.is_mp_src_rank_with_outputs() else None


def weights_of(engine):
    weights = {name: each.detach().float().clone() for name, each in engine.get_per_tensor_param()[0]}
    return {"lm_head.weight": weights["model.embed_tokens.weight"]} | weights


def train(folder, case, old):
    if case in SUMS:
        setattr(import_module("megatron.core.distributed.finalize_model_grads"), SUMS[case], lambda *_, **__: None)
    engine = engine_for(folder)
    found = {"norms": [step(engine, old) for _ in range(STEPS)], "weights": weights_of(engine)}
    return found if engine.is_mp_src_rank_with_outputs() else None


def resume(folder, old, checkpoint):
    """How far a step too small to see moves the weights of a checkpoint that is loaded without its optimiser."""
    engine = engine_for(folder, rate=1e-2)
    step(engine, old)
    engine.save_checkpoint(checkpoint)
    saved, moves = weights_of(engine), {}
    for case in ("patched", "unpatched"):
        engine = engine_for(folder, rate=1e-12, load_contents=["model"])
        if case == "unpatched":
            engine.optimizer.reload_model_params = lambda: None
        engine.load_checkpoint(checkpoint, del_local_after_load=False)
        step(engine, old)
        moves[case] = max((each - saved[name]).abs().max().item() for name, each in weights_of(engine).items())
    return moves


def main(folder, *cases):
    expected = on_ranks(1, plain_steps, folder)
    if cases == ("resume",):
        with tempfile.TemporaryDirectory() as checkpoint:
            return on_ranks(4, resume, folder, expected["old"], checkpoint)
    return {case: errors(on_ranks(4, train, folder, case, expected["old"]), expected) for case in cases}


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):
        result = main(*sys.argv[1:])
    print(json.dumps(result))
