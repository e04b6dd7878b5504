"""Whatever reads a checkpoint verifies it and its base, and writes only a sound model."""

import json
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import peft
import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

import htsr_npu
from benchmarks.reliability.drill import still_alive
from harness import HTSR, changed_weights, htsr, read_until, started
from htsr_npu._base.errors import HtsrError
from htsr_npu._base.process import Stopped
from htsr_npu.datasets.card import Card
from htsr_npu.datasets.toy_task import write_verdict_task
from htsr_npu.models import merge_run as merging
from htsr_npu.models.files import model_fingerprint
from htsr_npu.models.loading import load_model
from htsr_npu.models.merge_run import merge_run, weights_of
from htsr_npu.runs.checkpoints import Checkpoints
from htsr_npu.runs.folder import Device, RunFolder, RunRecord
from htsr_npu.runs.metrics import read_metrics
from htsr_npu.stack.devices.host_process import HostProcess
from htsr_npu.training import sft

SHARD, META = "model_world_size_1_rank_0.pt", "lora_train_meta.json"
LAYER = "base_model.model.model.language_model.layers.0.self_attn.q_proj"
DOWN, UP = (f"{LAYER}.lora_{half}.default.weight" for half in "AB")


@pytest.fixture(scope="module")
def host():
    with HostProcess() as process:
        yield process


@pytest.fixture(autouse=True)
def one_import_of_torch(host, monkeypatch):
    monkeypatch.setattr(merging, "HostProcess", lambda: nullcontext(host))


@pytest.fixture(scope="module")
def adapter(tiny_model):
    torch.manual_seed(0)
    lora = peft.LoraConfig(r=4, lora_alpha=8, target_modules=["q_proj"], init_lora_weights=False)
    policy = peft.get_peft_model(load_model(tiny_model, torch.float32), lora)
    return {name: tensor for name, tensor in policy.state_dict().items() if ".lora_" in name}


@pytest.fixture
def base(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "project" / "base")


@pytest.fixture
def run(base, adapter, tmp_path):
    folder = RunFolder(tmp_path / "project" / "run")
    for step in (1, 2):
        save(folder, step, adapter)
    record(folder, base)
    Card(max_pixels=6144).write(folder.path)
    (folder.path / "config.yaml").write_text("actor_rollout_ref: {model: {lora_alpha: 8, lora_adapter_path: null}}")
    return folder


@pytest.fixture
def out(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models" / "out"


def record(run, base, **changes):
    device = Device(profile="cpu", kind="cpu", name="cpu", backend="gloo", nodes=1, ranks_per_node=1)
    fields = {"script": "grpo_cpu", "started": "", "seed": 1, "dtype": "float32", "versions": {}, "data": []}
    fields |= {"model": str(base), "model_path": str(base), "model_fingerprint": model_fingerprint(base)}
    run.write_record(
        RunRecord(device=device, environment={"VERL_FILE_LOGGER_PATH": str(run.metrics)}, **fields | changes)
    )


def save(run, step, state):
    checkpoints = Checkpoints(run.checkpoints)
    shutil.rmtree(checkpoints.folder(step), ignore_errors=True)
    (actor := checkpoints.folder(step) / "actor").mkdir(parents=True)
    torch.save(state, actor / SHARD)
    torch.save({"moments": torch.ones(20000)}, actor / "optim_world_size_1_rank_0.pt")
    (actor / META).write_text('{"r": 4, "lora_alpha": 8}')
    checkpoints.finish(step, {}, {})


def change_weights(model, change):
    weights = load_file(model / "model.safetensors")
    change(weights)
    save_file(weights, model / "model.safetensors", {"format": "pt"})


def negate(weights):
    weights[min(weights)] = -weights[min(weights)] + 1


def overwrite(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))


def assert_refused(run, out, message, **options):
    """By `merge`, and by whatever serves the run."""
    with pytest.raises(HtsrError, match=message):
        merge_run(run.path, out, **options)
    assert list(out.parent.iterdir()) == []
    if not options:
        with pytest.raises(HtsrError, match=message):
            weights_of(str(run.path))


