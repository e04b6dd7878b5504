"""What the user's environment says about supervising a run and about its nodes."""

from collections.abc import Mapping
from dataclasses import dataclass

from htsr_npu._base.errors import UsageError


@dataclass(frozen=True)
class ClusterNode:
    """This node's rank, and where node 0 listens, in a cluster that the script starts itself."""

    rank: int
    leader: str
    port: int


@dataclass(frozen=True)
class SupervisorSettings:
    """How a run is restarted, resumed and spread over nodes. `of` reads it from the environment."""

    restarts: int = 0
    stall_seconds: int | None = None
    weights_only: bool = False
    join_seconds: int = 600
    node: ClusterNode | None = None

    @classmethod
    def of(cls, env: Mapping[str, str], nodes: int) -> "SupervisorSettings":
        resume = env.get("RESUME", "").strip().lower()
        if resume not in ("", "weights"):
            raise UsageError(f"RESUME is {resume!r}. A run resumes by itself, and the only value is weights.")
        return cls(
            restarts=count("MAX_RESTARTS", env.get("MAX_RESTARTS") or "0", least=0),
            stall_seconds=count("STALL_SECONDS", env["STALL_SECONDS"]) if env.get("STALL_SECONDS") else None,
            weights_only=resume == "weights",
            join_seconds=count("JOIN_SECONDS", env.get("JOIN_SECONDS") or str(cls.join_seconds)),
            node=_cluster_node(env, nodes)
            if nodes > 1 and env.get("NODE_RANK") and not env.get("RAY_ADDRESS")
            else None,
        )


def count(name: str, value: str, least: int = 1, most: int = 10**9) -> int:
    """The whole number in a variable or a keyword, or an error that names it."""
    if not value.isdecimal() or len(value) > 10 or not least <= int(value) <= most:
        bounds = f"from {least} to {most}" if most < 10**9 else "above 0" if least else "of 0 or more"
        raise UsageError(f"{name} is {value!r}. Give a whole number {bounds}.")
    return int(value)


def _cluster_node(env: Mapping[str, str], nodes: int) -> ClusterNode:
    for name, meaning in (("MASTER_ADDR", "node 0's address"), ("RUN_DIR", "a folder that all nodes share")):
        if not env.get(name):
            raise UsageError(f"NODE_RANK is set, and {name} is not. Set it to {meaning}, the same on every node.")
    port = count("MASTER_PORT", env.get("MASTER_PORT") or "6379", most=65535)
    return ClusterNode(count("NODE_RANK", env["NODE_RANK"], least=0, most=nodes - 1), env["MASTER_ADDR"], port)
