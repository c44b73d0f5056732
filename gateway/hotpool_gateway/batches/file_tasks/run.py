"""One file task, from whichever stage is stored to its end. Any step can be taken again after a crash."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import msgspec

from hotpool_core.errors import HotpoolError, Outage
from hotpool_core.file_tasks import GIVEN, MADE, ROUTE, Outcome, Stage, Ticket
from hotpool_endpoints.job_script import ERRAND_SCRIPT, errand_files
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.disk import link_or_copy
from hotpool_gateway.batches.file_tasks.attempts import Attempt, token_for
from hotpool_gateway.batches.file_tasks.errand_routes import MOST_MADE
from hotpool_gateway.batches.file_tasks.roots import require_open
from hotpool_gateway.batches.file_tasks.store import UNFINISHED
from hotpool_gateway.batches.file_tasks.transfer import Transfer, folder_here, folder_there
from hotpool_gateway.batches.files import File, over_quota, row_for
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import FILE, new_id
from hotpool_gateway.identity.caller import IdentityUnavailable
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.launchers.commands import Command, CommandRunner

log = logging.getLogger(__name__)

SILENCE = 60  # after which an errand counts as dead. It reports every 5 s
_ATTEMPTS = 3
_LOOK_EVERY, _TRY_AGAIN_AFTER = 0.25, 15
_SETUP_PATIENCE = 120


@dataclass
class Reach:
    """How a task reaches its cluster, and its errand the gateway."""

    runner: Callable[[str], CommandRunner]
    public_url: str
    key: bytes


class FileTaskRun:
    def __init__(self, task: str, context: BatchContext, reach: Reach) -> None:
        self._id = task
        self._context = context
        self._store = context.file_tasks
        self._reach = reach
        self._since = time.time()  # an errand could not report while no gateway ran
        self._transfer: Transfer | None = None

    async def run(self) -> None:
        while (task := await self._store.get(self._id)).stage in UNFINISHED:
            try:
                await self._step(task)
            except (Unreachable, Outage, IdentityUnavailable) as error:
                # Someone waits for all but a write, and would rather be told.
                if task.action != "write" and isinstance(error, Unreachable):
                    await self._store.fail(task, f"The cluster cannot be reached. {error}")
                else:
                    await self._store.change(task, UNFINISHED, progress=f"it will try again: {error}"[:200])
                    await asyncio.sleep(_TRY_AGAIN_AFTER)
            except HotpoolError as error:
                await self._store.fail(task, str(error))
            except OSError as error:
                log.warning("a file task failed: %s", error, extra={"task": task.id})
                await self._store.fail(task, f"The gateway cannot keep its files: {error.strerror}. Tell the admins.")

    async def _step(self, task: Row) -> None:
        cluster = self._context.settings.clusters.get(task.cluster)
        if not (cluster and cluster.data):
            raise HotpoolError("The admins have turned off files on this cluster.")
        attempt = Attempt(task, self._context, cluster.data)
        if task.stage == Stage.WAITING:
            await self._store.change(task, [Stage.WAITING], stage=Stage.STARTING, attempt=task.attempt + 1)
        elif task.stage == Stage.STARTING:
            await self._start(attempt)
        elif task.stage == Stage.SENDING:
            await self._send(attempt)
        elif task.stage == Stage.COLLECTING:
            await self._collect(attempt)
        elif time.time() - max(task.heard_at, self._since) > SILENCE:
            await self._begin_again(attempt)
        else:
            await asyncio.sleep(min(2, _LOOK_EVERY + (time.time() - self._since) / 20))

    async def _start(self, attempt: Attempt) -> None:
        task, context, reach = attempt.task, self._context, self._reach
        require_open(task.cluster, await context.absent.current(task.person, task.name, task.key_id), context.settings)
        cluster, token = context.settings.clusters[task.cluster], token_for(attempt.name, reach.key)
        ticket = Ticket(reach.public_url + ROUTE, token, cluster.proxy, cluster.ca_file, attempt.data.wrapper)
        command = Command(["bash", "-l", ERRAND_SCRIPT], timeout=_SETUP_PATIENCE, claim=attempt.name)
        command.files = errand_files(ticket, cluster)
        [result] = await reach.runner(task.cluster).run(command)
        if not result.status:
            await self._store.change(task, [Stage.STARTING], stage=Stage.SENDING)
            return
        # What `setup` prints is for admins.
        log.warning("a file task did not start: %s", result.words, extra={"task": task.id, "cluster": task.cluster})
        await self._begin_again(attempt)

    async def _begin_again(self, attempt: Attempt) -> None:
        task = attempt.task
        with suppress(Unreachable):
            await self._reach.runner(task.cluster).run(Command(["rm", "-rf", "--", attempt.name]))
        if task.attempt >= _ATTEMPTS:
            what = "did not start" if task.stage == Stage.STARTING else "stopped without a word"
            raise HotpoolError(f"The task {what}, {_ATTEMPTS} times. Ask the admins to run `hotpool check`.")
        await self._store.change(task, [task.stage], stage=Stage.WAITING, outcome=None)

    async def _send(self, attempt: Attempt) -> None:
        large = [file.id for file in await attempt.given() if attempt.goes_by_transfer(file.bytes)]
        for file_id in large:  # so that the collection need not show anyone's other files
            await asyncio.to_thread(link_or_copy, self._context.files.path(file_id), attempt.folder / GIVEN / file_id)
        await self._move(attempt, [f"{GIVEN}/{file_id}" for file_id in large], outwards=True)
        await self._store.change(attempt.task, [Stage.SENDING], stage=Stage.WORKING)

    async def _collect(self, attempt: Attempt) -> None:
        task, files, limits = attempt.task, self._context.files, self._context.settings.batches
        outcome = msgspec.convert(task.outcome, Outcome)
        if outcome.error:
            raise HotpoolError(outcome.error)
        sizes = [file.size for file in outcome.files]
        if sizes and (len(sizes) > MOST_MADE or sum(sizes) > await files.room_left(task.person, limits.quota)):
            raise over_quota(limits.quota)
        attempt.folder.parent.mkdir(mode=0o700, exist_ok=True)
        large = [f"{MADE}/{number}" for number, size in enumerate(sizes) if attempt.goes_by_transfer(size)]
        await self._move(attempt, large, outwards=False)
        if not all(attempt.made(n).exists() and attempt.made(n).stat().st_size == size for n, size in enumerate(sizes)):
            await self._begin_again(attempt)  # as after a restore
            return
        now, kept = int(time.time()), []
        for number, made in enumerate(outcome.files):
            times = {"created_at": now, "expires_at": now + int(limits.keep)}
            kept.append(
                File(id=new_id(FILE), filename=made.filename[:255], purpose=made.purpose, bytes=made.size, **times)
            )
            await asyncio.to_thread(link_or_copy, attempt.made(number), files.path(kept[-1].id))
        rows = [row_for(task.person, file).values(key_id=task.key_id) for file in kept]
        listed = [file.model_dump(include={"id", "filename", "purpose", "bytes"}) for file in kept]
        if not await self._store.change(task, [Stage.COLLECTING], *rows, stage=Stage.COMPLETED, files=listed):
            for file in kept:
                files.path(file.id).unlink()

    async def _move(self, attempt: Attempt, names: Sequence[str], *, outwards: bool) -> None:
        if not names:
            return
        task, settings = attempt.task, self._context.settings
        if not (settings.compute_client and settings.batches.collection and attempt.data.collection):
            raise HotpoolError("The admins have just turned off Globus Transfer. Try again.")
        transfer = self._transfer = self._transfer or Transfer(settings.compute_client)
        here = settings.batches.collection, PurePosixPath(folder_here(settings), attempt.name)
        there = (
            attempt.data.collection,
            PurePosixPath(folder_there(settings.clusters[task.cluster]), "jobs", attempt.name),
        )
        (source, start), (target, end) = (here, there) if outwards else (there, here)
        if not (submission := task.submission):
            await self._store.change(task, [task.stage], submission=(submission := await transfer.submission_id()))

        async def is_wanted(moved: int) -> bool:
            return await self._store.change(task, [task.stage], progress=f"Globus Transfer has moved {moved:,} bytes")

        paths = [(str(start / name), str(end / name)) for name in names]
        await transfer.wait(await transfer.submit(submission, source, target, paths), is_wanted)