def assert_folded(base, merged, adapter):
    before, after = (load_model(each, torch.float32).state_dict() for each in (base, merged))
    name = f"{LAYER.removeprefix('base_model.model.')}.weight"
    torch.testing.assert_close(after[name] - before[name], 2 * adapter[UP] @ adapter[DOWN])


@pytest.mark.parametrize("cached", [False, True])
def test_a_base_with_other_weights_needs_a_flag(cached, run, base, adapter, out, capsys):
    if cached:
        weights_of(str(run.path))
    change_weights(base, negate)
    assert_refused(run, out, "has other weights")
    assert_refused(run, out, "--allow-other-base", base=str(base))
    merge_run(run.path, out, base=str(base), allow_other_base=True)
    assert "warning: " in capsys.readouterr().err
    assert_folded(base, out, adapter)


def test_the_public_function_is_silent_on_a_thread(run, base, adapter, out, capfd, monkeypatch):
    # A child of its own, which inherits the streams that are being captured.
    monkeypatch.setattr(merging, "HostProcess", HostProcess)
    record(run, base, model_fingerprint=None)
    reports = []
    capfd.readouterr()
    with ThreadPoolExecutor(1) as pool:
        merged = pool.submit(htsr_npu.merge, str(run.path), out, step=1, base=base, progress=reports.append).result()
    assert tuple(capfd.readouterr()) == ("", "")
    assert (os.fspath(merged), "no fingerprint" in merged.warnings[0]) == (str(out), True)
    assert any(each.kind == "info" and "global_step_1" in each.message for each in reports)
    assert any(each.kind == "log" for each in reports), "transformers' progress bar"
    assert_folded(base, out, adapter)
    with pytest.raises(htsr_npu.UsageError, match="--dtype"):
        htsr_npu.merge(run.path, out, dtype="int8")


def test_a_moved_base_is_known_by_its_weights(run, base, adapter, out, tmp_path):
    cached = weights_of(str(run.path))
    moved = base.rename(tmp_path / "elsewhere")
    assert weights_of(str(run.path)) == cached
    with pytest.raises(HtsrError, match=r"no longer in .*\n.*--base"):
        merge_run(run.path, out)
    merge_run(run.path, out, base=str(moved))
    assert_folded(moved, out, adapter)


def test_a_base_that_moved_with_its_run_is_found(run, adapter, out, tmp_path):
    moved = (tmp_path / "project").rename(tmp_path / "archive")
    merge_run(moved / "run", out)
    assert_folded(moved / "base", out, adapter)


def test_a_run_without_fingerprint_manifest_or_optimiser_still_merges(run, base, adapter, out, capsys):
    record(run, base, model_fingerprint=None)
    (run.shards() / "optim_world_size_1_rank_0.pt").unlink()
    assert run.verified_shards() == run.shards()
    (run.shards().parent / "checkpoint.json").unlink()
    merge_run(run.path, out)
    assert "no fingerprint" in capsys.readouterr().err
    assert_folded(base, out, adapter)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda actor, up: overwrite(actor / SHARD, up[:4], b"\0\0\xc0\x7f"), "fails its checksum"),
        (lambda actor, up: overwrite(actor / SHARD, up[:4], b"\0\0\0\0"), "fails its checksum"),
        (lambda actor, _: os.truncate(actor / SHARD, 999), SHARD),
        (lambda actor, _: os.truncate(actor / META, 9), META),
        (lambda actor, _: (actor / META).unlink(), META),
        (lambda actor, _: overwrite(actor / META, b"8", b"9"), "lora_alpha of 9"),
        (lambda actor, _: (actor / META).write_text("[]"), META),
        (lambda actor, _: (actor.parent / "checkpoint.json").write_text("{"), "checkpoint.json"),
    ],
)
def test_a_damaged_checkpoint_is_refused_even_if_it_was_merged(harm, message, has_manifest, run, adapter, out):
    weights_of(str(run.path))
    actor = run.shards()
    if not has_manifest:
        (actor.parent / "checkpoint.json").unlink()
    harm(actor, adapter[UP].numpy().tobytes())
    assert_refused(run, out, message)
    assert run.verified_shards("1").parent.name == "global_step_1"


