"""Keeps the store of a served model's ranks on loopback. vLLM imports this in each worker, before they meet."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlparse

from torch.distributed.constants import default_pg_timeout
from torch.distributed.rendezvous import _rendezvous_handlers, _tcp_rendezvous_handler

from htsr_npu._base.network import is_loopback
from htsr_npu.stack.torch_store import bound_store


class LoopbackStoreExtension:
    """`--worker-extension-cls` has to name a class, and only the import matters."""


def _meet(url: str, timeout: timedelta = default_pg_timeout, **options: Any) -> Iterator[tuple[Any, int, int]]:
    address = urlparse(url)
    host, query = address.hostname or "", dict(parse_qsl(address.query))
    if address.port and query.get("rank") == "0" and is_loopback(host):
        ranks = int(query["world_size"])
        yield bound_store(host, address.port, timeout, ranks), 0, ranks
    else:
        yield from _tcp_rendezvous_handler(url, timeout, **options)


# vLLM always meets through tcp://, and torch registers a scheme only once.
_rendezvous_handlers["tcp"] = _meet
