"""A program written against the last release still finds every module, name, argument and flag that it used."""

import ast
import importlib
import inspect
import json
import pickle
import re
import sys
from pathlib import Path
from unittest import mock

import pytest

from harness import ROOT, run
from htsr_npu._compat.moved import MOVED
from last_release import AS_A_WORKER, PUBLIC_NAMES, RECORDED
from public_names import broken_calls

PACKAGE = ROOT / "htsr_npu"
OLD_PATHS = {"htsr_npu._compat"} | {f"htsr_npu.{old.replace(':', '.')}" for old in MOVED if "(" not in old}


def python(program):
    """In a new process, where nothing has been imported yet."""
    return run([sys.executable, "-c", program]).stdout.split()


def test_everything_that_the_release_offered_still_resolves():
    lost = json.loads(run([*PUBLIC_NAMES, RECORDED / "names.json"], **AS_A_WORKER).stdout.splitlines()[-1])
    assert not lost, "\n".join(["Restore those that the manual shows, and take the others out of names.json:", *lost])


def test_that_check_notices_each_kind_of_loss(tmp_path):
    entries = {"NEVER": None, "RunFolder.never": None, "RunFolder.path": None, "RunFolder.shards": "self never="}
    made_up = {"flags": ["report --out", "report --never"], "modules": {"runs.folder": entries, "never": {}}}
    (tmp_path / "names.json").write_text(json.dumps(made_up))
    assert json.loads(run([*PUBLIC_NAMES, tmp_path / "names.json"]).stdout) == [
        "report --never is gone",
        "runs.folder:NEVER is gone",
        "runs.folder:RunFolder.never is gone",
        "runs.folder:RunFolder.shards lost never",
        "never does not import: No module named 'htsr_npu.never'",
    ]


@pytest.mark.parametrize(
    ("today", "fits"),
    [("a b= c= * d=", True), ("*args **kwargs", True), ("a c= b=", False), ("a * b=", False), ("a b", False)],
)
def test_which_signatures_take_every_old_call(today, fits):
    assert (not broken_calls(["a", "b="], today.split())) == fits


def test_an_old_path_gives_todays_object():
    from htsr_npu.errors import HtsrError as moved
    from htsr_npu.launcher.faults import Fault as moved_and_renamed

    from htsr_npu.runs.checkpoints import Seal as renamed

    assert moved is importlib.import_module("htsr_npu._base.errors").HtsrError
    assert moved_and_renamed is importlib.import_module("htsr_npu.stack.log_patterns").RunFailure
    assert renamed is importlib.import_module("htsr_npu.runs.checkpoints").CheckpointManifest


def test_a_constant_can_be_patched_and_restored_through_an_old_path():
    old, new = (importlib.import_module(f"htsr_npu.{name}.journal") for name in ("patching", "stack.patching"))
    original = new.LOCK_SECONDS
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(old, "LOCK_SECONDS", 1.5)
        assert new.LOCK_SECONDS == 1.5
    with mock.patch.object(old, "LOCK_SECONDS", 2.5):
        assert new.LOCK_SECONDS == 2.5
    assert original == new.LOCK_SECONDS


def test_a_function_is_not_hidden_by_the_module_of_its_name():
    program = "import htsr_npu.devices.detect; from htsr_npu.devices import detect; print(type(detect).__name__)"
    assert python(program) == ["function"]


def test_an_old_package_has_its_submodules():
    program = "import htsr_npu.launcher.overrides, htsr_npu.errors; from htsr_npu import staging\n"
    program += "print(htsr_npu.launcher.overrides.text.__name__, htsr_npu.errors.UsageError.__name__)\n"
    assert python(program + "print(staging.replace_text.__name__)") == ["text", "UsageError", "replace_text"]


def test_a_function_takes_its_old_argument_names():
    from htsr_npu.data.questions import Asking, ask, make_questions

    assert "asking" in inspect.signature(ask).parameters
    assert "asking" not in inspect.signature(make_questions).parameters
    with pytest.raises(TypeError, match="missing") as refusal:
        ask(asking=Asking())
    assert "question_options" not in str(refusal.value), "it arrived under today's name"


