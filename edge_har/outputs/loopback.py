"""Recognizing a loopback host, to which the web page and MQTT apply weaker checks."""

import ipaddress
from contextlib import suppress


def is_loopback(host: str) -> bool:
    """Return whether `host` is loopback, without a DNS lookup, whose result could change."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
