"""Each recipe through the real main_ppo."""

import json
from collections import defaultdict

import numpy as np
import pytest
import torch
import transformers as hf

from harness import LEARNING, LEARNING_APART, UNVALIDATED, changed_weights, htsr, steps_of, train, train_to_baseline
from htsr_npu.models.merge_weights import read_adapter
from htsr_npu.models.tiny import build_tiny_model
from services import command
from toys import END, text_data, word_model

pytestmark = pytest.mark.launch
ACTOR = "actor_rollout_ref.actor"
RECORDER = """
import json
def compute_score(solution_str, extra_info, **_):
    with open({path!r}, "a") as file:
        print(json.dumps([solution_str, extra_info.get("thinking_depth")]), file=file)
    return len(solution_str) % 2
"""


def dumped(folder, step):
    return [json.loads(line) for line in (folder / "dump" / f"{step}.jsonl").read_bytes().splitlines()]


def recorded_reward(tmp_path, weight):
    """Overrides that add a reward, and what it has been shown."""
    (tmp_path / "my reward.py").write_text(RECORDER.format(path=str(tmp_path / "seen")))
    overrides = [f"htsr.rewards.mine.path='{tmp_path}/my reward.py'", f"htsr.rewards.mine.weight={weight}"]
    return overrides, lambda: [json.loads(line) for line in (tmp_path / "seen").read_bytes().splitlines()]


@pytest.mark.slow
def test_a_zoomed_plot_reaches_the_model_and_is_neither_learned_nor_scored(tmp_path):
    # Whole calls as tokens, many times over, so that a random model writes them.
    zoom = '<tool_call>{{"name": "zoom", "arguments": {{"start": {}, "end": 150}}}}</tool_call>'
    calls = [*map(zoom.format, range(100)), *(f"<tool_call>{n}</tool_call>" for n in range(50))]
    build_tiny_model(model := tmp_path / "model", more_tokens=calls)
    plots = ["--series", 6, "--machine", "pump", "--channel", "pressure", "--channel", "flow_rate", "--plot-size", 128]
    command("data", "simulate", "--out", tmp_path / "data", *plots, "--level", "L2", "--language", "en")
    reward, seen = recorded_reward(tmp_path, 0.5)
    sizes = ["htsr.turn_tokens=1", "trainer.total_training_steps=2", f"{ACTOR}.optim.lr=5e-3", "data.val_max_samples=2"]
    dump = f"trainer.rollout_data_dir={tmp_path}/dump"
    train(*sizes, *reward, dump, RECIPE="tools", DATA_DIR=tmp_path / "data", MODEL_PATH=model, RUN_DIR=tmp_path / "run")

    steps, rows = steps_of(tmp_path / "run"), dumped(tmp_path, 1) + dumped(tmp_path, 2)
    assert '"name": "zoom"' in rows[0]["input"]
    assert any(" to 150.\n</tool_response>" in row["output"] for row in rows)
    assert any("Error: " in row["output"] for row in rows)
    assert steps[-1]["actor/plots_from_rollout"] > 4, "the sampler's tower saw more than the four questions' plots"
    assert max(step["training/rollout_probs_diff_max"] for step in steps) < 1e-3, "and the trainer saw the same"
    assert (steps[0]["training/num_turns/max"], steps[0]["actor/grad_norm"] > 0) in [(4, True), (6, True)]
    # Masked tokens have no log-probability of the sampler's, so the two would differ if any were learned.
    assert steps[0]["response_length/max"] > 50
    assert seen()
    assert not any("tool_response" in answer for answer, _ in seen())
    card = json.loads((tmp_path / "run" / "htsr.json").read_text())
    assert (card["tools"], card["turns"]) == (["zoom", "analyze_interval"], 3)


