"""A run that cannot learn is told from one that has solved its task, by its metrics alone."""

import pytest
from omegaconf import OmegaConf

from htsr_npu.training.supervisor.dead_end import FlatSteps


def step(mean, lowest=None, highest=None, spread=0.0, distinct=5, bettered=None):
    extremes = {"min": mean if lowest is None else lowest, "max": mean if highest is None else highest, "mean": mean}
    scores = {f"critic/score/{name}": value for name, value in extremes.items()}
    scores["reward/groups_with_better_answer"] = spread if bettered is None else bettered
    return scores | {"reward/groups_with_spread": spread, "response/distinct": distinct}


LEARNING = [step(0.5, 0, 1, spread=0.8)] * 2


def follow(steps, total=100, batch=8, estimator="grpo", earlier=(), **ours):
    """The step at which the run stops and the failure, and the warnings before it."""
    settings = {"data": {"train_batch_size": batch}, "algorithm": {"adv_estimator": estimator}, "htsr": ours}
    settings = OmegaConf.create(settings | {"actor_rollout_ref": {"rollout": {"n": 8}}})
    flat, warnings = FlatSteps(settings, total, earlier, "THE WARM START"), []
    for number, data in enumerate(steps, len(earlier) + 1):
        flat.note(data)
        if failure := flat.failure(number):
            return number, failure, warnings
        warnings += filter(None, [flat.warning(number)])
    return None, None, warnings


@pytest.mark.parametrize("reward", [0, -1, 0.1])
def test_a_model_that_never_scores_is_sent_to_the_warm_start(reward):
    number, failure, warnings = follow([step(reward)] * 50)
    assert (number, failure.kind) == (10, "no-valid-answer")
    assert "THE WARM START" in failure.remedy
    assert [each.kind for each in warnings] == ["no-valid-answer"] * 2


@pytest.mark.parametrize(
    "flat",
    [step(0.5, 0, 1), step(0), step(0.93, 0, 1, distinct=1), step(0.49, 0, 1, spread=0.25, bettered=0)],
    ids=["to chance", "to nonsense", "to the commonest answer", "with stray answers"],
)
def test_a_collapse_is_sent_to_a_lower_rate(flat):
    number, failure, _ = follow(LEARNING + [flat] * 50)
    assert (number, failure.kind) == (12, "collapsed")
    assert "optim.lr" in failure.remedy
    assert "WARM" not in failure.remedy


@pytest.mark.parametrize(
    "steps",
    [
        [step(1)] * 100,
        LEARNING + [step(1, distinct=1)] * 98,
        LEARNING + [step(1), step(0.875, 0, 1)] * 49,
        [step(3, 0, 10, spread=1)] + [step(10)] * 99,
        [step(0.2, 0, 0.5, spread=1)] + [step(0.5)] * 99,
        [step(-3, -9, 0, spread=1)] + [step(0)] * 99,
        [step(1, distinct=1), step(1, distinct=1), step(0.99, 0, 1, spread=0.1, distinct=2, bettered=0)] * 33,
        [step(0.2, 0, 0.5, spread=1)] + [step(0.49, 0, 0.5, spread=0.1, bettered=0)] * 99,
    ],
    ids=[
        "from the start",
        "with one answer",
        "but for a few",
        "out of 10",
        "out of a half",
        "with no error left",
        "with one answer and strays",
        "out of a half with strays",
    ],
)
def test_a_solved_task_is_no_failure(steps):
    number, _, warnings = follow(steps)
    assert number is None
    assert {each.kind for each in warnings} == {None}


def test_chance_does_not_stop_a_run_with_small_batches():
    rare = [step(0)] * 20 + [step(0.1, 0, 1, spread=0.5)]
    assert follow(rare * 4, batch=2)[0] is None
    assert follow([step(0)] * 50, batch=2)[0] == 32


@pytest.mark.parametrize(("total", "stop"), [(2, None), (5, 5), (12, 12)])
def test_a_run_that_ends_without_ever_learning_fails_unless_it_is_a_smoke_test(total, stop):
    assert follow([step(0)] * total, total, batch=2)[0] == stop


def test_a_critic_learns_from_flat_groups_but_not_from_one_reward():
    assert follow([step(0.5, 0, 1)] * 50, estimator="gae")[0] is None
    assert follow([step(0)] * 50, estimator="gae")[0] == 10


def test_a_resumed_run_remembers_that_it_once_learned_and_gets_a_new_chance():
    number, failure, _ = follow([step(0)] * 50, earlier=LEARNING + [step(0)] * 10)
    assert (number, failure.kind) == (22, "collapsed")


def test_a_policy_that_is_still_growing_surer_of_right_answers_goes_on():
    assert follow([step(0.7, 0, 1, spread=0.9, bettered=0)] * 50)[0] is None


def test_the_stop_can_be_turned_off():
    assert follow([step(0)] * 100, max_flat_steps=None)[0] is None
