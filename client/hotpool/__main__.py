"""Starts the `hotpool` command."""

import os
import signal
import sys


def main() -> None:
    if sys.argv[1:2] in (["node"], ["site"]):
        # A site's modules put old packages on PYTHONPATH. That stays set for engines, but our own packages come first.
        theirs = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry}  # noqa: PTH100
        sys.path.sort(key=theirs.__contains__)
    if sys.argv[1:2] == ["serve"] and sys.platform != "win32":
        # A reload that comes while the gateway starts would kill it. Held back, it is carried out afterwards.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from hotpool import cli

    cli.main()


if __name__ == "__main__":
    main()
