import json
import platform
import sys
import sysconfig
from importlib import metadata

import pytest

from harness import SCRIPTS, USER_VARIABLES, htsr, run, script
from htsr_npu._base.finding import MissingPatch
from htsr_npu.datasets.toy_task import write_verdict_task
from htsr_npu.doctor import CheckContext, run_checks
from htsr_npu.doctor.checks import capacity
from htsr_npu.models.footprint import SHARD_BASE
from htsr_npu.stack.devices import limits
from htsr_npu.stack.patching import Site, apply_patches
from htsr_npu.training.environment import run_variables
from htsr_npu.training.scripts import read_script
from releases import add_release, add_version
from smi_samples import a2, a3, gpus, machine

pytestmark = pytest.mark.timeout(600)
MODEL, ACTOR, ROLLOUT = (f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout"))
VARIABLE = "++ray_kwargs.ray_init.runtime_env.env_vars"
ADAPTER = f"{MODEL}.lora.merge=False"
SPLIT_SEQUENCES = f"{ACTOR}.fsdp_config.ulysses_sequence_parallel_size=2"
ONE_ANSWER = [f"{ROLLOUT}.n=1", f"{ACTOR}.ppo_micro_batch_size_per_gpu=1"]
# What this machine lacks, whatever the settings.
OF_THE_MACHINE = ("hardware", "version-", "torch-build", "patch", "disk", "shared-memory")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in (*USER_VARIABLES, "VERL_PLATFORM"):
        monkeypatch.delenv(name, raising=False)


def findings(name, *overrides, site=None):
    launch = read_script(name, list(overrides))
    final = launch.overrides(run_variables(launch.profile, launch.run, launch.nodes, launch.ranks))
    found = run_checks(CheckContext(launch.profile, final, launch.has_data, Site(site)))
    assert all(finding.remedy for finding in found if finding.level != "ok")
    return {finding.id: finding for finding in found if finding.level != "ok"}


def about_settings(found):
    return {id: each.level for id, each in found.items() if not id.startswith(OF_THE_MACHINE)}


@pytest.fixture
def ascend_host(tmp_path, monkeypatch):
    """An A3 node with CANN 9.1.0, whose npu-smi knows nothing of card 1."""
    monkeypatch.setenv("PATH", machine(tmp_path, npu=a3())["PATH"])
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    monkeypatch.setenv("ATB_HOME_PATH", str(tmp_path))
    info = tmp_path / f"{platform.machine()}-linux" / "ascend_toolkit_install.info"
    info.parent.mkdir()
    info.write_text("package_name=Ascend-cann-toolkit\nversion=9.1.0\n")
    return info


@pytest.mark.parametrize("name", SCRIPTS)
def test_our_scripts_give_no_finding_about_settings(name):
    assert about_settings(findings(name)) == {}


@pytest.mark.parametrize(
    ("name", "overrides", "id", "level"),
    [
        ("grpo_cpu", [f"{ACTOR}.freeze_vision_tower=True", f"{MODEL}.lora_rank=0"], "freeze-vision-tower", "error"),
        ("grpo_cpu", [f"{ACTOR}.use_prefix_grouper=True"], "prefix-grouper", "error"),
        ("grpo_cpu", [f"++{SHARD_BASE}=no"], "frozen-base", "error"),
        ("grpo_h100", [f"++{SHARD_BASE}=False", f"{ACTOR}.fsdp_config.offload_policy=True"], "frozen-base", "warning"),
        ("grpo_cpu", [f"{ACTOR}.clip_ratio=0.1"], "clip-ratio", "error"),
        ("grpo_cpu", [f"{ACTOR}.strategy=fsdp"], "strategy", "error"),
        ("grpo_cpu", [f"{ROLLOUT}.multi_turn.enable=True"], "multi-turn", "error"),
        ("grpo_cpu", ONE_ANSWER, "group-size", "error"),
        ("grpo_cpu", ["trainer.save_freq=-1"], "no-checkpoints", "warning"),
        ("grpo_cpu", ["reward_model.enable=True"], "moved-reward-key", "error"),
        ("grpo_cpu", [f"{VARIABLE}.MINE=0"], "ray-variable", "error"),
        ("grpo_cpu", ["data.train_batch_size=0"], "sizes", "error"),
        ("grpo_cpu", ["data.max_prompt_length=long"], "config", "error"),
        ("grpo_cpu", ["data.train_batch_size=[1]"], "config", "error"),
        ("grpo_cpu", [f"{ACTOR}.optim=3"], "config", "error"),
        ("grpo_cpu", ["trainer.total_training_steps=many"], "sizes", "error"),
        ("grpo_h100", [f"{ACTOR}.use_torch_compile=False"], "torch-compile", "warning"),
        ("grpo_h100", [f"{MODEL}.override_config.attn_implementation=flash_attention_2"], "flash-attn", "error"),
        ("grpo_h100", [f"{ROLLOUT}.max_model_len=null"], "max-model-len", "warning"),
        ("grpo_h100", ["data.max_response_length=600", f"{ROLLOUT}.max_model_len=1600"], "max-model-len", "error"),
        ("grpo_h100", [f"{ROLLOUT}.pipeline_model_parallel_size=2"], "rollout-pipeline", "error"),
        ("grpo_h100", [f"{ROLLOUT}.tensor_model_parallel_size=3"], "sizes", "error"),
        ("grpo_h100", [f"{ROLLOUT}.tensor_model_parallel_size=3", "trainer.n_gpus_per_node=6"], "sizes", "error"),
        ("grpo_h100", [f"{ACTOR}.ppo_mini_batch_size=24"], "sizes", "error"),
        ("grpo_h100", [f"{ACTOR}.ppo_micro_batch_size_per_gpu=3"], "sizes", "error"),
        ("grpo_a3", [SPLIT_SEQUENCES, f"{MODEL}.use_remove_padding=False"], "sequence-parallel", "error"),
        ("grpo_h100", [f"{ACTOR}.ppo_micro_batch_size_per_gpu=64"], "memory-training", "warning"),
        ("grpo_h100", [f"{ROLLOUT}.gpu_memory_utilization=0.2"], "memory-vllm", "warning"),
        ("grpo_h100", [f"{ROLLOUT}.gpu_memory_utilization=0.95"], "memory-sampling", "warning"),
        ("grpo_a3", [f"{ACTOR}.fsdp_config.use_torch_compile=True"], "torch-compile", "warning"),
        ("grpo_a3", [f"{MODEL}.use_liger=True"], "liger", "error"),
        ("grpo_a3", [f"{VARIABLE}.PYTORCH_NPU_ALLOC_CONF='expandable_segments:True'"], "expandable-segments", "error"),
        ("grpo_a3", [f"{VARIABLE}.VLLM_ASCEND_ENABLE_NZ='1'"], "nz-format", "error"),
        ("grpo_a3", [f"{VARIABLE}.TASK_QUEUE_ENABLE='2'"], "graph-mode", "error"),
        ("grpo_a3", [f"{VARIABLE}.VLLM_ASCEND_TASK_QUEUE_ENABLE='2'"], "graph-mode", "error"),
        ("grpo_a3", ["ray_kwargs.ray_init.num_cpus=56"], "ray-cpus", "error"),
        ("grpo_a3", [f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes=2048"], "weight-bucket", "warning"),
    ],
)
def test_a_wrong_setting_gives_its_finding_and_no_other(name, overrides, id, level):
    assert about_settings(findings(name, *overrides)) == {id: level}


def test_what_goes_wrong_where_vllm_gets_the_adapter_itself():
    found = about_settings(
        findings("grpo_a3", ADAPTER, f"{MODEL}.exclude_modules=null", f"{ROLLOUT}.load_format=dummy")
    )
    assert found.items() >= {"tower-adapter": "error", "load-format": "warning", "ascend-adapter": "warning"}.items()


@pytest.mark.parametrize(
    ("override", "remedy"),
    [
        ("trainer.total_epoch=1", "trainer.total_epochs"),
        ("+trainer.total_epoch=1", "trainer.total_epochs"),
        (f"++{ACTOR}.lora_rank=8", f"{MODEL}.lora_rank"),
        ("actor.optim.lr=1", "actor.optim.lr"),
        ("algorithm.kl_coef=0.01", f"{ACTOR}.kl_loss_coef"),
        ("data.rollout_batch_size=8", "data.train_batch_size"),
        (f"{ROLLOUT}.limit=1", "takes EasyR1's keys."),
        ("+reward.reward_kwargs.overlong_buffer_cfg.enabled=True", "overlong_buffer_cfg.enable"),
        (f"{ROLLOUT}.enable_sleep_mode=False", f"Write +{ROLLOUT}.enable_sleep_mode"),
    ],
)
def test_an_unknown_key_gets_the_nearest_real_one(override, remedy):
    assert findings("grpo_cpu", override)["unknown-key"].remedy.endswith(remedy)


def test_keys_that_verl_reads_though_its_file_lacks_them():
    added = [f"+{ROLLOUT}.enable_sleep_mode=False", "+data.apply_chat_template_kwargs.enable_thinking=False"]
    assert about_settings(findings("grpo_h100", *added, "model_engine=dp")) == {}


def test_the_estimate_counts_the_8b_models_parameters():
    context = CheckContext(read_script("grpo_a3", []).profile, [f"{MODEL}.path=Qwen/Qwen3-VL-8B-Instruct"])
    assert context.shape.parameters == pytest.approx(8.77e9, rel=0.02)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"reward_model": "fault"}, "has no ground_truth"),
        ({"data_source": "other"}, "this reward scores htsr, "),
    ],
)
def test_bad_data(tmp_path, monkeypatch, columns, message):
    monkeypatch.setenv("DATA_DIR", str(write_verdict_task(tmp_path / "data", **columns)))
    assert message in findings("grpo_cpu")["data"].message


