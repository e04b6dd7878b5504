"""The README's commands for an accelerator, and each recipe, on emulated Ascend dies."""

import json
import sys

import pytest

from benchmarks.reliability.drill import Moment, kill_at
from harness import (
    BASELINES,
    EMULATED,
    GRPO,
    LAUNCH_SECONDS,
    LEARNING,
    ROOT,
    TINY_SIZES,
    UNVALIDATED,
    assert_trained,
    changed_weights,
    environment,
    htsr,
    run,
    script,
    steps_of,
)
from htsr_npu.config.overrides import text
from htsr_npu.models.tiny import build_tiny_model
from htsr_npu.runs import metrics
from htsr_npu.runs.folder import RunFolder
from htsr_npu.training.memory_plan import LAYOUTS, overrides_of
from services import command
from toys import text_data, word_model

pytestmark = pytest.mark.launch
GRPO_A3 = [*EMULATED, *script("grpo_a3")]
TWO_STEPS = ["trainer.total_training_steps=2", *UNVALIDATED]
FRUGAL = overrides_of(LAYOUTS[-1])
DIE = "Ascend910_9382-emulated"


def run_the_sequence(model, data, out, warm_start, grpo, evaluate, seconds=LAUNCH_SECONDS, **variables):
    """From the warm start to the evaluation, in a shell that has not sourced CANN. Returns the run's steps."""
    variables |= {"EMU_NPU_UNSOURCED": 1}

    def on_dies(*arguments):
        return run([*EMULATED, "htsr-npu", *arguments], seconds, **variables)

    warm, folder = out / "warm", RunFolder(out / "run")
    on_dies("warm-start", "--data", data, "--model", model, "--out", warm, *warm_start)
    assert changed_weights(model, warm)

    launch = [
        *GRPO_A3,
        *grpo,
        "trainer.total_training_steps=3",
        "trainer.save_freq=1",
        "trainer.val_before_train=False",
    ]
    paths = {"DATA_DIR": data, "MODEL_PATH": warm, "RUN_DIR": folder.path}
    # It starts sharded and offloaded, as a large model would, and goes on with the launcher's own choice.
    kill_at(Moment("shard", 2, 0.5), list(map(str, launch + FRUGAL)), environment(**variables, **paths), folder)
    said = run([*launch, "htsr.profile_steps=[3]"], seconds, **variables, **paths).stderr
    assert "resuming after step 1" in said
    assert "The frozen base is whole on each device" in said
    (trace,) = folder.profile.rglob("*_ascend_pt/*")
    assert b"Optimizer.step" in trace.read_bytes()

    on_dies("report", folder.path, "--out", out / "report.html")
    assert DIE in (out / "report.html").read_text()
    on_dies("merge", folder.path, "--step", "best", "--out", out / "merged")
    htsr("merge", folder.path, "--step", "best", "--out", out / "merged elsewhere")
    assert changed_weights(warm, out / "merged")
    assert not changed_weights(out / "merged", out / "merged elsewhere")

    scoring = ["--data-dir", data, "--results-dir", out / "results", "--server", "transformers", *evaluate]
    on_dies("evaluate", "--models", out / "merged", *scoring)
    (answers,) = (out / "results").glob("*/predictions.jsonl")
    assert len(answers.read_bytes().splitlines()) == 4

    steps = steps_of(folder.path)
    assert len(steps) == 3
    assert any(step[metrics.SPREAD] > 0 and step[metrics.GRADIENT_NORM] > 0 for step in steps)
    assert all(step[metrics.SHARED] == step[metrics.FUSED] == step[metrics.SAMPLER_HOLDS] == 1 for step in steps)
    assert all(step[metrics.TERAFLOPS] > 0 for step in steps)
    assert all(step[metrics.WEIGHTS_INTACT] > 0 for step in steps[:2])
    record = folder.record()
    assert (record.device.kind, record.device.name, record.device.ranks_per_node) == ("npu", DIE, 2)
    assert "param_dtype: bf16" in (folder.path / "config.yaml").read_text()
    return steps


@pytest.fixture(params=["ours", pytest.param("the Ascend stack's", marks=pytest.mark.slow)])
def python(request):
    """Whose torch, transformers and numpy to use."""
    if request.param == "ours":
        return sys.executable
    run(["bash", ROOT / "tests" / "ascend_versions.sh"])
    return ROOT / ".venv-ascend" / "bin" / "python"


@pytest.mark.timeout(4 * LAUNCH_SECONDS)
def test_the_readmes_sequence_with_a_tiny_model(python, tiny_model, verdict_task, tmp_path):
    run_the_sequence(
        tiny_model,
        verdict_task,
        tmp_path,
        warm_start=["--steps", 3, "optim.lr=1e-3"],
        grpo=LEARNING,
        evaluate=["--split", "val", "--include-trained", "--limit", 4, "--max-tokens", 1],
        HTSR_PYTHON=python,
    )
    torch = RunFolder(tmp_path / "run").record().versions["torch"]
    assert torch.startswith("2.10.") == (python != sys.executable)


