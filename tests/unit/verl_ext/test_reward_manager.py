"""A run's reward as verl loads and calls it, which is never in a main thread."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from verl import DataProto
from verl.experimental.reward_loop.reward_manager.dapo import DAPORewardManager
from verl.trainer.ppo.reward import get_custom_reward_fn

from htsr_npu import HtsrError
from htsr_npu.models.tiny import tiny_tokenizer
from htsr_npu.verl_ext.task.reward_manager import WeightedRewards

OURS = "pkg://htsr_npu.rewards"
OVERLONG = {"enable": True, "len": 4, "penalty_factor": 0.5, "log": True}


class Characters:
    """A token for each character."""

    def encode(self, text):
        return list(map(ord, text))

    def decode(self, ids, **_):
        return "".join(map(chr, ids))


def scored(path, answers, truth="1", source="mine", manager=WeightedRewards, tokenizer=None, htsr=None, **reward):
    named = {"path": str(path), "name": "compute_score", "reward_kwargs": reward.pop("kwargs", {})}
    reward |= {"custom_reward_function": named, "reward_model": {"model_path": None}}
    config, tokenizer = OmegaConf.create({"htsr": htsr or {}, "reward": reward}), tokenizer or Characters()

    def row(answer):
        ids = tokenizer.encode(answer)
        columns = {"data_source": source, "reward_model": {"ground_truth": truth}, "extra_info": {}}
        return DataProto.from_dict(
            {"responses": torch.tensor([[*ids, 0]]), "attention_mask": torch.tensor([[1] * (2 + len(ids)) + [0]])},
            {name: np.array([value], dtype=object) for name, value in columns.items()},
        )

    async def score():
        rewards = manager(config, tokenizer, get_custom_reward_fn(config))
        return await asyncio.gather(*(rewards.run_single(row(each)) for each in answers))

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, score()).result()


def scores(*arguments, **options):
    return [each["reward_score"] for each in scored(*arguments, **options)]


@pytest.fixture
def saved(tmp_path):
    def save(source):
        (tmp_path / "reward.py").write_text(source)
        return tmp_path / "reward.py"

    return save


def test_the_reported_batch_reward_scores_each_answer(test_data):
    path = test_data / "more-reported/training/reward_other_form.py"
    assert scores(path, ["a fault", "normal"] * 9) == [1, 0] * 9


def test_a_sequential_reward_gets_its_keywords_and_the_length_in_tokens_with_the_end_token(saved):
    source = "REWARD_TYPE = 'sequential'\ndef compute_score(each, scale):\n"
    source += "    return {'overall': scale * each['response_length'], 'characters': len(each['response'])}"
    tokenizer = tiny_tokenizer()
    answer = "a fault" + tokenizer.eos_token
    (result,) = scored(saved(source), [answer], tokenizer=tokenizer, kwargs={"scale": 2})
    assert result["reward_extra_info"] == {"score": 2 * len(tokenizer.encode(answer)), "characters": 7}


def test_math_verify_can_time_itself_out(saved):
    source = """from math_verify import parse, verify
def compute_score(solution_str, ground_truth):
    try:
        return verify(parse(ground_truth), parse(solution_str))
    except Exception:
        return 0"""
    assert scores(saved(source), [r"$\frac{\sqrt{12}}{4}$", "$2$"], truth=r"$\frac{\sqrt{3}}{2}$") == [1, 0]


def test_a_reward_may_start_processes_of_its_own(saved):
    source = """import multiprocessing
def grade(text):
    return len(text)
def compute_score(solution_str):
    with multiprocessing.Pool(1) as pool:
        return pool.apply_async(grade, [solution_str]).get(20)"""
    assert scores(saved(source), ["abc"]) == [3]


def test_a_reward_that_depends_on_its_batch_is_refused_and_a_noisy_one_is_not(saved):
    source = "def compute_score(inputs):\n    longest = max(each['response_length'] for each in inputs)\n"
    source += "    return [{'overall': each['response_length'] / longest} for each in inputs]"
    answers = ["a" * length for length in range(1, 17)]
    with pytest.raises(HtsrError, match="differently alone than among others"):
        scores(saved(source), answers)
    noisy = "import random\ndef compute_score(inputs): return [{'overall': random.random()} for _ in inputs]"
    assert len(set(scores(saved(noisy), answers))) == 16


def test_parts_are_floats_under_names_that_verl_leaves_alone(saved):
    source = "import torch\nasync def compute_score(solution_str):\n"
    source += "    return {'score': torch.tensor([0.5]), 'acc': torch.tensor(True), 'reward': 3, 'row': torch.ones(2)}"
    (result,) = scored(saved(source), ["a"])
    assert result["reward_extra_info"] == {"score": 0.5, "acc": 1, "own_reward": 3}
    assert {type(each) for each in result["reward_extra_info"].values()} == {float}


def test_a_task_of_weight_0_is_not_asked(saved):
    mine = {"path": str(saved("async def compute_score(solution_str): return {'score': 2, 'acc': 1}")), "weight": 0.25}
    with pytest.raises(HtsrError, match="data_source is 'mine'"):
        scores(OURS, ["a"], htsr={"rewards": {"mine": mine}})
    (result,) = scored(OURS, ["a"], htsr={"task_weight": 0, "rewards": {"mine": mine}})
    assert result["reward_extra_info"] == {"score": 0.5, "mine": 2, "mine_acc": 1}


def test_an_exception_in_a_reward_leaves_the_run_its_restarts(saved):
    with pytest.raises(RuntimeError, match="raised ConnectionError in line 1"):
        scores(saved("def compute_score(solution_str): raise ConnectionError"), ["a"])


@pytest.mark.parametrize("enable", [True, False])
def test_the_overlong_penalty_is_that_of_verls_dapo_manager(enable):
    settings = {"max_resp_len": 8, "overlong_buffer_cfg": OVERLONG | {"enable": enable}}
    answers = ["1".rjust(length) for length in range(1, 9)]
    ours, verls = (
        scored(OURS, answers, source="gsm8k", manager=manager, reward_kwargs=settings)
        for manager in (WeightedRewards, DAPORewardManager)
    )
    assert ours[-1]["reward_score"] == (0.5 if enable else 1)
    for one, other in zip(ours, verls, strict=True):
        expected = {name: float(value) for name, value in other["reward_extra_info"].items()}
        assert one["reward_score"] == float(other["reward_score"])
        assert one["reward_extra_info"] == expected | {"score": one["reward_score"]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"overlong_buffer_cfg": OVERLONG}, r"\+reward.reward_kwargs.max_resp_len="),
        ({"overlong_buffer_cfg": OVERLONG, "max_resp_len": 3}, "at most max_resp_len"),
        ({"overlong_buffer_cfg": OVERLONG | {"len": 0}, "max_resp_len": 3}, "overlong_buffer_cfg.len"),
    ],
)
def test_an_incomplete_overlong_penalty_is_refused(settings, message):
    with pytest.raises(HtsrError, match=message):
        scores(OURS, [], reward_kwargs=settings)
