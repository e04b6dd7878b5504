"""Read EasyR1's config as EasyR1 does: its defaults, then the file, then the overrides. The keys are of b44b311."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu._base.staging import typed_path

# Each key has its type and its default.
Keys = dict[str, tuple[Any, Any]]


def _section(prefix: str, **keys: Any) -> Keys:
    """A default that is not paired with a type is of its own type."""
    return {f"{prefix}.{key}": each if isinstance(each, tuple) else (type(each), each) for key, each in keys.items()}


_TEXT, _WHOLE = (str | None, None), (int | None, None)
# EasyR1 overwrites these itself. They are in the config that it saves.
DERIVED = (Any, None)


def _sharding(role: str) -> Keys:
    return _section(
        f"{role}.fsdp",
        enable_full_shard=True,
        enable_cpu_offload=False,
        enable_rank0_init=True,
        use_orig_params=False,
        torch_dtype=_TEXT,
        fsdp_size=-1,
        mp_param_dtype="bf16",
        mp_reduce_dtype="fp32",
        mp_buffer_dtype="fp32",
    ) | _section(f"{role}.offload", offload_params=False, offload_optimizer=False)


def _trained(role: str) -> Keys:
    """What the actor and the critic have in common."""
    return {
        **_section(
            role,
            strategy="fsdp",
            global_batch_size=(PositiveInt, 256),
            micro_batch_size_per_device_for_update=4,
            micro_batch_size_per_device_for_experience=16,
            max_grad_norm=1.0,
            loss_avg_mode="token",
            ppo_epochs=(PositiveInt, 1),
            padding_free=role == "worker.actor",
            dynamic_batching=True,
            ulysses_size=1,
            global_batch_size_per_device=DERIVED,
        ),
        **_section(
            f"{role}.model",
            model_path=_TEXT,
            tokenizer_path=_TEXT,
            override_config={},
            enable_gradient_checkpointing=True,
            trust_remote_code=True,
            freeze_vision_tower=False,
        ),
        **_section(f"{role}.model.lora", rank=0, alpha=64, target_modules="all-linear", exclude_modules=_TEXT),
        **_section(
            f"{role}.optim",
            lr=1e-6,
            betas=(Annotated[list[float], Field(min_length=2, max_length=2)], [0.9, 0.999]),
            weight_decay=0.01,
            strategy="adamw",
            lr_warmup_ratio=0.0,
            lr_warmup_steps=_WHOLE,
            min_lr_ratio=(float | None, None),
            lr_scheduler_type="constant",
            training_steps=DERIVED,
        ),
        **_sharding(role),
    }


def _derived(prefix: str, names: str) -> Keys:
    return _section(prefix, **dict.fromkeys(names.split(), DERIVED))


KEYS: Keys = {
    **_section(
        "data",
        train_files="",
        val_files="",
        prompt_key="prompt",
        answer_key="answer",
        image_key="images",
        video_key="videos",
        image_dir=_TEXT,
        video_fps=2.0,
        max_prompt_length=(PositiveInt, 512),
        max_response_length=(PositiveInt, 512),
        rollout_batch_size=(PositiveInt, 512),
        mini_rollout_batch_size=_WHOLE,
        val_batch_size=-1,
        format_prompt=_TEXT,
        override_chat_template=_TEXT,
        shuffle=True,
        seed=1,
        min_pixels=(int | None, 262144),
        max_pixels=(PositiveInt | None, 4194304),
        filter_overlong_prompts=True,
        filter_overlong_prompts_workers=16,
    ),
    **_section(
        "algorithm",
        gamma=1.0,
        lam=1.0,
        adv_estimator="grpo",
        disable_kl=False,
        use_kl_loss=False,
        kl_penalty="kl",
        kl_coef=0.001,
        kl_type="fixed",
        kl_horizon=10000.0,
        kl_target=0.1,
        online_filtering=False,
        filter_key="overall",
        filter_low=0.01,
        filter_high=0.99,
    ),
    **_section("worker", hybrid_engine=True),
    **_trained("worker.actor"),
    **_section(
        "worker.actor",
        clip_ratio_low=0.2,
        clip_ratio_high=0.3,
        clip_ratio_dual=3.0,
        loss_type="default",
        use_torch_compile=True,
        tau_positive=1.0,
        tau_negative=1.05,
    ),
    **_derived("worker.actor", "disable_kl use_kl_loss kl_penalty kl_coef"),
    **_trained("worker.critic"),
    **_section("worker.critic", cliprange_value=0.5),
    **_section("worker.ref", strategy="fsdp"),
    **_sharding("worker.ref"),
    **_derived("worker.ref", "micro_batch_size_per_device_for_experience padding_free dynamic_batching"),
    **_derived("worker.ref", "ulysses_size use_torch_compile"),
    **_section(
        "worker.rollout",
        name="vllm",
        n=(PositiveInt, 1),
        temperature=1.0,
        top_p=1.0,
        top_k=-1,
        seed=1,
        limit_images=0,
        dtype="bf16",
        gpu_memory_utilization=0.6,
        ignore_eos=False,
        enforce_eager=False,
        enable_chunked_prefill=False,
        tensor_parallel_size=2,
        max_model_len=_WHOLE,
        max_num_batched_tokens=8192,
        disable_log_stats=True,
        disable_tqdm=False,
        val_override_config={},
    ),
    **_derived("worker.rollout", "prompt_length response_length trust_remote_code"),
    **_section(
        "worker.reward",
        reward_function=_TEXT,
        reward_function_kwargs={},
        skip_special_tokens=True,
        num_cpus=1,
        reward_function_name=DERIVED,
    ),
    **_section(
        "trainer",
        total_epochs=15,
        max_steps=(PositiveInt | None, None),
        project_name="easy_r1",
        experiment_name="demo",
        logger=(list[str], ["console", "wandb"]),
        nnodes=1,
        n_gpus_per_node=8,
        max_try_make_batch=20,
        critic_warmup=0,
        val_freq=-1,
        val_before_train=True,
        val_only=False,
        val_generations_to_log=0,
        save_freq=-1,
        save_limit=-1,
        save_model_only=False,
        save_checkpoint_path=_TEXT,
        load_checkpoint_path=_TEXT,
        ray_timeline=_TEXT,
        find_last_checkpoint=True,
    ),
}


@dataclass(frozen=True)
class LeftOut:
    """A setting of EasyR1's that a recipe does not carry over as it is, and why."""

    key: str
    value: Any
    reason: str


