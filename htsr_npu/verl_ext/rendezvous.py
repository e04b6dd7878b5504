"""Where ranks meet. Left to itself, torch's store listens on every interface, whatever address it is given."""

import os
import socket
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from htsr_npu.runs.switches import BOUND_RENDEZVOUS


def bound_store(host: str, port: int, timeout: timedelta, ranks: int | None = None) -> dist.TCPStore:
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port, descriptor = listener.getsockname()[1], listener.detach()
    return dist.TCPStore(host, port, ranks, is_master=True, timeout=timeout, master_listen_fd=descriptor)


def _meet(url: str, timeout: timedelta, **_: Any) -> Iterator[tuple[dist.TCPStore, int, int]]:
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    store = dist.TCPStore(host, port, ranks, timeout=timeout) if rank else bound_store(host, port, timeout, ranks)
    yield store, rank, ranks


dist.register_rendezvous_handler(BOUND_RENDEZVOUS, _meet)
