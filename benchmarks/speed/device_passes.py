"""Time the group engine's reference pass and update on one GPU or NPU, beside a pass for each answer.

    python -m benchmarks.speed.device_passes

It needs only torch, transformers and peft, and downloads nothing: the model is Qwen3-VL-8B with random weights. It runs
the engine's own packing, attention, LoRA and head, without verl, FSDP or an optimiser around them.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import Qwen3VLForConditionalGeneration

from benchmarks.speed import shapes
from htsr_npu.config.defaults import LORA_ALPHA, LORA_RANK
from htsr_npu.models.shape import ModelShape
from htsr_npu.stack.devices import DeviceKind, kind_named
from htsr_npu.verl_ext.group_engine import lora
from htsr_npu.verl_ext.group_engine.micro_batches import BatchRow, plan
from htsr_npu.verl_ext.group_engine.packed_model import PackedModel
from htsr_npu.verl_ext.group_engine.packing import Pack
from htsr_npu.verl_ext.group_engine.tolerances import tolerance_for
from htsr_npu.verl_ext.group_engine.transfer import to_device, to_host

BASELINE = "a pass for each answer"
TARGET_SPEED_UP, TARGET_SHARE = 3, 0.4
KL_COEFFICIENT = 0.01


@dataclass(frozen=True)
class Batch:
    """Random groups on the host. `ids` has a row for each answer, and `pictures` an entry for each."""

    ids: torch.Tensor
    pictures: list[dict[str, torch.Tensor]]
    advantages: torch.Tensor
    rows: list[BatchRow]


# Gives the log-probabilities of some rows' answers, one micro-batch after another, and hands each to the callback.
Pass = Callable[[Callable[[list[int], torch.Tensor], None]], None]


def make_model(arguments: argparse.Namespace, device: torch.device, dtype: torch.dtype) -> torch.nn.Module:
    """The adapter is in the compute type too, as it is once FSDP has gathered it."""
    with device:
        config = shapes.model_config(arguments.widths, arguments.layers)
        model = Qwen3VLForConditionalGeneration._from_config(config, dtype=dtype, attn_implementation="sdpa")
    if arguments.checkpointing:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    adapter = LoraConfig(r=LORA_RANK, lora_alpha=LORA_ALPHA, target_modules="all-linear", exclude_modules=".*visual.*")
    policy = get_peft_model(model, adapter, autocast_adapter_dtype=False)
    for name, weight in policy.named_parameters():
        # At zero, half of the adapter would have no gradient to compare.
        if ".lora_B." in name:
            torch.nn.init.normal_(weight, std=0.002)
    lora.add_before_rounding(lora.plain_layers(policy))
    return policy


def make_batch(arguments: argparse.Namespace) -> Batch:
    prompts = torch.randint(shapes.TEXT_TOKENS, (arguments.plots, arguments.prompt_tokens))
    prompts[:, 1 : 1 + shapes.PICTURE_TOKENS] = shapes.IMAGE_TOKEN
    count, patch = arguments.plots * arguments.answers, shapes.WIDTHS[arguments.widths].patch
    answers = torch.randint(shapes.TEXT_TOKENS, (count, arguments.answer_tokens))
    pixels = torch.randn(arguments.plots, shapes.GRID[1] * shapes.GRID[2], 6 * patch**2)
    plot_of = [row // arguments.answers for row in range(count)]
    return Batch(
        ids=torch.cat([prompts[plot_of], answers], dim=1),
        pictures=[{"pixel_values": pixels[plot], "image_grid_thw": torch.tensor([shapes.GRID])} for plot in plot_of],
        advantages=torch.randn(count, 1),
        rows=[
            BatchRow(row, plot, arguments.prompt_tokens - 1, arguments.answer_tokens)
            for row, plot in enumerate(plot_of)
        ],
    )


def each_answer(model: PackedModel, batch: Batch, micro_batch: int) -> Pass:
    """transformers' and peft's own forward pass, with no padding, and with logits only for the answers."""
    device, length = model.model.device, batch.rows[0].answer

    @lora.as_peft_computes(lora.plain_layers(model.module))
    def run(take: Callable[[list[int], torch.Tensor], None]) -> None:
        assert model.tower
        for chosen in (each.tolist() for each in torch.arange(len(batch.rows)).split(micro_batch)):
            ids = to_device(batch.ids[chosen], device)
            positions = torch.arange(ids.shape[1] - 1, device=device).expand(4, len(ids), -1)
            pixels = model.tower.join([batch.pictures[row] for row in chosen], device)
            inputs = {"input_ids": ids[:, :-1], "position_ids": positions, **pixels}
            logits = model.module(**inputs, logits_to_keep=length, use_cache=False).logits
            take(chosen, logits.float().log_softmax(-1).gather(2, ids[:, -length:, None])[..., 0])

    return run


def shared(model: PackedModel, batch: Batch, micro_batch: int, fused_on: DeviceKind | None) -> Pass:
    """The group engine's way. The tower runs here, once for both passes, and its features wait on the host."""
    device, tower, width = model.model.device, model.tower, batch.ids.shape[1]
    assert tower
    plots = {row.group: batch.pictures[row.index] for row in batch.rows}
    with torch.no_grad():
        encoded = tower.encode(tower.owner, list(plots.values()), device)
    arrived = iter(to_host([part for parts in encoded for part in parts]))
    features = {plot: tuple(next(arrived) for _ in parts) for plot, parts in zip(plots, encoded, strict=True)}

    def run(take: Callable[[list[int], torch.Tensor], None]) -> None:
        with model.ready():
            for rows in plan(batch.rows, micro_batch * width):
                chosen, offsets = [row.index for row in rows], width * torch.arange(len(rows) + 1)
                nested = partial(torch.nested.nested_tensor_from_jagged, offsets=offsets)
                columns = {
                    "input_ids": nested(batch.ids[chosen].flatten()),
                    "position_ids": nested(torch.arange(width).repeat(4, len(rows)), jagged_dim=2),
                    "temperature": torch.ones(()),
                }
                pack = Pack(columns, rows, device, fused_on)
                scores = model.scores(pack, features=[features[rows[place].group] for place in pack.leaders])
                take(chosen, pack.flat(scores[0]).view(len(rows), width)[:, rows[0].prompt : -1])

    return run