@pytest.mark.slow
@pytest.mark.timeout(12 * LAUNCH_SECONDS)
def test_the_readmes_sequence_with_smolvlm_on_skab(smolvlm, test_data, tmp_path):
    questions = ["--level", "L2", "--language", "en", "--brief", "--plot-size", 512, "--windows-per-file", 4]
    preset = ["--preset", "skab", "--no-inject"]
    htsr("data", "import", test_data / "public/SKAB", *preset, "--out", tmp_path / "data", *questions)
    sizes = ["data.train_batch_size=2", "actor_rollout_ref.rollout.n=4", "data.max_response_length=100"]
    steps = run_the_sequence(
        smolvlm,
        tmp_path / "data",
        tmp_path,
        warm_start=["--steps", 30, "optim.lr=2e-3", "data.train_batch_size=2", "data.micro_batch_size_per_gpu=1"],
        grpo=[*sizes, "data.val_max_samples=2"],
        evaluate=["--limit", 4, "--max-tokens", 100],
        seconds=4 * LAUNCH_SECONDS,
    )
    print([(step[metrics.REWARD], step[metrics.SPREAD], step[metrics.SAMPLER_KL]) for step in steps])


@pytest.fixture
def variables(tiny_model, verdict_task, tmp_path):
    return {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path / "run"}


@pytest.mark.slow
def test_in_float32_the_dies_keep_to_the_cpus_baseline(variables):
    baseline = BASELINES / "grpo.json"
    replay = [*GRPO, "data.train_batch_size=2", f"htsr.replay={text(baseline)}"]
    run([*GRPO_A3, *replay], HTSR_DTYPE="float32", **variables)
    said = htsr("baseline", "compare", baseline, variables["RUN_DIR"], "--numbers-only").stdout
    print(said)
    assert f"The run: 2 x {DIE}, float32" in said


def trained_steps(recipe, *settings, **variables):
    run([*GRPO_A3, *settings, *TWO_STEPS], RECIPE=recipe, **variables)
    steps = steps_of(variables["RUN_DIR"])
    assert len(steps) == 2
    assert any(step[metrics.GRADIENT_NORM] > 0 for step in steps)
    assert all(step[metrics.SAMPLER_KL] < 0.01 for step in steps)
    return steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "metric"), [("ppo", "critic/grad_norm"), ("online_dpo", metrics.DPO_LOSS), ("full", "actor/kl_loss")]
)
def test_a_recipe_trains(recipe, metric, variables, tmp_path):
    assert trained_steps(recipe, *LEARNING, **variables)[-1][metric] > 0
    htsr("merge", variables["RUN_DIR"], "--out", tmp_path / "merged")
    assert changed_weights(variables["MODEL_PATH"], tmp_path / "merged")


@pytest.mark.slow
def test_the_text_recipe_trains(tmp_path):
    model = word_model(tmp_path / "model", ["1", "2", "3"])
    data = text_data(tmp_path / "data", [{"question": f"{'2 ' * n}3", "answer": 1} for n in range(1, 11)])
    trained_steps("text", *TINY_SIZES, DATA_DIR=data, MODEL_PATH=model, RUN_DIR=tmp_path / "run")


@pytest.mark.slow
def test_the_tools_recipe_trains(tmp_path):
    # Whole calls as tokens, many times over, so that a random model writes them.
    zoom = '<tool_call>{{"name": "zoom", "arguments": {{"start": {}, "end": 150}}}}</tool_call>'
    build_tiny_model(model := tmp_path / "model", more_tokens=list(map(zoom.format, range(100))))
    plots = ["--series", 8, "--machine", "pump", "--channel", "pressure", "--channel", "flow_rate", "--plot-size", 128]
    command("data", "simulate", "--out", tmp_path / "data", *plots, "--level", "L2", "--language", "en")
    (tmp_path / "r.py").write_text("def compute_score(solution_str, **_): return len(solution_str) % 2")
    settings = ["htsr.turn_tokens=1", f"htsr.rewards.odd.path={tmp_path}/r.py"]
    steps = trained_steps("tools", *settings, DATA_DIR=tmp_path / "data", MODEL_PATH=model, RUN_DIR=tmp_path / "run")
    assert max(step["training/num_turns/max"] for step in steps) >= 4


@pytest.mark.slow
def test_grpo_on_three_dies(variables, tmp_path):
    """The shards are uneven, and the last die holds no row of an adapter of rank 4."""
    settings = [*LEARNING, *FRUGAL, "data.train_batch_size=6", "actor_rollout_ref.model.lora_rank=4"]
    steps = trained_steps("", *settings, EMU_NPU_DIES=3, **variables)
    assert steps[0][metrics.WEIGHTS_INTACT] > 0
    assert_trained(variables["RUN_DIR"], variables["MODEL_PATH"], tmp_path / "merged")
    assert json.loads((variables["RUN_DIR"] / "run.json").read_text())["device"]["ranks_per_node"] == 3
