"""Loaded by every Python process that a test starts: it refuses any traffic that would leave this machine."""

import contextlib
import ipaddress
import os
import sys
from pathlib import Path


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

# A real engine takes all the processor that it can get, and tests that run beside it have walltimes to keep.
if any(word.endswith(("/bin/vllm", "/bin/transformers")) for word in sys.orig_argv[:2]):
    os.nice(5)
    with contextlib.suppress(OSError):
        Path("/proc/self/autogroup").write_text("5")  # Linux shares the processor among sessions first
