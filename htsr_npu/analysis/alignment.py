"""Make an export look as the model's training data did, and say where it cannot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.data.equipment import bands_of
from htsr_npu.series.reader import Export, names
from htsr_npu.series.reader.options import some
from htsr_npu.series.reader.times import Clock
from htsr_npu.series.resample import resample
from htsr_npu.series.series import Series
from htsr_npu.series.trace import pauses
from htsr_npu.task.card import Card, Equipment, Variation
from htsr_npu.task.catalogue import MAX_SENSORS

STEP_TOLERANCE = 1.5
# In widths of the range that training saw.
FARTHEST_LEVEL = 2


@dataclass(frozen=True)
class AlignOptions:
    """How to map an export onto what the model knows.

    `renames` maps the file's names to the model's. `step` None means the model's own.

    `without` are channels that the verdict is to say nothing about.
    """

    machine: str | None = None
    renames: Mapping[str, str] | None = None
    step: np.timedelta64 | None = None
    normal_period: Clock | None = None
    without: Sequence[str] = ()


@dataclass(frozen=True)
class AlignedSeries:
    """An export's readings with the model's channel names, order, units and step.

    `steps` gives the step of `series` that each row of the file went into.

    `good_shares` has, for a channel with readings that were bad, the share of good ones in each step.
    """

    series: Series
    steps: np.ndarray
    machine: str | None
    equipment: Equipment
    missing: list[str]
    unused: list[str]
    warnings: list[str]
    waived: list[str] = field(default_factory=list)
    good_shares: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def rising_steps(self) -> np.ndarray:
        """`steps` in a form that can be searched: they go back where the clock does."""
        return np.maximum.accumulate(self.steps)


def align(export: Export, card: Card, options: AlignOptions) -> AlignedSeries:
    """Rename, choose and resample an export's channels to match the model's card."""
    series, warnings = _renamed(export.series, options.renames or {}), []
    machine, equipment = _equipment(series, card, options.machine)
    own = {names.key(name): name for name in series.channels}
    shown = {name: own[names.key(name)] for name in equipment.channels if names.key(name) in own}
    missing = [name for name in equipment.channels if name not in shown]
    unused = [name for name in series.channels if shown and name not in shown.values()]
    if missing:
        warnings.append(f"The model was trained with {some(missing, 20)}, which the file lacks. --rename maps names.")
    if unused:
        warnings.append(f"Not shown to the model, which was not trained with them: {some(unused, 20)}.")
    if not shown:
        if len(series.channels) > MAX_SENSORS:
            raise HtsrError(f"The file has over {MAX_SENSORS} channels. Choose those that matter with --channel.")
        warnings.append("The model has never seen any of this file's channels, so its answers are guesses.")
        shown = {name: name for name in series.channels}

    units: dict[str, str] = {}
    bands, variation = dict[str, tuple[float, float]](), dict[str, Variation]()
    for name, given in shown.items():
        unit, trained = series.units.get(given), equipment.units.get(name)
        if unit and trained and names.unit_key(unit) != names.unit_key(trained):
            warnings.append(f"{given} is in {unit}, and the model learned it in {trained}. Its band is not drawn.")
        else:
            bands |= {name: equipment.bands[name]} if name in equipment.bands else {}
            variation |= {name: equipment.variation[name]} if name in equipment.variation else {}
        units |= {name: either} if (either := unit or trained) else {}
    columns = [series.channels.index(given) for given in shown.values()]
    values = series.values[:, columns]
    series, steps = _on_the_models_grid(
        Series(list(shown), values, units, bands, series.times, variation), equipment, options, warnings
    )
    if options.normal_period:
        first, last = export.clock.rows_between(options.normal_period) if export.clock else (0, 0)
        if first == last:
            raise HtsrError("No readings lie within --normal-period.")
        series = replace(series, bands=bands_of(series.channels, series.values[steps[first] : steps[last - 1] + 1]))
    if astray := [
        name for name, (low, high) in series.bands.items() if not low <= np.nanmedian(series.channel(name)) <= high
    ]:
        warnings.append(
            f"Most readings of {some(astray)} lie outside the normal band. If that is normal, pass --normal-period."
        )
    warnings += _far_from_training(series, equipment)
    if equipment.variation and len(missing) < len(equipment.channels):
        # Such a model saw a dead sensor as an empty lane.
        series = replace(series.with_lanes(equipment.channels), units=equipment.units | units)
    if len(stops := pauses(series)) and series.times is not None:
        stood = np.sum(series.times[stops] - series.times[stops - 1]) / np.ptp(series.times)
        warnings.append(f"The recording pauses for {stood:.1%} of its time. The verdict says nothing about that time.")
    rows = np.maximum(1, np.bincount(steps, minlength=len(series)))
    good_shares = {
        name: np.bincount(steps, ~np.isnan(readings), len(series)) / rows
        for name, column, readings in zip(shown, columns, values.T, strict=True)
        if export.has_bad_readings(export.series.channels[column])
    }
    waived = _waived(options.without, [*shown, *missing])
    return AlignedSeries(series, steps, machine, equipment, missing, unused, warnings, waived, good_shares)


def _far_from_training(series: Series, equipment: Equipment) -> list[str]:
    """A lane is drawn around its own level, so a level that is wrong throughout would not show in any plot."""
    warnings = []
    for name in (name for name in series.channels if name in series.variation and name in equipment.ranges):
        (low, high), level = equipment.ranges[name], float(np.nanmedian(series.channel(name)))
        if max(low - level, level - high) > FARTHEST_LEVEL * max(high - low, series.variation[name].spread):
            warnings.append(
                f"{name} lies around {level:.4g}, and ran between {low:.4g} and {high:.4g} in training. The model "
                "judges only changes, so check the sensor and its unit."
            )
    return warnings


def _waived(wanted: Sequence[str], channels: Sequence[str]) -> list[str]:
    if unknown := [name for name in wanted if names.key(name) not in map(names.key, channels)]:
        raise UsageError(f"--without: the model is asked about no {unknown[0]!r}, but about {some(channels, 20)}.")
    waived = [name for name in channels if names.key(name) in map(names.key, wanted)]
    if len(waived) == len(channels):
        raise UsageError("--without leaves no channel to judge.")
    return waived


def _renamed(series: Series, renames: Mapping[str, str]) -> Series:
    new = {names.key(old): name for old, name in renames.items()}
    if unknown := [old for old in renames if names.key(old) not in map(names.key, series.channels)]:
        raise UsageError(f"--rename: the file has no channel {unknown[0]!r}. It has {some(series.channels, 20)}.")
    channels = [new.get(names.key(name), name) for name in series.channels]
    if len(set(channels)) < len(channels):
        raise UsageError("--rename gives two channels one name.")
    return replace(
        series, channels=channels, units={new.get(names.key(name), name): unit for name, unit in series.units.items()}
    )


def _equipment(series: Series, card: Card, wanted: str | None) -> tuple[str | None, Equipment]:
    """The kind that has most of the file's channels and, among equals, most of their units."""
    kinds = {
        name: each for name, each in card.equipment.items() if wanted is None or names.key(name) == names.key(wanted)
    }
    if wanted and not kinds:
        raise UsageError(f"The model knows no machine {wanted!r}. It knows: {', '.join(card.equipment) or 'none'}.")
    if not kinds:
        return None, Equipment(channels=card.channels, causes=card.causes)
    own = set(map(names.key, series.channels))
    units = _unit_keys(series.units)
    return max(
        kinds.items(),
        key=lambda kind: (len(own & set(map(names.key, kind[1].channels))), len(units & _unit_keys(kind[1].units))),
    )


def _unit_keys(units: Mapping[str, str]) -> set[tuple[str, str]]:
    return {(names.key(channel), names.unit_key(unit)) for channel, unit in units.items()}


def _on_the_models_grid(
    series: Series, equipment: Equipment, options: AlignOptions, warnings: list[str]
) -> tuple[Series, np.ndarray]:
    step, own, trained = options.step, series.step_seconds, equipment.step_seconds
    if step is None and own and trained and not 1 / STEP_TOLERANCE <= own / trained <= STEP_TOLERANCE:
        if own < trained:
            step = np.timedelta64(round(trained * 1e6), "us")
        done = "It was averaged to match; --resample changes that." if own < trained else "Faults will look shorter."
        warnings.append(f"The file has a row every {own:g} s, and the model learned a step of {trained:g} s. {done}")
    return (series, np.arange(len(series))) if step is None else resample(series, step)
