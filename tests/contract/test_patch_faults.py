"""Each patch on the released sources: where it applies, the fault before it, and no fault after.

Released code runs as it is written. Where its module cannot be imported on this machine, the one function is
taken from it and given stand-ins for the hardware. EasyR1 has no wheel: see easyr1_trees.py.
"""

import ast
import json
import logging
import os
import platform
import re
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from easyr1_trees import CHECKOUT, add_easyr1
from harness import ROOT, run
from htsr_npu.doctor.composition import annotated_names, classes_in
from htsr_npu.stack.patching import Site, apply_patches, survey
from releases import add_release, add_tree, add_version, release, snapshot
from smi_samples import a3

pytestmark = pytest.mark.timeout(900)
EASYR1 = "0.3.3.dev0"
LORA = {"lora-import", "lora-signature"}
OWN_FAULTS = {"metrics-append", "checkpoint-order", "tracker-rename", "weight-load-hang", "separate-logging"}
WRONG_RESULTS = {"equal-length-positions", "critic-adapter", "engine-seed", "recurrent-packing", "sft-epoch-end"}
WRONG_RESULTS |= {"shard-pickles", "trainer-pickles", "sft-pickles"}
OWN_FAULTS |= WRONG_RESULTS
# These need emulated dies or Megatron, so tests/integration provokes them.
OWN_FAULTS |= {"offload-wait", "sequence-parallel", "npu-expert-layout", "delta-rule-packing"}
OWN_FAULTS |= {"megatron-master-weights"}


def needed(site):
    statuses = survey(Site(site))
    assert "conflict" not in [status.state for status in statuses]
    return {status.patch.id.removeprefix(f"{status.patch.package}-") for status in statuses if status.state == "needed"}


def before_and_after(site):
    yield False
    apply_patches(Site(site))
    yield True


def function_from(file, name, **scope):
    (node,) = [node for node in ast.walk(ast.parse(file.read_text())) if getattr(node, "name", None) == name]
    exec(f"from __future__ import annotations\n{ast.unparse(node)}", scope)
    return scope[name]


@pytest.mark.parametrize(
    ("verl", "vllm", "expected"),
    [
        ("0.5.0", "0.13.0", set()),
        ("0.6.0", "0.13.0", {*LORA, "tp-group", "trl-value-head"}),
        ("0.6.1", "0.11.2", {"trl-value-head"}),
        ("0.6.1", "0.12.0", {"lora-signature", "tp-group", "trl-value-head"}),
        ("0.6.1", "0.16.0", {*LORA, "tp-group", "trl-value-head"}),
        ("0.7.0", "0.13.0", {"trl-value-head"}),
        ("0.7.1", "0.13.0", {"npu-card", "adapter-copy", "trl-value-head"}),
        ("0.8.0", "0.18.0", {"npu-card", "adapter-copy", "trl-value-head"}),
        ("0.9.0", "0.29.0", {"npu-card", "trl-value-head"}),
        ("0.9.1", "0.28.0", {*OWN_FAULTS, "value-head-attention", "npu-card", "trl-value-head"}),
        ("0.9.1", "0.29.0", {*OWN_FAULTS, "value-head-attention", "npu-card", "trl-value-head", "lora-mapper"}),
    ],
)
def test_what_a_pair_of_verl_and_vllm_needs(tmp_path, verl, vllm, expected):
    site = add_version(add_release(tmp_path, "verl", verl), "vllm", vllm)
    assert needed(site) == expected
    apply_patches(Site(site))
    assert needed(site) == set()


@pytest.mark.parametrize("tree", ["0.3.0", "0.3.1", "0.3.2", EASYR1, CHECKOUT])
@pytest.mark.parametrize(
    ("vllm", "expected"),
    [("0.11.2", set()), ("0.12.0", {"lora-signature", "tp-group"}), ("0.13.0", {*LORA, "tp-group", "mm-cache-flag"})],
)
def test_easyr1_uses_only_names_that_its_vllm_has(tmp_path, tree, vllm, expected):
    site = add_version(add_easyr1(tmp_path, tree), "vllm", vllm)
    assert needed(site) == (expected if (site / "verl/utils/vllm_utils.py").exists() else expected - LORA)
    source = release("vllm", vllm) / "vllm"
    arguments = annotated_names(classes_in(source / "engine/arg_utils.py")["EngineArgs"])
    for patched in before_and_after(site):
        assert has_group_getter(site, source) == (patched or "tp-group" not in expected)
        rollout = (site / "verl/workers/rollout/vllm_rollout_spmd.py").read_text()
        (flag,) = re.findall(r"\w*mm_p\w+cache\w*", rollout)
        assert (flag in arguments) == (patched or "mm-cache-flag" not in expected)


