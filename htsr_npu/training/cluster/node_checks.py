"""Before the model loads: are all nodes there, are they alike, and can they reach each other?"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from htsr_npu._base.errors import HtsrError
from htsr_npu._base.process import process_tree
from htsr_npu._base.progress import inform
from htsr_npu.stack.devices import Profile
from htsr_npu.stack.log_patterns import failure
from htsr_npu.training.cluster import node_facts
from htsr_npu.training.cluster.node_facts import FactsRequest, NodeFacts, differences, facts_of, interface_of
from htsr_npu.training.supervisor.step_lines import duration

RANK_LABEL = "htsr-node-rank"
FACTS_SECONDS, COLLECTIVE_SECONDS = 600, 120

Node = dict[str, Any]


@dataclass(frozen=True)
class NodeChecks:
    """The checks that node 0 runs on all nodes before each attempt.

    `ray` holds `ray.init`'s arguments, and `variables` what the run forwards to its workers.
    """

    profile: Profile
    nodes: int
    devices: int
    wait_seconds: float
    ray: Mapping[str, str]
    env: Mapping[str, str]
    variables: Mapping[str, str]
    logs: Path

    def run(self, question: FactsRequest, numbered: bool) -> None:
        """`numbered` nodes were started by this script, each with a NODE_RANK."""
        inform(f"Waiting up to {duration(self.wait_seconds)} for {self.nodes} nodes at {self.ray['address']}")
        nodes = self._on_each(["-m", node_facts.__name__, question.model_dump_json()], FACTS_SECONDS, self.wait_seconds)
        if len(nodes) < self.nodes:
            raise HtsrError(self._missing(nodes, numbered))
        ranks = [node["rank"] for node in nodes]
        if numbered and ranks != list(range(self.nodes)):
            raise HtsrError(f"The nodes have NODE_RANK {', '.join(map(str, ranks))}. Give each its own, from 0.")
        ours, problems = facts_of(question), []
        for node in nodes:
            try:
                theirs = NodeFacts.model_validate_json(node["output"].strip().rpartition("\n")[2])
            except ValidationError:
                problems.append(f"{_name(node)} could not be checked: {_last_line(node['errors'])}")
                continue
            problems += [f"{_name(node)} {problem}" for problem in differences(ours, theirs)]
            inform(f"{_name(node)}: {_network(node, theirs)}")
        if problems:
            raise HtsrError(
                "\n".join(["The run was not started, because the nodes differ:", *(f"  {p}" for p in problems)])
            )
        self._try_a_collective()

    def _try_a_collective(self) -> None:
        program = [
            "-m",
            "htsr_npu.training.cluster.collective",
            self.profile.kind,
            self.profile.backend,
            str(COLLECTIVE_SECONDS),
        ]
        nodes = self._on_each(program, COLLECTIVE_SECONDS + 30, 0)
        if len(nodes) < self.nodes:
            raise HtsrError("A node left while it was being checked.")
        if failed := [node for node in nodes if node["code"] != 0]:
            log, errors = self.logs / "collective.log", [f"{_name(node)}\n{node['errors']}\n" for node in failed]
            log.write_text("".join(errors), encoding="utf-8")
            cause = failure(f"It did not finish in {COLLECTIVE_SECONDS} s", "".join(errors).splitlines(), log)
            raise HtsrError(
                f"The run was not started: a collective across the nodes failed on {', '.join(map(_name, failed))}.\n"
                f"Check the interfaces above, and the firewall among the nodes.\n{cause}"
            )
        inform(f"The {len(nodes)} nodes are alike, and a collective across them works.")

    def _on_each(self, arguments: Sequence[str], seconds: float, wait_seconds: float) -> list[Node]:
        request = {
            "ray": dict(self.ray),
            "variables": dict(self.variables),
            "label": RANK_LABEL,
            "resource": self.profile.ray_resource,
            "devices": self.devices,
            "nodes": self.nodes,
            "wait_seconds": wait_seconds,
            "arguments": list(arguments),
            "seconds": seconds,
        }
        self.logs.mkdir(exist_ok=True)
        log = self.logs / "checks.log"
        with tempfile.TemporaryDirectory(prefix="htsr-") as folder:
            asked, reply = Path(folder, "request"), Path(folder, "reply")
            asked.write_text(json.dumps(request))
            command = [sys.executable, "-m", "htsr_npu.training.cluster.every_node", str(asked), str(reply)]
            with process_tree(command, self.env, log) as child, suppress(subprocess.TimeoutExpired):
                child.wait(wait_seconds + 2 * seconds + 60)
            if reply.is_file():
                return json.loads(reply.read_bytes())
        what = (
            f"The Ray cluster at {self.ray['address']} could not be used. Either set NODE_RANK and MASTER_ADDR on each "
            "node, or RAY_ADDRESS and its token for a running cluster"
        )
        raise failure(what, log.read_text(encoding="utf-8", errors="replace").splitlines(), log)

    def _missing(self, nodes: Sequence[Node], numbered: bool) -> str:
        found = f"After {duration(self.wait_seconds)}, {len(nodes)} of {self.nodes} nodes with {self.devices} device(s)"
        lines = [f"{found} have joined: {', '.join(map(_name, nodes)) or 'none'}."]
        for rank in sorted(set(range(self.nodes if numbered else 0)) - {node["rank"] for node in nodes}):
            log = self.logs / f"{rank}.log"
            why = "it was not started, cannot reach MASTER_ADDR, or does not see RUN_DIR"
            if log.is_file():
                why = (
                    f"it has too few devices, or could not join: {_last_line(log.read_text(errors='replace'))} ({log})"
                )
            lines.append(f"  node {rank} is missing: {why}")
        return "\n".join([*lines, "Start the same script on every node, or raise JOIN_SECONDS."])


def _name(node: Node) -> str:
    place = f"{node['host']}, {node['address']}"
    return f"node {place}" if node["rank"] is None else f"node {node['rank']} ({place})"


def _network(node: Node, facts: NodeFacts) -> str:
    own = interface_of(node["address"], facts.interfaces)
    chosen = (
        f"{name.partition('_')[0].replace('GLOO', 'gloo')} uses {value or f'its own choice ({name} is not set)'}"
        for name, value in facts.variables.items()
    )
    return ", ".join([f"Ray uses {own or node['address']}", *chosen])


def _last_line(text: str) -> str:
    lines = [line.strip() for line in text.splitlines() if line.strip()] or ["it gave no answer"]
    return next((line for line in reversed(lines) if "Error" in line), lines[-1])[:300]
