"""The cost of a false alarm, from the run's reward through verl's advantages to a gradient."""

import asyncio
import json

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage

from htsr_npu.rewards import compute_score
from htsr_npu.verl_ext.task.reward_manager import WeightedRewards

VERDICTS = ("normal", "fault")


def pull_towards_alarms(cost, divides_by_spread):
    """The gradient of a policy's log-odds of `fault`, on a normal and a faulty series that it cannot tell apart."""
    config = OmegaConf.create({"htsr": {"false_alarm_cost": cost}, "reward": {"reward_model": {"model_path": None}}})
    manager = WeightedRewards(config, None, compute_score)
    samples = [(true, said) for true in VERDICTS for said in VERDICTS * 2]

    def reward(true, said):
        truth = json.dumps({"level": "L2", "length": 100, "verdict": true})
        answer = f'<answer>{{"verdict": "{said}"}}</answer>'
        return asyncio.run(manager.compute_score(answer, {}, data_source="htsr", ground_truth=truth))["score"]

    rewards = torch.tensor([[reward(*each)] for each in samples])
    groups = np.array([true for true, _ in samples])
    advantages, _ = compute_grpo_outcome_advantage(
        rewards, torch.ones_like(rewards), groups, norm_adv_by_std_in_grpo=divides_by_spread
    )
    log_odds = torch.zeros((), requires_grad=True)
    signs = torch.tensor([[1.0 if said == "fault" else -1.0] for _, said in samples])
    (advantages * torch.nn.functional.logsigmoid(signs * log_odds)).mean().backward()
    return float(log_odds.grad)


def test_the_cost_changes_the_gradient_unless_the_spread_cancels_it():
    assert pull_towards_alarms(1, False) == pytest.approx(0, abs=1e-6)
    assert pull_towards_alarms(3, False) == pytest.approx(-2 * 0.98 / 8)
    assert pull_towards_alarms(0.5, False) == pytest.approx(0.5 * 0.98 / 8)
    assert pull_towards_alarms(3, True) == pytest.approx(0, abs=1e-5)
