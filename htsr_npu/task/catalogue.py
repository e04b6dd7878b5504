"""Machines, their channels and their faults, read from `equipment/*.yaml`."""

from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict

from htsr_npu.task.claim import Trend, Urgency

Severity = Literal["mild", "moderate", "severe"]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Sensor(_Entry):
    unit: str
    base: float
    noise: float
    load_gain: float
    lag: int = 1


class Effect(_Entry):
    """What a fault does to one channel. `size` is in multiples of the channel's noise."""

    trend: Trend
    size: float


class Fault(_Entry):
    effects: dict[str, Effect]
    urgency: dict[Severity, Urgency]
    action: str
    lasting: bool = False


class Machine(_Entry):
    sensors: dict[str, Sensor]
    faults: dict[str, Fault]


def load_machine(name: str) -> Machine:
    path = Path(__file__).with_name("equipment") / f"{name}.yaml"
    return Machine.model_validate(yaml.safe_load(path.read_text(encoding="utf-8")))
