"""Applying and reverting, on the released verl."""

import ast
import importlib.util
import json
import os
import py_compile
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import HTSR, ROOT, htsr, run, started
from htsr_npu._base.errors import HtsrError
from htsr_npu.stack.patching import Site, apply_patches, in_memory, registry, revert_patches, survey, unknown_versions
from htsr_npu.stack.patching.diff import Diff
from htsr_npu.stack.patching.journal import JOURNAL_FILE
from htsr_npu.stack.patching.registry import load_diff, load_patches
from htsr_npu.stack.patching.table import markdown_table
from releases import add_release, add_tree, add_version, release, snapshot

TRACKING = "verl/utils/tracking.py"
KILLED_AFTER_RENAMES = """
import os, signal, sys
from pathlib import Path
from htsr_npu.stack import patching
count, rename = int(sys.argv[3]), Path.replace
def replace(*paths):
    global count
    rename(*paths)
    if (count := count - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
Path.replace = replace
getattr(patching, sys.argv[2])(patching.Site(Path(sys.argv[1])))
"""


@pytest.fixture
def site(tmp_path):
    return add_tree(tmp_path / "site packages", release("verl", "0.9.1"))


def states(site):
    return {status.patch.id: status.state for status in survey(Site(site)) if status.target}


def test_every_diff_has_an_entry_and_a_row_of_the_table():
    listed = sorted(name for patch in load_patches() for name in patch.diffs.values())
    files = (path for path in (ROOT / "patches").rglob("*") if path.is_file())
    assert listed == sorted(str(path.relative_to(ROOT / "patches")) for path in files)
    for patch in load_patches():
        assert all(name.startswith(f"{patch.package}/") and load_diff(name).hunks for name in patch.diffs.values())
        assert f"| [{patch.id}](" in markdown_table()


def test_apply_then_revert_restores_every_byte(site, tmp_path):
    (site / TRACKING).chmod(0o550)
    twin = tmp_path / "twin.py"
    twin.hardlink_to(site / TRACKING)
    linked = site / "verl/utils/model.py"
    linked.symlink_to(linked.rename(tmp_path / "cached.py"))
    before = snapshot(tmp_path)

    listed = json.loads(htsr("apply-patches", "--site", site, "--check", "--json", expect=1).stdout)["patches"]
    assert {"id": "verl-metrics-append", "package": "verl", "state": "needed"} in listed
    assert snapshot(tmp_path) == before
    bytecode = py_compile.compile(site / TRACKING)
    htsr("apply-patches", "--site", site)
    assert set(states(site).values()) == {"applied"}
    assert not os.path.exists(bytecode)  # noqa: PTH110
    patched = snapshot(tmp_path)
    assert patched[site / TRACKING][1] == before[site / TRACKING][1]
    assert (patched[twin], patched[tmp_path / "cached.py"]) == (before[twin], before[tmp_path / "cached.py"])

    assert "Applied 0" in htsr("apply-patches", "--site", site).stderr
    assert snapshot(tmp_path) == patched
    htsr("apply-patches", "--site", site, "--check")
    moved = site.rename(tmp_path / "moved")
    htsr("revert-patches", "--site", moved)
    moved.rename(site)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("edit", "message"), [('"xb"', "verl-metrics-append"), ('"wb", buffering=0)\n)', "")])
def test_a_conflict_changes_nothing(site, edit, message):
    (site / TRACKING).write_text((site / TRACKING).read_text().replace('"wb"', edit))
    before = snapshot(site)
    result = htsr("apply-patches", "--site", site, "--json", expect=1)
    assert TRACKING in result.stderr
    assert message in result.stderr
    assert "conflict" in [patch["state"] for patch in json.loads(result.stdout)["patches"]]
    assert snapshot(site) == before


def test_a_result_that_does_not_compile_changes_nothing(site):
    (site / TRACKING).write_text((site / TRACKING).read_text() + "def (\n")
    before = snapshot(site)
    with pytest.raises(HtsrError, match="would not compile"):
        apply_patches(Site(site))
    assert snapshot(site) == before


