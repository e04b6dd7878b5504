"""What `import htsr_npu` offers."""

import inspect
import sys

import htsr_npu
from harness import run

DESIGNED = "read_export simulate import_data warm_start train merge evaluate analyze backtest compute_score HtsrError"


def test_every_public_name_is_there_with_its_types_and_a_docstring():
    assert set(DESIGNED.split()) <= set(htsr_npu.__all__)
    assert htsr_npu.__version__[0].isdigit()
    for name in set(htsr_npu.__all__) - {"__version__"}:
        offered = getattr(htsr_npu, name)
        assert offered.__doc__, name
        if inspect.isfunction(offered):
            assert set(offered.__annotations__) == {*inspect.signature(offered).parameters, "return"}, name


def test_the_import_is_lazy_and_no_name_loads_the_training_stack():
    check = """
import sys, htsr_npu
print(sorted({"pandas", "pydantic", "hydra"} & set(sys.modules)))
from htsr_npu import *
print(sorted({"torch", "verl", "ray", "vllm", "transformers", "peft"} & set(sys.modules)))
"""
    assert run([sys.executable, "-c", check]).stdout == "[]\n[]\n"
