"""Find a failure's cause and remedy in the logs of Ray, verl, vLLM, torch and the vendors' libraries.

Our own workers record events instead, so no pattern here matches a message of ours.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from htsr_npu._base.errors import HtsrError

# verl logs this for an exception in a reward or an agent loop, and trains on without the group.
SWALLOWED_ERROR = "Error in _run_prompt"
# After one of these, verl would wait for ever or train on less than it says.
FATAL = re.compile(f"{SWALLOWED_ERROR}|A worker died or was killed|has been marked dead because")

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_SPEAKER = re.compile(r"^(\(\w+ pid=\d+[^)]*\) ?)?(\[rank\d+\]: ?)?")
_EXCEPTION = re.compile(r"^(?:[\w.]+\.)?\w*(?:Error|Exception)(?:\(\w+\))?: \S.*")


class RunFailure(HtsrError):
    """A run or a server ended badly. If the cause `may_pass`, a restart is worth trying.

    `kind` is that of the event which a worker recorded, or None where the cause was found in a log.
    """

    def __init__(self, message: str, may_pass: bool = True, kind: str | None = None) -> None:
        super().__init__(message)
        self.may_pass, self.kind = may_pass, kind


@dataclass(frozen=True)
class FailurePattern:
    """A known way to fail: the `pattern` that shows it in a log, `what` it means, and its remedy."""

    pattern: str
    what: str
    remedy: str
    may_pass: bool = True

    def fault(self, details: Sequence[str], log: Path) -> RunFailure:
        lines = [f"{self.what}:", *(f"  {line.strip()[:400]}" for line in details), self.remedy]
        return RunFailure("\n".join([*filter(None, lines), f"The full log is {log}"]), self.may_pass)


FULL_DISK = FailurePattern(
    r"No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing|unexpected pos \d+ vs",
    "A disk is full",
    "Make room in RUN_DIR, or in TMPDIR or /dev/shm. trainer.max_actor_ckpt_to_keep=1 keeps fewer checkpoints.",
    may_pass=False,
)
NOT_FINITE = FailurePattern(
    r"Error: probability tensor contains either",
    "Training gave a NaN or an infinity",
    "Lower actor_rollout_ref.actor.optim.lr, and go on with RESUME=weights. If the newest checkpoint fails too,\n"
    "move its folder away. At the first step, check the model's weights and the scale of the rewards.",
    may_pass=False,
)
LOST_NODE = FailurePattern(
    r"has been marked dead because|its node has died|node the actor was running on has died",
    "A node was lost",
    "Bring it back, or go on without it with a lower NNODES and RESUME=weights.",
)
# One of these sets off others, so the first in the log is the cause.
FIRST_CAUSES = (
    FULL_DISK,
    NOT_FINITE,
    LOST_NODE,
    FailurePattern(
        r"WeightsUnpickler error",
        "A checkpoint holds more than tensors and plain data, and loading it could run code",
        "Move that checkpoint's folder away, and the run goes on from the one before it.",
        may_pass=False,
    ),
    FailurePattern(
        r"(CUDA|NPU)( error:)? out of memory|No available memory for the cache blocks|Free memory on device",
        "A device ran out of memory",
        "Under actor_rollout_ref, set rollout.free_cache_engine=True, or lower actor.ppo_micro_batch_size_per_gpu.\n"
        "If it happened while vLLM started or sampled, docs/memory.md says what to change.",
        may_pass=False,
    ),
    FailurePattern(
        r"due to the node running low on memory|DefaultCPUAllocator: (can't allocate|not enough) memory|^MemoryError",
        "The host ran out of memory",
        "End other jobs on it, or lower data.train_batch_size or DEVICES_PER_NODE, or turn offloading off.",
        may_pass=False,
    ),
    FailurePattern(
        r"\bEJ000[13]\b",
        "HCCL could not start, because another process holds the device or its port",
        "Look for an earlier job with `npu-smi info`, and start 10 s after it has gone. Jobs that share a node need\n"
        "ranges of their own in HCCL_HOST_SOCKET_PORT_RANGE and HCCL_NPU_SOCKET_PORT_RANGE.",
    ),
    FailurePattern(
        r"\bEI0006\b",
        "HCCL could not connect the ranks in time",
        "Check HCCL_SOCKET_IFNAME on each node, and the links between the NPUs with hccn_tool. If one rank is only\n"
        "slow to start, raise HCCL_CONNECT_TIMEOUT.",
    ),
    FailurePattern(
        r"\bEI0002\b|Watchdog caught collective operation timeout",
        "A collective timed out, because a rank never came to it",
        "The rank without this message is the stuck one. If it is only slow, raise actor_rollout_ref.nccl_timeout\n"
        "and, on Ascend, HCCL_EXEC_TIMEOUT.",
    ),
    FailurePattern(
        r"DIST call hccl api failed|HCCL (function )?error",
        "HCCL failed",
        "Check the devices' health with `npu-smi info`. CANN's own log is in ~/ascend/log.",
    ),
    FailurePattern(
        r"NCCL error|nccl(System|Internal|Remote|UnhandledCuda)Error|ncclInvalidUsage",
        "NCCL failed",
        "Check NCCL_SOCKET_IFNAME on each node and, in a container, the size of /dev/shm. NCCL_DEBUG=INFO says more.",
    ),
    FailurePattern(
        r"Gloo connectFullMesh failed|Unable to find address for",
        "gloo could not connect the ranks",
        "Set GLOO_SOCKET_IFNAME on each node to an interface that the others reach, and open the firewall among them.",
    ),
    FailurePattern(
        r"The current node timed out during startup|Timed out waiting for file .*_port|Runtime Env Agent timed out"
        r"|Timed out while waiting for GCS to become available",
        "Ray did not start within its own time limit",
        "The machine may be busy, or the disk that holds Python's packages slow. Start again, or set MAX_RESTARTS=3.",
    ),
    FailurePattern(
        r"Failed to find C(\+\+)? compiler|fatal error: '?Python\.h",
        "triton could not compile its launcher",
        "Install gcc, g++ and Python's headers: on Debian, build-essential and python3-dev.",
        may_pass=False,
    ),
    FailurePattern(
        r"Current device type: [\w.]+ does not match the installed version's",
        "vllm-ascend was built for another chip",
        "Use the image for this chip, or build vllm-ascend from its source on this machine, as docs/ascend.md says.",
        may_pass=False,
    ),
    FailurePattern(
        r"Error: Please (don't set ROCR_VISIBLE_DEVICES|use the same HIP_VISIBLE_DEVICES)",
        "The Ray cluster was started with variables for AMD's GPUs",
        "Unset ROCR_VISIBLE_DEVICES and HIP_VISIBLE_DEVICES before each node's `ray start`.",
        may_pass=False,
    ),
    FailurePattern(
        r"A worker died or was killed|The actor died unexpectedly|its worker process has died",
        "A worker died",
        "If nobody killed it, `dmesg` tells whether the kernel did for want of memory. MAX_RESTARTS=3 restarts a run.",
    ),
)
# These say only where an error arose.
PLACES = (
    FailurePattern(
        r", in (_?update_weights\w*|_?load_weights|load_adapter|load_checkpoint|load_model|_build_module)$",
        "Weights could not be loaded",
        "Check that the model's files are whole, and that `htsr-npu apply-patches --check` passes.",
        may_pass=False,
    ),
    FailurePattern(
        SWALLOWED_ERROR,
        "A reward or rollout raised an error",
        "Make the reward return a finite score for every answer, however odd. The log has the traceback.",
    ),
)


def failure(what: str, lines: Sequence[str], log: Path) -> RunFailure:
    """Explain a failure from the last `lines` of its log. `what` is said if they show no known cause."""
    recent = [_SPEAKER.sub("", _COLOUR.sub("", line)) for line in lines]
    patterns = [(cause, re.compile(cause.pattern)) for cause in FIRST_CAUSES]
    for line in recent:
        for cause, pattern in patterns:
            if found := pattern.search(line):
                return cause.fault([line[max(0, found.start() - 160) :]], log)
    errors = [line for line in recent if _EXCEPTION.match(line) and not line.startswith("ray.exceptions.")]
    # verl's advice on a batch of failed groups is to hide them.
    errors = [line for line in errors if "no materializable trajectories" not in line] or errors
    details = list(dict.fromkeys(errors))[-3:] or [line for line in recent if line.strip()][-5:]
    places = (cause for cause in PLACES if any(re.search(cause.pattern, line) for line in recent))
    return next(places, FailurePattern("", what, "")).fault(details, log)
