"""Batch, head and parallel sizes that must divide."""

from htsr_npu.doctor.situation import ACTOR, MODEL, ROLLOUT, Situation
from htsr_npu.finding import Findings, error


def divisions(run: Situation) -> Findings:
    tensor = f"{ROLLOUT}.tensor_model_parallel_size"
    sequence = f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size"
    batch, mini_batch, answers = "data.train_batch_size", f"{ACTOR}.ppo_mini_batch_size", f"{ROLLOUT}.n"
    sizes = {key: run.get(key, 1) for key in (tensor, sequence, batch, mini_batch, answers)}
    if wrong := [key for key, size in sizes.items() if type(size) is not int or size < 1]:
        yield error("sizes", f"{wrong[0]} is {sizes[wrong[0]]!r}.", "Give a whole number above 0.")
        return
    sizes[sequence] = max(sizes[sequence], run.get(f"{ACTOR}.ulysses_sequence_parallel_size", 1))
    replicas = max(1, run.world // sizes[sequence])

    # What is divided, its size, and the setting or quantity that has to divide it.
    rules = [
        ("devices", run.world, tensor, sizes[tensor]),
        ("devices", run.world, sequence, sizes[sequence]),
        (f"questions of {batch}", sizes[batch], mini_batch, sizes[mini_batch]),
        ("answers of a mini-batch", sizes[mini_batch] * sizes[answers], "the number of ranks", replicas),
    ]
    if run.shape:
        rules += [("attention heads", run.shape.heads, key, sizes[key]) for key in (tensor, sequence)]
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
