"""The earlier name of `ReshardingEngine`, by which the critic imports it."""

from htsr_npu.verl_ext.group_engine.resharding_engine import ReshardingEngine

SeededEngine = ReshardingEngine
