"""Does a file task, in its folder on a cluster. It is given files and leaves files, and holds no secret."""

import os
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

import msgspec
from openai.types import Batch

from hotpool.batch import outputs
from hotpool.batch.disks import expand
from hotpool.batch.inputs import make_items, read_records
from hotpool.batch.options import Options
from hotpool.batch.plan import Plan, write_plan
from hotpool.batch.results import FileGone, Results
from hotpool.batch.roots import Root
from hotpool_core.errors import HotpoolError
from hotpool_core.file_tasks import GIVEN, MADE, ORDER, OUTCOME, PROGRESS, MadeFile, Order, Outcome

_MOST_MEMORY = 8 << 30


class _Retry(msgspec.Struct, forbid_unknown_fields=True):
    max_tokens: int | None = None
    window: int | None = None


def main() -> None:
    _take_little()
    tempfile.tempdir = str(Path.cwd())  # a node's own is small and shared, and nobody would clear it
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that no half-written file stays
    try:
        result = _carry_out(msgspec.json.decode(Path(ORDER).read_bytes(), type=Order))
        outcome = Outcome(result, _hand_in(result) if isinstance(result, Plan) else [])
    except HotpoolError as error:
        outcome = Outcome(error=str(error))
    except msgspec.ValidationError as error:
        outcome = Outcome(error=f"`options` is not valid: {error}.")
    except OSError as error:
        outcome = Outcome(error=f"The service's own folder there cannot be used: {error.strerror}. Tell the admins.")
    Path(OUTCOME).write_bytes(msgspec.json.encode(outcome))


def _carry_out(order: Order) -> Any:
    root, made, report = Root(order.base, order.own), Path(MADE), _Progress()
    made.mkdir(exist_ok=True)
    paths = expand(root, order.paths)
    if order.output:
        outputs.require_writable(root, order.output, paths)
    if order.action == "read":
        options = msgspec.convert(order.options, Options)
        items = make_items(read_records(root, paths, options, order.output), options)
        return write_plan(items, options, made, order.limits, report)
    if order.action == "check":
        return None
    batches = [Batch.construct(**batch) for batch in order.batches]
    if not any(batch.output_file_id or batch.error_file_id for batch in batches):
        raise HotpoolError("The batch has no results.")
    with Results.of(batches, _given) as results:
        if order.action == "write":
            report("writing")
            return outputs.write(results, root, str(order.output))
        retry = msgspec.convert(order.options, _Retry)
        return write_plan(results.to_retry(retry.max_tokens, retry.window), None, made, order.limits, report)


def _given(file_id: str) -> IO[bytes]:
    """An id may come from a batch's metadata, which its owner wrote. So it is looked for, and never used as a path."""
    if not (path := next((path for path in Path(GIVEN).iterdir() if path.name == file_id), None)):
        raise FileGone(file_id)
    return path.open("rb")


def _hand_in(plan: Plan) -> list[MadeFile]:
    """Under numbers, which are safe in any path or URL."""
    names, files = [*plan.parts, *filter(None, [plan.rows])], []
    for number, name in enumerate(names):
        size = Path(MADE, name).rename(Path(MADE, str(number))).stat().st_size
        files.append(MadeFile(name, "user_data" if name == plan.rows else "batch", size))
    return files


def _take_little() -> None:
    """It may share a login node. Its files are for the person's group too."""
    if sys.platform != "win32":
        import resource

        os.nice(10)
        os.umask(0o007)
        limits = [limit for limit in resource.getrlimit(resource.RLIMIT_DATA) if limit != resource.RLIM_INFINITY]
        resource.setrlimit(resource.RLIMIT_DATA, (min([_MOST_MEMORY, *limits]),) * 2)


class _Progress:
    def __init__(self) -> None:
        self._told_at = 0.0

    def __call__(self, words: str) -> None:
        if time.monotonic() - self._told_at > 1:
            self._told_at = time.monotonic()
            Path(PROGRESS).write_text(words)
