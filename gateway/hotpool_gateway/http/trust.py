"""The certificates by which the gateway knows the servers that it calls."""

import ssl
from functools import cache


@cache
def system_trust() -> ssl.SSLContext:
    """Loading them would take longer than most calls."""
    return ssl.create_default_context()
