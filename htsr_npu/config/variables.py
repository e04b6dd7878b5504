"""The environment variables that a user may set, as docs/reference.md lists them.

Each is read where it is used. tests/unit/config/test_variables.py holds this table to what the source really reads.
"""

from typing import NamedTuple

from htsr_npu.config.defaults import MAX_PIXELS
from htsr_npu.config.supervisor import SupervisorSettings


class Variable(NamedTuple):
    """One row of the table. `default` and `meaning` are Markdown."""

    name: str
    default: str
    meaning: str


_LAUNCH = [
    Variable("DATA_DIR", "required", "A dataset's folder, with `train.parquet` and `val.parquet`."),
    Variable("MODEL_PATH", "the profile's model", "The model to train, as a folder or a hub's name."),
    Variable("RUN_DIR", "`runs/SCRIPT-TIME`", "The run's folder. If it already holds this run, the run resumes."),
    Variable("RECIPE", "", "Recipes to apply, with commas. A name with a slash is the path of your own."),
    Variable("DEVICES_PER_NODE", "the script's", "The ranks on each node. On a CPU they share the cores."),
    Variable("SEED", "1", "The seed of the data's order, the adapter's first weights and sampling."),
    Variable("MAX_PIXELS", str(MAX_PIXELS), "A plot's pixel budget, for datasets, training and serving."),
    Variable("DRY_RUN", "", "With 1, a launch prints its overrides, or an install its steps, and does nothing."),
    Variable("VERBOSE", "", "With 1, verl's whole log is shown on the terminal."),
    Variable("MAX_RESTARTS", str(SupervisorSettings.restarts), "How often to resume after a failure that may pass."),
    Variable("STALL_SECONDS", "5 times the slowest step, at least 1800", "The limit on one step's time."),
    Variable("RESUME", "", "With `weights`, a run with other ranks or rates resumes with a fresh optimiser."),
    Variable("ROLLOUT_DEVICES", "half", "With the recipe `separate`, each node's devices that only sample."),
    Variable("ROLLOUT_NODES", "0", "With the recipe `separate`, the whole nodes that only sample."),
    Variable("WARM_STEPS", "16", "The length of the warm start in `launch/quickstart.sh`."),
    Variable("HTSR_GROUP_ENGINE", "1", "With 0, verl's own engine computes the prompt anew for each answer."),
    Variable("HTSR_TOWER_CACHE", "", "A folder that keeps a frozen vision tower's features. It is never pruned."),
    Variable("HTSR_MACHINE_SETTINGS", "", "A file in the form of a recipe, for every run on this machine."),
    Variable("HTSR_WAIVE", "", "The ids of doctor's findings to pass over, with commas."),
    Variable("HTSR_DOCTOR_CACHE", "`~/.cache/htsr-npu/doctor`", "Where doctor remembers its passes over the rows."),
    Variable("SWANLAB_API_KEY", "", "With the logger `swanlab`, the key with which a run is uploaded."),
    Variable("SWANLAB_MODE", "`cloud` with a key, else `offline`", "SwanLab's mode."),
    Variable("SWANLAB_LOG_DIR", "`RUN_DIR/swanlab`", "Where SwanLab writes."),
    Variable("HTSR_PYTHON", "the active one, else `.venv`'s", "The interpreter that the launch scripts use."),
]
_NODES = [
    Variable("NNODES", "1", "The number of nodes."),
    Variable("NODE_RANK", "", "This node's number, from 0. With it, the script starts Ray on this node."),
    Variable("MASTER_ADDR", "", "Node 0's IPv4 address or name. It is required with `NODE_RANK`."),
    Variable("MASTER_PORT", "6379", "Ray's port on node 0."),
    Variable("JOIN_SECONDS", str(SupervisorSettings.join_seconds), "How long the nodes wait for each other."),
    Variable("RAY_ADDRESS", "", "A running Ray cluster to join."),
    Variable("RAY_AUTH_MODE", "", "Set it to `token` to join a cluster that has one. Our own clusters always do."),
    Variable("RAY_AUTH_TOKEN", "a new one for each start", "The cluster's token, the same on every node."),
    Variable("RAY_AUTH_TOKEN_PATH", "", "A file that holds that token."),
    Variable("GLOO_SOCKET_IFNAME", "the one that leads to node 0", "This node's network interface for gloo."),
    Variable("HCCL_SOCKET_IFNAME", "the one that leads to node 0", "This node's network interface for HCCL."),
    Variable("NCCL_SOCKET_IFNAME", "the one that leads to node 0", "This node's network interface for NCCL."),
]
_DEVICES = [
    Variable("HTSR_DEVICE", "detected", "The kind of device: `npu`, `cuda` or `cpu`."),
    Variable("HTSR_DTYPE", "the profile's", "`float32` or `bfloat16`, the type that training and serving compute in."),
    Variable("ASCEND_RT_VISIBLE_DEVICES", "all", "The NPUs to use. On an A3 it counts dies, two to a card."),
    Variable("CUDA_VISIBLE_DEVICES", "all", "The GPUs to use."),
    Variable("HTSR_ASCEND_ROOT", "`/usr/local/Ascend`", "The folder that holds CANN and NNAL."),
    Variable("SOC_VERSION", "detected", "The Ascend chip to install for, where there is no device to ask."),
    Variable("VLLM_WHEEL", "", "A CUDA 12 build of vLLM to install, for an older NVIDIA driver."),
]
_MODELS = [
    Variable("MODEL_HUB", "`huggingface`", "Where models are fetched: `huggingface` or `modelscope`."),
    Variable("MODELSCOPE_CACHE", "`~/.cache/modelscope`", "Where ModelScope's downloads are kept."),
    Variable("MODELSCOPE_ENDPOINT", "ModelScope's own", "The address of ModelScope, or of a mirror."),
    Variable("TRUST_REMOTE_CODE", "", "With 1, `merge` may run the Python code that comes with a model."),
]
_SERVICES = [
    Variable("VLM_BASE_URL", "served from here", "The endpoint at which `evaluate` and `analyze` ask the model."),
    Variable("VLM_API_KEY", "", "That endpoint's key. A key without an address means DashScope."),
    Variable("VLM_EXTRA_BODY", "", "A JSON object to add to each request to the model."),
    Variable("JUDGE_BASE_URL", "", "The judge's endpoint. Setting it turns HES on."),
    Variable("JUDGE_API_KEY", "", "The judge's key. Without an address it means DashScope, and turns HES on."),
    Variable("JUDGE_MODEL", "`qwen-plus`", "The judge. Name a dated snapshot, because an alias changes."),
    Variable("JUDGE_EXTRA_BODY", "", "A JSON object to add to each request to the judge."),
    Variable("EMBEDDING_BASE_URL", "the judge's", "The embeddings' endpoint, or `local` for sentence-transformers."),
    Variable("EMBEDDING_API_KEY", "the judge's, at the judge's host only", "That endpoint's key."),
    Variable(
        "EMBEDDING_MODEL",
        "`text-embedding-v3`",
        "The embedding model. The local default is `sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2`.",
    ),
    Variable("VLLM_API_KEY", "", "The key that a vLLM server started here demands."),
]

VARIABLES_BY_TOPIC = {
    "Training": _LAUNCH,
    "Several nodes": _NODES,
    "Devices and installing": _DEVICES,
    "Fetching and merging models": _MODELS,
    "Endpoints": _SERVICES,
}