def has_group_getter(site, vllm):
    (getter,) = re.findall(r"vllm_ps\.(\w+_group)\(", (site / "verl/workers/sharding_manager/fsdp_vllm.py").read_text())
    return bool(re.search(rf"^(def {getter}\(|{getter} =)", (vllm / "distributed/parallel_state.py").read_text(), re.M))


@pytest.mark.parametrize("verl", ["0.6.0", "0.6.1"])
def test_verls_group_getter(tmp_path, verl):
    site = add_version(add_release(tmp_path, "verl", verl), "vllm", "0.12.0")
    for patched in before_and_after(site):
        assert has_group_getter(site, release("vllm", "0.12.0") / "vllm") == patched


@pytest.mark.parametrize(
    ("vllm", "trees", "fault"),
    [
        pytest.param("0.11.2", [EASYR1, "0.6.1"], None, marks=pytest.mark.slow),
        ("0.12.0", [EASYR1, "0.6.0", "0.6.1"], "lora_extra_vocab_size"),
        ("0.13.0", [EASYR1, "0.6.0", "0.6.1"], "vllm.lora.models"),
        ("0.12.0", [CHECKOUT], "lora_extra_vocab_size"),
        ("0.13.0", [CHECKOUT], "vllm.lora.models"),
        pytest.param("0.28.0", ["0.9.1"], None, marks=pytest.mark.slow),
        ("0.29.0", ["0.9.1"], "get_unstacked_mapper"),
    ],
)
def test_an_adapter_loads_into_the_released_vllm(tmp_path, vllm, trees, fault):
    files = []
    for tree in trees:
        for stage in ("before", "after"):
            site = add_version(tmp_path / tree / stage, "vllm", vllm)
            is_easyr1 = tree in (EASYR1, CHECKOUT)
            add_easyr1(site, tree) if is_easyr1 else add_release(site, "verl", tree)
            if stage == "after":
                apply_patches(Site(site))
            files.append(site / "verl/utils" / ("vllm_utils.py" if is_easyr1 else "vllm/utils.py"))
    script = [ROOT / ".venv-vllm/bin/python", ROOT / "tests/support/faults/load_adapter.py", *files]
    outcomes = json.loads(run(script, PYTHONPATH=release("vllm", vllm)).stdout.splitlines()[-1])
    assert outcomes[1::2] == ["loaded"] * len(trees)
    assert all((fault or "loaded") in outcome for outcome in outcomes[::2]), outcomes


def test_qwen3_next_looks_its_operators_up_when_it_calls_them(tmp_path):
    site = add_release(tmp_path / "site", "vllm", "0.13.0")
    assert needed(site) == set(), "only beside vllm-ascend"
    add_release(site, "vllm-ascend", "0.13.0")
    replacements = (site / "vllm_ascend/patch/worker/patch_triton.py").read_text()
    replaced = set(re.findall(r"^vllm\.\S+\.(\w+) = ", replacements, re.M))
    for patched in before_and_after(site):
        model = ast.parse((site / "vllm/model_executor/models/qwen3_next.py").read_text())
        bound = {node.id for node in ast.walk(model) if isinstance(node, ast.Name)} & replaced
        assert len(bound) == (0 if patched else 3)
    for outside in ("0.12.0", "0.14.0"):
        assert needed(add_version(add_version(tmp_path / outside, "vllm", outside), "vllm-ascend", outside)) == set()


