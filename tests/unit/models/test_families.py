"""A model family is one file, and the rest of the package takes all that it knows of a family from there."""

import json
import pickle
import re
import subprocess
import sys

import pytest

from htsr_npu.models import families
from htsr_npu.models.shape import ModelShape

RELEASED_PATTERN = ".*(visual|vision_model|connector).*"
LLAVA = """
from htsr_npu.models.families.family import ModelFamily
from htsr_npu.models.families.tower import Tower

SIZES = {"num_hidden_layers": 3, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 9}


class LlavaTower(Tower):
    def __init__(self, model):
        self.modules = [model.model.vision_tower, model.model.multi_modal_projector]
        self.owner, self.method = model.model, "get_image_features"

    def encode(self, call, batch, device):
        return [(part,) for part in call(**self.join(batch, device), return_dict=True).pooler_output]

    def as_output(self, features):
        from transformers.modeling_outputs import BaseModelOutputWithPooling

        return BaseModelOutputWithPooling(pooler_output=[features[0]])


class Llava(ModelFamily):
    model_types = ("llava",)
    known_models = {"someone/llava": {"model_type": "llava", **SIZES}}
    tower, tower_names = LlavaTower, ("vision_tower", "multi_modal_projector")
    image_processors = ("CLIPImageProcessor",)

    def pixel_budget_settings(self, image_processor, max_pixels, min_pixels):
        return {"crop_size": int(max_pixels**0.5)}
"""


@pytest.fixture
def add_family(tmp_path, monkeypatch):
    """Puts a file into what Python takes for the families' folder, and changes nothing else."""

    def add(name, source):
        (tmp_path / "families").mkdir()
        (tmp_path / "families" / f"{name}.py").write_text(source)
        monkeypatch.setattr(families, "__path__", [*families.__path__, str(tmp_path / "families")])
        families.all_families.cache_clear()

    yield add
    families.all_families.cache_clear()


def test_one_new_file_gives_a_family_to_doctor_lora_the_sampler_and_the_tower_store(add_family, tmp_path):
    import torch
    import transformers as hf

    from htsr_npu.models.loading import pixel_budget_settings
    from htsr_npu.verl_ext.group_engine.tower_store import TowerStore
    from htsr_npu.verl_ext.rollout.sampler import Sampler

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(image_size=8, patch_size=4, **sizes),
        text_config=hf.LlamaConfig(vocab_size=20, **sizes),
        image_token_id=9,
    )
    model, folder = hf.LlavaForConditionalGeneration(config).eval(), tmp_path / "llava"
    model.save_pretrained(folder)
    before = Sampler(model, []).tower, ModelShape.of("someone/llava", None), families.tower_pattern(folder)
    assert before == (None, None, RELEASED_PATTERN)

    add_family("llava", LLAVA)

    shape = ModelShape.of("someone/llava", None)
    assert shape.layers == 3
    assert pixel_budget_settings(hf.CLIPImageProcessor(), 64) == {"crop_size": 8}
    layers = [name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]
    adapted = [name for name in layers if not re.fullmatch(families.tower_pattern(folder), name)]
    assert adapted == [name for name in layers if "language_model" in name or name == "lm_head"]
    assert families.tower_pattern(None) == RELEASED_PATTERN

    sampler, prompt, pictures = Sampler(model, []), [1, 9, 9, 9, 9, 2], {"pixel_values": torch.randn(1, 3, 8, 8)}
    expected = model(torch.tensor([prompt]), **pictures).logits[0, -1]
    for _ in range(2):
        torch.testing.assert_close(sampler.prefill(prompt, pictures).logits, expected)
    assert sampler.tower.encoded == 1

    model.model.multi_modal_projector.linear_1.bias.data += 1
    model.save_pretrained(tmp_path / "other")
    assert len({TowerStore(tmp_path, each, torch.float32, "cpu").folder for each in (folder, tmp_path / "other")}) == 2


def test_no_two_families_claim_one_model_type():
    claimed = [name for family in families.all_families() for name in family.model_types]
    assert len(claimed) == len(set(claimed))
    assert {"qwen3_vl", "qwen3_vl_moe", "qwen2_5_vl", "idefics3"} <= set(claimed)


@pytest.mark.parametrize(
    "model_type", ["qwen3_vl", "qwen3_vl_moe", "qwen2_vl", "qwen2_5_vl", "qwen3_5", "idefics3", "unheard_of", [], None]
)
def test_the_tower_pattern_that_resuming_compares_stays_as_released(model_type, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    assert families.tower_pattern(tmp_path) == RELEASED_PATTERN


@pytest.mark.parametrize("content", [None, b"", b"[]", b"{}", b"\xff"])
def test_a_damaged_model_is_left_to_other_checks(content, tmp_path):
    if content is not None:
        (tmp_path / "config.json").write_bytes(content)
    assert families.tower_pattern(tmp_path) == RELEASED_PATTERN


def test_the_known_sizes_of_smolvlm_are_those_of_its_files(smolvlm):
    known, real = (ModelShape.of("HuggingFaceTB/SmolVLM-256M-Instruct", folder) for folder in (None, smolvlm))
    assert known.parameters == real.parameters


def test_smolvlms_processor_can_be_sent_to_another_process(smolvlm):
    from transformers import AutoConfig

    processor = families.family_in(smolvlm).verl_processor(smolvlm, AutoConfig.from_pretrained(smolvlm))
    assert type(pickle.loads(pickle.dumps(processor))) is type(processor)


def test_reading_every_family_loads_no_torch():
    code = "import sys; from htsr_npu.models.families import all_families; all_families(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, timeout=60).stdout
    assert "htsr_npu.models.families.smolvlm" in loaded.split()
    assert not {"torch", "transformers"} & set(loaded.split())
