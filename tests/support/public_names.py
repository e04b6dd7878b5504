"""List what the htsr_npu on Python's path offers, or what it lacks of such a list.

    python public_names.py              prints the list, as JSON
    python public_names.py NAMES.json   prints each entry that no longer resolves, as JSON

It runs as a program of its own, since it imports every module, and some of them change verl as they load.
"""

import ast
import dis
import importlib
import inspect
import json
import sys
from itertools import pairwise
from pathlib import Path

import typer.main

import htsr_npu
from htsr_npu.cli import app

PACKAGE = "htsr_npu."


def flags(command, path=""):
    """Every subcommand and option, as `data simulate --out`."""
    options = [name for each in command.params for name in each.opts + each.secondary_opts if name.startswith("-")]
    found = {f"{path} {name}".strip() for name in options}
    for name, subcommand in getattr(command, "commands", {}).items():
        found |= {f"{path} {name}".strip()} | flags(subcommand, f"{path} {name}")
    return found


def parameters(thing):
    """A signature as words: `b=` has a default, and those after a word with one star are given by keyword only."""
    try:
        signature = inspect.signature(thing)
    except (TypeError, ValueError):
        return []
    words = []
    for each in signature.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        words.append(stars + each.name + "=" * (each.default is not each.empty))
    return words


def broken_calls(old, new):
    """Why a call that fitted the `old` parameters may not fit the `new` ones."""

    def names(words):
        return [word.rstrip("=") for word in words if not word.startswith("*")]

    def positional(words):
        return names(words[: next((at for at, word in enumerate(words) if word.startswith("*")), None)])

    takes_any_keyword = any(word.startswith("**") for word in new)
    takes_any_position = any(word.startswith("*") and word[1:].isidentifier() for word in new)
    reasons = [f"lost {name}" for name in names(old) if name not in names(new) and not takes_any_keyword]
    reasons += [f"requires {word}" for word in new if word.isidentifier() and word not in old]
    kept = positional(old)[: len(positional(new)) if takes_any_position else None]
    return reasons or ([] if positional(new)[: len(kept)] == kept else ["takes its arguments in another order"])


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith(PACKAGE)


def members(cls):
    """The public methods, fields and attributes that our own code gives a class and its instances."""
    found = set()
    for base in filter(is_ours, cls.__mro__):
        found |= {*vars(base), *vars(base).get("__annotations__", ())}
        for method in filter(inspect.isfunction, vars(base).values()):
            for first, second in pairwise(dis.get_instructions(inspect.unwrap(method))):
                if first.argval == "self" and second.opname == "STORE_ATTR":
                    found.add(second.argval)
    return {name for name in found if not name.startswith("_")}


def defined_names(module):
    """The public names that a module defines or lists in `__all__`, but not those that it merely imports."""
    found = set(vars(module).get("__all__", ()))
    for statement in ast.parse(Path(module.__file__).read_bytes()).body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            found.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            stored = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
            found |= {node.id for node in stored if isinstance(node.ctx, ast.Store)}
    return sorted(name for name in found if not name.startswith("_") and name != "logger")


def describe(thing):
    """The parameters of our own function, method or class, and None for anything else."""
    return (
        " ".join(parameters(thing)) if is_ours(thing) and (inspect.isroutine(thing) or inspect.isclass(thing)) else None
    )


def offered():
    root, modules = Path(htsr_npu.__file__).parent, {}
    for path in sorted(root.rglob("*.py")):
        name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        if name.startswith(("_", "cli")) or "._" in name:
            continue
        module, entries = importlib.import_module(PACKAGE + name), {}
        for each in defined_names(module):
            entries[each] = describe(thing := getattr(module, each))
            if inspect.isclass(thing) and thing.__module__ == module.__name__:
                entries |= {f"{each}.{part}": describe(getattr(thing, part, None)) for part in sorted(members(thing))}
        modules[name] = entries
    return {"flags": sorted(flags(typer.main.get_command(app))), "modules": modules}


def problems_of(module, entry, old_parameters):
    name, _, member = entry.partition(".")
    if not hasattr(module, name):
        return [] if member else ["is gone"]
    thing = getattr(module, name)
    if member and not hasattr(thing, member):
        return [] if inspect.isclass(thing) and member in members(thing) else ["is gone"]
    thing = getattr(thing, member) if member else thing
    return [] if old_parameters is None else broken_calls(old_parameters.split(), parameters(thing))


def missing(recorded):
    found = [f"{flag} is gone" for flag in sorted(set(recorded["flags"]) - flags(typer.main.get_command(app)))]
    for name, entries in recorded["modules"].items():
        try:
            module = importlib.import_module(PACKAGE + name)
        except ImportError as error:
            found.append(f"{name} does not import: {error}")
            continue
        found += [f"{name}:{entry} {why}" for entry, old in entries.items() for why in problems_of(module, entry, old)]
    return found


if __name__ == "__main__":
    print(json.dumps(missing(json.loads(Path(sys.argv[1]).read_bytes())) if sys.argv[1:] else offered()))
