"""The start-up check tells rounding from a fault in a real model, whose depth magnifies both."""

import json

import pytest

from harness import LAUNCH_SECONDS, LOOPBACK, ROOT, run
from htsr_npu._base.process import torchrun
from htsr_npu.stack.devices import detect, profile_for


@pytest.mark.slow
@pytest.mark.timeout(LAUNCH_SECONDS)
def test_sound_kernels_are_far_within_the_limits_and_a_leaking_one_far_outside(smolvlm):
    from htsr_npu.verl_ext.group_engine.tolerances import HALF_TOLERANCE

    command = [*LOOPBACK, *torchrun(1), ROOT / "tests" / "support" / "start_up_check.py", smolvlm]
    found = json.loads(run(command, **profile_for(detect()).env).stdout.splitlines()[-1])
    print(found)
    shares = {
        kernel: max(error / limit for error, limit in zip(errors, HALF_TOLERANCE, strict=True))
        for kernel, errors in found.items()
    }
    assert shares.pop("leaking") > 3
    assert max(shares.values()) < 0.5
