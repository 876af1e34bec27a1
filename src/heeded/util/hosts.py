"""Recognises the host names of this machine."""

from ipaddress import ip_address


def is_loopback_host(host: str) -> bool:
    """Return whether a URL's host names this machine, without asking DNS."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