@pytest.mark.parametrize(
    ("path", "name", "is_ours"),
    [
        ("pkg://htsr_npu.verl_ext.dataset", "PromptDataset", False),
        ("pkg://htsr_npu/verl_ext/task/dataset", "PromptDataset", True),
        ("pkg://htsr_npu.verl_ext.task.dataset", "RLHFDataset", False),
        ("pkg://htsr_npu_fork.dataset", "PromptDataset", False),
    ],
)
def test_our_dataset_class_is_known_under_its_released_path_too(path, name, is_ours):
    chosen = [f"data.custom_cls.path={path}", f"data.custom_cls.name={name}", "++htsr.thinking_depth=1"]
    assert ("dataset-class" not in findings("grpo_cpu", *chosen)) == is_ours


def test_too_little_shared_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(capacity, "SHARED_MEMORY", tmp_path / "absent")
    assert "--shm-size" in findings("grpo_h100")["shared-memory"].remedy


def test_the_host_and_the_pairs_of_versions(ascend_host, tmp_path):
    site = add_release(tmp_path / "site", "verl", "0.9.1")
    stack = {"torch": "2.10.0+cpu", "torch-npu": "2.10.0.post4", "transformers": "5.5.4", "vllm": "0.23.0+empty"}
    for name, version in (stack | {"ray": metadata.version("ray")}).items():
        add_version(site, name, version)
    add_release(site, "vllm-ascend", "0.23.0")
    found = findings("grpo_a3", site=site)
    assert not [id for id in found if id.startswith(("version", "pair", "cann", "hardware", "torch-build"))]
    assert "24.1.rc3" in found["driver"].message

    ascend_host.write_text("version=8.5.0\n")
    (site / "torch" / "version.py").write_text("cuda: Optional[str] = '13.0'\n")
    (site / "vllm-0.23.0+empty.dist-info" / "METADATA").write_text("Name: vllm\nVersion: 0.21.0\n")
    found = findings("grpo_a3", site=site)
    levels = [found[id].level for id in ("cann", "torch-build", "pair-vllm-ascend", "version-vllm")]
    assert levels == ["error"] * 4


