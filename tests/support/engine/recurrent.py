"""On two ranks: how far a tiny Qwen3-Next's log-probabilities are from those of each answer computed alone."""

import json
import sys
from pathlib import Path

import families
import torch
import torch.distributed as dist
from tensordict import TensorDict
from transformers import AutoModelForCausalLM
from verl.trainer.config import CheckpointConfig
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_name
from verl.utils.distributed import initialize_global_process_group
from verl.workers.config import FSDPEngineConfig, FSDPOptimizerConfig, HFModelConfig
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithLMHead

from htsr_npu.verl_ext.group_engine.engine import GroupEngine


def error(folder, engine_class, lengths, sequence_parallel):
    model = HFModelConfig(path=str(folder), use_remove_padding=True, override_config={"attn_implementation": "sdpa"})
    settings = FSDPEngineConfig(
        strategy="fsdp2",
        use_torch_compile=False,
        mixed_precision={"param_dtype": "fp32"},
        ulysses_sequence_parallel_size=sequence_parallel,
    )
    engine = engine_class(model, settings, FSDPOptimizerConfig(total_training_steps=1), CheckpointConfig())
    engine.initialize()
    rows = [torch.randint(256, (length,), generator=torch.Generator().manual_seed(length)) for length in lengths]
    columns = {"input_ids": rows, "position_ids": [torch.arange(len(row)) for row in rows]}
    columns["loss_mask"] = list(map(torch.ones_like, rows))
    batch = TensorDict({name: tu.nested_tensor_from_tensor_list(each) for name, each in columns.items()}, len(rows))
    tu.assign_non_tensor(
        batch, temperature=1.0, use_remove_padding=True, use_dynamic_bsz=True, max_token_len_per_gpu=99
    )
    with engine.eval_mode():
        found = engine.infer_batch(batch)["model_output"]["log_probs"].unbind()
    # On the device, because verl has given the model's classes an NPU's operators where there is one.
    plain = AutoModelForCausalLM.from_pretrained(folder).to(get_device_name())
    expected = [
        plain(row[None], use_cache=False).logits[0, :-1].log_softmax(-1).gather(1, row[1:, None])[:, 0].cpu()
        for row in (row.to(plain.device) for row in rows)
    ]
    return max((ours[:-1].cpu() - theirs).abs().max().item() for ours, theirs in zip(found, expected, strict=True))


def main(folder):
    initialize_global_process_group(timeout_second=120)
    if not dist.get_rank():
        for name in ("only_recurrent", "silenced"):
            families.build("only_recurrent", folder / name)
        # The control: all else in the model can be split.
        model = AutoModelForCausalLM.from_pretrained(folder / "only_recurrent")
        for layer in model.model.layers:
            layer.linear_attn.out_proj.weight.data.zero_()
        model.save_pretrained(folder / "silenced")
    dist.barrier()
    recurrent = folder / "only_recurrent"
    errors = {
        "alone": error(recurrent, FSDPEngineWithLMHead, [32], 1),
        "split": error(recurrent, FSDPEngineWithLMHead, [32], 2),
        "split without the recurrent layers": error(folder / "silenced", FSDPEngineWithLMHead, [32], 2),
        "packed": error(recurrent, FSDPEngineWithLMHead, [32, 20], 1),
        "packed in our engine": error(recurrent, GroupEngine, [32, 20], 1),
    }
    if not dist.get_rank():
        print(json.dumps(errors))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
