"""Huawei's profiler. It takes the real one's arguments, and writes torch's trace of the host in place of CANN's."""

import os
import socket
import time
from enum import Enum
from pathlib import Path

import torch

ProfilerActivity = Enum("ProfilerActivity", "CPU NPU")
ProfilerLevel = Enum("ProfilerLevel", "Level_none Level0 Level1 Level2")
ExportType = Enum("ExportType", "Text Db")


def _ExperimentalConfig(*, profiler_level, export_type, data_simplification, msprof_tx, mstx_domain_exclude):
    return profiler_level


def tensorboard_trace_handler(dir_name, worker_name=None, analyse_flag=True):
    def write(trace):
        folder = Path(dir_name, f"{socket.gethostname()}_{os.getpid()}_{time.time_ns()}_ascend_pt")
        folder.mkdir(parents=True)
        trace.export_chrome_trace(str(folder / "trace_view.json"))

    return write


def profile(
    *, activities, on_trace_ready, with_modules, with_stack, record_shapes, profile_memory, experimental_config
):
    """Without the die among its `activities`, the real one writes no trace of the die, so this writes none at all."""
    handler = on_trace_ready if ProfilerActivity.NPU in activities else None
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], on_trace_ready=handler)