def test_a_kept_merge_is_used_only_while_it_is_this_checkpoints(run, base, adapter):
    merged = weights_of(str(run.path))
    made = (merged / "model.safetensors").stat().st_mtime_ns
    assert (weights_of(str(run.path)) / "model.safetensors").stat().st_mtime_ns == made
    for harm in (
        lambda: change_weights(merged, negate),
        lambda: (merged / "tokenizer.json").write_text("{}"),
        lambda: (change_weights(merged, negate), (merged / merging.RECEIPT).unlink()),
    ):
        harm()
        assert len(changed_weights(base, weights_of(str(run.path)))) == 2
        assert (merged / "tokenizer.json").stat().st_size > 2
    retrained = adapter | {UP: -adapter[UP]}
    save(run, 2, retrained)
    assert_folded(base, weights_of(str(run.path)), retrained)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, 0x7F800000], ids=["nan", "a nan that rounds to 0", "inf"])
@pytest.mark.parametrize("whole", [False, True])
def test_no_weight_that_is_not_finite_is_written(whole, bits, dtype, run, base, adapter, out):
    state = load_model(base, torch.float32).state_dict() if whole else adapter
    state = {name: tensor.clone() for name, tensor in state.items()}
    state[max(state)].view(torch.int32).view(-1)[3] = bits
    save(run, 2, state)
    assert_refused(run, out, "not finite", dtype=dtype)


@pytest.mark.parametrize(("value", "dtype"), [(float("nan"), "float32"), (3.4e38, "bfloat16"), (7e4, "float16")])
def test_nor_one_of_the_base_or_one_too_large_for_the_type(value, dtype, run, base, out):
    change_weights(base, lambda weights: weights[min(weights)].view(-1)[:1].fill_(value))
    record(run, base)
    assert_refused(run, out, "not finite", dtype=dtype)


@pytest.mark.parametrize(
    "settings", [{"do_sample": False, "temperature": 0.7}, {"top_k": 20}, {"length_penalty": 2.0}, {"pad_token_id": -1}]
)
def test_generation_settings_that_transformers_would_not_save_are_kept(settings, run, base, adapter, out):
    (base / "generation_config.json").write_text(json.dumps(settings))
    merge_run(run.path, out)
    assert json.loads((out / "generation_config.json").read_text()) == settings
    assert_folded(base, out, adapter)


@pytest.mark.parametrize(
    "name", ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
)
def test_a_model_with_a_truncated_file_is_refused(name, run, base, out):
    os.truncate(base / name, (base / name).stat().st_size - 9)
    assert_refused(run, out, f"{name} is damaged")
    with pytest.raises(HtsrError, match=f"{name} is damaged"):
        weights_of(str(base))


@pytest.mark.parametrize(
    ("name", "content"),
    [("config.json", "{}"), ("tokenizer.json", "{}"), ("model.safetensors.index.json", '{"weight_map": 1}')],
)
def test_a_model_with_a_senseless_file_is_refused(name, content, run, base, out):
    (base / name).write_text(content)
    assert_refused(run, out, "project/base")


def test_a_base_that_lacks_a_weight_is_not_filled_at_random(run, base, out):
    change_weights(base, lambda weights: weights.pop(max(weights)))
    record(run, base)
    assert_refused(run, out, "does not fit its weights")


def test_an_adapter_of_another_size_is_refused(run, adapter, out):
    save(run, 2, adapter | {UP: adapter[UP][:1].clone()})
    assert_refused(run, out, "does not fit")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_merge_ends_at_once_and_leaves_nothing(number, run, out):
    with started([*HTSR, "merge", run.path, "--out", out]) as command:
        read_until(command, "Folding")
        time.sleep(0.5)
        (child,) = psutil.Process(command.pid).children()
        command.send_signal(number)
        # The pipes close only once the child has gone too.
        assert "Traceback" not in command.communicate(timeout=3)[1]
    assert not still_alive([child], seconds=1)
    assert bool(list(out.parent.iterdir())) == (number == signal.SIGKILL)
    merge_run(run.path, out)
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["merge", "{run}", "--out", "{run}/run.json/out"], "cannot be written"),
        (["warm-start", "--data", "{run}", "--out", "{run}/run.json/out"], "cannot be written"),
        (["report", "{run}", "--out", "{run}"], "is a folder"),
        (["baseline", "record", "{run}", "--out", "{run}", "--overwrite"], "is a folder"),
        (["serve", "{run}", "--log", "{run}"], "is a folder"),
        (["serve", "~nobody-at-all/model"], "neither a folder"),
    ],
)
def test_a_wrong_path_is_refused_before_any_work(arguments, message, run):
    assert message in htsr(*(each.format(run=run.path) for each in arguments), expect=1).stderr
    assert not (run.path / "merged").exists()


