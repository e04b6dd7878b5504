"""In verl_ext, only the adapter and the plugin may have `Any` in a signature."""

import ast

from harness import ROOT

FOLDER = ROOT / "htsr_npu" / "verl_ext"
ALLOWED = {FOLDER / "plugin.py", FOLDER / "trainer" / "adapter.py"}


def mentions_any(node):
    """Also as `typing.Any`, or inside quotes."""
    words = "".join(each if each.isalnum() or each == "_" else " " for each in ast.unparse(node))
    return "Any" in words.split()


def uses_of_any(source):
    """The lines with it in a signature, or in an alias that a signature could use."""
    module = ast.parse(source)
    suspects = [node.value for node in module.body if isinstance(node, ast.Assign | ast.AnnAssign) and node.value]
    suspects += [getattr(node, "returns", None) for node in ast.walk(module)]
    suspects += [node.annotation for node in ast.walk(module) if isinstance(node, ast.arg)]
    return sorted({node.lineno for node in suspects if node and mentions_any(node)})


def test_no_other_signature_has_any():
    files = sorted(set(FOLDER.rglob("*.py")) - ALLOWED)
    assert [f"{file.relative_to(ROOT)}:{line}" for file in files for line in uses_of_any(file.read_text())] == []


def test_it_is_found_however_it_is_written():
    lines = ["def a(*x: Any): ...", "async def b() -> 'list[typing.Any]': ...", "C = Callable[..., Any]", "d: Any = 1"]
    assert uses_of_any("\n".join(lines)) == [1, 2, 3]