def test_a_vllm_ascend_that_was_built_for_another_chip(ascend_host, tmp_path, monkeypatch):
    site = add_release(tmp_path / "site", "vllm-ascend", "0.23.0")
    found = findings("grpo_a3", site=site)["vllm-ascend-build"]
    assert (found.level, "built for A2" in found.message) == ("error", True)
    monkeypatch.setenv("PATH", machine(tmp_path, npu=a2())["PATH"])
    assert "vllm-ascend-build" not in findings("grpo_a2", site=site)


@pytest.mark.parametrize("name", ["grpo_a3", "grpo_h100", "grpo_cpu"])
def test_a_ray_that_ignores_the_clusters_token(name, tmp_path):
    found = findings(name, site=add_version(tmp_path, "ray", "2.48.0"))["version-ray"]
    assert (found.level, "ray is 2.48.0" in found.message) == ("error", True)


@pytest.mark.parametrize(("name", "level"), [("grpo_a3", "error"), ("grpo_h100", "error"), ("grpo_cpu", "warning")])
def test_a_patch_that_every_accelerator_needs(name, level, tmp_path):
    assert findings(name, site=add_release(tmp_path, "verl", "0.9.1"))["patch-verl-offload-wait"].level == level


def test_a_die_that_is_too_small_for_vllms_weights(ascend_host, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", machine(tmp_path, npu=a2(name="910B4", memory=32768))["PATH"])
    found = findings("grpo_a2")["memory-vllm"]
    assert (found.level, f"{ROLLOUT}.tensor_model_parallel_size=2" in found.remedy) == ("error", True)
    assert not {"memory-vllm", "memory-sync"} & findings("grpo_a2", f"{ROLLOUT}.tensor_model_parallel_size=2").keys()


@pytest.mark.parametrize(("dies", "gib"), [(16, 24), (1, 39)])
def test_the_weight_syncs_peak(dies, gib):
    launch = read_script("grpo_a3", [f"trainer.n_gpus_per_node={dies}"])
    found = {each.id: each for each in capacity.device_memory(CheckContext(launch.profile, launch.overrides({})))}
    assert float(found["memory-sync"].message.split()[-4]) == pytest.approx(gib, abs=1)


def test_the_hosts_memory_is_the_containers(ascend_host, tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{2 << 30}\n")
    (tmp_path / "cgroup").write_text("0::/\n")
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "cgroup")
    assert "of 2 GiB" in findings("grpo_a3")["memory-host"].message


def test_what_triton_needs_to_compile(tmp_path, monkeypatch):
    site, wanted = add_version(tmp_path / "site", "triton", "3.6.0"), {"compiler", "python-headers"}
    monkeypatch.setenv("PATH", machine(tmp_path, cuda=gpus(8))["PATH"])
    monkeypatch.setenv("CC", str(tmp_path / "no-gcc"))
    monkeypatch.delenv("CPATH", raising=False)
    monkeypatch.setattr(sysconfig, "get_path", lambda *_: str(tmp_path))
    assert wanted <= findings("grpo_h100", site=site).keys()
    assert not wanted & findings("grpo_h100", f"{ROLLOUT}.name=transformers", site=site).keys()
    monkeypatch.setenv("CC", "sh")
    (tmp_path / "Python.h").touch()
    assert not wanted & findings("grpo_h100", site=site).keys()


def test_the_command(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('torch is broken')")
    arguments = ["doctor", "--device", "npu", "--json", "--", f"{MODEL}.use_liger=True"]
    result = htsr(*arguments, expect=1, PYTHONPATH=tmp_path, **machine(tmp_path))
    found = {finding["id"]: finding for finding in json.loads(result.stdout)["findings"]}
    assert all(list(finding) == ["id", "level", "message", "remedy"] for finding in found.values())
    assert (found["hardware"]["level"], found["liger"]["level"]) == ("error", "error")
    assert (found["stack"]["level"], "torch is broken" in found["stack"]["message"]) == ("error", True)
    monkeypatch.setenv("HTSR_WAIVE", "names")
    assert "Waived" in htsr("doctor", "--device", "cpu", "--waive", "group-size", "--", *ONE_ANSWER).stdout
    assert "not a training script" in htsr("doctor", "--script", "quickstart", expect=2).stderr

    recipe = tmp_path / "mine.sh"
    recipe.write_text("DATA+=(data.truncation=left)")
    assert "[truncation]" in htsr("doctor", "--script", "grpo_cpu", RECIPE=recipe, expect=1).stdout
    assert "8 x 910B3" in htsr("doctor", expect=1, **machine(tmp_path, npu=a2())).stdout
    assert "ok [hardware]: 2 x" in htsr("doctor", expect=1, **machine(tmp_path, cuda=gpus(2))).stdout


def test_the_launcher_names_the_command_for_a_missing_patch(tmp_path, verdict_task, tiny_model):
    site = add_release(add_release(tmp_path / "site", "verl", "0.9.1"), "trl", "1.20.0")
    variables = {"DATA_DIR": verdict_task, "MODEL_PATH": tiny_model, "RUN_DIR": tmp_path / "run", "PYTHONPATH": site}
    said = run(script("grpo_cpu"), expect=1, **variables).stderr
    missing = [each for each in findings("grpo_cpu", site=site).values() if each.id.startswith("patch-")]
    assert f"warning: {sum(each.level == 'warning' for each in missing)} fixes" in said
    assert "error [patch-verl-trl-value-head]" in said
    assert "htsr-npu apply-patches" in said
    assert (
        "needed"
        in run([sys.executable, "-m", "htsr_npu", "apply-patches", "--check"], expect=1, PYTHONPATH=site).stdout
    )


class TestPublicReports:
    """Each rebuilds the setup of a public bug report, and shows what meets it."""

    @pytest.fixture
    def site(self, tmp_path):
        return add_release(tmp_path / "site", "verl", "0.9.1")

    def test_verl_5959_a_removed_engine_flag(self, site):
        add_release(site, "vllm", "0.13.0")
        flag = f"+{ROLLOUT}.engine_kwargs.vllm"
        found = findings("grpo_a3", f"{flag}.disable_mm_preprocessor_cache=True", site=site)
        assert "mm_processor_cache_gb=0" in found["engine-argument"].remedy
        assert "swap_space" in findings("grpo_a3", f"{flag}.swapspace=1", site=site)["engine-argument"].remedy
        assert "engine-argument" not in findings("grpo_a3", site=site)

    def test_verl_4418_vision_adapters_on_vllm_0_11_0(self, site):
        add_version(site, "vllm", "0.11.0")
        assert findings("grpo_h100", ADAPTER, site=site)["vllm-vision-lora"].level == "error"

    def test_vllm_ascend_7419_the_same_on_an_npu(self, site):
        add_version(site, "vllm", "0.11.0")
        assert "vllm-vision-lora" in findings("grpo_a2", ADAPTER, site=site)
        assert "vllm-vision-lora" not in findings("grpo_a2", site=site), "merge mode is the default"

    def test_verl_6454_views_of_a_freed_buffer(self, tmp_path):
        site = add_release(tmp_path, "verl", "0.7.1")
        assert findings("grpo_h100", ADAPTER, site=site)["patch-verl-adapter-copy"].level == "error"
        assert findings("grpo_a3", site=site)["patch-verl-adapter-copy"].level == "warning"

    def test_verl_6773_no_card_1(self, site, ascend_host):
        assert findings("grpo_a3", site=site)["patch-verl-npu-card"].level == "error"
        assert isinstance(findings("grpo_a3", site=site)["patch-verl-npu-card"], MissingPatch)
        apply_patches(Site(site))
        assert "patch-verl-npu-card" not in findings("grpo_a3", site=site)

    def test_vllm_ascend_13394_invalid_tokens(self, site):
        add_release(site, "vllm-ascend", "0.23.0")
        assert findings("grpo_a3", site=site)["patch-vllm-ascend-sampler-stream"].level == "error"

    def test_verl_7331_an_ignored_reward(self):
        found = findings("grpo_a3", "custom_reward_function.path=mine.py")
        assert found["moved-reward-key"].remedy == "Use reward.custom_reward_function.path"

    def test_verl_7320_no_transfer_queue(self, site):
        assert "TransferQueue" in findings("grpo_h100", site=site)["modules"].message

    def test_verl_7495_an_adapter_that_is_never_sent(self):
        sync = f"{ROLLOUT}.checkpoint_engine.backend=nccl"
        assert about_settings(findings("grpo_h100", sync, ADAPTER))["adapter-sync"] == "error"
        assert about_settings(findings("grpo_h100", sync, f"{MODEL}.lora.merge=True")) == {}

    def test_verl_3516_a_verl_that_loses_adapters_in_its_sleep(self, tmp_path):
        assert findings("grpo_h100", site=add_release(tmp_path, "verl", "0.5.0"))["version-verl"].level == "error"

    def test_verl_5640_a_stub_flash_attn(self, tmp_path):
        site = add_version(add_release(tmp_path, "verl", "0.7.1"), "flash-attn", "2.0")
        assert findings("grpo_a2", site=site)["flash-attn-stub"].level == "error"

    def test_vllm_ascend_14728_a_rank_above_the_slice(self, tiny_model, monkeypatch):
        monkeypatch.setenv("MODEL_PATH", str(tiny_model))
        assert "at most 32" in findings("grpo_a2", ADAPTER, f"{MODEL}.lora_rank=64")["lora-slice"].message
        assert "lora-slice" not in findings("grpo_a2", f"{MODEL}.lora_rank=64")

    def test_verl_3469_image_tokens_that_are_cut_off(self):
        assert about_settings(findings("grpo_a800", "data.truncation=right")) == {"truncation": "error"}

    def test_vllm_ascend_405_one_hccl_port(self, monkeypatch):
        assert "hccl-ports" not in findings("grpo_a2")
        monkeypatch.setenv("HCCL_NPU_SOCKET_PORT_RANGE", "16666")
        assert findings("grpo_a2")["hccl-ports"].level == "error"


def test_worked_answers_that_would_be_cut_off(pump, monkeypatch):
    monkeypatch.setenv("DATA_DIR", str(pump))
    assert "answer-length" not in findings("grpo_cpu")
    assert "--brief" in findings("grpo_cpu", "data.max_response_length=40")["answer-length"].remedy
