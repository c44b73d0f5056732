"""A file task's process on a cluster. It fetches the task's files, has them converted, and hands in what was made.

It calls the gateway as a node does, so the cluster needs no open port. It outlasts a gateway's restart.
"""

import os
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import httpx2
import msgspec

from hotpool_core.errors import HotpoolError
from hotpool_core.file_tasks import (
    ATTEMPT,
    GIVEN,
    MADE,
    ORDER,
    OUTCOME,
    PROGRESS,
    TASK,
    TICKET,
    Order,
    Outcome,
    Report,
    Stage,
    Ticket,
)

Result = TypeVar("Result")

_REPORT_EVERY, _TRY_AGAIN_AFTER = 5, 2
_PATIENCE = 3600  # with a gateway that does not answer
_LONGEST_WORK = 72 * 3600


class _Over(Exception):
    """The gateway has no more use for this attempt."""


def start(folder: Path, converter: Sequence[str]) -> None:
    """Returns once the gateway has answered. A process of its own does the rest, and then removes the folder."""
    ticket = msgspec.json.decode((folder / TICKET).read_bytes(), type=Ticket)
    (folder / TICKET).unlink()
    try:
        with _client(ticket) as gateway:
            (folder / ORDER).write_bytes(gateway.get("/order").raise_for_status().content)
    except (httpx2.HTTPError, OSError) as error:
        raise HotpoolError(f"The cluster cannot reach the gateway: {error}") from None
    if os.fork():
        return
    os.setsid()
    with (folder / "errand.log").open("wb") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        _remove_abandoned(folder.parent)
        with suppress(_Over), _client(ticket) as gateway:
            _Errand(folder, gateway).run([*ticket.wrapper, *converter])
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(jobs: Path) -> None:
    """An errand that was killed leaves people's prompts in its folder."""
    for other in jobs.glob(f"{TASK}*"):
        with suppress(OSError):
            if ATTEMPT.fullmatch(other.name) and time.time() - (other / ORDER).stat().st_mtime > 2 * _LONGEST_WORK:
                shutil.rmtree(other)


def _client(ticket: Ticket) -> httpx2.Client:
    headers, trust = {"authorization": f"Bearer {ticket.token}"}, ssl.create_default_context(cafile=ticket.ca_file)
    return httpx2.Client(base_url=ticket.url, headers=headers, proxy=ticket.proxy, verify=trust, timeout=60)


class _Errand:
    def __init__(self, folder: Path, gateway: httpx2.Client) -> None:
        self._folder = folder
        self._gateway = gateway
        self._order = msgspec.json.decode((folder / ORDER).read_bytes(), type=Order)
        self._over = threading.Event()

    def run(self, converter: Sequence[str]) -> None:
        while self._persist(lambda: self._report(Report())) is not Stage.WORKING:
            time.sleep(0.3)
        threading.Thread(target=self._keep_reporting, daemon=True).start()
        try:
            (self._folder / GIVEN).mkdir(exist_ok=True)
            for file_id in self._order.fetch:
                self._persist(partial(self._fetch, file_id))
            outcome = self._converted(converter)
            for number, file in enumerate(outcome.files):
                if file.size <= (self._order.transfer_over or file.size):
                    self._persist(partial(self._hand_in, number))
        except HotpoolError as error:
            outcome = Outcome(error=str(error))
        except OSError as error:
            outcome = Outcome(error=f"The task cannot run there ({error.strerror}). Tell the admins.")
        while self._persist(lambda: self._report(Report(outcome=outcome))):  # until the gateway has taken the rest
            time.sleep(_TRY_AGAIN_AFTER)

    def _converted(self, converter: Sequence[str]) -> Outcome:
        deadline = time.monotonic() + _LONGEST_WORK
        with subprocess.Popen(converter, cwd=self._folder, start_new_session=True) as process:
            try:
                while process.poll() is None:
                    if self._over.wait(0.1):
                        raise _Over
                    if time.monotonic() > deadline:
                        raise HotpoolError(f"It took over {_LONGEST_WORK // 3600} hours. Give it fewer files.")
            finally:
                _end(process)
        with suppress(FileNotFoundError, msgspec.DecodeError):  # a full disk leaves it empty
            return msgspec.json.decode((self._folder / OUTCOME).read_bytes(), type=Outcome)
        last_words = (self._folder / "errand.log").read_text(errors="replace").strip().splitlines()[-1:]
        return Outcome(error=f"The conversion ended with status {process.returncode}. {''.join(last_words)[:300]}")

    def _keep_reporting(self) -> None:
        with suppress(_Over):
            while not self._over.wait(_REPORT_EVERY):
                report = Report()
                with suppress(OSError):
                    report.progress = (self._folder / PROGRESS).read_text()
                with suppress(HotpoolError):
                    self._persist(partial(self._report, report))
        self._over.set()

    def _report(self, report: Report) -> Stage:
        return Stage(self._gateway.post("/report", content=msgspec.json.encode(report)).raise_for_status().json())

    def _fetch(self, file_id: str) -> None:
        with self._gateway.stream("GET", f"/{GIVEN}/{file_id}") as reply:
            if reply.is_error:
                reply.read()
            with (self._folder / GIVEN / file_id).open("wb") as file:
                file.writelines(reply.raise_for_status().iter_bytes())

    def _hand_in(self, number: int) -> None:
        with (self._folder / MADE / str(number)).open("rb") as file:
            self._gateway.put(f"/{MADE}/{number}", content=file).raise_for_status()

    def _persist(self, call: Callable[[], Result]) -> Result:
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline and not self._over.is_set():
            try:
                return call()
            except httpx2.HTTPStatusError as refusal:
                if (status := refusal.response.status_code) in (401, 410):
                    break
                if status in (400, 404, 413, 507):
                    raise HotpoolError(_reason_in(refusal.response)) from None
            except httpx2.TransportError:
                pass
            time.sleep(_TRY_AGAIN_AFTER)
        raise _Over


def _reason_in(reply: httpx2.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        return str(reply.json()["error"]["message"])
    return f"Something between the cluster and the gateway answered {reply.status_code}. Tell the admins."


def _end(process: subprocess.Popen[bytes]) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, how)
                process.wait(10)