@pytest.mark.parametrize("version", ["0.12.0rc1", "0.13.0", "0.23.0", "0.25.1rc1", "0.26.0rc1"])
def test_the_sampler_records_its_noise_on_the_stream_that_reads_it(tmp_path, version, monkeypatch):
    import torch

    recorded, npu = [], MagicMock()
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: recorded.append(stream))
    scope = {"torch": SimpleNamespace(empty_like=torch.empty_like, npu=npu), "global_stream": object}
    site = add_release(tmp_path, "vllm-ascend", version)
    for patched in before_and_after(site):
        recorded.clear()
        file = site / "vllm_ascend/sample/sampler.py"
        sample = function_from(file, "random_sample", npu_stream_switch=nullcontext, **scope)
        assert sample(torch.tensor([[0.0, 1.0]]), {}).tolist() == [1]
        assert recorded == ([npu.current_stream()] if patched or version == "0.26.0rc1" else [])


@pytest.mark.parametrize("version", ["0.23.0", "0.25.1rc1", "0.26.0rc1"])
def test_the_sampler_gives_the_kind_of_log_probabilities_that_verl_asks_for(tmp_path, version):
    site, runner = add_release(tmp_path, "vllm-ascend", version), MagicMock()
    runner.model_config.logprobs_mode = "processed_logprobs"
    released = classes_in(site / "vllm_ascend/sample/sampler.py")["AscendSampler"]
    released.body = [node for node in released.body if getattr(node, "name", None) == "__init__"]

    class Sampler:
        def __init__(self, logprobs_mode):
            self.logprobs_mode = logprobs_mode

    scope = {"Sampler": Sampler, "DEFAULT_LOGPROBS_MODE": "raw_logprobs", "self": runner}
    scope |= dict.fromkeys(["torch", "logger", "AscendTopKTopPSampler", "HAS_TRITON"], MagicMock())
    exec(ast.unparse(released), scope)
    for patched in before_and_after(site):
        module = ast.parse((site / "vllm_ascend/worker/model_runner_v1.py").read_text())
        (call,) = [n for n in ast.walk(module) if isinstance(n, ast.Call) and ast.unparse(n.func) == "AscendSampler"]
        exec(f"sampler = {ast.unparse(call)}", scope)
        assert scope["sampler"].logprobs_mode == ("processed_logprobs" if patched else "raw_logprobs")


def test_the_sampler_is_left_alone_before_the_fault_and_after_a_backport(tmp_path):
    assert needed(add_release(tmp_path / "old", "vllm-ascend", "0.11.0")) == set()
    file = add_tree(tmp_path / "branch", release("vllm-ascend", "0.23.0")) / "vllm_ascend/sample/sampler.py"
    file.write_bytes((release("vllm-ascend", "0.26.0rc1") / "vllm_ascend/sample/sampler.py").read_bytes())
    assert "fixed-upstream" in [status.state for status in survey(Site(tmp_path / "branch"))]