@pytest.mark.parametrize("folder", ["verl/workers/rollout/vllm_rollout", "."])
def test_a_read_only_folder_changes_nothing(site, folder):
    before = snapshot(site)
    (site / folder).chmod(0o555)
    # In a user namespace of its own, root is held to the modes like anyone else.
    as_user = [] if os.geteuid() else ["unshare", "--user"]
    assert "cannot be written to" in run([*as_user, *HTSR, "apply-patches", "--site", site], expect=1).stderr
    (site / folder).chmod(0o755)
    assert snapshot(site) == before


@pytest.mark.parametrize("renames", [1, 4])
@pytest.mark.parametrize("killed", ["apply_patches", "revert_patches"])
def test_a_kill_midway_is_recovered_from(site, killed, renames):
    before = snapshot(site)
    if killed == "revert_patches":
        apply_patches(Site(site))
    run([sys.executable, "-c", KILLED_AFTER_RENAMES, site, killed, renames], expect=-9)
    assert set(states(site).values()) <= {"needed", "applied"}
    said = []
    apply_patches(Site(site), said.append)
    assert "interrupted" in said[0]
    assert set(states(site).values()) == {"applied"}
    revert_patches(Site(site))
    assert snapshot(site) == before


def test_runs_at_once_take_turns(site):
    before, command = snapshot(site), [*HTSR, "apply-patches", "--site", site]
    with started(command) as first, started(command) as second:
        said = sorted(process.communicate(timeout=60)[1] for process in (first, second))
    assert said == ["Applied 0 patches.\n", "Applied 21 patches.\n"]
    revert_patches(Site(site))
    assert snapshot(site) == before


def test_a_file_edited_since_is_refused_by_name(site):
    apply_patches(Site(site))
    (site / TRACKING).write_text((site / TRACKING).read_text() + "# mine\n")
    edited = snapshot(site)
    assert TRACKING in htsr("revert-patches", "--site", site, expect=1).stderr
    assert snapshot(site) == edited


def test_a_reinstall_needs_the_patches_again_and_an_upgrade_is_left_alone(site):
    before = snapshot(site)
    apply_patches(Site(site))
    add_tree(site, release("verl", "0.9.1"))
    assert set(states(site).values()) == {"needed"}
    apply_patches(Site(site))
    revert_patches(Site(site))
    assert snapshot(site) == before

    apply_patches(Site(site))
    for folder in site.glob("verl*"):
        shutil.rmtree(folder)
    add_tree(site, release("verl", "0.9.0"))
    assert revert_patches(Site(site)) == []
    assert not (site / JOURNAL_FILE).exists()


def test_a_later_patch_to_the_same_file_still_reverts_to_the_original(tmp_path):
    site = add_release(tmp_path / "site", "verl", "0.6.1")
    before = snapshot(site / "verl")
    for version, applied in [("0.12.0", "verl-lora-signature"), ("0.13.0+empty", "verl-lora-import"), ("0.11.2", None)]:
        for folder in site.glob("vllm*"):
            shutil.rmtree(folder)
        add_version(site, "vllm", version)
        if applied:
            assert applied in [status.patch.id for status in apply_patches(Site(site))]
    assert states(site)["verl-lora-import"] == "conflict", "it is patched for a vLLM that has gone"
    revert_patches(Site(site))
    assert snapshot(site / "verl") == before


@pytest.mark.parametrize("link", ["path file", "finder"])
def test_an_editable_install_is_found(site, tmp_path, link):
    shutil.rmtree(next(site.glob("*.dist-info")))
    packages = tmp_path / "packages"
    (packages / "verl-0.1.dist-info").mkdir(parents=True)
    (packages / "verl-0.1.dist-info" / "METADATA").write_text("Name: verl\nVersion: 0.1\n")
    if link == "path file":
        (packages / "_verl.pth").write_text(f"{site}\n")
    else:
        origin = {"url": site.as_uri(), "dir_info": {"editable": True}}
        (packages / "verl-0.1.dist-info" / "direct_url.json").write_text(json.dumps(origin))
    assert len(apply_patches(Site(packages))) == 21
    assert '"ab"' in (site / TRACKING).read_text()