@pytest.mark.slow
def test_text_with_retrieval_a_depth_and_a_reward_of_ones_own(tmp_path):
    search = '<tool_call>{"name":"query_rag","arguments":{"query":"gland"}}</tool_call>'
    model = word_model(tmp_path / "model", [search, "<answer>seal</answer>", "S-17.", "explanation."])
    data = text_data(
        tmp_path / "data", [{"question": f"What drips {n}?", "golden_answers": ["Seal"]} for n in range(10)]
    )
    (tmp_path / "manual.md").write_text("A dripping gland needs part S-17. Nothing else will do.")
    reward, seen = recorded_reward(tmp_path, 10)
    settings = ["htsr.documents=manual.md", "htsr.thinking_depth=0", "htsr.turn_tokens=1", "data.train_batch_size=4"]
    settings += ["trainer.total_training_steps=1", f"trainer.rollout_data_dir={tmp_path}/dump", *UNVALIDATED]
    train(*settings, *reward, RECIPE="text,tools", DATA_DIR=data, MODEL_PATH=model, RUN_DIR="run", cwd=tmp_path)

    rows, (step,) = dumped(tmp_path, 1), steps_of(tmp_path / "run")
    assert all("explanation." in row["input"] for row in rows), "the instruction of depth 0"
    searched = [row["output"].split() for row in rows if row["output"].startswith(search)]
    assert searched
    assert all("S-17." in words[1:-1] for words in searched), "the passage lies between two of the model's turns"
    assert step["training/rollout_probs_diff_max"] < 1e-3
    assert {depth for _, depth in seen()} == {0}
    expected = [(answer == "<answer>seal</answer>") + 10 * (len(answer) % 2) for answer, _ in seen()]
    assert sorted(row["score"] for row in rows) == sorted(expected)
    assert {0, 11} <= set(expected)