def step(model: PackedModel, batch: Batch, make_pass: Callable[[], Pass]) -> torch.Tensor:
    """Run a reference pass and an update's forward and backward pass, and give the policy's log-probabilities."""
    device, reference, found = model.model.device, dict[int, torch.Tensor](), dict[int, torch.Tensor]()

    def learn(chosen: list[int], log_probs: torch.Tensor) -> None:
        gap = torch.stack([reference[row] for row in chosen]) - log_probs
        losses = KL_COEFFICIENT * (gap.exp() - gap - 1) - to_device(batch.advantages[chosen], device) * log_probs
        (losses.sum() / (len(batch.rows) * log_probs.shape[1])).backward()
        found.update(zip(chosen, log_probs.detach(), strict=True))

    model.module.zero_grad()
    model.module.eval()
    run = make_pass()
    with torch.no_grad(), model.module.disable_adapter():
        run(lambda chosen, log_probs: reference.update(zip(chosen, log_probs, strict=True)))
    model.module.train()
    run(learn)
    return torch.stack([found[row] for row in sorted(found)]).cpu()


def needed_teraflops(arguments: argparse.Namespace) -> float:
    """The decoder's and the head's products in the group engine's two passes. Recomputing a layer does not count."""
    config = shapes.model_config(arguments.widths, arguments.layers)
    shape = ModelShape.from_config(config.to_dict())
    products, attention = shape.forward_flops(
        arguments.prompt_tokens - 1, [arguments.answer_tokens] * arguments.answers
    )
    # Two forward passes, and a backward pass that needs no gradient of a frozen matrix.
    return arguments.plots * (3 * products + 4 * attention) / 1e12


