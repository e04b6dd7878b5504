"""Count what a training step of Qwen3-VL-8B asks of one of 16 Ascend dies. These are counts, and nothing is timed.

    python -m benchmarks.speed.ledger [--earlier REVISION]

Two emulated dies each take a die's share of `grpo_a3`'s batch, with the settings that the launcher gives that script.
The model has the real depth, and every width and count of tokens is a sixteenth, so every matrix is 256 times smaller.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from transformers import AutoProcessor, Qwen3VLForConditionalGeneration

from benchmarks.processes import LOOPBACK, ROOT, TIMEOUT_SECONDS, checkout_of
from benchmarks.speed import shapes
from htsr_npu._base.process import torchrun
from htsr_npu.config.compose import compose_config
from htsr_npu.config.run_settings import TrialSettings
from htsr_npu.models.footprint import VLLM_SLEEPS, Footprint
from htsr_npu.models.shape import ModelShape
from htsr_npu.models.tiny import build_tiny_model
from htsr_npu.stack.devices import DeviceKind, load_profile
from htsr_npu.training.api import train
from htsr_npu.training.environment import PLUGIN

GIB = 1 << 30
DIES, EMULATED_DIES, SPARE, MOST_HOST_GIB = 16, 2, 0.1, 1
A3 = load_profile("a3", {})
# As torch sees it.
DIE_BYTES = A3.device_kind.usable_bytes(A3.memory_gib * GIB)
# The scripts and overrides for which vLLM's own transfers are worked out.
SAMPLERS = {
    "Ascend, as planned": ("grpo_a3", []),
    "Ascend, asleep": ("grpo_a3", [f"{VLLM_SLEEPS}=True"]),
    "CUDA, as planned": ("grpo_h100", []),
    "CUDA, asleep": ("grpo_h100", [f"{VLLM_SLEEPS}=True"]),
}
# The questions and the answers to each, on one die. The first is the script's own batch. Only ours runs the last.
BATCHES = ((4, 8), (4, 4), (2, 8))
PHASES = ("reference", "update", "sync")
OURS, VERL = "htsr-npu", "verl"
LARGEST_SHARE_OF_EARLIER = 1 / 3


def write_scale_model(folder: Path, layers: int) -> int:
    """Write the model with the tiny one's tokenizer, and give the number of weights that it stands for."""
    build_tiny_model(folder)
    processor = AutoProcessor.from_pretrained(folder)
    processor.image_processor.patch_size = shapes.WIDTHS["scale"].patch
    processor.save_pretrained(folder)
    config = shapes.model_config("scale", layers)
    Qwen3VLForConditionalGeneration._from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    with torch.device("meta"):
        return Qwen3VLForConditionalGeneration(shapes.model_config("8b", layers)).num_parameters()


def count(checkout: Path, model: Path, stock: bool) -> dict[str, Any]:
    """Run a step of each batch with this checkout's product or, if `stock`, with verl alone, and give its counts."""
    env = {
        name: value for name, value in os.environ.items() if name not in ("MODEL_PATH", "RECIPE", "DEVICES_PER_NODE")
    }
    env |= {"PYTHONPATH": str(checkout), "HTSR_PYTHON": sys.executable, "HTSR_GROUP_ENGINE": str(int(not stock))}
    run = {"cwd": checkout, "check": True, "timeout": TIMEOUT_SECONDS, "text": True}
    script = ["bash", checkout / "launch" / "grpo_a3.sh"]
    overrides = subprocess.run(script, env=env | {"DRY_RUN": "1"}, capture_output=True, **run).stdout.splitlines()
    job, result = model.parent / "job.json", model.parent / "counts.json"
    settings = {"overrides": overrides, "model": str(model), "result": str(result), "stock": stock}
    job.write_text(
        json.dumps(
            settings | {"batches": BATCHES if checkout == ROOT and not stock else BATCHES[:2], "scale": shapes.SCALE}
        )
    )
    env |= {"VERL_PLATFORM": "huawei", "VERL_USE_EXTERNAL_MODULES": "" if stock else PLUGIN}
    env |= {"EMU_NPU_DIES": str(EMULATED_DIES), "GLOO_SOCKET_IFNAME": "lo"}
    ranks = [*torchrun(EMULATED_DIES), Path(__file__).with_name("ledger_rank.py"), job]
    subprocess.run([*LOOPBACK, "bash", ROOT / "tests/emulated_npu/run.sh", *ranks], env=env, stdout=sys.stderr, **run)
    return json.loads(result.read_text()) | {"overrides": overrides}


def vllm_host_gib(settings: DictConfig, kind: DeviceKind, parameters: int) -> float:
    """What vLLM's sleep moves to the host and back in a step. vLLM does not run here, so this follows its source.

    It takes merged weights from a buffer on the device, so the trainer's counts are all that the sync moves.
    """
    shape = ModelShape.of(A3.model, None)
    assert shape
    is_copied = Footprint(TrialSettings(settings), shape).vllm_sleeps_on_host(kind)
    return 2 * 2 * parameters / GIB if is_copied else 0


