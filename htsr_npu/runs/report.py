"""The report of one run or several: a self-contained page with charts, timings and sample answers."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.pages import write_page
from htsr_npu._base.staging import PAGE, require_replaceable
from htsr_npu.prompts.markup import has_measurements
from htsr_npu.rewards.reward import TEXT_PART_TITLES
from htsr_npu.rewards.task import ShownClaim, installed_task
from htsr_npu.runs import charts, metrics
from htsr_npu.runs.charts import Chart, Curve
from htsr_npu.runs.checkpoints import Checkpoints
from htsr_npu.runs.differing_settings import differing_settings
from htsr_npu.runs.folder import RunFolder, RunRecord
from htsr_npu.runs.samples import Sample, read_samples

COLOURS = ("#1f5fa8", "#c2410c", "#15803d", "#7e22ce", "#b8860b", "#0e7490", "#be185d", "#475569")
VALIDATION, FLAT = "validation", "flat"
TIME = "timing_s/"
BUILT_IN_REWARD = "pkg://htsr_npu.rewards"
VALIDATED_PART = re.compile(r"val-(core|aux)/(?P<source>.+)/(?P<part>[^/]+)/mean@\d+")
BLIND_CHARTS = {"train": "Reward", "val": "Validation reward"}
PHASES = {
    "gen": "sampling",
    "reward": "reward model",
    "old_log_prob": "old log-probabilities",
    "ref": "reference",
    "values": "values",
    "adv": "advantages",
    "update_critic": "critic's update",
    "update_actor": "update",
    "update_weights": "weight sync",
    "save_checkpoint": "saving",
    "testing": "validation",
}
# A chart's title, and the metrics that may hold it. Each starts at zero unless it is a loss or a reward.
TRAINING = {
    "KL from the reference": ("actor/kl_loss", "actor/reward_kl_penalty"),
    "Entropy": ("actor/entropy",),
    "Share of groups with no spread": (FLAT,),
    "Answer length, tokens": ("response_length/mean",),
    "Share of answers cut off": (metrics.CUT_OFF,),
    "Sampler's gap from the trainer": (metrics.SAMPLER_GAP,),
    "Loss": ("actor/loss", "actor/pg_loss", "train/loss"),
    "Validation loss": ("val/loss",),
    "Gradient norm": (metrics.GRADIENT_NORM, "train/grad_norm"),
    "Critic's loss": ("critic/vf_loss",),
    "DPO loss": (metrics.DPO_LOSS,),
}
COSTS = {
    "Seconds a step": (metrics.STEP_SECONDS,),
    "TFLOPS of a device in the update": (metrics.TERAFLOPS,),
    "Share of the device's peak in the update": (metrics.SHARE_OF_PEAK,),
    "Peak memory of a rank, GiB": (metrics.PEAK_MEMORY,),
    "Memory in use on the host, GiB": ("actor/perf/cpu_memory_used_gb",),
}

Series = tuple[list[int], list[float]]


@dataclass(frozen=True)
class _Run:
    name: str
    colour: str
    folder: RunFolder
    record: RunRecord | None
    series: dict[str, Series]
    last_step: int
    has_own_reward: bool

    def curve(self, names: Sequence[str]) -> Curve | None:
        found = next((self.series[name] for name in names if name in self.series), None)
        return Curve(self.name, self.colour, *found) if found else None

    def values(self, name: str) -> list[float]:
        return self.series.get(name, ([], []))[1]


def write_report(
    folders: Sequence[Path], out: Path, blind_rewards: Callable[[RunFolder], Mapping[str, float]] = lambda run: {}
) -> None:
    """Write the report of these run folders to `out`, with their curves overlaid.

    `blind_rewards` gives what a policy that never looks would get on the first run's `train` and `val` questions.
    """
    paths = list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders))
    if len(paths) > len(COLOURS):
        raise UsageError(f"A report overlays at most {len(COLOURS)} runs.")
    above = os.path.commonpath([path.parent for path in paths])
    runs = [_read(path, str(path.relative_to(above)), colour) for path, colour in zip(paths, COLOURS, strict=False)]
    require_replaceable(out, PAGE)
    names = sorted({name for run in runs for name in run.series})
    levels = {f"Reward at {name.rpartition('/')[2]}": (name,) for name in names if name.startswith(metrics.BY_LEVEL)}
    parts = [name.removeprefix(metrics.BY_PART) for name in names if name.startswith(metrics.BY_PART)]
    titles = {} if levels or any(run.has_own_reward for run in runs) else TEXT_PART_TITLES
    sections: dict[str, dict[str, Any]] = {
        "Reward": {"Reward": (metrics.REWARD,), "Validation reward": (VALIDATION,), **levels},
        "Parts of the reward": {titles.get(part, part): (metrics.BY_PART + part,) for part in parts},
        # verl's means count a part as 0 where a question cannot earn it, as most of the sensor task's cannot.
        "Parts of the reward in validation": {} if levels else _validated_parts(names, parts, titles),
        "Training": TRAINING,
        "Time and memory": COSTS,
    }
    blind_by_split = {} if runs[0].has_own_reward else blind_rewards(runs[0].folder)
    blind = {BLIND_CHARTS[split]: reward for split, reward in blind_by_split.items()}
    write_page(
        "report",
        out,
        title=", ".join(run.name for run in runs),
        runs=[_summary(run) for run in runs],
        settings=differing_settings([run.folder for run in runs]),
        sections={title: list(_charts(runs, wanted, blind)) for title, wanted in sections.items()},
        phases=_phases(runs),
        frame=charts,
    )


def _read(path: Path, name: str, colour: str) -> _Run:
    folder = RunFolder(path)
    record = folder.record() if folder.has_record or not folder.metrics.is_file() else None
    series: dict[str, Series] = defaultdict(lambda: ([], []))
    by_step: dict[int, dict[str, Any]] = defaultdict(dict)
    for step, data in metrics.read_metrics(folder.metrics):
        by_step[step] |= data
    for step, data in sorted(by_step.items()):
        if metrics.REWARD in data:
            data[metrics.REWARD] = metrics.training_reward(data)
        spread: Any = data.get(metrics.SAMPLED_SPREAD, data.get(metrics.SPREAD))
        data |= {VALIDATION: metrics.validation_reward(data), FLAT: 1 - spread if metrics.is_finite(spread) else None}
        for metric, value in data.items():
            if metrics.is_finite(value):
                series[metric][0].append(step)
                series[metric][1].append(value)
    return _Run(name, colour, folder, record, dict(series), max(by_step, default=0), _has_own_reward(folder))


def _has_own_reward(run: RunFolder) -> bool:
    with suppress(HtsrError, LookupError, TypeError):
        return bool(run.config()["reward"]["custom_reward_function"]["path"] != BUILT_IN_REWARD)
    return False


def _validated_parts(names: Sequence[str], parts: Sequence[str], titles: Mapping[str, str]) -> dict[str, list[str]]:
    """The charts of these parts in verl's validation, which measures each `data_source` apart."""
    found = [each for name in names if (each := VALIDATED_PART.fullmatch(name)) and each["part"] in parts]
    several = len({each["source"] for each in found}) > 1
    wanted = defaultdict(list)
    for each in found:
        wanted[titles.get(each["part"], each["part"]) + f", on {each['source']}" * several].append(each.string)
    return wanted


