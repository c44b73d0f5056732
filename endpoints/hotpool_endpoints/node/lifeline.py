"""`lifeline.py COMMAND...` runs a command for as long as its standard input stays open.

The node agent holds the other end of that pipe. However the agent ends, even by SIGKILL, the pipe closes, and the
engine and all its workers are stopped. Its own standard error gets their process group's id, in case it is killed
itself. It imports only the standard library, to stay small.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE = 10


def main(argv: list[str]) -> int:
    # A signal to the agent's process group is for the agent. The session stays the job's, which is all that PBS sees.
    with suppress(PermissionError):  # it leads a session already
        os.setpgid(0, 0)
    try:
        engine = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, process_group=0)
    except OSError as error:
        print(f"Cannot run {argv[0]}: {error.strerror}. Is it installed, and on the PATH?", flush=True)
        return 127
    print(engine.pid, file=sys.stderr, flush=True)

    def signal_all(number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(engine.pid, number)

    def stop_when_orphaned() -> None:
        os.read(0, 1)
        signal_all(signal.SIGTERM)
        threading.Event().wait(GRACE)
        signal_all(signal.SIGKILL)

    # Only the pipe decides when this process ends, or a signal to the whole job could orphan the engine.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=stop_when_orphaned, daemon=True).start()
    status = engine.wait()
    signal_all(signal.SIGKILL)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
