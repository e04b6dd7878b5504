"""Make a launch's settings final: compose them once, and settle what depends on the model, data and devices.

It starts nothing, fetches nothing and writes nothing, so a dry run and doctor get what a real launch gets.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from htsr_npu._base.errors import HtsrError, UsageError
from htsr_npu.config.compose import compose_config, with_overrides
from htsr_npu.config.options import RecipeOptions
from htsr_npu.config.overrides import absolute_paths, file_list, join, require_counts, text, under
from htsr_npu.config.profiling import profiler_settings
from htsr_npu.config.resolved import ResolvedConfig, Unresolved
from htsr_npu.config.supervisor import SupervisorSettings
from htsr_npu.config.switches import group_engine_is_on
from htsr_npu.config.trainer_settings import trainer_overrides
from htsr_npu.datasets.files import MAKE_DATA, count_rows
from htsr_npu.datasets.shards import files_named
from htsr_npu.models.families import tower_pattern
from htsr_npu.models.footprint import device_bytes
from htsr_npu.models.hub import local_folder
from htsr_npu.models.shape import ModelShape
from htsr_npu.rewards.user import DEFAULT_NAMES, default_name, split_name
from htsr_npu.stack.devices import Hardware
from htsr_npu.stack.devices.detect import probe
from htsr_npu.training.cluster.ray_cluster import NODE_SETTINGS, driver_arguments
from htsr_npu.training.environment import logger_variables, run_variables
from htsr_npu.training.memory_plan import PLANNED, overrides_of, plan_memory
from htsr_npu.training.request import LaunchRequest

FORKING_PROGRAM = "htsr_npu.verl_ext.cpu.forked_main"
# Progress, supervision and resuming all read the first.
KEPT_LOGGERS = ("file", "tensorboard")


def resolve(request: LaunchRequest) -> ResolvedConfig:
    """What cannot be settled on this machine is listed in the result's `unresolved`, and raises nothing."""
    return _Resolver(request).resolved()


