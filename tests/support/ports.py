"""Ports that stay free while a test's server is yet to start, or is restarting.

The kernel's own choice would not: it may go to another worker, or to an outgoing connection, meanwhile.
"""

import itertools
import os
import random
import socket
from contextlib import suppress

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_WORKERS = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_OURS = range(15000 + _WORKER, 29000, _WORKERS)  # below those that the kernel hands out
_candidates = itertools.cycle(random.Random().sample(_OURS, len(_OURS)))


def free_port():
    for port in itertools.islice(_candidates, len(_OURS)):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")