@given(st.lists(st.sampled_from(["a\n", "b\n", "xa\n", " a\n", "b\r\n"]), max_size=8))
def test_a_hunk_needs_its_whole_lines_exactly_once(lines):
    diff = Diff.parse("--- a/f.py\n+++ b/f.py\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n")
    places = [index for index in range(len(lines)) if lines[index : index + 2] == ["a\n", "b\n"]]
    result = diff.apply("".join(lines).encode())
    if len(places) == 1:
        lines[places[0] + 1] = "c\n"
        assert result == "".join(lines).encode()
        assert diff.is_in(result)
    else:
        assert result is None


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_verl_newer_than_the_registry_fails_the_check(tmp_path, options):
    site = add_version(tmp_path, "verl", "0.9.2.dev0")
    result = htsr("apply-patches", "--site", site, "--check", *options, expect=1)
    assert "verl 0.9.2.dev0 is installed, and the patches know verl only up to 0.9.1" in result.stderr
    assert not options or "needed" not in [patch["state"] for patch in json.loads(result.stdout)["patches"]]
    assert "warning: verl 0.9.2.dev0" in htsr("apply-patches", "--site", site, *options).stderr


@pytest.mark.parametrize(("version", "known"), [("0.9.1+npu", True), ("0.5.0", True), ("0.10.0", False)])
def test_which_versions_are_known(tmp_path, version, known):
    assert bool(unknown_versions(Site(add_version(tmp_path, "verl", version)))) != known


@pytest.mark.parametrize("upgraded", [False, True])
def test_a_journal_from_before_the_newer_patches_reverts(site, upgraded, monkeypatch):
    before, earlier = snapshot(site), [patch for patch in load_patches() if not patch.in_memory]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(registry.load_registry(), "patches", earlier)
        assert len(apply_patches(Site(site))) == 9
    if upgraded:
        assert len(apply_patches(Site(site))) == 12
    revert_patches(Site(site))
    assert snapshot(site) == before


def without_bodies(source, functions):
    module = ast.parse(source)
    for function in functions:
        node = module
        for name in function.split("."):
            (node,) = (each for each in node.body if getattr(each, "name", None) == name)
        node.body = []
    return ast.dump(module)


@pytest.mark.parametrize("patch", [patch for patch in load_patches() if patch.in_memory], ids=lambda patch: patch.id)
def test_a_patch_for_memory_changes_only_the_bodies_of_its_functions(patch):
    diff = load_diff(patch.diffs["==0.9.1"])
    source = (release("verl", "0.9.1") / diff.path).read_bytes()
    assert without_bodies(diff.apply(source), patch.functions) == without_bodies(source, patch.functions)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """A module with the given body in its one method, and a patch that turns `return 1` into `return 2`."""
    diff = Diff.parse("--- a/m.py\n+++ b/m.py\n@@ -1 +1 @@\n-        return 1\n+        return 2\n")
    monkeypatch.setattr(in_memory, "load_diff", lambda _: diff)
    changes = {"functions": ["Engine.value"], "fixed_by": "fixed"}
    patch = next(patch for patch in load_patches() if patch.in_memory).model_copy(update=changes)

    def load(body):
        (tmp_path / "m.py").write_text(f"class Engine:\n    def value(self):\n        {body}\n")
        spec = importlib.util.spec_from_file_location("m", tmp_path / "m.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module, [patch]

    return load


@pytest.mark.parametrize(("body", "value"), [("return 1", 2), ("return 2", 2), ("return 3  # fixed", 3)])
def test_a_patch_in_memory_reaches_a_caller_that_already_has_the_function(imported, body, value):
    module, patches = imported(body)
    bound = module.Engine().value
    in_memory.patch_module(module, patches)
    assert bound() == value


def test_a_patch_that_cannot_be_applied_in_memory_stops_with_the_remedy(imported):
    with pytest.raises(HtsrError, match=r"(?s)m\.py is not as the patch expects.*Install verl==0\.9\.1 again"):
        in_memory.patch_module(*imported("return 7"))
    module, patches = imported("return 1")
    module.Engine.value = lambda self: 1
    with pytest.raises(HtsrError, match=r"another plugin has replaced Engine\.value"):
        in_memory.patch_module(module, patches)
