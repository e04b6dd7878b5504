"""Train a tiny model on the hardware at hand, and check each stage."""

from htsr_npu.selftest.stages import run_selftest

__all__ = ["run_selftest"]