def test_a_class_takes_its_old_field_names_and_makes_todays_instances():
    from htsr_npu.evaluation.asking import Sampling
    from htsr_npu.evaluation.conversation import Manner

    from htsr_npu.evaluation.generation import SamplingOptions

    class Mine(Sampling):
        pass

    settings = Manner()
    old, new = Sampling(7, 0, manner=settings), SamplingOptions(7, 0, chat_settings=settings)
    assert (old, type(old), new.manner) == (new, SamplingOptions, settings)
    assert isinstance(new, Sampling)
    assert issubclass(SamplingOptions, Sampling)
    assert not isinstance(settings, Sampling)
    assert isinstance(Mine(7, 0, manner=settings), Mine)
    assert not isinstance(new, Mine)


def test_a_pickle_that_names_an_old_path_loads():
    from htsr_npu._base.errors import UsageError
    from htsr_npu.runs.checkpoints import CheckpointManifest

    error = pickle.loads(b"chtsr_npu.errors\nUsageError\n(Vwrong\ntR.")
    assert (type(error), str(error)) == (UsageError, "wrong")
    assert pickle.loads(b"chtsr_npu.runs.checkpoints\nSeal\n.") is CheckpointManifest


def test_a_pickled_instance_with_a_renamed_field_loads():
    from htsr_npu.evaluation.generation import SamplingOptions

    # Protocol 2, as the release wrote it: the class's old path, and then the instance's fields by their old names.
    loaded = pickle.loads(b"\x80\x02chtsr_npu.evaluation.asking\nSampling\n)\x81}Vmanner\nVkept\nsb.")
    assert (type(loaded), loaded.chat_settings) == (SamplingOptions, "kept")


def test_an_old_module_runs_as_a_program():
    old, new = (
        run([sys.executable, "-m", f"htsr_npu.{name}"]).stdout for name in ("patching.table", "stack.patching.table")
    )
    assert old == new
    assert "verl-npu-card" in old


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("errors", "HtsrError"),
        ("patching", "Site"),
        ("launcher.faults", "Fault"),
        ("runs.checkpoints", "Seal"),
        ("doctor", "Situation"),
    ],
)
def test_a_star_import_brings_the_old_names(module, name):
    exec(f"from htsr_npu.{module} import *", names := {})
    assert names[name] is getattr(importlib.import_module(f"htsr_npu.{module}"), name)


@pytest.mark.parametrize("module", ["htsr_npu", "htsr_npu.errors", "htsr_npu.launcher", "htsr_npu.runs.checkpoints"])
def test_a_name_that_never_existed_raises_the_usual_errors(module):
    with pytest.raises(AttributeError, match=f"module '{module}' has no attribute 'never'"):
        _ = importlib.import_module(module).never
    with pytest.raises(ImportError, match="cannot import name 'never'"):
        exec(f"from {module} import never")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(f"{module}.never")


def old_paths_in(path):
    """What a file imports, or names in a string or a setting, of `_compat` or by an old path."""
    named = set(re.findall(r"\bhtsr_npu(?:\.\w+)+", text := path.read_text(encoding="utf-8")))
    for node in ast.walk(ast.parse(text)) if path.suffix == ".py" else ():
        if isinstance(node, ast.ImportFrom):
            named |= {f"{node.module}.{each.name}" for each in node.names}
    return {old for name in named for cut in range(name.count(".")) if (old := name.rsplit(".", cut)[0]) in OLD_PATHS}


def test_the_product_uses_no_old_path(tmp_path):
    (sample := tmp_path / "sample.py").write_text("from htsr_npu.runs.checkpoints import Seal\n'htsr_npu.errors.X'")
    assert old_paths_in(sample) == {"htsr_npu.runs.checkpoints.Seal", "htsr_npu.errors"}

    files = [*PACKAGE.rglob("*.py"), *(ROOT / "benchmarks").rglob("*.py"), *(ROOT / "launch").rglob("*.sh")]
    found = {path.relative_to(ROOT): old_paths_in(path) for path in files if "_compat" not in path.parts}
    assert {path: names for path, names in found.items() if names} == {
        Path("htsr_npu/__init__.py"): {"htsr_npu._compat"}
    }
