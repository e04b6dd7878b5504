import json
import re
import socket
import sys

import pytest

from harness import EMULATED, HTSR, LAUNCH_SECONDS, LOOPBACK, run
from htsr_npu.selftest.stages import run_selftest
from htsr_npu.selftest.summary import redact
from htsr_npu.stack.patching import Site

SENDS_ONLY_THE_FIRST_WEIGHTS = """
from htsr_npu.verl_ext.rollout.transformers_rollout import TransformersRollout

send, first = TransformersRollout.update_weights, []

async def update_weights(self, weights, **options):
    first.extend([] if first else [(name, weight.clone()) for name, weight in weights])
    await send(self, first, **options)

TransformersRollout.update_weights = update_weights
"""
LETS_ANSWERS_SEE_THEIR_FUTURE = """
import htsr_npu.verl_ext.group_engine.attention as module

attend = module.scaled_dot_product_attention
module.scaled_dot_product_attention = lambda *states, attn_mask=None, is_causal=False, **rest: attend(*states, **rest)
"""
# At the 8B model's width, the timed step would take an emulated die hours.
NARROWER = """
import runpy
from htsr_npu.models.families.qwen3_vl import KNOWN_MODELS

sizes = KNOWN_MODELS["Qwen/Qwen3-VL-8B-Instruct"]["text_config"]
sizes.update(hidden_size=64, intermediate_size=64, num_attention_heads=1, num_key_value_heads=1)
runpy.run_module("htsr_npu", run_name="__main__")
"""


def selftest(folder, **options):
    run([*LOOPBACK, *HTSR, "selftest", "--device", "cpu", "--out", folder / "report.json"], **options)
    report = json.loads((folder / "report.json").read_text())
    return report, {stage["name"]: stage["result"] for stage in report["stages"]}


@pytest.mark.launch
@pytest.mark.slow
def test_it_passes(tmp_path):
    report, stages = selftest(tmp_path, HF_HOME=tmp_path / "empty")
    assert (len(stages), set(stages.values())) == (13, {"passed"})
    assert (report["format_version"], report["passed"], report["versions"]["verl"]) == (2, True, "0.9.1")
    timed = report["timed_step"]
    assert timed["width"] == 576
    for engine in (timed["group_engine"], timed["verl_engine"]):
        assert engine["step_seconds"] > engine["passes_seconds"] > 0


@pytest.mark.launch
@pytest.mark.slow
def test_it_passes_on_the_emulated_dies_and_names_no_path(tmp_path):
    run(
        [*EMULATED, sys.executable, "-c", NARROWER, "selftest", "--out", tmp_path / "report.json"],
        2 * LAUNCH_SECONDS,
        EMU_NPU_UNSOURCED=1,
    )
    written = (tmp_path / "report.json").read_text()
    report = json.loads(written)
    assert [stage["name"] for stage in report["stages"] if stage["result"] != "passed"] == ["vllm"]
    assert report["timed_step"]["group_engine"]["teraflops"] > 0
    assert "2 x Ascend910_9382-emulated" in report["device"]["hardware"]
    assert not re.search(r"[\s'\"]/\w", written)


@pytest.mark.launch
@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "stage"),
    [(SENDS_ONLY_THE_FIRST_WEIGHTS, "sampler-weights"), (LETS_ANSWERS_SEE_THEIR_FUTURE, "group-engine")],
    ids=["sync", "attention"],
)
def test_it_names_the_stage_that_is_broken(fault, stage, tmp_path):
    (tmp_path / "broken.py").write_text(fault)
    report, stages = selftest(tmp_path, expect=1, PYTHONPATH=tmp_path, VERL_USE_EXTERNAL_MODULES="broken")
    assert [name for name, result in stages.items() if result == "failed"] == [stage]
    assert str(tmp_path.parent) not in json.dumps(report)


def test_stages_without_their_packages_are_not_run(monkeypatch):
    find = Site.find
    monkeypatch.setattr(Site, "find", lambda site, name: None if name in ("verl", "uvicorn") else find(site, name))
    monkeypatch.setenv("HTSR_DEVICE", "cpu")
    stages = run_selftest(2).stages
    assert [stage.result for stage in stages] == ["passed"] * 3 + ["not-run"] * 10
    details = [stages[at].detail for at in (1, -3, -2)]
    assert details == ["gloo summed over 2 rank(s)", "verl is not installed", "uvicorn is not installed"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("node7 at 10.1.2.3 sent hf_abcdefgh from node7.plant.example", "[host] at [host] sent [key] from [host]"),
        ("GET https://me:pw@hub.example/x?sig=1 failed", "GET https://[host] failed"),
        ("node9.plant.example:29500 and [fe80::1a2b]:80", "[host]:29500 and [[host]]:80"),
        ("Pool(host='hub.example', port=443)", "Pool(host='[host]', port=443)"),
        ("No /data/mill/model, nor ~/model (TMPDIR=/scratch/x)", "No [path], nor [path] (TMPDIR=[path])"),
        ("PATH=/opt/a:/opt/b", "PATH=[path]"),
        ('File "/srv/Mill Works/run.py", line 3', 'File "[path]", line 3'),
        ("/home/Li Wei/runs/one belongs to liwei", "[path] belongs to [user]"),
        ("3 tokens/s, step 1/4, c10::Error in launch/install.sh, node_manager.cc:3595", None),
    ],
)
def test_the_report_names_no_path_host_user_or_key(text, expected, monkeypatch):
    for name, value in {"HF_TOKEN": "hf_abcdefgh", "HOME": "/home/Li Wei", "USER": "liwei"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(socket, "gethostname", lambda: "node7.plant.example")
    assert redact(text) == (expected or text)