class EasyR1Config:
    """The settings of a task, with an account of which have been carried over and which have not.

    Indexing it carries a key over. `values` is for a look that settles nothing.
    """

    def __init__(self, given: Mapping[str, Any], folder: Path) -> None:
        self.given, self.folder = set(given), folder
        self.values = {key: default for key, (_, default) in KEYS.items()} | dict(given)
        self.unsettled = dict.fromkeys(KEYS)
        self.left_out: list[LeftOut] = []

    def __getitem__(self, key: str) -> Any:
        self.unsettled.pop(key, None)
        return self.values[key]

    def leave(self, reason: str, *keys: str) -> None:
        """Leave out those of these keys or sections that are not settled. It is listed if the user has set it."""
        for key in [key for key in self.unsettled if key in keys or key.startswith(tuple(f"{k}." for k in keys))]:
            del self.unsettled[key]
            if key in self.given:
                self.left_out.append(LeftOut(key, self.values[key], reason))

    def differs(self, key: str, how: str) -> None:
        """List a key whose effect is not quite EasyR1's, even if it has its default."""
        self.left_out.append(LeftOut(key, self[key], how))

    def refusal(self, key: str, why: str) -> HtsrError:
        return HtsrError(f"{key} is {self.values[key]!r}. {why}")

    def choice(self, key: str, meanings: Mapping[str, str]) -> str:
        """What the key's value is called here."""
        if self[key] not in meanings:
            raise self.refusal(key, f"That cannot be trained here. Choose from {', '.join(meanings)}.")
        return meanings[self[key]]

    def find(self, name: str) -> Path | None:
        """A path of the config, which starts at the working folder, as in EasyR1, or else at the config's."""
        paths = (folder / typed_path(name) for folder in (Path.cwd(), self.folder))
        return next((path for path in paths if name and path.exists()), None)

    def path(self, key: str, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise self.refusal(key, f"There is no such path in {Path.cwd()}, nor beside the config. Correct it.")
        return path


def read_config(path: Path, overrides: Sequence[str]) -> EasyR1Config:
    """Refuses a key that EasyR1 does not have, and a value of the wrong type."""
    if malformed := [each for each in overrides if "=" not in each]:
        raise UsageError(f"{malformed[0]!r} is not an override. Write KEY=VALUE, such as data.seed=2.")
    try:
        if not isinstance(written := OmegaConf.load(path), DictConfig):
            raise HtsrError(f"{path} holds a list. EasyR1's config has the sections data, algorithm, worker, trainer.")
        merged = OmegaConf.to_container(OmegaConf.merge(written, OmegaConf.from_dotlist(list(overrides))), resolve=True)
    except UnicodeDecodeError:
        raise HtsrError(f"{path} is not UTF-8. Save the file as UTF-8.") from None
    except (yaml.YAMLError, OmegaConfBaseException, TypeError, RecursionError) as error:
        raise HtsrError(f"{path}, with its overrides, is not valid YAML for EasyR1: {error}") from None
    return EasyR1Config(dict(_checked(merged)), path.absolute().parent)


def _checked(section: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        key = f"{prefix}{name}"
        if key in KEYS:
            yield key, checked_value(key, value, KEYS[key][0])
        elif not any(known.startswith(f"{key}.") for known in KEYS):
            if isinstance(value, dict) and value:
                yield from _checked(value, f"{key}.")
            nearest = difflib.get_close_matches(key, KEYS, n=1, cutoff=0)[0]
            raise HtsrError(f"EasyR1 has no setting {key}. The nearest is {nearest}. Correct it, or remove it.")
        elif isinstance(value, dict):
            yield from _checked(value, f"{key}.")
        elif value is not None:
            raise HtsrError(f"{key} is {value!r}, and in EasyR1 it is a section of settings.")


def checked_value(key: str, value: Any, kind: Any) -> Any:
    try:
        rules = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
        return TypeAdapter(kind, config=rules).validate_python(value)
    except ValidationError as error:
        raise HtsrError(f"{key} is {value!r}. {error.errors()[0]['msg']}.") from None