@pytest.mark.parametrize("verl", ["0.7.1", "0.8.0", "0.9.1"])
def test_a_container_without_card_1(tmp_path, verl, monkeypatch):
    (tmp_path / "listing").write_text(a3([2]))
    (tmp_path / "npu-smi").write_text(
        f'#!/bin/sh\ncase "$*" in info) cat "{tmp_path}/listing";; '
        '"info -t board -i 2") echo "Software Version : 26.0.rc1";; *) exit 215;; esac\n'
    )
    (tmp_path / "npu-smi").chmod(0o755)
    (tmp_path / f"{platform.machine()}-linux").mkdir()
    (tmp_path / f"{platform.machine()}-linux" / "ascend_toolkit_install.info").write_text("version=9.1.0\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    scope = {"subprocess": subprocess, "os": os, "platform": platform, "AscendHardwareVersion": MagicMock()}
    site = add_release(tmp_path / "site", "verl", verl)
    for patched in before_and_after(site):
        with nullcontext() if patched else pytest.raises(subprocess.CalledProcessError, match="215"):
            versions = function_from(site / "verl/utils/device.py", "get_npu_versions", **scope)()
            assert versions[-2:] == ("26.0.rc1", "9.1.0")


@pytest.mark.parametrize("verl", ["0.7.1", "0.8.0", "0.9.0"])
def test_an_adapter_outlives_the_transfer_buffer(tmp_path, verl):
    import torch

    names = dict.fromkeys(["VLLM_LORA_NAME", "VLLM_LORA_INT_ID", "VLLM_LORA_PATH", "logger"], MagicMock())
    site = add_release(tmp_path, "verl", verl)
    for patched in before_and_after(site):
        file, worker, buffer = site / "verl/workers/rollout/vllm_rollout/utils.py", MagicMock(), torch.ones(4)
        function_from(file, "_update_weights", TensorLoRARequest=dict, **names)(
            worker, [("a", buffer[:2])], {"r": 1}, True
        )
        buffer.zero_()
        kept = worker.add_lora.call_args.args[0]["lora_tensors"]["a"]
        assert kept.tolist() == ([1, 1] if patched or verl == "0.9.0" else [0, 0])


@pytest.mark.parametrize("verl", ["0.6.0", "0.7.1", "0.8.0", "0.9.1"])
def test_a_trl_without_the_value_head(tmp_path, verl, monkeypatch):
    monkeypatch.syspath_prepend(release("trl", "1.20.0"))
    site = add_release(tmp_path, "verl", verl)
    try:
        for patched in before_and_after(site):
            module = ast.parse((site / "verl/models/transformers/monkey_patch.py").read_text())
            branches = (node for node in ast.walk(module) if isinstance(node, ast.If))
            (step,) = [node for node in branches if ast.unparse(node.test) == "is_trl_available()"]
            with nullcontext() if patched else pytest.raises(ImportError, match="WithValueHead"):
                exec(ast.unparse(step), {"is_trl_available": lambda: True})
    finally:
        for name in [name for name in sys.modules if name.split(".")[0] == "trl"]:
            del sys.modules[name]


def test_the_separate_trainers_logging_call(tmp_path):
    site, logger = add_release(tmp_path, "verl", "0.9.1"), logging.Logger("separate", logging.INFO)
    for patched in before_and_after(site):
        module = ast.parse((site / "verl/trainer/ppo/v1/trainer_separate_async.py").read_text())
        calls = [ast.unparse(node) for node in ast.walk(module) if isinstance(node, ast.Call)]
        (call,) = [call for call in calls if "hybrid replicas disabled" in call]
        with nullcontext() if patched else pytest.raises(TypeError, match="flush"):
            exec(call, {"logger": logger, "self": MagicMock()})


def test_verls_own_faults(tmp_path):
    site = add_release(tmp_path / "site", "verl", "0.9.1")
    found = {}
    for patched in before_and_after(site):
        folder = tmp_path / str(patched)
        folder.mkdir()
        command = [sys.executable, ROOT / "tests/support/faults/verl_faults.py", folder]
        env = os.environ | {"PYTHONPATH": str(site)}
        result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, timeout=300, check=True)
        found[patched] = json.loads(result.stdout.splitlines()[-1])
    assert {name: (found[False][name], after) for name, after in found[True].items()} == {
        "steps logged over a resume": ([2], [1, 2]),
        "resumes after a kill before the tracker moves": (False, True),
        "resumes after a kill while the tracker is written": (False, True),
        "checkpoints kept": ([3], [3]),
        "after a failed weight load": (["hangs", "BufferError"], ["RuntimeError: bad shape", "ValueError: bad shape"]),
        "value head": ("refused", "sdpa"),
    }


@pytest.mark.parametrize("on_disk", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_verls_wrong_results_are_right_with_the_patches_on_disk_or_with_the_plugin_alone(tmp_path, on_disk):
    site = add_release(tmp_path / "site", "verl", "0.9.1")
    if on_disk:
        apply_patches(Site(site))
    files = snapshot(site)
    command = [sys.executable, "-B", ROOT / "tests/support/faults/wrong_results.py", tmp_path / "model"]
    only_the_cpu = {"VERL_USE_EXTERNAL_MODULES": "htsr_npu.verl_ext.cpu.platform", "GLOO_SOCKET_IFNAME": "lo"}
    printed = run(command, PYTHONPATH=site, VERL_PLATFORM="cpu", **only_the_cpu).stdout
    without_plugin, with_plugin = json.loads(printed.splitlines()[-1])
    faults = {f"verl-{name}" for name in WRONG_RESULTS}
    assert {name for name, right in without_plugin.items() if not right} == (set() if on_disk else faults)
    assert all(with_plugin.values()), with_plugin
    assert snapshot(site) == files
