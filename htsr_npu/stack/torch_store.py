"""Open torch's TCP store, where ranks meet, on one address only."""

import socket
from datetime import timedelta

import torch.distributed as dist


def bound_store(host: str, port: int, timeout: timedelta, ranks: int | None = None) -> dist.TCPStore:
    """A store that listens on `host` alone. Left to itself, torch listens on every interface."""
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port, descriptor = listener.getsockname()[1], listener.detach()
    return dist.TCPStore(host, port, ranks, is_master=True, timeout=timeout, master_listen_fd=descriptor)