class _Resolver:
    """Each step adds overrides and fields, or says why it cannot."""

    def __init__(self, request: LaunchRequest) -> None:
        self.request = request
        self.supervisor = SupervisorSettings.of(request.environ, request.nodes)
        self.hardware: Hardware = probe(request.profile.kind, request.environ)
        self.variables = self._variables(request.nodes, request.ranks)
        self.given = {key for each in (*request.settings, *request.trailing) for key in _keys_set_by(each)}
        self.settled: list[str] = []
        self.fields: dict[str, Any] = {"model": request.model, "nodes": request.nodes}
        self.unresolved: list[Unresolved] = []

    def resolved(self) -> ResolvedConfig:
        request, settings = self.request, None
        asked = request.overrides(self.variables)
        with self._settling("everything that depends on verl's config"):
            settings = compose_config("ppo_trainer", asked)
        if settings is not None:
            for what, settle in (
                ("the workers' variables", self._workers),
                ("the data's files, and the number of epochs", self._data),
                ("the model's folder", self._model),
                ("sharding, offloading and the micro-batch", self._memory),
                ("the reward model's folder", self._reward_model),
                ("the trainer's settings", self._trainer),
                ("the profiler", self._profiler),
                ("the rewards' files", self._reward_files),
                ("Ray's address", self._cluster),
            ):
                with self._settling(what):
                    settle(settings)
            before, asked = set(asked), request.overrides(self.variables)
            settings = with_overrides(settings, [*(each for each in asked if each not in before), *self.settled])
        return ResolvedConfig(
            script=request.script,
            profile=request.profile,
            hardware=self.hardware,
            run_dir=request.run.path,
            overrides=tuple(join(asked, self.settled)),
            variables=MappingProxyType(self.variables),
            settings=settings,
            devices_per_node=request.ranks,
            supervisor=self.supervisor,
            unresolved=tuple(self.unresolved),
            **self.fields,
        )

    @contextmanager
    def _settling(self, what: str) -> Iterator[None]:
        try:
            yield
        except HtsrError as error:
            self.unresolved.append(Unresolved(what, error))
        except (OSError, OmegaConfBaseException) as error:
            self.unresolved.append(Unresolved(what, HtsrError(str(error))))

    def _variables(self, nodes: int, ranks: int) -> dict[str, str]:
        request = self.request
        return run_variables(request.profile, request.run, nodes, ranks, self.hardware.renumbered, request.environ)

    def _workers(self, settings: DictConfig) -> None:
        """The user's overrides may have changed the number of nodes or ranks."""
        require_counts(settings, "trainer.nnodes", "trainer.n_gpus_per_node")
        nodes = self.fields["nodes"] = max(self.request.nodes, settings.trainer.nnodes)
        self.variables = self._variables(nodes, settings.trainer.n_gpus_per_node)
        # vLLM reads its environment as it is imported, and Ray gives each of its servers another.
        if self.request.profile.fork_workers and nodes == 1 and settings.actor_rollout_ref.rollout.name != "vllm":
            self.fields["program"] = FORKING_PROGRAM

    def _data(self, settings: DictConfig) -> None:
        if not self.request.has_data:
            raise missing_data()
        files = {key: tuple(files_named(settings.data[key])) for key in ("train_files", "val_files")}
        if empty := [key for key, paths in files.items() if not paths]:
            raise UsageError(f"data.{empty[0]} names no file.")
        rows = {path: count_rows(path) for paths in files.values() for path in paths}
        questions = sum(rows[path] for path in files["train_files"])
        steps, epochs = _steps_and_epochs(settings, questions)
        self.fields |= files | {"questions": questions, "steps": steps}
        self.settled += [f"data.{key}={file_list(paths)}" for key, paths in files.items()]
        self.settled.append(f"trainer.total_epochs={epochs}")

    def _model(self, settings: DictConfig) -> None:
        model = settings.actor_rollout_ref.model
        self.fields["model"] = str(model.path)
        folder = self.fields["model_folder"] = _fetched(str(model.path))
        self.settled += model_overrides("actor_rollout_ref.model", model, folder)

    def _memory(self, settings: DictConfig) -> None:
        request = self.request
        if request.profile.ranks_share_device:
            return
        shape = ModelShape.of(self.fields["model"], self.fields.get("model_folder"))
        device = device_bytes(self.hardware, request.profile)
        try:
            plan = plan_memory(settings, self.given, shape, device, group_engine_is_on(request.environ))
        except (TypeError, ZeroDivisionError):
            raise UsageError("A size in the settings is not a number above 0. `htsr-npu doctor` names it.") from None
        self.fields["memory_plan"] = plan.summary
        self.settled += overrides_of(plan.choices)

    def _reward_model(self, settings: DictConfig) -> None:
        if name := settings.reward.reward_model.model_path:
            self.settled.append(f"reward.reward_model.model_path={text(_fetched(str(name)))}")

    def _trainer(self, settings: DictConfig) -> None:
        self.settled += logger_overrides(settings)
        self.variables |= logger_variables(loggers_of(settings), self.request.run, self.request.environ)
        self.settled += absolute_paths(RecipeOptions.of(settings))
        self.settled += trainer_overrides(settings, group_engine_is_on(self.request.environ))

    def _profiler(self, settings: DictConfig) -> None:
        steps, kind = RecipeOptions.of(settings).profile_steps, self.request.profile.device_kind
        wanted = profiler_settings(steps, self.fields.get("steps", 0), kind, self.request.run.profile)
        self.settled += [f"{key}={value}" for key, value in wanted.items() if key not in self.given]

    def _reward_files(self, settings: DictConfig) -> None:
        """verl takes a reward's file and function apart, and a worker on another node starts in another folder."""
        own = (f"htsr.rewards.{name}" for name in OmegaConf.select(settings, "htsr.rewards") or {})
        for section in ("reward.custom_reward_function", *own):
            given, name = (OmegaConf.select(settings, f"{section}.{key}") for key in ("path", "name"))
            if not given or str(given).startswith("pkg://"):
                continue
            path, named = split_name(str(given).removeprefix("file://"))
            path = path.expanduser().absolute()
            if name in (None, DEFAULT_NAMES[0]):
                name = named or default_name(path)
            elif named not in (None, name):
                raise UsageError(f"{section}.path names the function {named}, and {section}.name {name}. Give one.")
            # Only what changes, or a resumed run would report settings that the user never touched.
            before = {"path": given, "name": OmegaConf.select(settings, f"{section}.name", default=DEFAULT_NAMES[0])}
            final = {"path": str(path), "name": name}
            self.settled += under(section, {key: text(value) for key, value in final.items() if value != before[key]})

    def _cluster(self, settings: DictConfig) -> None:
        if self.fields["nodes"] == 1:
            return
        ray = settings.ray_kwargs.ray_init
        self.fields["node_sizes"] = MappingProxyType({name: ray.get(name) for name in NODE_SETTINGS})
        if self.supervisor.node:
            arguments = driver_arguments(self.supervisor.node)
        else:
            arguments = {"address": self.request.environ.get("RAY_ADDRESS") or ray.address}
        joining = {name: text(value) for name, value in arguments.items()} | dict.fromkeys(NODE_SETTINGS, "null")
        self.settled += under("ray_kwargs.ray_init", joining)


