"""Text models whose few words are whole tokens, so that their answers can be read back from a dump."""

import json

import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

from services import command

END = "<end>"
TEMPLATE = "{% for each in messages %}{{ each.content }} {% endfor %}"
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def word_model(folder, words, auto=hf.AutoModelForCausalLM, **settings):
    """Any other word is read as `?`."""
    vocabulary = {word: index for index, word in enumerate([END, "?", *words])}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="?"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END, pad_token=END, chat_template=TEMPLATE
    )
    torch.manual_seed(0)
    ends = {"eos_token_id": 0, "pad_token_id": None, "bos_token_id": None}
    config = hf.LlamaConfig(**SIZES, **ends, vocab_size=len(vocabulary), initializer_range=0.1, **settings)
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def text_data(folder, rows):
    source = folder.with_suffix(".jsonl")
    source.write_text("\n".join(map(json.dumps, rows)))
    command("data", "import", source, "--out", folder)
    return folder


def halvable_model(folder, words, is_tied=False):
    """A Qwen3 whose heads, layers and vocabulary Megatron can split in two."""
    word_model(folder, [*words, *(f"w{n}" for n in range(12 - len(words)))])
    # verl looks for these in any Qwen's tokenizer.
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["\n", "<|im_end|>"])
    tokenizer.save_pretrained(folder)
    sizes = SIZES | {"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    ends = {"eos_token_id": 0, "pad_token_id": None, "bos_token_id": None}
    config = hf.Qwen3Config(**sizes, **ends, vocab_size=16, initializer_range=0.1, tie_word_embeddings=is_tied)
    hf.AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    return folder
