"""Addresses."""

import ipaddress
from contextlib import suppress


def is_loopback(host: str) -> bool:
    """A proxy that is meant for the internet must not get the calls to this machine."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
