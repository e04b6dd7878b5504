"""A kind of device, or a profile of a known kind, is one new file beside its launch script."""

import json
import re
import sys

import pytest

from harness import ROOT, htsr, run
from htsr_npu.stack.devices import KINDS
from package_copy import copy_with
from smi_samples import a2, machine

NEW_KIND = """
from htsr_npu._base.finding import error
from htsr_npu.stack.devices.device_kind import ACCELERATOR_FIELDS, MODEL, DeviceKind
from htsr_npu.stack.devices.smi import Chip, run_smi

PROFILES = {
    "toy": {
        **ACCELERATOR_FIELDS,
        "kind": "toy",
        "title": "toy accelerators",
        "script": "grpo_toy",
        "backend": "toyccl",
    }
}


class Toy(DeviceKind):
    name, verl_vendor = "toy", "acme"
    smi, visible_variable = "toy-smi", "TOY_VISIBLE_DEVICES"

    def list_chips(self, environ):
        return [Chip(name, "toy", 65536) for name in run_smi(self.smi, (), environ).split()]

    def check_settings(self, run):
        if run.get(f"{MODEL}.use_liger"):
            yield error("toy-liger", "Liger does not run on a toy.", "Turn it off.")


KIND = Toy()
"""
NEW_PROFILE = """
from htsr_npu.stack.devices.kinds.ascend.profiles import A2

PROFILES = {"a5": A2 | {"title": "Ascend A5 NPUs", "script": "grpo_a5", "chip_names": "Ascend950.*"}}
"""
SCRIPT = """
source "$(dirname "${BASH_SOURCE[0]}")/lib/accelerator.sh"
PROFILE=NAME
: "${DEVICES_PER_NODE:=2}"
launch "$@"
"""
DETECT = """
from htsr_npu.stack.devices import KINDS, detect, load_profile, profile_for
profile = profile_for(detect())
assert profile == load_profile(profile.name)
print(",".join(KINDS), profile.name, detect())
"""
LIGER = "actor_rollout_ref.model.use_liger=True"


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    files = {"htsr_npu/stack/devices/kinds/toy.py": NEW_KIND, "htsr_npu/stack/devices/kinds/a5.py": NEW_PROFILE}
    files |= {f"launch/grpo_{name}.sh": SCRIPT.replace("NAME", name) for name in ("toy", "a5")}
    return copy_with(tmp_path_factory.mktemp("extended"), files)


@pytest.fixture
def toy_machine(tmp_path):
    (tmp_path / "toy-smi").write_text("#!/bin/sh\necho T1 T1 T1\n")
    (tmp_path / "toy-smi").chmod(0o755)
    return machine(tmp_path) | {"TOY_VISIBLE_DEVICES": "0,1"}


def doctor(folder, *options, **variables):
    said = htsr("doctor", *options, "--json", "--", LIGER, cwd=folder, expect=1, **variables).stdout
    return {finding["id"]: finding for finding in json.loads(said)["findings"]}


def test_a_new_kind_is_detected(extended, toy_machine):
    said = run([sys.executable, "-c", DETECT], cwd=extended, **toy_machine).stdout
    assert said == "npu,cuda,toy,cpu toy 2 x T1 (TOY_VISIBLE_DEVICES='0,1' leaves 2 of 3)\n"


def test_doctor_runs_a_new_kinds_checks_and_no_others(extended, toy_machine):
    found = doctor(extended, "--device", "toy", **toy_machine)
    assert (found["hardware"]["level"], found["toy-liger"]["level"]) == ("ok", "error")
    assert found["memory-training"]["message"].rstrip(".").endswith("of 64 GiB")
    assert not {"liger", "cann", "torch-build", "strategy"} & found.keys()


def test_a_dry_run_has_a_new_kinds_settings(extended, toy_machine):
    done = run(["bash", "launch/grpo_toy.sh"], cwd=extended, DRY_RUN=1, **toy_machine)
    assert "trainer.device=toy" in done.stdout.splitlines()
    assert "VERL_PLATFORM=acme" in done.stderr


def test_a_new_profile_claims_its_chips_and_has_its_kinds_checks(extended, tmp_path):
    a5_machine = machine(tmp_path, npu=a2(name="Ascend950PR"))
    assert run([sys.executable, "-c", DETECT], cwd=extended, **a5_machine).stdout.endswith(" a5 8 x Ascend950PR\n")
    found = doctor(extended, **a5_machine)
    assert (found["hardware"]["level"], found["liger"]["level"]) == ("ok", "error")
    assert "trainer.device=npu" in run(["bash", "launch/grpo_a5.sh"], cwd=extended, DRY_RUN=1, **a5_machine).stdout
    assert " a2 8 x " in run([sys.executable, "-c", DETECT], cwd=extended, **machine(tmp_path, npu=a2())).stdout


def test_a_profile_cannot_take_anothers_name(tmp_path):
    copy_with(tmp_path, {"htsr_npu/stack/devices/kinds/a5.py": NEW_PROFILE.replace('"a5"', '"a3"')})
    assert "define 'a3'" in htsr("doctor", cwd=tmp_path, expect=1).stderr


def test_neither_doctor_nor_the_installer_asks_which_kind_it_has():
    comparison = re.compile(rf"""(==|!=| in) [(\[]?["']({"|".join(KINDS)}|ascend)["']""")
    files = [file for folder in ("doctor", "stack/install") for file in (ROOT / "htsr_npu" / folder).rglob("*.py")]
    assert files
    assert not [file for file in files if comparison.search(file.read_text())]
