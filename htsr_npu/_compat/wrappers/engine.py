"""What the group engine's modules offered before model families had files of their own."""

import re

from htsr_npu.models.families import all_families, smolvlm, tower_names

TOWERS = {name: family.tower for family in all_families() if family.tower for name in family.model_types}
TOWER_WEIGHTS = re.compile(tower_names(None))
RESETS_ITS_STATE = "qwen3_5"
Idefics3Processor = smolvlm.Idefics3Processor