def measure(
    work: Callable[[], torch.Tensor], model: PackedModel, repeats: int
) -> tuple[dict[str, Any], list[torch.Tensor]]:
    """The figures of one way, and its log-probabilities and gradient. The step that gives those is not timed."""
    log_probs, device = work(), model.model.device
    gradient = torch.cat([weight.grad.flatten() for weight in model.module.parameters() if weight.requires_grad])
    results, seconds, module = [log_probs, gradient.float().cpu()], [], torch.get_device_module(device)
    del gradient
    if counts_memory := device.type != "cpu":
        module.reset_peak_memory_stats()
    for _ in range(repeats):
        module.synchronize()
        started = time.perf_counter()
        work()
        module.synchronize()
        seconds.append(time.perf_counter() - started)
    peak = module.max_memory_allocated() / 2**30 if counts_memory else None
    return {"seconds": statistics.median(seconds), "range": [min(seconds), max(seconds)], "peak_gib": peak}, results


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--widths", choices=list(shapes.WIDTHS), default="8b")
    counts = {"layers": shapes.FULL_DEPTH, "plots": 4, "answers": 8, "prompt-tokens": 1000, "answer-tokens": 256}
    for name, default in (counts | {"micro-batch": 8, "repeats": 3}).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--checkpointing", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], help="by default bfloat16, and float32 on a CPU")
    parser.add_argument("--peak-teraflops", type=float, help="the device's dense peak, if it is not one of NVIDIA's")
    arguments = parser.parse_args()
    if arguments.prompt_tokens < shapes.PICTURE_TOKENS + 2:
        parser.error(
            f"A plot takes {shapes.PICTURE_TOKENS} tokens, so a prompt needs at least {shapes.PICTURE_TOKENS + 2}."
        )
    if min(value for value in vars(arguments).values() if type(value) is int) < 1:
        parser.error("Every count has to be above 0.")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    kind = kind_named(device.type)
    arguments.dtype = arguments.dtype or ("bfloat16" if kind.is_accelerator else "float32")
    dtype, name = getattr(torch, arguments.dtype), "CPU"
    if kind.is_accelerator:
        name = torch.get_device_module(device).get_device_name()
    stated = kind.peak_teraflops(name) if dtype == torch.bfloat16 else None
    peak = arguments.peak_teraflops = arguments.peak_teraflops or stated

    torch.manual_seed(0)
    model, batch = PackedModel(make_model(arguments, device, dtype)), make_batch(arguments)
    ways = {BASELINE: each_answer, "portable attention": partial(shared, fused_on=None)}
    if arguments.dtype in kind.fused_attention_types:
        ways["fused attention"] = partial(shared, fused_on=kind)
    report, expected, wrong = dict[str, dict[str, Any]](), None, []
    for way, make_pass in ways.items():
        print(f"Timing {way} on {name}", file=sys.stderr)
        work = partial(step, model, batch, partial(make_pass, model, batch, arguments.micro_batch))
        figures, found = measure(work, model, arguments.repeats)
        report[way] = figures
        if expected is None:
            expected = found
            continue
        errors = (
            float((found[0] - expected[0]).abs().mean()),
            float((found[1] - expected[1]).norm() / expected[1].norm()),
        )
        teraflops = needed_teraflops(arguments) / figures["seconds"]
        figures |= dict(zip(("log_prob_error", "gradient_error"), errors, strict=True))
        figures |= {"speed_up": report[BASELINE]["seconds"] / figures["seconds"], "teraflops": teraflops}
        figures["share_of_peak"] = peak and teraflops / peak
        wrong += [way] * (not all(error <= limit for error, limit in zip(errors, tolerance_for(dtype), strict=True)))
        # In case a later way ends in an error.
        print(json.dumps({way: figures}), file=sys.stderr)
    whole = json.dumps({"device": name, "torch": torch.__version__, **vars(arguments), **report})
    print(json.dumps(json.loads(whole, parse_float=lambda number: float(f"{float(number):.3g}")), indent=2))
    if wrong:
        sys.exit(f"With {' and '.join(wrong)}, the results differ by more than {tolerance_for(dtype)}.")
    is_full_size = (arguments.widths, arguments.layers) == ("8b", shapes.FULL_DEPTH)
    if is_full_size and peak and (figures["speed_up"] < TARGET_SPEED_UP or figures["share_of_peak"] < TARGET_SHARE):
        sys.exit(f"Below the target of {TARGET_SPEED_UP} times as fast, at {TARGET_SHARE:.0%} of the device's peak.")


if __name__ == "__main__":
    main()
