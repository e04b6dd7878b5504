"""A Ray job that waits for a cluster's nodes and runs one Python command on each, with one of its devices.

It is here, and not in verl_ext, because it has to work where verl does not. A request and its reply are JSON files.
"""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def _free_port() -> int:
    with socket.socket() as handle:
        handle.bind(("", 0))
        return handle.getsockname()[1]


def _run(arguments: list[str], variables: dict[str, str], seconds: float) -> dict[str, Any]:
    command = [sys.executable, *arguments]
    try:
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return {"code": None, "output": "", "errors": ""}
    return {"code": done.returncode, "output": done.stdout, "errors": done.stderr[-20000:]}


def _present(request: dict[str, Any]) -> list[dict[str, Any]]:
    return sorted(
        (
            {
                "id": node["NodeID"],
                "address": node["NodeManagerAddress"],
                "host": node["NodeManagerHostname"],
                "rank": int(node["Labels"][request["label"]]) if request["label"] in node["Labels"] else None,
            }
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get(request["resource"], 0) >= request["devices"]
        ),
        key=lambda node: (node["rank"] or 0, node["address"]),
    )


def main(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Run the request, and write the reply. With too few nodes, it runs nothing."""
    ray.init(**request["ray"], runtime_env={"env_vars": request["variables"]}, log_to_driver=False)
    deadline = time.monotonic() + request["wait_seconds"]
    while len(nodes := _present(request)) < request["nodes"]:
        if time.monotonic() > deadline:
            return nodes
        time.sleep(0.5)

    def start(function: Any, node: dict[str, Any], *arguments: Any, **needs: Any) -> Any:
        there = NodeAffinitySchedulingStrategy(node["id"], soft=False)
        return ray.remote(function).options(scheduling_strategy=there, max_retries=0, **needs).remote(*arguments)

    seconds, resource = request["seconds"], request["resource"]
    port = ray.get(start(_free_port, nodes[0]), timeout=seconds)
    meeting = {"MASTER_ADDR": nodes[0]["address"], "MASTER_PORT": str(port), "WORLD_SIZE": str(len(nodes))}
    device = {"num_gpus": 1} if resource == "GPU" else {"resources": {resource: 1}}
    tasks = [
        start(_run, node, request["arguments"], meeting | {"RANK": str(rank)}, seconds, **device)
        for rank, node in enumerate(nodes)
    ]
    ray.wait(tasks, num_returns=len(tasks), timeout=seconds + 30)
    for node, task in zip(nodes, tasks, strict=True):
        try:
            node |= ray.get(task, timeout=0)
        except ray.exceptions.RayError as error:
            node |= {"code": 1, "output": "", "errors": f"RayError: its devices are busy, or it has gone ({error!r})"}
    return nodes


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_bytes()))))
