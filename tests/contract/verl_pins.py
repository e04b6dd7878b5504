"""Derive from our source what it overrides, uses and replaces inside verl, and describe each as verl has it today.

Run this file to renew verl_pins.json. It only reads source, so it also sees the modules that need vLLM.
"""

import ast
import hashlib
import json
import re
from functools import cache, reduce
from importlib.util import find_spec
from pathlib import Path

from htsr_npu.stack.patching.registry import load_diff, load_patches

PINS = Path(__file__).with_suffix(".json")
OURS = Path(__file__).parents[2] / "htsr_npu" / "verl_ext"
VERL = Path(find_spec("verl").origin).parent
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

# What we rely on without overriding it or naming a private name, which no reading of our source can find.
RELIED_ON = {
    "verl.trainer.main_ppo.TaskRunnerV1.run": "finds the trainer by trainer_mode, and shares its config with it",
    "verl.trainer.ppo.v1.replay_buffer.ReplayBuffer._wait_for_next_poll": "sleeps for the poll_interval that we set",
    "verl.trainer.ppo.v1.trainer_base.PPOTrainer._step_once": "the order in which our overrides run",
    "verl.trainer.ppo.v1.agent_loop_tq.AgentLoopManagerTQ._init_agent_loop_workers": "starts our class of workers",
    "verl.single_controller.ray.base.create_colocated_worker_cls": "a worker's roles are in its worker_dict",
    "verl.workers.engine_workers.ActorRolloutRefWorker.init_model": "a role's engines are under actor and ref",
    "verl.workers.engine_workers.ActorRolloutRefWorker.update_weights": "sends what get_per_tensor_param gives",
    "verl.workers.engine.base.EngineRegistry.new": "calls the look-up that the plugin wraps",
    "verl.utils.checkpoint.fsdp_checkpoint_manager.FSDPCheckpointManager.save_checkpoint": "keeps the critic's head",
    "verl.workers.rollout.vllm_rollout.vllm_async_server.vLLMReplica.launch_servers": "starts our class of servers",
    "verl.workers.rollout.vllm_rollout.vllm_async_server.vLLMHttpServer.launch_server": "loads our extension",
}


class Source:
    """Finds what a dotted name of verl or of `ours` means, without importing anything."""

    def __init__(self, ours, verl):
        self.roots = {"htsr_npu.verl_ext": ours, "verl": verl}
        self.files = {
            ".".join([package, *file.relative_to(root).with_suffix("").parts]).removesuffix(".__init__"): file
            for package, root in self.roots.items()
            for file in sorted(root.rglob("*.py"))
        }
        self.text, self.tree, self.names = cache(self.text), cache(self.tree), cache(self.names)

    def text(self, module):
        """With all of our patches, so that a pin is the same before and after apply-patches."""
        file = self.files[module]
        text = file.read_bytes()
        for diff in diffs():
            if file.as_posix().endswith(f"/{diff.path}") and not diff.is_in(text):
                text = diff.apply(text) or text
        return text.decode()

    def tree(self, module):
        return ast.parse(self.text(module))

    def names(self, module):
        """What each name of a module is: a statement of its own, or the dotted name that it was imported from."""
        found, package = {}, module.split(".") + ["__init__"] * (self.files[module].stem == "__init__")
        for node in ast.walk(self.tree(module)):
            if isinstance(node, ast.ImportFrom):
                origin = ".".join([*(package[: -node.level] if node.level else []), *filter(None, [node.module])])
                found |= {alias.asname or alias.name: f"{origin}.{alias.name}" for alias in node.names}
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    found[alias.asname or top] = alias.name if alias.asname else top
        return found | statements(self.tree(module))

    def split(self, name):
        parts = name.split(".")
        size = max((size for size in range(1, len(parts) + 1) if ".".join(parts[:size]) in self.files), default=0)
        return ".".join(parts[:size]), parts[size:]

    def resolve(self, name):
        """The name of its definition, and that statement. The statement is None for a module or another package's."""
        module, path = self.split(name)
        if not module or not path:
            return name, None
        node = self.names(module).get(path[0])
        if node is None:
            for star in (each for each in self.tree(module).body if is_star_import(each)):
                origin = f"{module}.{star.module}" if star.level else star.module
                if path[0] in self.names(origin):
                    return self.resolve(".".join([origin, *path]))
            raise LookupError(f"{name} does not exist")
        if isinstance(node, str):
            return self.resolve(".".join([node, *path[1:]]))
        if is_ours(module) and (alias := self.meaning(module, getattr(node, "value", None))):
            return self.resolve(".".join([alias, *path[1:]]))
        if not path[1:]:
            return name, node
        for place, _ in self.ancestors(f"{module}.{path[0]}"):
            if found := self.members(place).get(path[1]):
                return f"{place}.{path[1]}", found
        raise LookupError(f"{name} does not exist")

    def meaning(self, module, node, local=None):
        """The dotted name that an expression such as `tu.get` stands for. `local` has a function's own names."""
        if isinstance(node, ast.Attribute) and (owner := self.meaning(module, node.value, local)):
            return owner if node.attr == "__ray_actor_class__" else f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return None
        found = (local or {}).get(node.id) or self.names(module).get(node.id)
        if isinstance(found, ast.Assign | ast.AnnAssign):
            return self.meaning(module, found.value)
        return found if isinstance(found, str) else found and f"{module}.{node.id}"

    def ancestors(self, name):
        """A class and all of its bases in verl or in our source."""
        place, node = self.resolve(name)
        if not isinstance(node, ast.ClassDef):
            return []
        bases = filter(None, (self.meaning(self.split(place)[0], base) for base in node.bases))
        return [(place, node), *(each for base in bases for each in self.ancestors(base))]

    def members(self, name):
        return members(self.resolve(name)[1])

    def definitions(self, attribute):
        """Every place in verl that defines a name, for when the object that has it is not known."""
        for module in self.files:
            if not is_ours(module) and re.search(rf"\b{attribute}\b", self.text(module)):
                for node in (node for node in ast.walk(self.tree(module)) if isinstance(node, ast.ClassDef)):
                    if found := members(node).get(attribute):
                        yield f"{module}.{node.name}.{attribute}", found


