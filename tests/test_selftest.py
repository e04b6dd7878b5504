import json
import socket

import pytest

from harness import HTSR, LOOPBACK, run
from htsr_npu.patching import Site
from htsr_npu.selftest import run_selftest
from htsr_npu.selftest.report import redact

SENDS_ONLY_THE_FIRST_WEIGHTS = """
from htsr_npu.verl_ext.rollout import TransformersRollout

send, first = TransformersRollout.update_weights, []

async def update_weights(self, weights, **options):
    first.extend([] if first else [(name, weight.clone()) for name, weight in weights])
    await send(self, first, **options)

TransformersRollout.update_weights = update_weights
"""
LETS_ANSWERS_SEE_THEIR_FUTURE = """
import htsr_npu.models.group_attention as module

attend = module.scaled_dot_product_attention
module.scaled_dot_product_attention = lambda *states, attn_mask=None, is_causal=False, **rest: attend(*states, **rest)
"""


def selftest(folder, **options):
    run([*LOOPBACK, *HTSR, "selftest", "--device", "cpu", "--out", folder / "report.json"], **options)
    report = json.loads((folder / "report.json").read_text())
    return report, {stage["name"]: stage["result"] for stage in report["stages"]}


@pytest.mark.launch
@pytest.mark.slow
def test_it_passes(tmp_path):
    report, stages = selftest(tmp_path, HF_HOME=tmp_path / "empty")
    assert (len(stages), set(stages.values())) == (9, {"passed"})
    assert (report["format_version"], report["passed"], report["versions"]["verl"]) == (1, True, "0.9.1")


@pytest.mark.launch
@pytest.mark.slow
def test_it_fails_when_weight_sync_and_attention_are_broken(tmp_path):
    (tmp_path / "broken_sync.py").write_text(SENDS_ONLY_THE_FIRST_WEIGHTS + LETS_ANSWERS_SEE_THEIR_FUTURE)
    _, stages = selftest(tmp_path, expect=1, PYTHONPATH=tmp_path, VERL_USE_EXTERNAL_MODULES="broken_sync")
    assert [name for name, result in stages.items() if result != "passed"] == ["group-engine", "weight-sync"]


def test_stages_without_their_packages_are_not_run(monkeypatch):
    find = Site.find
    monkeypatch.setattr(Site, "find", lambda site, name: None if name == "verl" else find(site, name))
    monkeypatch.setenv("HTSR_DEVICE", "cpu")
    stages = run_selftest(2).stages
    assert [stage.result for stage in stages] == ["passed"] * 3 + ["not-run"] * 6
    assert (stages[1].detail, stages[-1].detail) == ("gloo summed over 2 rank(s)", "verl is not installed")


def test_the_report_names_no_host_or_key(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdefgh")
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.plant.example")
    text = redact("node7 at 10.1.2.3 sent hf_abcdefgh to https://me:pw@hub.example/x from node7.plant.example")
    assert text == "[host] at [host] sent [key] to https://[host]/x from [host]"
