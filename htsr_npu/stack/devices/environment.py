"""The environment of a child process that uses this node's devices."""

import os
from collections.abc import Mapping

from htsr_npu.stack.devices.profiles import Profile

# No telemetry, and logs that are whole and on time. A user who wants any of these sets it otherwise.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # The model is fetched before the run starts.
    "HF_HUB_OFFLINE": "1",
    "RAY_DEDUP_LOGS": "0",
    "PYTHONUNBUFFERED": "1",
}
# Slurm sets these for any GPU. They are AMD's, and verl's workers refuse them beside CUDA's.
_NEVER_INHERITED = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
# A socket's path has at most 107 bytes. Ray adds up to 72 to its folder, and vLLM and multiprocessing up to 37.
_LONGEST_TEMPORARY_FOLDER = {"RAY_TMPDIR": 35, "TMPDIR": 70}


def process_environment(
    profile: Profile, variables: Mapping[str, str], for_vllm: bool = False, environ: Mapping[str, str] = os.environ
) -> dict[str, str]:
    """The whole environment of a process on this node: the user's, the toolkit's, and then `variables`."""
    inherited, unset = profile.with_toolkit(environ, for_vllm), (*profile.unset, *_NEVER_INHERITED)
    env = {name: value for name, value in inherited.items() if name not in unset}
    for name, longest in _LONGEST_TEMPORARY_FOLDER.items():
        if len(os.fsencode(env.get(name, env.get("TMPDIR", "")))) > longest:
            env[name] = "/tmp"
    return env | dict(variables)
