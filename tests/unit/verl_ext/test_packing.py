"""Who shares what: ranks, micro-batches, attention, and the passes that can be left out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import dry_run, run, script
from htsr_npu.config.compose import compose_config
from htsr_npu.verl_ext.group_engine.micro_batches import BatchRow, by_group, deal, plan, stretch, tokens

GROUPS = st.lists(st.tuples(st.integers(0, 60), st.lists(st.integers(1, 40), min_size=1, max_size=8)), min_size=1)


def rows_of(groups):
    answers = [(group, prompt, answer) for group, (prompt, lengths) in enumerate(groups) for answer in lengths]
    return [BatchRow(index, *answer) for index, answer in enumerate(answers)]


@given(GROUPS, st.integers(1, 400))
def test_a_plan_keeps_the_budget_and_splits_only_groups_that_exceed_it(groups, budget):
    rows = rows_of(groups)
    batches = plan(rows, budget)
    assert sorted(row.index for batch in batches for row in batch) == list(range(len(rows)))
    assert all(tokens(batch) <= budget or len(batch) == 1 for batch in batches)
    assert all(batch == [row for group in by_group(batch) for row in group] for batch in batches)
    for group in by_group(rows):
        assert tokens(group) > budget or any(set(group) <= set(batch) for batch in batches)


@given(GROUPS, st.data())
def test_a_rank_can_run_as_many_micro_batches_as_any_other(groups, data):
    rows = rows_of(groups)
    needed = rows[: data.draw(st.integers(0, len(rows)))]
    batches = plan(needed, 200)
    count = data.draw(st.integers(max(1, len(batches)), len(rows)))
    stretched = stretch(batches, count, rows[len(needed) :])
    taken = [row for batch in stretched for row in batch]
    assert len(stretched) == count
    assert all(stretched)
    assert len(taken) == len(set(taken))
    assert set(needed) <= set(taken)


def test_ranks_get_like_costs_in_each_mini_batch():
    costs = [9, 8, 2, 1, 70, 30, 60, 40]
    order = deal(costs, ranks=2, mini_batch=4)
    assert sorted(order) == list(range(8))
    assert [costs[a] + costs[b] for a, b in zip(order[::2], order[1::2], strict=True)] == [10, 100, 10, 100]


@pytest.mark.parametrize("prompt", [0, 2, 12])
def test_an_answer_sees_its_prompt_and_its_own_past_and_nothing_else(prompt, tiny_model):
    import torch

    from htsr_npu.models.loading import load_model
    from htsr_npu.verl_ext.group_engine.attention import GroupLayout, group_attention

    model, cpu = load_model(tiny_model, torch.float32), torch.device("cpu")
    layout = [(prompt, [3, 5, 1]), (4, [2, 2])]
    # Each token's group, and its answer or -1 for the prompt.
    owners = [
        (g, a) for g, (p, lengths) in enumerate(layout) for a, n in enumerate([p, *lengths], -1) for _ in range(n)
    ]
    embeddings = torch.randn(1, len(owners), 64, requires_grad=True)
    with group_attention(model):
        groups = [GroupLayout(p, lengths, cpu) for p, lengths in layout]
        hidden = model.get_decoder()(inputs_embeds=embeddings, groups=groups, use_cache=False).last_hidden_state
    for at, (group, answer) in enumerate(owners):
        (slope,) = torch.autograd.grad(hidden[0, at, 0], embeddings, retain_graph=True)
        allowed = [other <= at and g == group and a in (-1, answer) for other, (g, a) in enumerate(owners)]
        assert slope[0].any(-1).tolist() == allowed


@pytest.mark.parametrize(
    ("overrides", "old_pass_goes", "flat_rows_go"),
    [
        ("", True, False),
        ("A.ppo_epochs=2", False, False),
        ("A.ppo_mini_batch_size=1", False, False),
        ("algorithm.use_kl_in_reward=True", False, False),
        ("algorithm.rollout_correction.rollout_is=token", False, False),
        ("algorithm.adv_estimator=optimal_token_baseline", False, False),
        ("A.use_kl_loss=False", True, True),
        ("A.kl_loss_coef=0", True, True),
        ("A.use_kl_loss=False A.entropy_coeff=0.01", True, False),
        ("A.use_kl_loss=False A.policy_loss.loss_mode=kl_cov", True, False),
    ],
)
def test_work_is_left_out_only_where_the_loss_stays_the_same(overrides, old_pass_goes, flat_rows_go):
    from htsr_npu.verl_ext.group_engine.on_policy import flat_rows_add_nothing, old_pass_is_redundant

    config = compose_config(
        "ppo_trainer", dry_run("grpo_cpu", *overrides.replace("A.", "actor_rollout_ref.actor.").split())
    )
    assert (old_pass_is_redundant(config), flat_rows_add_nothing(config)) == (old_pass_goes, flat_rows_go)


def test_the_switch_reaches_the_workers_and_a_wrong_word_is_refused():
    forwarded = [line for line in dry_run("grpo_a3", HTSR_GROUP_ENGINE="Off") if "HTSR_GROUP_ENGINE" in line]
    assert [line.partition("=")[2].strip("'\"") for line in forwarded] == ["0"]
    assert "Set it to 1" in run(script("grpo_a3"), DRY_RUN=1, HTSR_GROUP_ENGINE="maybe", expect=2).stderr
