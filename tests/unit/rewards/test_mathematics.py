"""The reward for answers in mathematics, with the real math-verify."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from htsr_npu import HtsrError, compute_score, import_data

HALF_ROOT = r"\frac{\sqrt{3}}{2}"


@pytest.mark.parametrize(
    ("truth", "answer", "score"),
    [
        (HALF_ROOT, r"It is \boxed{\sqrt{3}/2}.", 1),
        (HALF_ROOT, r"\boxed{\frac{\sqrt{2}}{2}}", 0),
        (rf"By symmetry, $\boxed{{{HALF_ROOT}}}$.", r"\boxed{1}, no: \boxed{\sqrt{3/4}}", 1),
        ("$x^2+2x+1$", r"\boxed{(x+1)^2}", 1),
        (r"\{1,2\}", r"\boxed{\{2,1\}}", 1),
        ("(1,2)", r"\boxed{(2,1)}", 0),
        (r"\frac{1}{10}", r"\boxed{0.1}", 1),
        ("0.0000001", r"\boxed{0.0000002}", 0),
        (r"\text{stop}", r"\boxed{Stop}", 1),
        ("stop", r"\boxed{pots}", 0),
        ("2", r"\boxed{1, 2}", 0),
        ("2", r"\boxed{\fbox{2} 3}", 0),
        ("2", r"\boxed{2} or \boxed{3}", 0),
        ("2", r"\boxed{2", 0),
        ("2", "2", 0),
    ],
)
def test_an_answer_is_scored_by_its_value(truth, answer, score):
    assert compute_score("math", answer, truth)["score"] == score


@settings(max_examples=25)
@given(st.integers(1, 99), st.integers(2, 99), st.integers(2, 9))
def test_a_fraction_equals_its_multiples_and_not_its_neighbour(top, bottom, factor):
    answers = [rf"\boxed{{{each}/{bottom * factor}}}" for each in (top * factor, top * factor + 1)]
    assert [compute_score("math", each, rf"\frac{{{top}}}{{{bottom}}}")["score"] for each in answers] == [1, 0]


@settings(max_examples=40)
@given(st.lists(st.sampled_from([r"\boxed{", r"\frac", "{", "}", "\\", "$", "^", "x", "7", "\n", "\ud800", "\0"])))
def test_no_answer_raises(pieces):
    assert compute_score("math", rf"\boxed{{{''.join(pieces)}}}", HALF_ROOT)["score"] == 0


@pytest.mark.slow
def test_an_endless_comparison_in_a_thread_scores_0_and_the_next_is_right():
    answers = [r"\boxed{9^{9^{9^{9}}}}", r"\boxed{\sqrt{4}}"]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda each: compute_score("math", each, "2")["score"], answers)) == [0, 1]


def test_without_math_verify_an_import_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    (tmp_path / "a.json").write_text(json.dumps([{"problem": f"{n}?", "answer": HALF_ROOT} for n in range(3)]))
    with pytest.raises(HtsrError, match="pip install math-verify"):
        import_data(tmp_path / "a.json", tmp_path / "out")
    assert not (tmp_path / "out").exists()
