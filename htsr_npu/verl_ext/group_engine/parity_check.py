"""Check at start-up, on the real device, that two answers come out the same here as in verl and peft."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from PIL import Image
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id, get_device_name
from verl.workers.config import HFModelConfig
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead
from verl.workers.utils.padding import response_from_nested

from htsr_npu.models.families import family_of
from htsr_npu.runs import events
from htsr_npu.runs.metrics import CHECK_GRADIENT, CHECK_LOG_PROBS
from htsr_npu.stack.devices import kind_named
from htsr_npu.verl_ext.group_engine import lora
from htsr_npu.verl_ext.group_engine.group_passes import GroupPasses
from htsr_npu.verl_ext.group_engine.tolerances import tolerance_for
from htsr_npu.verl_ext.group_engine.tower_cache import pictures_of
from htsr_npu.verl_ext.verl_types import EngineOutput, Loss, LossResult

logger = logging.getLogger(__name__)

QUESTION = "What does the plot show?"
# Rounding moves a few unlikely tokens nearly as far as a fault does, so these are long, and true of the image. They
# begin differently, since a common opening goes with the prompt. If the second could see the first, it would find its
# own words there, and be far more sure of them.
ANSWERS = (
    " The image shows a circle that is dark in the center and becomes lighter towards the edges."
    " There are no people, animals or other objects in the image, and there is no text.",
    " It is a black and white image of a circle that is dark in the center and becomes lighter towards the edges."
    " There are no people, animals or other objects in it.",
)
GRADIENT_ELEMENTS_A_WEIGHT = 1 << 16
# As after some hundred steps: large enough that peft's rounding keeps it.
ADAPTER_SPREAD = 2e-3


@dataclass(frozen=True)
class ParityResult:
    """How far the two ways were apart, and why the group engine must not be used, if it must not."""

    metrics: dict[str, float]
    failure: str | None


# Runs a batch with a loss. Its last two arguments are whether to run only forward, and whether to share prompts.
Run = Callable[[TensorDict, Loss, bool, bool], EngineOutput]


def choose_attention(engine: FSDPEngineWithLMHead, passes: GroupPasses, run: Run) -> ParityResult:
    """Give `passes` the device's fused attention if that passes the check, and otherwise check the portable one.

    All ranks have to call this together, and all get the same result.
    """
    if obstacle := passes.obstacle():
        return ParityResult({}, obstacle)
    kind = kind_named(get_device_name())
    if str(passes.precision).removeprefix("torch.") not in kind.fused_attention_types:
        return _compare(engine, passes, run)
    passes.fused_on = kind
    fused = _compare(engine, passes, run)
    if fused.failure is None:
        return fused
    passes.fused_on = None
    portable = _compare(engine, passes, run)
    if portable.failure is None and engine.rank == 0:
        message = f"The run uses the portable attention, which is slower: with the device's own, {fused.failure}."
        events.record(events.EventKind.ATTENTION_NOT_FUSED, message)
    return portable


def _compare(engine: FSDPEngineWithLMHead, passes: GroupPasses, run: Run) -> ParityResult:
    batch = _batch(engine.model_config, with_picture=passes.tower is not None)
    forward_only = engine.engine_config.forward_only
    with engine.eval_mode() if forward_only else engine.train_mode(), _adapter_not_zero(engine.module):
        with lora.as_peft_computes(lora.plain_layers(engine.module)):
            expected = _run(engine.module, run, batch, forward_only, share=False)
        try:
            found = _run(engine.module, run, batch, forward_only, share=True)
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            # An operation that this device or model lacks fails on every rank alike.
            logger.info("The start-up check failed", exc_info=True)
            # Until a forward pass has ended, FSDP takes the broken one to be under way, and moves no inputs.
            with torch.no_grad():
                passes.packed.inside(lambda: None)
            return ParityResult({}, f"the start-up check ended in {type(error).__name__}: {str(error).splitlines()[0]}")
        finally:
            if passes.tower:
                passes.tower.clear()
    sums = torch.stack([(found[1] - expected[1]).square().sum(), expected[1].square().sum()]).to(get_device_id())
    log_probs = (found[0] - expected[0]).abs().mean().nan_to_num(torch.inf).to(get_device_id())
    torch.distributed.all_reduce(sums)
    torch.distributed.all_reduce(log_probs, op=torch.distributed.ReduceOp.MAX)
    errors = float(log_probs), float((sums[0] / sums[1].clamp(min=1e-30)).sqrt())
    limits = tolerance_for(passes.precision)
    failure = (
        f"at start-up the two ways differed by {errors[0]:.2g} in log-probability and {errors[1]:.2g} in gradient, "
        f"where {limits[0]} and {limits[1]} are allowed"
    )
    agree = errors[0] <= limits[0] and errors[1] <= limits[1]
    return ParityResult(dict(zip((CHECK_LOG_PROBS, CHECK_GRADIENT), errors, strict=True)), None if agree else failure)


@contextmanager
def _adapter_not_zero(module: torch.nn.Module) -> Iterator[None]:
    """A new adapter adds nothing and gives half of its factors no gradient, so it would hide any fault in them."""

    def shards() -> list[torch.Tensor]:
        # This also lets go of the layers that a failed pass has left gathered.
        return [weight.to_local() for name, weight in module.state_dict().items() if ".lora_B." in name]

    kept, generator = [shard.clone() for shard in shards()], torch.Generator().manual_seed(torch.distributed.get_rank())
    for shard in shards():
        shard.copy_(ADAPTER_SPREAD * torch.randn(shard.shape, generator=generator))
    try:
        yield
    finally:
        for shard, values in zip(shards(), kept, strict=True):
            shard.copy_(values)


def _run(
    module: torch.nn.Module, run: Run, batch: TensorDict, forward_only: bool, share: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """The answers' log-probabilities, and a sample of this rank's share of their gradient."""

    def loss(model_output: dict[str, torch.Tensor], data: TensorDict, **_: object) -> LossResult:
        ends = model_output["log_probs"].offsets()[1:].tolist()
        lengths = data["responses"].offsets().diff().tolist()
        values = model_output["log_probs"].values().float()
        answers = [values[end - length - 1 : end - 1] for end, length in zip(ends, lengths, strict=True)]
        return -torch.cat(answers).mean(), {}

    try:
        output = run(batch, loss, forward_only, share)
        log_probs = response_from_nested(output["model_output"]["log_probs"].cpu(), batch["responses"]).values()
        # Only now: an earlier pass that ended in an error has left some gathered.
        weights = [weight for weight in module.parameters() if weight.requires_grad and not forward_only]
        # A wrong kernel may leave a weight without any gradient.
        gradients = (torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights)
        samples = [gradient.to_local().flatten()[:GRADIENT_ELEMENTS_A_WEIGHT].cpu() for gradient in gradients]
        return log_probs.float(), torch.cat([torch.zeros(1), *(sample.float() for sample in samples)])
    finally:
        module.zero_grad()


def _batch(config: HFModelConfig, with_picture: bool) -> TensorDict:
    inputs, family = config.tokenizer([QUESTION], return_tensors="pt"), family_of(config.hf_config.model_type)
    if with_picture:
        content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
        text = config.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        picture = Image.radial_gradient("L").convert("RGB")
        # Not the run's pixel budget: a few tokens show as much as many, and start-up stays quick.
        small = family.small_image_settings(config.hf_config)
        inputs = config.processor(text=[text], images=[picture], return_tensors="pt", **small)
    answers = [torch.tensor(config.tokenizer.encode(answer, add_special_tokens=False)) for answer in ANSWERS]
    rows = [torch.cat([inputs["input_ids"][0], answer]) for answer in answers]
    pictures = pictures_of(inputs)
    positions = [family.training_positions(config.processor, row, pictures) for row in rows]
    columns = {"input_ids": rows, "position_ids": positions, "responses": answers}
    columns["loss_mask"] = [torch.ones_like(answer) for answer in answers]
    settings = {"temperature": 1.0, "use_dynamic_bsz": False, "micro_batch_size_per_gpu": len(rows)}
    settings |= {"use_remove_padding": config.use_remove_padding, "return_model_output": True}
    batch = TensorDict({name: tu.nested_tensor_from_tensor_list(each) for name, each in columns.items()}, len(rows))
    tu.assign_non_tensor_stack(batch, "multi_modal_inputs", [pictures] * len(rows))
    tu.assign_non_tensor(batch, **settings)
    return batch
