"""Likenesses of the base images, and what `docker build` would do to them, for a machine with no Docker engine."""

import json
import os
import shutil
import sys
from pathlib import Path
from string import Template

from harness import ROOT, run
from releases import add_release, add_version

UV = Path(sys.executable).with_name("uv")
DOCKERFILE = ROOT / "launch" / "Dockerfile"
INSTALL_SECONDS = 3000
# What an installation must leave as the vendor's image has it.
HELD = {"torch": "2.10.0", "numpy": "1.26.4", "fastapi": "0.120.0", "torchvision": "0.25.0"}


def python_of(version):
    return run(["bash", ROOT / "tests" / "python.sh", version]).stdout.strip()


def bare_image(folder):
    """The variables of a shell whose Python is 3.12, with no packages."""
    run([python_of("3.12"), "-m", "venv", folder])
    return {"PATH": f"{folder}/bin:{os.environ['PATH']}"}


def vendor_image(folder):
    """The same with the vendor's packages. torch_npu is only a name, and the public torch stands in for the CPU's."""
    variables = bare_image(folder)
    wanted = [*(f"{name}=={version}" for name, version in HELD.items()), "transformers==5.5.4", "ray==2.48.0"]
    run([UV, "pip", "install", "--python", folder, *wanted], timeout=INSTALL_SECONDS)
    (site,) = folder.glob("lib/*/site-packages")
    add_version(site, "torch-npu", "2.10.0.post4")
    for name in ("vllm", "vllm-ascend"):
        add_release(site, name, "0.23.0")
    return variables | {"HTSR_WAIVE": "torch-build"}


def instructions():
    """The Dockerfile's, each as its name and the rest. A RUN loses its mount."""
    lines = [line for line in DOCKERFILE.read_text().splitlines() if line and not line.startswith("#")]
    joined = "\n".join(lines).replace("\\\n", "").replace("--mount=type=bind,target=/context ", "")
    return [line.split(maxsplit=1) for line in joined.splitlines()]


def send_context(source, context):
    """What the Dockerfile's list lets through, as links where the file system has them."""
    listed = DOCKERFILE.with_suffix(".dockerignore").read_text().splitlines()
    present = [path for line in listed if line.startswith("!") and (path := source / line[1:]).exists()]
    context.mkdir(parents=True)
    run(["cp", "-rl" if source.stat().st_dev == context.stat().st_dev else "-r", *present, context])


def build(source, root, variables, prefix=(), expect=0):
    """Run the Dockerfile's commands, with `root` for /. Gives the variables of a container, and what was printed last.

    `variables` are the base's and the build's arguments. `expect` is the exit code of the last command.
    """
    # Without these, the Dockerfile would install Debian's packages on this machine.
    run(["bash", "-c", "command -v g++ && python3 -c 'import ensurepip'"], PATH=variables["PATH"])
    send_context(source, root / "context")
    (root / "opt").mkdir()
    variables, commands, said = dict(variables), [], ""
    for name, text in instructions():
        text = text.replace("/context", f"{root}/context").replace("/opt/", f"{root}/opt/")
        key, _, value = text.partition("=")
        if name == "SHELL":
            shell = json.loads(text)
        elif name == "ARG":
            variables.setdefault(key, value.strip('"'))
        elif name == "RUN":
            commands.append(([*prefix, *shell, text], dict(variables)))
        elif name == "ENV":
            variables[key] = Template(value).substitute(variables)
        else:
            assert name in ("FROM", "WORKDIR", "CMD"), f"{name} is not imitated"
    for number, (command, env) in enumerate(commands, 1):
        said = run(command, INSTALL_SECONDS, expect if number == len(commands) else 0, cwd=root, **env).stderr
    shutil.rmtree(root / "context")
    return variables, said
