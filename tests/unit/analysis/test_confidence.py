"""A window's probability of a fault, from the tokens of its answer."""

from math import log

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsr_npu.analysis.confidence import fault_probability
from htsr_npu.data.explain import wordings
from htsr_npu.task.claim import OPEN

CLAIM = f'{OPEN}{{"verdict":'


def sure(token):
    return token, {token: 0.0}


def one_of(token, chances):
    return token, {each: log(chance) for each, chance in chances.items()}


def test_the_verdicts_token_may_hold_the_quotation_mark_and_be_spelled_in_parts():
    tokens = [sure(CLAIM), one_of(' "norm', {' "norm': 0.5, ' "normal': 0.1, ' "f': 0.2, " 1": 0.1}), sure('al"}')]
    assert fault_probability(tokens, "normal") == pytest.approx(0.2 / 0.8)


def test_a_model_that_decides_with_its_first_word():
    abnormal, normal = (wordings("en")[key].split()[0] for key in ("abnormal", "normal"))
    opening = one_of(f" {abnormal}", {f" {abnormal}": 0.6, f" {normal}": 0.2, " Banana": 0.2})
    tokens = [opening, sure(f'{CLAIM} "'), one_of("fault", {"fault": 0.99, "normal": 0.01})]
    assert fault_probability(tokens, "fault") == pytest.approx(0.75 * 0.99)


def test_the_word_fault_in_the_prose_is_not_the_verdict():
    tokens = [sure('My "verdict": "'), one_of("fault", {"fault": 0.9, "normal": 0.1}), sure(f'". {CLAIM} "')]
    assert fault_probability([*tokens, one_of("normal", {"normal": 0.7, "fault": 0.3})], "normal") == pytest.approx(0.3)


WORDS = st.sampled_from([CLAIM, ' "', '"', "fault", "normal", " ", "", '"fault', "x"])


@given(st.lists(st.tuples(WORDS, st.dictionaries(WORDS, st.floats(-1e4, 1), max_size=5))), st.booleans())
def test_any_tokens_give_a_probability_or_none(tokens, is_fault):
    found = fault_probability(tokens, "fault" if is_fault else "normal")
    assert found is None or 0 <= found <= 1