def samplers(parameters: int) -> dict[str, float]:
    planned = {name: train(script, overrides=own, dry_run=True).config for name, (script, own) in SAMPLERS.items()}
    return {
        name: vllm_host_gib(config.settings, config.profile.device_kind, parameters)
        for name, config in planned.items()
        if config.settings
    }


def at_full_size(counted: dict[str, Any], parameters: int) -> dict[str, Any]:
    """Scale a stack's bytes to the 8B model, and its shards from the two dies to sixteen."""

    def gib(size: int, of_shards: int = 0, fixed: int = 0) -> float:
        return ((size - fixed - of_shards * (1 - EMULATED_DIES / DIES)) * shapes.SCALE**2 + fixed) / GIB

    step, masks = counted["steps"][0], counted["mask_bytes"]
    phases = {
        name: {
            "waits": each["waits"],
            "operators": each["operators"],
            "to_device_gib": gib(each["to_device_bytes"], each["to_device_shard_bytes"]),
            "to_host_gib": gib(each["to_host_bytes"], each["to_host_shard_bytes"]),
            "collectives_gib": gib(each["collective_bytes"]),
            "peak_gib": gib(each["peak_bytes"], each["held_shard_bytes"], masks),
        }
        for name, each in step.items()
    }
    whole = {
        name: (max if name == "peak_gib" else sum)(each[name] for each in phases.values()) for name in phases["sync"]
    }
    settings = compose_config("ppo_trainer", counted["overrides"])
    rollout = settings.actor_rollout_ref.rollout
    whole["vllm_host_gib"] = vllm_host_gib(settings, A3.device_kind, parameters)
    whole["host_gib"] = whole["to_device_gib"] + whole["to_host_gib"] + whole["vllm_host_gib"]
    share = rollout.gpu_memory_utilization * DIE_BYTES / GIB
    in_passes, in_sync = (0, 2 * parameters / GIB) if rollout.free_cache_engine else (share, share)
    bucket = rollout.checkpoint_engine.update_weights_bucket_megabytes / 1024
    resident = gib(counted["resident_bytes"], counted["resident_shard_bytes"], masks)
    beside_vllm = {
        "sampling": resident + share + bucket,
        "passes": max(phases["reference"]["peak_gib"], phases["update"]["peak_gib"]) + in_passes,
        "sync": phases["sync"]["peak_gib"] + in_sync + bucket,
    }
    by_batch = {
        f"{questions} x {answers}": {
            "micro_batches": each["update"]["micro_batches"],
            "waits": sum(each[phase]["waits"] for phase in PHASES),
        }
        for (questions, answers), each in zip(BATCHES, counted["steps"], strict=False)
    }
    return {**phases, "step": whole, "beside_vllm_gib": beside_vllm, "by_batch": by_batch}


def missed_targets(ours: dict[str, Any], earlier: dict[str, Any] | None) -> list[str]:
    missed = []
    if len({each["waits"] for each in ours["by_batch"].values()}) > 1:
        missed.append("The waits grow with the batch.")
    if max(ours["beside_vllm_gib"].values()) > (1 - SPARE) * DIE_BYTES / GIB:
        missed.append(f"Less than {SPARE:.0%} of a die's memory is spare.")
    if ours["step"]["host_gib"] >= MOST_HOST_GIB:
        missed.append(f"A step moves {MOST_HOST_GIB} GiB or more to and from the host.")
    for names in (("to_device_gib", "to_host_gib"), ("collectives_gib",)) if earlier else ():
        now, before = (sum(each["step"][name] for name in names) for each in (ours, earlier or ours))
        if now > LARGEST_SHARE_OF_EARLIER * before:
            missed.append(f"{' + '.join(names)} is over a third of the earlier revision's.")
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--earlier", metavar="REVISION", help="count this git revision of the product too")
    parser.add_argument("--verl", action=argparse.BooleanOptionalAction, default=True, help="count verl alone too")
    parser.add_argument("--layers", type=int, default=shapes.FULL_DEPTH, help="fewer, for a quick look at the waits")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        model = Path(name, "model")
        parameters = write_scale_model(model, arguments.layers)
        stacks = {OURS: ROOT} | ({VERL: ROOT} if arguments.verl else {})
        if arguments.earlier:
            stacks[arguments.earlier] = checkout_of(arguments.earlier, Path(name, "earlier"))
        ledger = {stack: at_full_size(count(path, model, stack == VERL), parameters) for stack, path in stacks.items()}
    report = json.dumps({**ledger, "vllm_host_gib": samplers(parameters)})
    print(json.dumps(json.loads(report, parse_float=lambda number: round(float(number), 2)), indent=2))
    if missed := missed_targets(ledger[OURS], ledger.get(arguments.earlier)):
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
