"""Output in the layouts of npu-smi and nvidia-smi, and stand-ins for the two programs."""

import os
import shlex

RULE = "+===========================+===============+====================================================+\n"
HEAD = "| npu-smi 24.1.rc3                 Version: 24.1.rc3                                             |\n" + (
    "| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|\n"
)
PROCESSES = (
    "| NPU     Chip              | Process id    | Process name             | Process memory(MB)      |\n"
    f"{RULE}| 0       0                 | 1404187       | rayWorkerDict            | 53412                   |\n"
    f"| 0       1                 | 1404188       | VLLMWorker               | 117                     |\n"
    f"{RULE}| No running processes found in NPU 1                                                            |\n"
)


def a3(cards=range(8)):
    text = HEAD + "| Chip  Phy-ID              | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |\n"
    for card in cards:
        for die, (power, used) in enumerate([("178.8", "56753"), ("-", "3186 ")]):
            text += f"| {card}     Ascend910           | OK            | {power:<12}36                0    / 0     |\n"
            text += f"| {die}     {2 * card + die:<20}| 0000:9D:00.0  | 0           0    / 0          {used}/ 65536 |\n"
        text += RULE
    return text + PROCESSES


def a2(cards=range(8), name="910B3", memory=65536):
    text = HEAD + "| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |\n"
    for card in cards:
        text += f"| {card}     {name:<20}| OK            | 90.7        36                0    / 0             |\n"
        text += f"| 0                         | 0000:C1:00.0  | 0           0    / 0          3419 / {memory}    |\n"
        text += RULE
    return text + PROCESSES


def gpus(count, name="NVIDIA H100 80GB HBM3", memory="81559"):
    return "".join(f"{index}, GPU-{index}f3a-77, {name}, {memory}\n" for index in range(count))


def machine(folder, npu=None, cuda=None, status=0):
    """An environment whose tools print these. A tool that is given nothing fails, and hides any real one."""
    for tool, output in {"npu-smi": npu, "nvidia-smi": cuda}.items():
        body = f"printf %s {shlex.quote(output)}; exit {status}" if output else "echo no driver; exit 9"
        (folder / tool).write_text(f"#!/bin/sh\n{body}\n")
        (folder / tool).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}
