"""Run a batch with each group's prompt computed once a pass, and a frozen tower's features once an image."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id, get_device_name, get_torch_device
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead
from verl.workers.engine.utils import postprocess_batch_func

from htsr_npu.config.switches import tower_cache
from htsr_npu.models.families import family_of
from htsr_npu.models.families.tower import Features, Pictures
from htsr_npu.models.shape import ModelShape
from htsr_npu.runs import events, metrics
from htsr_npu.runs.events import EventKind
from htsr_npu.stack.devices import DeviceKind, kind_named
from htsr_npu.verl_ext.group_engine import attention, images
from htsr_npu.verl_ext.group_engine.batch_features import features_of_batch
from htsr_npu.verl_ext.group_engine.micro_batches import BatchRow, by_group, plan, stretch
from htsr_npu.verl_ext.group_engine.on_policy import ON_POLICY, SKIP_FLAT_ROWS
from htsr_npu.verl_ext.group_engine.packed_model import PackedModel
from htsr_npu.verl_ext.group_engine.packing import Pack, has_pictures_in_an_answer, rows_of
from htsr_npu.verl_ext.group_engine.queued_loss import MicroBatchResults, can_be_queued, queued_loss
from htsr_npu.verl_ext.group_engine.tower_cache import TowerCache, pictures_of
from htsr_npu.verl_ext.group_engine.tower_store import TowerStore
from htsr_npu.verl_ext.rollout.transformers_rollout import TransformersRollout
from htsr_npu.verl_ext.verl_types import EngineOutput, Loss, LossResult

GradientSync = Callable[..., AbstractContextManager[None]]
RunBatch = Callable[[TensorDict, Loss, bool], EngineOutput]
BATCH_OBSTACLES = (
    None,
    "a prompt has video",
    "an answer has images in it",
    "the loss needs more of the logits than log-probabilities and entropy",
)


class GroupPasses:
    """The forward and backward passes of one of verl's engines, without the work that a group would repeat.

    `precision` is the type that the engine computes in, and `gradient_sync` its context for one micro-batch.
    """

    def __init__(self, engine: FSDPEngineWithLMHead, precision: torch.dtype, gradient_sync: GradientSync) -> None:
        self._engine, self.precision, self._gradient_sync = engine, precision, gradient_sync
        self.packed = PackedModel(engine.module)
        self.model, self._device = self.packed.model, torch.empty(0, device=get_device_id()).device
        self.tower = TowerCache.of(self.model)
        self._tower_frozen = self.tower is not None and self.tower.frozen
        # verl then counts on each layer, the tower's and the head too, running exactly once in a pass.
        self._offloads_activations = engine.model_config.enable_activation_offload
        self._fetcher = images.ImageFetcher()
        self._said: set[str] = set()
        # The latest batch's micro-batches, if it shared prompts.
        self._batches: list[list[BatchRow]] | None = None
        self._shape = ModelShape.of("", Path(engine.model_config.local_path))
        # The kind of device whose attention kernel is in use, if one is.
        self.fused_on: DeviceKind | None = None

    def store_features(self) -> None:
        """From now on, keep a frozen tower's features on disk too, if the user has named a folder for them."""
        if self.tower and self._tower_frozen and (root := tower_cache()):
            model = Path(self._engine.model_config.local_path)
            self.tower.store = TowerStore(root, model, self.precision, get_device_name())

    def obstacle(self) -> str | None:
        """Why prompts cannot be shared, if that can be told without running the model."""
        if self._engine.use_ulysses_sp:
            return "sequence parallelism is on"
        if self._offloads_activations:
            return "activations are offloaded"
        if self._engine.model_config.use_fused_kernels:
            return "fused kernels replace the model's head"
        if self.tower is None and hasattr(self.model.config, "vision_config"):
            return f"the vision tower of {self.model.config.model_type} is of an unknown family"
        if (
            family_of(self.model.config.model_type).remove_padding_replaces_attention
            and self._engine.use_remove_padding
        ):
            return "use_remove_padding replaces this model's attention"
        return attention.obstacle(self.model)

    def say_once(self, obstacle: str) -> None:
        if self._engine.rank == 0 and obstacle not in self._said:
            self._said.add(obstacle)
            message = f"Each answer computes its prompt anew, as in verl's own engine, because {obstacle}."
            events.record(EventKind.PROMPTS_NOT_SHARED, message)

    def step_metrics(self, seconds: float) -> dict[str, float]:
        """How the latest update was run in its `seconds`, and where the images' features have come from."""
        shared = self._batches is not None
        found = {metrics.SHARED: float(shared), metrics.FUSED: float(shared and self.fused_on is not None)}
        found |= self._speed(seconds)
        if self.tower and self._tower_frozen:
            found |= {metrics.PLOTS_ENCODED: self.tower.encoded, metrics.PLOTS_FROM_ROLLOUT: self.tower.adopted}
        return found

    def _speed(self, seconds: float) -> dict[str, float]:
        """Counts the decoder's work that was needed, and no recomputing. verl's MFU counts a prompt for each answer."""
        if self._batches is None or self._shape is None or self._shape.expert_width:
            return {}
        # The backward pass costs as much as the forward one for the inputs, and as much again for trained matrices.
        passes, flops = 2 if self._engine.model_config.lora_rank else 3, 0.0
        for group in (group for rows in self._batches for group in by_group(rows)):
            products, attended = self._shape.forward_flops(group[0].prompt, [row.answer for row in group])
            flops += passes * products + 3 * attended
        teraflops = flops / seconds / 1e12
        peak = kind_named(get_device_name()).peak_teraflops(get_torch_device().get_device_name())
        if peak is None or self.precision == torch.float32:
            return {metrics.TERAFLOPS: teraflops}
        return {metrics.TERAFLOPS: teraflops, metrics.SHARE_OF_PEAK: teraflops / peak}

    def run(
        self, data: TensorDict, loss_function: Loss, forward_only: bool, share: bool, as_verl_runs: RunBatch
    ) -> EngineOutput:
        """Run a batch's passes, with shared prompts if `share` is set and the batch allows it."""
        data = self._fetcher.restore(data)
        batches = self._batches = self._plan(data) if share else None
        if batches is not None:
            return self._run_shared(data, batches, loss_function, forward_only)
        if tu.get(data, ON_POLICY):
            tu.assign_non_tensor(data, calculate_entropy=True)
        if self._rows_cannot_be_joined(data):
            tu.assign_non_tensor(data, use_dynamic_bsz=False, micro_batch_size_per_gpu=1)
        return as_verl_runs(data, loss_function, forward_only)

    def _run_shared(
        self, data: TensorDict, batches: list[list[BatchRow]], loss_function: Loss | None, forward_only: bool
    ) -> EngineOutput:
        """The host waits for the device before the first micro-batch and after the last, and queues all in between."""
        tokens = data["loss_mask"].sum().to(self._device)
        torch.distributed.all_reduce(tokens, group=self._engine.get_data_parallel_group())
        # With use_dynamic_bsz, verl puts the outputs back in the batch's order.
        tu.assign_non_tensor(
            data,
            sp_size=1,
            batch_num_tokens=tokens.item(),
            dp_size=self._engine.get_data_parallel_size(),
            use_dynamic_bsz=True,
        )
        indices = [[row.index for row in rows] for rows in batches]
        features = self._features(data, [index for chosen in indices for index in chosen])
        results = MicroBatchResults(keep_scores=forward_only or bool(tu.get(data, "return_model_output")))
        with self.packed.ready(), torch.set_grad_enabled(not forward_only):
            for rows, chosen in zip(batches, indices, strict=True):
                micro_batch = tu.index_select_tensor_dict(data, chosen)
                pack = Pack(micro_batch, rows, self._device, self.fused_on)
                with self._gradient_sync(is_last_micro_batch=forward_only or rows is batches[-1]):
                    with self._autocast():
                        scores = self._scores(micro_batch, pack, features)
                        loss, reported = self._loss(loss_function, micro_batch, pack, scores)
                    if not forward_only:
                        (loss if self._engine.scaler is None else self._engine.scaler.scale(loss)).backward()
                results.add(pack, scores, loss, reported)
                # The spent graph's many small nodes would split up a CPU's heap for the next micro-batch.
                del scores, loss
        return postprocess_batch_func(output_lst=results.read(), indices=indices, data=data)

    def _autocast(self) -> AbstractContextManager[object]:
        return nullcontext() if self.precision == torch.float32 else torch.autocast(get_device_name(), self.precision)

    def _rows_cannot_be_joined(self, data: TensorDict) -> bool:
        """verl joins pixels along their first axis, and some towers count their tiles along the second."""
        if self.tower is None or not self.tower.tower.axis:
            return False
        shapes = {inputs["pixel_values"].shape for inputs in images.inputs_of(data) if "pixel_values" in inputs}
        return bool(_largest_on_any_rank(len(shapes) > 1)[0])

    def _plan(self, data: TensorDict) -> list[list[BatchRow]] | None:
        """The same number of micro-batches on every rank, or None on every rank."""
        rows = rows_of(data, images.keys_of(data))
        found = [
            True,
            any("pixel_values_videos" in inputs for inputs in images.inputs_of(data)),
            has_pictures_in_an_answer(data, rows, self.model.config),
            tu.get(data, "calculate_sum_pi_squared") or tu.get(data, "distillation_use_topk"),
        ]
        if tu.get(data, "use_dynamic_bsz", True):
            budget = data["max_token_len_per_gpu"]
        else:
            # As many tokens as verl's own micro-batch could hold.
            budget = data["micro_batch_size_per_gpu"] * max(row.prompt + row.answer + 1 for row in rows)
        needed = [True] * len(rows)
        if tu.get(data, SKIP_FLAT_ROWS):
            needed = [bool(advantages.any()) for advantages in data["advantages"].unbind()]
        batches = plan([row for row in rows if needed[row.index]], budget)
        obstacle, count = _largest_on_any_rank(max(at for at, met in enumerate(found) if met), max(1, len(batches)))
        if reason := BATCH_OBSTACLES[obstacle]:
            self.say_once(reason)
            return None
        return stretch(batches, count, [row for row in rows if not needed[row.index]])

    def _features(self, data: TensorDict, rows: Sequence[int]) -> dict[str, Features] | None:
        """The features of these rows' images, or None on every rank if the model has to run its tower itself."""
        if self.tower is None or not (self._tower_frozen and self.tower.tower.decodes):
            return None
        shown, keys = _pictures(data, rows)
        self._adopt_from_rollout(keys)
        with self._autocast():
            by_key = dict(zip(keys, shown, strict=True))
            return features_of_batch(by_key, self.tower, self.packed, self._device, _largest_on_any_rank)

    def _scores(
        self, micro_batch: TensorDict, pack: Pack, features: Mapping[str, Features] | None
    ) -> dict[str, torch.Tensor]:
        shown, keys = _pictures(micro_batch, pack.leaders)
        in_the_loss = bool(tu.get(micro_batch, "calculate_entropy"))
        entropy = in_the_loss or bool(tu.get(micro_batch, ON_POLICY))
        known = None if features is None else [features[key] for key in keys]
        with (features is None and self._serve_tower(shown, keys)) or nullcontext():
            scores = self.packed.scores(pack, shown, known, entropy, entropy_gradient=in_the_loss)
        return dict(zip(("log_probs", "entropy"), scores, strict=False))

    def _loss(
        self, loss_function: Loss | None, micro_batch: TensorDict, pack: Pack, scores: Mapping[str, torch.Tensor]
    ) -> LossResult:
        if loss_function is None:
            return torch.ones((), device=self._device), {}
        group = self._engine.get_data_parallel_group()
        if can_be_queued(loss_function):
            flat = {name: pack.flat(each) for name, each in scores.items()}
            return queued_loss(loss_function, flat, micro_batch, dp_group=group)
        nested = {name: pack.spread(each) for name, each in scores.items()}
        return loss_function(model_output=nested, data=micro_batch.to(self._device), dp_group=group)

    def cached_features(self, micro_batch: TensorDict) -> AbstractContextManager[None]:
        """Inside this block, verl's own path also runs a frozen tower only once an image."""
        video = any("pixel_values_videos" in inputs for inputs in images.inputs_of(micro_batch))
        shown, keys = _pictures(micro_batch, [] if video else range(len(micro_batch)))
        return self._serve_tower(shown, keys) or nullcontext()

    def _serve_tower(self, shown: list[Pictures], keys: list[str]) -> AbstractContextManager[None] | None:
        if self.tower is None or not self._tower_frozen or self._offloads_activations:
            return None
        self._adopt_from_rollout(keys)
        # The tower is sharded, so every rank runs it or none does.
        without_pictures, must_run = _largest_on_any_rank(not shown, bool(self.tower.lacking(keys)))
        return None if without_pictures else self.tower.serving(shown, keys, must_run=bool(must_run))

    def _adopt_from_rollout(self, keys: Sequence[str]) -> None:
        if self.tower and (lacking := self.tower.lacking(list(dict.fromkeys(keys)))):
            self.tower.adopt(TransformersRollout.features(lacking, self.precision))


def _pictures(micro_batch: TensorDict, rows: Sequence[int]) -> tuple[list[Pictures], list[str]]:
    inputs, keys = images.inputs_of(micro_batch), images.keys_of(micro_batch)
    return [pictures_of(inputs[row]) for row in rows if keys[row]], [keys[row] for row in rows if keys[row]]


def _largest_on_any_rank(*numbers: int) -> list[int]:
    values = torch.tensor(numbers, dtype=torch.int32, device=get_device_id())
    torch.distributed.all_reduce(values, op=torch.distributed.ReduceOp.MAX)
    return values.tolist()
