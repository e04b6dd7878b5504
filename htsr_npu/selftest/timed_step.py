"""The self-test's last stage: time GRPO's step for a model of real width, with the group engine and without."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from htsr_npu._base.child_calls import call_in_child
from htsr_npu._base.errors import HtsrError
from htsr_npu.config.run_settings import ROLLOUT
from htsr_npu.config.switches import GROUP_ENGINE
from htsr_npu.datasets.toy_task import write_verdict_task
from htsr_npu.models.shape import ModelShape
from htsr_npu.runs import metrics
from htsr_npu.runs.folder import RunFolder
from htsr_npu.training.request import LaunchRequest

# The first step tunes kernels and makes the optimiser's state.
STEPS = 2
PLOT_SIZE = (512, 512)
Steps = Mapping[int, Mapping[str, float]]


@dataclass(frozen=True)
class StepSizes:
    """The work of one step on one device. A prompt is a plot of 256 tokens, and its text."""

    questions: int
    layers: int = 8
    answers: int = 8
    text_tokens: int = 600
    answer_tokens: int = 128


def time_step(
    launch: LaunchRequest, shape: ModelShape, sizes: StepSizes, train: Callable[[LaunchRequest], Steps]
) -> dict[str, Any]:
    """Train a random model with the widths of `shape` on one device. Gives the figures of each engine's last step."""
    folder = launch.run.path / "timed"
    # In a child, since this process loads no torch.
    model = {"folder": folder / "model", "head_size": shape.head_size, "like": replace(shape, layers=sizes.layers)}
    call_in_child([("htsr_npu.models.tiny:build_tiny_model", model)], launch.profile.with_toolkit(launch.environ))
    settings = [
        *launch.trailing,
        f"data.train_batch_size={sizes.questions}",
        f"data.max_response_length={sizes.answer_tokens}",
        f"{ROLLOUT}.n={sizes.answers}",
        f"{ROLLOUT}.ignore_eos=True",
        f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=1024",
        "actor_rollout_ref.actor.optim.lr=1e-5",
        f"trainer.total_training_steps={STEPS}",
        "trainer.save_freq=-1",
    ]
    data = _write_questions(folder / "data", sizes)
    timed = replace(launch, model=str(folder / "model"), data=data, ranks=1, trailing=settings)
    figures: dict[str, Any] = {"width": shape.width, **vars(sizes)}
    for name, switch in (("group_engine", "1"), ("verl_engine", "0")):
        environ = {**launch.environ, GROUP_ENGINE: switch}
        step = train(replace(timed, run=RunFolder(folder / name), environ=environ))[STEPS]
        if step.get(metrics.SHARED, 0) != int(switch):
            raise HtsrError("the group engine computed each answer's prompt anew, so there is nothing to compare")
        figures[name] = _figures(step)
    return figures


def describe(figures: Mapping[str, Any]) -> str:
    ours, verls = figures["group_engine"], figures["verl_engine"]
    share = f" ({ours['share_of_peak']:.0%} of the peak)" if ours["share_of_peak"] else ""
    speed_up = verls["passes_seconds"] / ours["passes_seconds"]
    return (
        f"{figures['layers']} layers of width {figures['width']} take {ours['step_seconds']:.1f} s a step with the "
        f"group engine and {verls['step_seconds']:.1f} s without; its passes are "
        f"{speed_up:.1f} times as fast, at {ours['teraflops']:.3g} TFLOPS{share}"
    )


def _figures(step: Mapping[str, float]) -> dict[str, float | None]:
    return {
        "step_seconds": step[metrics.STEP_SECONDS],
        "sampling_seconds": step["timing_s/gen"],
        "passes_seconds": sum(step[f"timing_s/{phase}"] for phase in ("old_log_prob", "ref", "update_actor")),
        "teraflops": step.get(metrics.TERAFLOPS),
        "share_of_peak": step.get(metrics.SHARE_OF_PEAK),
        "peak_gib": step[metrics.PEAK_MEMORY],
    }


def _write_questions(folder: Path, sizes: StepSizes) -> Path:
    # The tiny tokenizer takes a token for each letter.
    prompt = [{"role": "user", "content": "<image>" + "?" * sizes.text_tokens}]
    return write_verdict_task(folder, STEPS * sizes.questions, plot_size=PLOT_SIZE, prompt=prompt)