@pytest.mark.slow
def test_a_separate_rollout_gets_the_adapter_also_after_a_resume(tiny_model, verdict_task, tmp_path):
    variables = {"RECIPE": "separate", "DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path}
    train(*LEARNING_APART, *UNVALIDATED, **variables)
    steps = steps_of(tmp_path)
    rewards = [step["critic/score/mean"] for step in steps]
    assert np.mean(rewards[-3:]) > np.mean(rewards[:3]) + 0.2, "only new weights can make the rollout answer better"
    assert max(step["training/off_policy/trajectory_staleness/max"] for step in steps) <= 2
    assert "CheckpointEngineWorker" in (tmp_path / "train.log").read_text()

    said = train(*LEARNING, *UNVALIDATED, "trainer.total_training_steps=33", **variables).stderr
    assert "resuming after step 30" in said
    later = [step["critic/score/mean"] for step in steps_of(tmp_path)[30:]]
    assert len(later) == 3
    assert min(later) > np.mean(rewards[:3]) + 0.2


def test_ppo_with_a_reward_model(tiny_model, verdict_task, tmp_path):
    judge = word_model(tmp_path / "judge", ["Is"], hf.AutoModelForSequenceClassification, num_labels=1)
    settings = [f"reward.reward_model.model_path={judge}", "htsr.reward_model_weight=0.25", "htsr.task_weight=0"]
    settings += ["data.max_response_length=2", "data.train_batch_size=4", "critic.optim.lr=5e-3"]
    settings += ["trainer.total_training_steps=8", f"trainer.rollout_data_dir={tmp_path}/dump", *UNVALIDATED]
    train_to_baseline(
        "ppo", *settings, RECIPE="ppo", DATA_DIR=verdict_task, MODEL_PATH=tiny_model, RUN_DIR=tmp_path / "run"
    )

    steps, rows = steps_of(tmp_path / "run"), dumped(tmp_path, 1)
    model, tokenizer = (
        hf.AutoModelForSequenceClassification.from_pretrained(judge),
        hf.AutoTokenizer.from_pretrained(judge),
    )
    texts = [f"Is it well {row['output']}" for row in rows]
    scores = [0.25 * model(**tokenizer(text, return_tensors="pt")).logits.item() for text in texts]
    assert [row["score"] for row in rows] == pytest.approx(scores, abs=1e-4)
    # The critic starts at 0, so the first returns are those scores.
    assert (steps[0]["critic/returns/min"], steps[0]["critic/returns/max"]) == pytest.approx(
        (min(scores), max(scores)), abs=1e-3
    )
    assert steps[0]["critic/advantages/max"] > 0 < steps[0]["actor/grad_norm"]
    for step in steps:
        assert step["critic/values/mean"] == pytest.approx(step["critic/vpred_mean"], abs=1e-4), "with its adapter"
    losses = [step["critic/vf_loss"] for step in steps]
    assert np.mean(losses[-3:]) < 0.5 * losses[0]
    saved = torch.load(tmp_path / "run/checkpoints/global_step_8/critic/model_world_size_1_rank_0.pt")
    (head,) = (weight for name, weight in saved.items() if "lora_" not in name)
    assert head._local_tensor.abs().min() > 0


def test_the_dpo_gradient_is_autograds_on_the_textbook_loss(tmp_path):
    import peft

    model = word_model(tmp_path / "model", ["1", "2", "3"])
    data = text_data(tmp_path / "data", [{"question": f"{'2 ' * n}3", "answer": 1} for n in range(1, 11)])
    settings = ["data.max_response_length=3", "data.train_batch_size=4", "htsr.dpo_beta=0.7", f"{ACTOR}.optim.lr=1e-2"]
    settings += [f"{ACTOR}.optim.clip_grad=1e9", "trainer.total_training_steps=2", "trainer.save_freq=1", *UNVALIDATED]
    # No ties, which would leave the choice of pairs open.
    (tmp_path / "r.py").write_text(
        "import zlib\ndef compute_score(solution_str, **_): return zlib.crc32(solution_str.encode()) / 2**32"
    )
    settings += [f"trainer.rollout_data_dir={tmp_path}/dump", f"htsr.rewards.noise.path={tmp_path}/r.py"]
    train_to_baseline(
        "online_dpo", *settings, RECIPE="text,online_dpo", DATA_DIR=data, MODEL_PATH=model, RUN_DIR=tmp_path / "run"
    )

    shards = [tmp_path / f"run/checkpoints/global_step_{step}/actor" for step in (1, 2)]
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    policy = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained(model), lora)
    policy.load_state_dict(read_adapter(shards[0]), strict=False)
    tokenizer = hf.AutoTokenizer.from_pretrained(model)

    def log_probability(row):
        prompt, answer = (tokenizer.encode(text) for text in (row["input"], row["output"]))
        ids = torch.tensor([prompt + (answer + tokenizer.encode(END))[:3]])
        return policy(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[len(prompt) - 1 :].sum()

    def log_ratio(row):
        with policy.disable_adapter(), torch.no_grad():
            reference = log_probability(row)
        return log_probability(row) - reference

    groups = defaultdict(list)
    for row in sorted(dumped(tmp_path, 2), key=lambda row: -row["score"]):
        groups[row["input"]].append(row)
    pairs = [(rows[at], rows[-1 - at]) for rows in groups.values() for at in (0, 1)]
    margins = torch.stack([log_ratio(won) - log_ratio(lost) for won, lost in pairs if won["score"] > lost["score"]])
    loss = -torch.nn.functional.logsigmoid(0.7 * margins).mean()
    loss.backward()
    expected = torch.cat([weight.grad.flatten() for weight in policy.parameters() if weight.requires_grad])
    assert margins.abs().max() > 0.3, "far enough from the reference for the sigmoid to matter"

    # Adam's first moment is 0.9 of the last one and 0.1 of the gradient.
    states = [torch.load(each / "optim_world_size_1_rank_0.pt")["state"] for each in shards]
    before, after = (
        torch.cat([each["exp_avg"]._local_tensor.flatten() for each in state.values()]) for state in states
    )
    torch.testing.assert_close((after - 0.9 * before) / 0.1, expected, atol=1e-5, rtol=1e-3)
    assert steps_of(tmp_path / "run")[1]["dpo/loss"] == pytest.approx(loss.item(), abs=1e-4)


@pytest.mark.slow
def test_all_weights_are_trained_and_merged(tiny_model, verdict_task, tmp_path):
    folder, settings = tmp_path / "run", [*LEARNING, "trainer.total_training_steps=3", *UNVALIDATED]
    train(*settings, RECIPE="full", DATA_DIR=verdict_task, MODEL_PATH=tiny_model, RUN_DIR=folder)
    steps = steps_of(folder)
    assert max(step["training/rollout_probs_diff_max"] for step in steps) < 1e-3
    assert steps[0]["actor/kl_loss"] < 1e-6 < steps[-1]["actor/kl_loss"], "the reference stays where it was"
    htsr("merge", folder, "--out", tmp_path / "merged")
    changed = changed_weights(tiny_model, tmp_path / "merged")
    assert all(any(part in name for name in changed) for part in ("visual", "embed_tokens", "lm_head", "norm"))


@pytest.mark.slow
def test_smollm_on_gsm8k(test_data, tmp_path):
    from htsr_npu.models.hub import model_folder

    model_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    source = test_data / "public/gsm8k/train_first500.jsonl"
    command("data", "import", source, "--out", tmp_path / "data", "--reward", "combined")
    settings = ["data.max_response_length=96", "htsr.thinking_depth=1", "trainer.total_training_steps=2", *UNVALIDATED]
    train(*settings, RECIPE="text", DATA_DIR=tmp_path / "data", RUN_DIR=tmp_path / "run")
    for step in steps_of(tmp_path / "run"):
        assert step["reward/groups_with_spread"] > 0 < step["actor/grad_norm"]
        assert step["training/rollout_probs_diff_max"] < 1e-3
    htsr("merge", tmp_path / "run", "--out", tmp_path / "merged")
    assert (tmp_path / "merged" / "tokenizer.json").is_file()
