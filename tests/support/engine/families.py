"""A tiny random model of each family that the group engine serves, and of some that it must not."""

import torch
import transformers as hf

from htsr_npu.models.tiny import CHAT_TEMPLATE, build_tiny_model, tiny_tokenizer

TEXT = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
    "pad_token_id": None,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
WITH_A_SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 16}
DELTA_NET = {
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}


def text_model(config_class, **settings):
    def build(folder):
        tokenizer = tiny_tokenizer()
        config = config_class(**TEXT | {"vocab_size": len(tokenizer)} | settings)
        hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)

    return build


def qwen2_5_vl(folder):
    tokenizer = tiny_tokenizer()
    token = tokenizer.convert_tokens_to_ids
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 64}
    config = hf.Qwen2_5_VLConfig(
        text_config=TEXT | {"vocab_size": len(tokenizer), "rope_parameters": rope},
        vision_config=vision | {"fullatt_block_indexes": [1], "initializer_range": 0.1},
        image_token_id=token("<|image_pad|>"),
        video_token_id=token("<|video_pad|>"),
        vision_start_token_id=token("<|vision_start|>"),
    )
    hf.Qwen2_5_VLForConditionalGeneration(config).save_pretrained(folder)
    parts = hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor()
    hf.Qwen2_5_VLProcessor(*parts, chat_template=CHAT_TEMPLATE).save_pretrained(folder)


def tiny_qwen3_vl_settings(folder):
    """Its sizes, for another type of model. The folder gets its tokenizer and its processor."""
    build_tiny_model(folder)
    settings = hf.AutoConfig.from_pretrained(folder).to_dict()
    for part in (settings, settings["text_config"], settings["vision_config"]):
        del part["model_type"]
    return settings


def qwen3_vl_moe(folder):
    settings = tiny_qwen3_vl_settings(folder)
    settings["text_config"] |= EXPERTS
    hf.Qwen3VLMoeForConditionalGeneration(hf.Qwen3VLMoeConfig(**settings)).save_pretrained(folder)


def smolvlm(folder):
    images = hf.Idefics3ImageProcessor(max_image_size={"longest_edge": 128}, size={"longest_edge": 128})
    template = CHAT_TEMPLATE.replace("<|vision_start|><|image_pad|><|vision_end|>", "<image>")
    processor = hf.Idefics3Processor(images, tiny_tokenizer(), image_seq_len=16, chat_template=template)
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.Idefics3Config(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(processor.tokenizer)},
        vision_config=vision | {"image_size": 128, "patch_size": 16, "initializer_range": 0.1},
        image_token_id=processor.image_token_id,
        pad_token_id=None,
    )
    hf.Idefics3ForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def qwen3_5(folder):
    settings = tiny_qwen3_vl_settings(folder)
    del settings["vision_config"]["deepstack_visual_indexes"]
    settings["text_config"] |= DELTA_NET | {"head_dim": 32, "layer_types": ["linear_attention", "full_attention"]}
    settings["text_config"]["rope_parameters"]["mrope_section"] = [2, 1, 1]
    hf.Qwen3_5ForConditionalGeneration(hf.Qwen3_5Config(**settings)).save_pretrained(folder)


def hybrid(config_class, layers, **settings):
    """Gated delta nets, then one layer of attention."""
    kinds = ["linear_attention"] * (layers - 1) + ["full_attention"]
    return text_model(config_class, layer_types=kinds, num_hidden_layers=layers, head_dim=16, **DELTA_NET, **settings)


FAMILIES = {
    "qwen3_vl": build_tiny_model,
    "qwen3_vl_moe": qwen3_vl_moe,
    "qwen2_5_vl": qwen2_5_vl,
    "smolvlm": smolvlm,
    "qwen3": text_model(hf.Qwen3Config, head_dim=16, tie_word_embeddings=True),
    "llama": text_model(hf.LlamaConfig),
    "sliding": text_model(hf.MistralConfig, sliding_window=8),
    "recurrent": text_model(hf.Lfm2Config, layer_types=["conv", "full_attention"]),
    "qwen3_next": hybrid(hf.Qwen3NextConfig, 2, **WITH_A_SHARED_EXPERT, num_attention_heads=8),
    # One period of the 80B model's layers. In float32, rounding alone moves its weights by 1e-5 in three steps.
    "like_80b": hybrid(hf.Qwen3NextConfig, 4, **WITH_A_SHARED_EXPERT),
    "qwen3_5": qwen3_5,
    "qwen3_5_text": hybrid(hf.Qwen3_5TextConfig, 2),
    "qwen3_5_moe_text": hybrid(hf.Qwen3_5MoeTextConfig, 2, **WITH_A_SHARED_EXPERT),
    "qwen3_moe": text_model(hf.Qwen3MoeConfig, **EXPERTS),
    "mixtral": text_model(hf.MixtralConfig, num_local_experts=4),
    # verl sends its experts fused.
    "gpt_oss": text_model(hf.GptOssConfig, num_local_experts=4, head_dim=16),
    "gpt2": text_model(hf.GPT2Config),
    # It divides its logits after the head, which nothing but the start-up check can know.
    "scaled_logits": text_model(hf.GraniteConfig, logits_scaling=4.0),
}


def build(family, folder):
    if not folder.exists():
        torch.manual_seed(0)
        FAMILIES[family](folder)
    return folder