@pytest.fixture
def trainer(adapter, monkeypatch):
    """Leaves the checkpoint that verl's SFT trainer would, with this state."""
    state = dict(adapter)

    def train(command, env, run, report):
        run.log.write_text("trained")
        (step := run.checkpoints / "global_step_3").mkdir(parents=True)
        torch.save(state, step / SHARD)
        (step / META).write_text('{"r": 4, "lora_alpha": 8}')

    monkeypatch.setenv("HTSR_DEVICE", "cpu")
    monkeypatch.setattr(sft, "supervise", train)
    return state


def warm(data, out, base, *overrides):
    sft.warm_model(sft.SftRequest(data, str(base), 3, 4096, 1, ["model.lora_alpha=8", *overrides]), out)


def test_a_warm_start_writes_only_inside_an_empty_folder(trainer, verdict_task, base, adapter, out, tiny_model):
    out.mkdir()
    before = out.parent.stat().st_mtime_ns, out.stat().st_ino
    change_weights(base, negate)
    warm(verdict_task, out, tiny_model, f"model.path={base}")
    assert (out.parent.stat().st_mtime_ns, out.stat().st_ino) == before
    assert [path.name for path in out.iterdir() if path.is_dir() or path.name.startswith(".")] == ["warm_start"]
    assert RunFolder(out / "warm_start").record().model_fingerprint == model_fingerprint(base)
    assert_folded(base, out, adapter)
    assert len(changed_weights(base, out)) == 2


def test_a_warm_start_that_cannot_be_merged_keeps_its_run(trainer, verdict_task, base, adapter, out, capsys):
    trainer[UP] = adapter[UP] * float("inf")
    with pytest.raises(HtsrError, match="not finite"):
        warm(verdict_task, out, base)
    (kept,) = out.parent.iterdir()
    assert f"htsr-npu merge {kept} --out {out}" in capsys.readouterr().err
    trainer[UP] = adapter[UP]
    warm(verdict_task, out, base, "optim.lr=1e-5")
    assert RunFolder(kept).saved_steps() == [3]


def test_a_warm_start_that_ends_early_gives_no_model(trainer, verdict_task, base, out):
    with pytest.raises(HtsrError, match="ended before its last step, 5"):
        warm(verdict_task, out, base, "trainer.total_training_steps=5")
    (kept,) = out.parent.iterdir()
    assert RunFolder(kept).saved_steps() == [3]


def test_a_warm_start_keeps_its_best_step_and_resumes_on_the_same_data_alone(
    monkeypatch, verdict_task, base, adapter, out, tmp_path
):
    data, starts = shutil.copytree(verdict_task, tmp_path / "data"), []

    def train(command, env, run, report):
        """Is stopped after step 2, which is the best and alone has the sound adapter."""
        starts.append(done := max(run.saved_steps(), default=0))
        for step, loss in list({1: 0.9, 2: 0.2, 3: 0.5}.items())[done:]:
            with run.metrics.open("a") as log:
                print(json.dumps({"step": step, "data": {"val/loss": loss}}), file=log)
            if step == 3 and not done:
                raise Stopped(signal.SIGTERM)
            (folder := run.checkpoints / f"global_step_{step}").mkdir(parents=True)
            torch.save(adapter | ({} if step == 2 else {UP: adapter[UP] * 2}), folder / SHARD)
            (folder / META).write_text('{"r": 4, "lora_alpha": 8}')

    monkeypatch.setenv("HTSR_DEVICE", "cpu")
    monkeypatch.setattr(sft, "supervise", train)
    with pytest.raises(Stopped):
        warm(data, out, base)
    write_verdict_task(tmp_path / "other", plots=9)
    shutil.copy(tmp_path / "other/train.parquet", data)
    with pytest.raises(HtsrError, match="the data has changed"):
        warm(data, out, base)
    shutil.copy(verdict_task / "train.parquet", data)
    warm(data, out, base)
    assert starts == [0, 2]
    assert [step for step, _ in read_metrics(out / "warm_start/metrics.jsonl")] == [1, 2, 3]
    assert_folded(base, out, adapter)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.target_modules=[query]", "matches no layer"),
        ("model.lora_adapter_path=/absent", "is no folder"),
        ("trainer.total_epochs=1", "before its last step"),
        ("trainer.default_local_dir=/elsewhere", "nothing to merge"),
        ("checkpoint.save_contents=[extra]", "nothing to merge"),
        ("data.train_max_samples=2", "fewer than a batch"),
        ("data.train_batch_size=0", "above 0"),
    ],
)
def test_a_warm_start_does_not_train_for_nothing(override, message, trainer, verdict_task, base, out):
    with pytest.raises(HtsrError, match=message):
        warm(verdict_task, out, base, override)
    assert list(out.parent.iterdir()) == []


