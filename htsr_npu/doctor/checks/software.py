"""The hardware, its driver, the installed packages and their patches."""

import os
import re
import sys

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.finding import Findings, error, ok, warning
from htsr_npu.doctor.context import CheckContext
from htsr_npu.stack.devices import require_hardware
from htsr_npu.stack.install import host as machine
from htsr_npu.stack.patching import survey
from htsr_npu.stack.patching.apply import CONFLICT_REMEDY
from htsr_npu.stack.required_packages import MODULES


def _reinstall(run: CheckContext) -> str:
    return f"Run: bash launch/install.sh {run.stack.name}"


def hardware(run: CheckContext) -> Findings:
    try:
        yield ok("hardware", str(require_hardware(run.profile, run.ranks)))
    except HtsrError as problem:
        message, _, remedy = str(problem).partition("\n")
        yield error("hardware", message, remedy)


def host(run: CheckContext) -> Findings:
    stack = run.stack
    if not stack.driver or not run.hardware.chips:
        return
    driver, needed = machine.driver_version(stack.kind), stack.driver
    if stack.cuda12_driver and _torch_cuda(run).startswith("12"):
        needed = stack.cuda12_driver
    if driver and not machine.older(driver, needed):
        yield ok("driver", f"Driver {driver}")
    elif stack.cuda12_driver and driver:
        yield error(
            "driver",
            f"Driver {driver} is too old for this build of torch.",
            f"Upgrade to {needed}. Or: {_reinstall(run)}",
        )
    else:
        yield warning("driver", f"The driver is {driver or 'of unknown version'}.", f"This stack is made for {needed}.")


def versions(run: CheckContext) -> Findings:
    if f"{sys.version_info.major}.{sys.version_info.minor}" not in run.stack.python:
        yield error("version-python", f"verl does not run on Python {sys.version.split()[0]}.", _reinstall(run))
    for name, accepted in run.stack.accepts.items():
        package, pinned = run.package(name), run.stack.pins[name]
        if name.startswith("vllm") and not run.uses_vllm:
            continue
        if package is None:
            found = (
                "EasyR1 is installed as verl; we patch it but do not train with it"
                if name == "verl" and run.package("easyr1")
                else f"{name} is not installed"
            )
            yield error(f"version-{name}", f"{found}.", _reinstall(run))
        elif not package.within(accepted):
            yield error(
                f"version-{name}", f"{name} is {package.version}, and training needs {accepted}.", _reinstall(run)
            )
        elif not package.within(re.sub(r"\.post\d+", "", pinned)):
            yield warning(
                f"version-{name}",
                f"{name} is {package.version}; the stack has {pinned}.",
                "Run `htsr-npu selftest` before a long job.",
            )
        else:
            yield ok(f"version-{name}", f"{name} {package.version}")
    yield from _pairs(run)


def _pairs(run: CheckContext) -> Findings:
    if run.profile.kind != "npu":
        if run.profile.kind == "cuda" and run.package("torch") and not _torch_cuda(run):
            yield error("torch-build", "This torch is built without CUDA.", _reinstall(run))
        return
    if _torch_cuda(run):
        yield error(
            "torch-build", "torch_npu does not import beside this CUDA build of torch.", f"{_reinstall(run)} --venv DIR"
        )
    for host_name, plugin_name in (("torch", "torch-npu"), ("vllm", "vllm-ascend")):
        base, plugin = run.package(host_name), run.package(plugin_name)
        if base and plugin and base.version.split(".")[:2] != plugin.version.split(".")[:2]:
            yield error(
                f"pair-{plugin_name}",
                f"{plugin_name} {plugin.version} does not go with {host_name} {base.version}.",
                _reinstall(run),
            )
    verl = run.package("verl")
    if verl and verl.within("<0.8") and run.package("flash-attn"):
        yield error(
            "flash-attn-stub",
            "A flash_attn module makes vLLM look for kernels that an NPU lacks.",
            "Remove it, or move to verl 0.9.1.",
        )


def _torch_cuda(run: CheckContext) -> str:
    torch = run.package("torch")
    if torch is None or not (torch.folder / "version.py").is_file():
        return ""
    found = re.search(
        r"^cuda\b.*= ['\"]([\d.]+)", (torch.folder / "version.py").read_text(errors="replace"), re.MULTILINE
    )
    return found[1] if found else ""


def modules(run: CheckContext) -> Findings:
    if missing := [name for name in MODULES if run.package(name) is None]:
        yield error(
            "modules", f"verl needs {', '.join(missing)}, and would say so only once Ray is up.", _reinstall(run)
        )


def patches(run: CheckContext) -> Findings:
    statuses = survey(run.site)
    for status in statuses:
        if status.state in ("needed", "conflict"):
            level = error if _needs(run, status.patch.required_for) else warning
            if status.state == "needed":
                yield level(f"patch-{status.patch.id}", f"Not patched: {status.reason}.", "Run: htsr-npu apply-patches")
            else:
                yield level(f"patch-{status.patch.id}", f"{status.reason}.", CONFLICT_REMEDY)
    yield ok("patches", f"{sum(status.state == 'applied' for status in statuses)} patches are applied")


def _needs(run: CheckContext, need: str | None) -> bool:
    on_npu = run.profile.kind == "npu" and run.uses_vllm
    match need:
        case "accelerator":
            return run.profile.kind != "cpu"
        case "adapter":
            return run.sends_adapter
        case "npu":
            return on_npu
        case "npu-without-card-1":
            return on_npu and bool(run.hardware.chips) and not machine.has_npu_card(1)
        case "trl-without-value-head":
            trl = run.package("trl")
            return trl is not None and not any(trl.folder.rglob("modeling_value_head.py"))
        case "separate-rollout":
            return run.is_separate
        case "critic-without-flash-attention":
            # On FSDP2, the critic is our own.
            critic = run.has_critic and run.get("critic.strategy") != "fsdp2"
            return critic and not on_npu and run.package("flash-attn") is None
    return need == "any"


def variables(run: CheckContext) -> Findings:
    for name in sorted(os.environ.keys() & run.profile.unset):
        if not run.profile.ranks_share_device:
            yield warning(
                f"variable-{name}", f"{name} does not work with {run.profile.title}.", "The launcher unsets it."
            )
    for name, value in run.profile.env.items():
        if os.environ.get(name, value) != value:
            yield warning(
                f"variable-{name}", f"{name} must be {value} for {run.profile.title}.", "The launcher sets it so."
            )
    listing = os.environ.get("ASCEND_RT_VISIBLE_DEVICES", "")
    if run.profile.kind == "npu" and re.search("[^0-9,]", listing):
        yield warning(
            "visible-devices",
            f"torch_npu reads {listing!r} only up to its first space or letter.",
            "Use digits and commas alone.",
        )
    stated, vllm = os.environ.get("VLLM_VERSION"), run.package("vllm")
    if stated and vllm and not vllm.version.startswith(stated):
        yield warning(
            "variable-VLLM_VERSION", f"VLLM_VERSION={stated} misleads vllm-ascend: vLLM is {vllm.version}.", "Unset it."
        )
