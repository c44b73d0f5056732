"""Python processes that are forked from one which has done the imports. Those are most of what a start costs."""

import multiprocessing
import multiprocessing.connection
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])
_polling = threading.Lock()  # an exit status can be read only once, and each start polls all the others


class Forked:
    """`python -m` with these `args`, and as much of `subprocess.Popen` as tests use. The `streams` are files' paths."""

    def __init__(self, args, env, cwd, streams):
        self.args = [str(word) for word in args]
        self._process = _context.Process(target=_run, args=(self.args, env, cwd, streams))
        with _polling:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _polling:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None and not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(args, env, cwd, streams):
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in env.items()})
    time.tzset()
    os.chdir(cwd)
    for number, (name, path) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY, 0o666)
        os.dup2(descriptor, number)
        errors = "backslashreplace" if name == "stderr" else "strict"
        setattr(sys, name, os.fdopen(number, "w" if number else "r", 1, errors=errors, closefd=False))
    sys.argv = args
    runpy.run_module(args[0], run_name="__main__", alter_sys=True)
