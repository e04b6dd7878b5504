"""Every bfloat16 form that a run uses shows a young adapter as float32 does."""

import json

import pytest

from harness import EMULATED, LOOPBACK, ROOT, run
from htsr_npu._base.process import torchrun
from htsr_npu.stack.devices import load_profile

pytestmark = pytest.mark.timeout(600)
FORMS = ("pass without gradients", "update", "update with gradient checkpointing", "warm start", "fallback engine")
FORMS += ("critic", "sampler's merged weights")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    import torch

    from htsr_npu.models.loading import load_model
    from htsr_npu.models.tiny import build_tiny_model

    build_tiny_model(folder := tmp_path_factory.mktemp("young") / "model", head_size=64)
    # As real checkpoints are.
    load_model(folder, torch.bfloat16).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module", params=["cpu", "a3"])
def measured(request, model):
    machine = LOOPBACK if request.param == "cpu" else EMULATED
    command = [*machine, *torchrun(1), "-m", "benchmarks.learning.young_update", "--model", model, "--words", 8]
    printed = run(command, cwd=ROOT, **load_profile(request.param).env).stdout
    print(printed[-1600:])
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize("form", FORMS)
def test_a_form_shows_nine_tenths_of_the_change_after_3_10_and_40_steps(measured, form):
    assert list(measured[form]) == ["3", "10", "40"]
    assert all(0.9 <= share <= 1.1 for share in measured[form].values()), measured[form]


def test_pefts_own_layer_would_not_do(measured):
    assert measured["peft, which no run uses"]["3"] < 0.6


def test_the_first_of_several_updates_has_a_ratio_of_1(measured):
    assert max(measured["first ratio's distance from 1"].values()) < 1e-3