def _keys_set_by(override: str) -> Iterator[str]:
    """Its key and, if it gives a section such as `fsdp_config={param_offload:True}`, the keys in that."""
    key, _, value = override.lstrip("+~").partition("=")
    yield key
    if value.startswith("{"):
        yield from (each for each in PLANNED if each.startswith(f"{key}.") and each.rpartition(".")[2] in value)


def loggers_of(settings: DictConfig) -> list[str]:
    loggers = settings.trainer.logger or []
    return list(loggers) if OmegaConf.is_list(loggers) or not loggers else [str(loggers)]


def logger_overrides(settings: DictConfig) -> list[str]:
    """Keep the loggers that write into the run's folder, whichever others the user has named."""
    loggers = loggers_of(settings)
    missing = [each for each in KEPT_LOGGERS if each not in loggers]
    return [f"trainer.logger=[{','.join(map(text, [*loggers, *missing]))}]"] if missing else []


def missing_data() -> UsageError:
    return UsageError(f"DATA_DIR is not set. Set it to a folder with train.parquet and val.parquet.\n{MAKE_DATA}")


def model_overrides(key: str, model: DictConfig, folder: Path) -> list[str]:
    """Name the model by its folder and, unless the user chose otherwise, keep LoRA off its family's vision tower."""
    overrides = [f"{key}.path={text(folder)}"]
    if model.exclude_modules == tower_pattern(None):
        overrides.append(f"{key}.exclude_modules={text(tower_pattern(folder))}")
    return overrides


class NotFetched(HtsrError):
    """A hub's model is not on this machine yet. A real launch fetches it, once doctor has found nothing wrong."""

    def __init__(self, model: str) -> None:
        super().__init__(f"{model} has not been downloaded. A real launch does that, and names its folder instead.")
        self.model = model


def _fetched(model: str) -> Path:
    if (folder := local_folder(model)) is None:
        raise NotFetched(model)
    return folder


def _steps_and_epochs(settings: DictConfig, questions: int) -> tuple[int, int]:
    """The run's steps and epochs. verl stops at whichever ends first, and saves then only if it is the steps."""
    steps, data = settings.trainer.total_training_steps, settings.data
    require_counts(settings, "data.train_batch_size", f"trainer.total_{'training_steps' if steps else 'epochs'}")
    if isinstance(data.train_max_samples, int) and data.train_max_samples > 0:
        questions = min(questions, data.train_max_samples)
    if data.filter_overlong_prompts and steps:
        # An epoch may be as short as one step.
        return steps, steps
    per_epoch = max(1, questions // data.train_batch_size)
    steps = steps or per_epoch * settings.trainer.total_epochs
    return steps, -(-steps // per_epoch)
