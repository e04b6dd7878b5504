"""What the EasyR1 patches are tried on: small packages of our own, or the checkout that HTSR_EASYR1_SOURCE names.

Of EasyR1's text, ours hold only the lines that the diffs quote. They call the real vLLM by its real names.
"""

import os
import shutil
from pathlib import Path

import pytest

CHECKOUT = "checkout"

SHARDING = """\
from vllm.distributed import parallel_state as vllm_ps


class FSDPVLLMShardingManager:
    def __init__(self):
        self.tp_rank = vllm_ps.get_tensor_model_parallel_rank()
        self.tp_group = vllm_ps.get_tensor_model_parallel_group().device_group

        self.ready = True
"""
FIRST_ROLLOUT = """\
from vllm import LLM


class vLLMRollout:
    def __init__(self, config):
        self.engine = LLM(
            limit_mm_per_prompt={"image": config.limit_images} if config.limit_images > 0 else None,
            disable_mm_preprocessor_cache=True,
            enable_chunked_prefill=config.enable_chunked_prefill,
        )
"""
LATER_ROLLOUT = """\
from vllm import LLM


class vLLMRollout:
    def __init__(self, sees_pictures):
        engine_kwargs = {}
        if sees_pictures:
            engine_kwargs["disable_mm_preprocessor_cache"] = True
        self.engine = LLM(**engine_kwargs)
"""
ADAPTER_LOADER = """\
from packaging import version as vs
from vllm.lora.models import LoRAModel
from vllm.lora.request import LoRARequest
from vllm.lora import peft_helper, worker_manager


class TensorLoRARequest(LoRARequest):
    peft_config: dict | None = None
    lora_tensors: dict | None = None


class VLLMHijack:
    @staticmethod
    def hijack():
        def load(self, request):
            settings = peft_helper.PEFTHelper.from_dict(request.peft_config)
            hf_to_vllm_mapper = self._adapter_manager.model.hf_to_vllm_mapper
            if request.lora_tensors:
                lora = LoRAModel.from_lora_tensors(
                    request.lora_int_id, request.lora_tensors, settings,
                    device="cpu",
                    dtype=self.lora_config.lora_dtype,
                    embeddings=None,
                    target_embedding_padding=self.vocab_size + self.lora_config.lora_extra_vocab_size,
                    embedding_modules=self.embedding_modules,
                    embedding_padding_modules=self.embedding_padding_modules,
                    weights_mapper=hf_to_vllm_mapper,
                )
            else:
                lora = LoRAModel.from_local_checkpoint(
                    request.lora_path, settings.target_modules, settings,
                    device="cpu",
                    dtype=self.lora_config.lora_dtype,
                    target_embedding_padding=self.vocab_size + self.lora_config.lora_extra_vocab_size,
                    embedding_modules=self.embedding_modules,
                    embedding_padding_modules=self.embedding_padding_modules,
                    weights_mapper=hf_to_vllm_mapper,
                )

            if lora.extra_vocab_size > self.lora_config.lora_extra_vocab_size:
                raise ValueError(
                    f"LoRA added vocab size {lora.extra_vocab_size} "
                    f"is greater than lora_extra_vocab_size "
                    f"{self.lora_config.lora_extra_vocab_size}."
                )
            return lora

        worker_manager.LRUCacheWorkerLoRAManager._load_adapter = load
"""


def add_easyr1(site, version):
    if version == CHECKOUT:
        if not (checkout := os.environ.get("HTSR_EASYR1_SOURCE")):
            pytest.skip("HTSR_EASYR1_SOURCE does not name a checkout of EasyR1")
        shutil.copytree(Path(checkout) / "verl", site / "verl")
        return site
    files = {
        "__init__.py": f'__version__ = "{version}"\n',
        # By this, EasyR1 is told from verl.
        "trainer/main.py": "",
        "workers/sharding_manager/fsdp_vllm.py": SHARDING,
        "workers/rollout/vllm_rollout_spmd.py": FIRST_ROLLOUT if version == "0.3.0" else LATER_ROLLOUT,
    }
    if version.startswith("0.3.3"):
        files["utils/vllm_utils.py"] = ADAPTER_LOADER
    for name, source in files.items():
        (site / "verl" / name).parent.mkdir(parents=True, exist_ok=True)
        (site / "verl" / name).write_text(source)
    return site
