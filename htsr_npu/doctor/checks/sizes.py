"""The check of the sizes that must divide each other."""

import math

from htsr_npu._base.finding import Findings, error
from htsr_npu.doctor.context import ACTOR, MODEL, ROLLOUT, CheckContext


def divisions(run: CheckContext) -> Findings:
    """Check that the batch, head and parallel sizes divide, and name the first that does not."""
    tensor = f"{ROLLOUT}.tensor_model_parallel_size"
    sequence = f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size"
    batch, mini_batch, answers = "data.train_batch_size", f"{ACTOR}.ppo_mini_batch_size", f"{ROLLOUT}.n"
    kinds = ("tensor_model", "pipeline_model", "context") if run.uses_megatron else ()
    megatron = [f"{ACTOR}.megatron.{kind}_parallel_size" for kind in kinds]
    counts = ("trainer.total_training_steps", "trainer.nnodes", "trainer.n_gpus_per_node")
    sizes = {key: run.get(key, 1) for key in (tensor, sequence, batch, mini_batch, answers, *megatron, *counts)}
    if wrong := [key for key, size in sizes.items() if type(size) is not int or size < 1]:
        yield error("sizes", f"{wrong[0]} is {sizes[wrong[0]]!r}.", "Give a whole number above 0.")
        return
    sizes[sequence] = run.sequence_parallel
    model_ranks = math.prod(sizes[key] for key in megatron)
    replicas = max(1, run.world // sizes[sequence] // model_ranks)

    # What is divided, its size, and the setting or quantity that has to divide it.
    rules = [
        ("devices", run.rollout_world, tensor, sizes[tensor]),
        ("devices", run.world, "the product of Megatron's parallel sizes", model_ranks),
        ("devices", run.world, sequence, sizes[sequence]),
        (f"questions of {batch}", sizes[batch], mini_batch, sizes[mini_batch]),
        ("answers of a mini-batch", sizes[mini_batch] * sizes[answers], "the number of ranks", replicas),
    ]
    if run.shape:
        rules += [("attention heads", run.shape.heads, key, sizes[key]) for key in (tensor, sequence, *megatron[:1])]
        rules += [("tokens of the vocabulary", run.shape.vocabulary, key, sizes[key]) for key in megatron[:1]]
        rules += [("layers", run.shape.layers, key, sizes[key]) for key in megatron[1:2]]
    if not run.get(f"{ACTOR}.use_dynamic_bsz"):
        micro_batches = {
            f"{ACTOR}.ppo_micro_batch_size_per_gpu": mini_batch,
            f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu": batch,
            "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu": batch,
        }
        for key, whole in micro_batches.items():
            rules.append(("answers on each rank", sizes[whole] * sizes[answers] // replicas, key, run.get(key) or 1))
    if broken := next((rule for rule in rules if rule[1] % rule[3]), None):
        what, count, name, size = broken
        divisors = ", ".join(str(each) for each in range(1, min(count, 64) + 1) if count % each == 0)
        yield error(
            "sizes",
            f"{name} is {size}, which does not divide the {count} {what}.",
            f"Change either. These would divide them: {divisors}",
        )
    if sizes[sequence] > 1 and not run.get(f"{MODEL}.use_remove_padding", True):
        yield error(
            "sequence-parallel",
            "Sequence parallelism needs packed sequences.",
            f"Set {MODEL}.use_remove_padding=True, with flash attention.",
        )
