"""Load a real adapter into the vLLM on PYTHONPATH, through each given file's replacement of vLLM's loader."""

import importlib.util
import inspect
import json
import sys
from importlib import metadata
from types import SimpleNamespace

import torch

# Pinning needs a GPU.
torch.Tensor.pin_memory = lambda tensor: tensor


def load(file):
    # All that these files import from the rest of their package.
    sys.modules["verl.third_party.vllm"] = SimpleNamespace(get_version=metadata.version)
    spec = importlib.util.spec_from_file_location("loader", file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.VLLMHijack.hijack()

    from vllm.config import LoRAConfig
    from vllm.lora import worker_manager
    from vllm.model_executor.models.utils import WeightsMapper

    manager = object.__new__(worker_manager.LRUCacheWorkerLoRAManager)
    model = SimpleNamespace(hf_to_vllm_mapper=WeightsMapper(orig_to_new_prefix={"model.": "language_model."}))
    manager._adapter_manager = SimpleNamespace(
        supported_lora_modules=["q_proj"], packed_modules_mapping={}, model=model
    )
    manager._lora_model_cls = worker_manager.LoRAModel
    manager.lora_config, manager.vocab_size = LoRAConfig(lora_dtype=torch.float32), 100
    manager.embedding_modules = {}
    if "embedding_padding_modules" in inspect.signature(worker_manager.WorkerLoRAManager).parameters:
        manager.embedding_padding_modules = []
    layer = "base_model.model.model.layers.0.q_proj"
    request = module.TensorLoRARequest(
        lora_name="adapter",
        lora_int_id=1,
        lora_path="memory",
        peft_config={"r": 2, "lora_alpha": 2, "target_modules": ["q_proj"]},
        lora_tensors={f"{layer}.lora_A.weight": torch.ones(2, 4), f"{layer}.lora_B.weight": torch.ones(4, 2)},
    )
    assert manager._load_adapter(request).loras["language_model.layers.0.q_proj"].lora_a.sum() == 8
    return "loaded"


outcomes = []
for path in sys.argv[1:]:
    try:
        outcomes.append(load(path))
    except Exception as error:
        outcomes.append(repr(error))
print(json.dumps(outcomes))