@cache
def diffs():
    return [load_diff(name) for patch in load_patches() if patch.package == "verl" for name in patch.diffs.values()]


def is_ours(name):
    return name.startswith("htsr_npu.")


def is_verls(name):
    return bool(name) and name.startswith("verl.")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_star_import(node):
    return isinstance(node, ast.ImportFrom) and node.names[0].name == "*"


def is_on_self(node):
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "super()")


def statements(node):
    """What a module's or a class's body defines."""
    found = {}
    for each in node.body:
        if isinstance(each, (*FUNCTIONS, ast.ClassDef)):
            found[each.name] = each
        elif isinstance(each, ast.Assign | ast.AnnAssign):
            targets = each.targets if isinstance(each, ast.Assign) else [each.target]
            found |= {target.id: each for target in targets if isinstance(target, ast.Name)}
    return found


def members(node):
    stored = (each for each in ast.walk(node) if is_on_self(each) and isinstance(each.ctx, ast.Store))
    return {each.attr: each for each in stored} | statements(node)


def shape(node):
    """Its syntax without comments, docstrings and layout. `ast.dump` would differ between versions of Python."""
    if isinstance(node, list):
        is_text = [isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant) for each in node]
        return [shape(each) for each, skipped in zip(node, is_text, strict=True) if not skipped]
    if not isinstance(node, ast.AST):
        return repr(node)
    return [
        type(node).__name__,
        *([name, shape(value)] for name, value in ast.iter_fields(node) if value or value == 0),
    ]


def describe(node, with_body):
    if not isinstance(node, FUNCTIONS):
        return "exists"
    given = node.args
    names = [each.arg for each in (*given.posonlyargs, *given.args)]
    names += [f"*{given.vararg.arg}"] if given.vararg else ["*"] * bool(given.kwonlyargs)
    names += [each.arg for each in given.kwonlyargs] + ([f"**{given.kwarg.arg}"] if given.kwarg else [])
    signature = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}({', '.join(names)})"
    digest = hashlib.sha256(json.dumps(shape(node.body)).encode()).hexdigest()[:12]
    return f"{signature} {digest}" if with_body else signature


def through_inheritance(source, name):
    """What a class of ours overrides of its bases in verl, and what of theirs it reads or sets on `self`."""
    ancestors = source.ancestors(name)
    ours = [node for place, node in ancestors if is_ours(place)]
    overridden = reduce(set.union, (set(statements(node)) for node in ours))
    used = {each.attr for node in ours for each in ast.walk(node) if is_on_self(each)}
    for place, node in ancestors:
        if is_verls(place):
            for member, found in members(node).items():
                if member in overridden | used:
                    yield "overridden" if member in overridden else "used", f"{place}.{member}", found


def by_name(source, module, own_names):
    """What a module of ours replaces in verl, and the private names that it imports or reads from other objects."""
    for name in source.names(module).values():
        if isinstance(name, str) and is_verls(name) and is_private(name.rpartition(".")[2]):
            yield "used", *source.resolve(name)
    for statement in source.tree(module).body:
        # A function under `when_imported` is given that module.
        hooks = [each for each in getattr(statement, "decorator_list", []) if "when_imported(" in ast.unparse(each)]
        local = {statement.args.args[0].arg: hooks[0].args[0].value} if hooks else {}
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
                context = ast.Store() if node.func.id == "setattr" else ast.Load()
                node = ast.Attribute(node.args[0], str(getattr(node.args[1], "value", "")), context)
            if not isinstance(node, ast.Attribute) or is_on_self(node):
                continue
            name = source.meaning(module, node, local)
            if is_verls(name) and isinstance(node.ctx, ast.Store):
                yield "replaced", name, source.resolve(name)[1]
            elif is_verls(name) and is_private(node.attr):
                yield "used", *source.resolve(name)
            elif is_private(node.attr) and node.attr not in own_names:
                yield from (("used", *found) for found in source.definitions(node.attr))


def derive(ours=OURS, verl=VERL, relied_on=RELIED_ON):
    """Every pin, by its kind and its name in verl. Raises `LookupError` for a name that verl does not have."""
    source = Source(ours, verl)
    modules = [module for module in source.files if is_ours(module)]
    classes = {
        f"{module}.{node.name}": node
        for module in modules
        for node in source.tree(module).body
        if isinstance(node, ast.ClassDef)
    }
    found = [each for name in classes for each in through_inheritance(source, name)]
    own_names = {member for node in classes.values() for member in members(node)}
    own_names -= {name.rpartition(".")[2] for _, name, _ in found}
    found += [each for module in modules for each in by_name(source, module, own_names)]
    found += [("relied on", *source.resolve(name)) for name in relied_on]
    return dict(sorted((f"{kind}: {name}", describe(node, with_body=kind != "used")) for kind, name, node in found))


if __name__ == "__main__":
    PINS.write_text(json.dumps(derive(), indent=0) + "\n")
