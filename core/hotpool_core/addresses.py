"""Questions about URLs."""

import ipaddress
from urllib.parse import urlsplit


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        well_formed = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return well_formed and url.isprintable() and " " not in url


def is_private_channel(url: str) -> bool:
    """Whether a secret may be sent there."""
    return url.startswith("https://") or is_loopback(url)