def _charts(runs: Sequence[_Run], wanted: dict[str, Any], blind: Mapping[str, float]) -> Iterator[Chart]:
    for title, names in wanted.items():
        if curves := [curve for run in runs if (curve := run.curve(names))]:
            from_zero = "loss" not in title.lower() and "reward" not in title.lower()
            yield charts.chart(title, curves, max(run.last_step for run in runs), from_zero, blind.get(title))


def _phases(runs: Sequence[_Run]) -> dict[str, list[tuple[float, float]]]:
    """For each phase and run, the seconds that it adds to a mean step, and their share."""
    totals = [{title: sum(run.values(TIME + key)) for key, title in PHASES.items()} for run in runs]
    return {
        title: [
            (total[title] / max(1, len(run.values(metrics.STEP_SECONDS))), total[title] / (sum(total.values()) or 1))
            for run, total in zip(runs, totals, strict=True)
        ]
        for title in PHASES.values()
        if any(total[title] for total in totals)
    }


def _summary(run: _Run) -> dict[str, Any]:
    rewards, validated = run.values(metrics.REWARD), dict(zip(*run.series.get(VALIDATION, ([], [])), strict=True))
    tenth = max(1, len(rewards) // 10)
    best = Checkpoints(run.folder.checkpoints).best(validated)
    return {
        "run": run,
        "rewards": (fmean(rewards[:tenth]), fmean(rewards[-tenth:])) if rewards else None,
        "validations": list(validated.values()),
        "best": None if best is None else (best, validated[best]),
        "samples": [
            (each.step, [_shown(sample, run.has_own_reward) for sample in each.samples])
            for each in read_samples(run.folder.path)
        ],
    }


def _shown(sample: Sample, has_own_reward: bool) -> dict[str, Any]:
    """A sample for the page. Answers are read as claims only where the task's own reward scored them."""
    texts = [answer.text for answer in sample.answers]
    width = sample.plot_width if sample.plots else None
    claims = [] if has_own_reward else installed_task().shown_claims(sample.ground_truth, texts, width)
    truth, *claimed = claims or [ShownClaim()] * (1 + len(texts))
    answers = [{"answer": answer, **vars(each)} for answer, each in zip(sample.answers, claimed, strict=True)]
    about = {"plot_width": width, "is_measured": has_measurements(sample.question)}
    return {"sample": sample, "truth": truth.claim, "marks": truth.marks, "answers": answers, **about}
