"""Tell this machine's addresses from others."""

import ipaddress
from contextlib import suppress


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, whose calls must not go to a proxy that is meant for the internet."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
