"""What Hotpool adds to every vLLM that it starts: aborted answers fail, and cut ones can be continued.

vLLM finds a copy of this package, under another name, by an entry point. So its own imports are relative, and the
others are of the standard library and of what vLLM brings.
"""

import logging
import sys

PACKAGE = "hotpool_hooks"

# Asks for the answer's journal. The value is the length of an earlier one, which comes in the body before the JSON.
JOURNAL_HEADER = "x-hotpool-journal"
LONGEST_JOURNAL = 2 << 20  # about 350,000 tokens
# A plain reply that takes long comes as events of this type: marks, and then the reply, named by its status.
SLOW_REPLY = "application/x-hotpool-progress"
DIVERGED = 409  # the status with which an engine refuses to continue an answer
# GET: a fingerprint, as text. Engines that have the same one can continue each other's answers.
WEIGHTS = "/hotpool/weights"
ABOUT = "/hotpool/about"  # GET: what `about.py` finds, as JSON

log = logging.getLogger("vllm.hotpool")


def register() -> None:
    if "uvicorn" not in sys.modules:  # a worker, which serves no HTTP
        return
    from . import aborts, middleware

    for hook in (aborts, middleware):
        try:
            hook.install()
        except Exception as error:  # another version of vLLM must still start
            log.warning("%s does not fit this vLLM: %r", hook.__name__, error)
