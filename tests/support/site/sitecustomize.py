"""Loaded by every Python process that a test starts: it refuses any traffic that would leave this machine."""

import ipaddress
import sys


def is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in (None, "", "localhost")
    return address.is_loopback or address.is_unspecified


def keep_on_loopback(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if not is_local(host):
        raise RuntimeError(f"tests stay on loopback, but something tried to reach {host}")


sys.addaudithook(keep_on_loopback)