def test_the_adapter_alone_is_the_merged_model_in_peft_and_names_where_its_base_now_is(run, base, out, tmp_path):
    moved = base.rename(tmp_path / "moved")
    htsr_npu.merge(run.path, out, adapter=True, base=moved)
    htsr_npu.merge(run.path, tmp_path / "merged", base=moved)
    assert peft.PeftConfig.from_pretrained(out).base_model_name_or_path == str(moved)
    assert Card.read(out).max_pixels == 6144
    adapted = peft.PeftModel.from_pretrained(load_model(moved, torch.float32), out)
    others = (load_model(each, torch.float32) for each in (tmp_path / "merged", moved))
    found, expected, before = (each(input_ids=torch.arange(20)[None]).logits for each in (adapted, *others))
    torch.testing.assert_close(found, expected)
    assert (found - before).abs().max() > 1e-3


def test_the_adapter_of_a_hubs_model_names_it_and_its_revision(run, base, out, tmp_path):
    cached = shutil.copytree(base, tmp_path / "hub/models--org--my-model/snapshots" / ("ab" * 20))
    record(run, cached, model="org/my-model")
    merge_run(run.path, out, adapter=True)
    config = peft.PeftConfig.from_pretrained(out)
    assert (config.base_model_name_or_path, config.revision) == ("org/my-model", "ab" * 20)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {"lm_head.weight": state[UP]}, "leave out --adapter"),
        (lambda state: state | {UP: state[UP] / 0}, "not finite"),
        (lambda state: state | {DOWN: state[DOWN][:2], UP: state[UP][:, :2]}, "differ in rank"),
        (lambda state: state | {f"{LAYER}.lora_magnitude_vector.default.weight": state[UP]}, "linear layers"),
    ],
)
def test_no_adapter_is_written_that_would_load_wrongly(change, message, run, adapter, out):
    save(run, 2, change(adapter))
    assert_refused(run, out, message, adapter=True)


def test_megatrons_joined_weights_are_merged_whatever_their_index_lists(run, base, out):
    checkpoints = Checkpoints(run.checkpoints)
    (joined := checkpoints.folder(3) / "actor" / "model" / "huggingface").mkdir(parents=True)
    trained = {name: weight + 1 for name, weight in load_file(base / "model.safetensors").items()}
    first = {min(trained): trained[min(trained)]}
    save_file(first, joined / "one.safetensors")
    save_file({name: trained[name] for name in trained.keys() - first.keys()}, joined / "two.safetensors")
    (joined / "model.safetensors.index.json").write_text('{"weight_map": {"lm_head.weight": "unsaved.safetensors"}}')
    checkpoints.finish(3, {}, {})
    assert_refused(run, out, "holds no LoRA weights", adapter=True)
    merged = load_file(weights_of(str(run.path)) / "model.safetensors")
    assert all(torch.equal(merged[name], weight.float()) for name, weight in trained.items())

    (joined / "one.safetensors").unlink()
    assert_refused(run, out, "one.safetensors is missing")
    (checkpoints.folder(3) / "checkpoint.json").unlink()
    checkpoints.finish(3, {}, {})
    assert_refused(run, out, "huggingface has no ")
