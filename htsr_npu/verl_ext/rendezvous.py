"""Lets verl's ranks meet at a store that listens only on MASTER_ADDR."""

import os
from collections.abc import Iterator
from datetime import timedelta

import torch.distributed as dist

from htsr_npu.config.switches import BOUND_RENDEZVOUS
from htsr_npu.stack.torch_store import bound_store


def _meet(url: str, timeout: timedelta, **_: object) -> Iterator[tuple[dist.TCPStore, int, int]]:
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    store = dist.TCPStore(host, port, ranks, timeout=timeout) if rank else bound_store(host, port, timeout, ranks)
    yield store, rank, ranks


dist.register_rendezvous_handler(BOUND_RENDEZVOUS, _meet)
