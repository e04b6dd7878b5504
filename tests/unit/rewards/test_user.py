"""A user's reward file, in each form that it may have."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsr_npu import HtsrError
from htsr_npu.rewards.user import Answer, UserFunction, default_name, load_reward, split_name

ANSWERS = [Answer("yes", "yes", "mine", {"row": 1}, 2), Answer("no way", "yes", "mine", {"row": 2}, 3)]
MATCH = "{'overall': each['response'] == each['ground_truth']}"


@pytest.fixture
def saved(tmp_path):
    def save(source):
        (tmp_path / "math.py").write_text(source)
        return tmp_path / "math.py"

    return save


@pytest.mark.parametrize(
    "source",
    [
        "def compute_score(data_source, solution_str, ground_truth, extra_info): return solution_str == ground_truth",
        "def compute_score(ground_truth, solution_str): return {'score': solution_str == ground_truth, 'pred': '7'}",
        "def compute_score(*, extra_info=None, fast=True): return extra_info['row'] % 2",
        "def compute_score(**given): return given['solution_str'] == given['ground_truth']",
        "async def compute_score(solution_str, **_): return solution_str == 'yes'",
        f"def compute_score(inputs): return [{MATCH} for each in inputs]",
        f"def main(inputs): return [{MATCH} for each in inputs]",
        f"async def main(inputs, **_): return [{MATCH} for each in inputs]",
        f"REWARD_TYPE = 'sequential'\ndef compute_score(each): return {MATCH}",
        "def main(inputs): return [{'overall': 3 - each['response_length']} for each in inputs]",
        "def main(): raise SystemExit\ndef compute_score(solution_str): return solution_str == 'yes'",
    ],
)
def test_every_form_gives_the_same_scores(source, saved):
    reward = load_reward(path := saved(source))
    assert reward.score(ANSWERS) == [{"score": 1.0}, {"score": 0.0}]
    assert reward.score([]) == []
    assert default_name(path) == reward.function.__name__


@pytest.mark.parametrize(
    "source",
    [
        "def f(weight, solution_str): return weight",
        "def f(inputs, weight=0.1): return [{'overall': weight}] * len(inputs)",
    ],
)
def test_keyword_arguments_are_passed_on(source, saved):
    assert load_reward(saved(source), "f", {"weight": 0.5}).score(ANSWERS) == [{"score": 0.5}] * 2


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from no_such_grader.x import y", "No module named 'no_such_grader'.*pip install"),
        ("def grade(solution_str): ...", "no function compute_score or main. Its functions are: grade"),
        ("def compute_score(predict, ground_truth): ...", "missing a required argument: 'ground_truth'"),
        ("def compute_score(inputs, limit): ...", "'limit'.*reward_kwargs"),
        ("REWARD_TYPE = 'batched'\ndef main(inputs): ...", "REWARD_TYPE to 'batched'"),
        ("def compute_score(response): return 'yes' in response", "given a list of 2, and returned False"),
        ("def main(inputs): return [{'overall': 1}]", "given a list of 2"),
        ("def main(inputs): return {'overall': 1, 'format': 1}", "given a list of 2"),
        ("def main(inputs): return [{'accuracy': 1}] * 2", "holds no score"),
        ("def compute_score(solution_str): return '1'", "holds no score"),
        ("def compute_score(solution_str): return float('nan')", "not finite"),
        ("def compute_score(solution_str):\n    return 1 / 0", "ZeroDivisionError in line 2"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(source, message, saved):
    with pytest.raises(HtsrError, match=message):
        load_reward(saved(source)).score(ANSWERS)


@given(st.floats(-1e6, 1e6, width=32), st.sampled_from([float, np.float32, np.float64, np.array]), st.text())
def test_parts_are_plain_floats_and_text_is_no_part(number, kind, text):
    result = {"score": kind(number), "acc": np.bool_(number > 0), "pred": text, "absent": None, "odd": np.nan}
    (parts,) = UserFunction("f.py:f", lambda: result, "verl", (), {}).score(ANSWERS[:1])
    assert parts == {"score": number, "acc": float(number > 0)}
    assert {type(each) for each in parts.values()} == {float}


@pytest.mark.parametrize(("text", "file", "name"), [("a/f.py:g", "a/f.py", "g"), ("1:30/f.py", "1:30/f.py", None)])
def test_a_colon_names_the_function_unless_it_is_in_the_path(text, file, name):
    path, found = split_name(text)
    assert (str(path), found) == (file, name)
