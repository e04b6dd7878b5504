"""What doctor's quick checks find in a launch script, asked in this process."""

import pytest

from harness import USER_VARIABLES
from htsr_npu.training.check_launch import check_launch

MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))
# What this machine lacks, whatever the settings.
OF_THE_MACHINE = ("hardware", "version-", "torch-build", "patch", "disk", "shared-memory")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in (*USER_VARIABLES, "VERL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)


def findings(name, *overrides):
    """The warnings and errors, by id."""
    found = {each.id: each for each in check_launch(script=name, overrides=overrides, quick=True) if each.level != "ok"}
    assert all(each.remedy for each in found.values())
    return found


def about_settings(found):
    return {id: each.level for id, each in found.items() if not id.startswith(OF_THE_MACHINE)}
