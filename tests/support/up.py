import re
import signal
import subprocess
import sys
from functools import partial

import openai

from tests.support.lab import HOTPOOL
from tests.support.waiting import eventually


class Up:
    """A `hotpool up` process that has printed its instructions."""

    def __init__(self, lab, *args, command=None, env=None, timeout=60):
        self.lab = lab
        (lab.folder / "up.log").unlink(missing_ok=True)
        start = partial(lab.spawn, *command) if command else lab.start_hotpool
        self.process = start("up", "--port", 0, "--data-dir", "data", *args, log="up.log", env=env)
        eventually(lambda: self.process.poll() is not None or "Ctrl-C" in lab.read("up.log"), timeout)
        self.output = lab.read("up.log")
        assert self.process.poll() is None, self.output
        self.url, self.key = (re.search(rf"^{label}: +(\S+)", self.output, re.M)[1] for label in ("URL", "Key"))
        self.openai = openai.OpenAI(
            base_url=self.url, api_key=self.key, max_retries=0, _strict_response_validation=True
        )

    def paste_curl(self):
        return self._run("sh", "-c", re.search(r"^curl .*", self.output, re.M)[0])

    def paste_python(self):
        return self._run(sys.executable, "-c", re.search(r"^from openai.*?\n\n", self.output, re.M | re.S)[0])

    def paste_export_then(self, command):
        return self._run("sh", "-c", f"{re.search(r'^export .*', self.output, re.M)[0]}; {' '.join(HOTPOOL)} {command}")

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)

    def _run(self, *argv):
        return subprocess.run(argv, env=self.lab.env, capture_output=True, text=True, check=True).stdout
