"""The end of `hotpool batch run`, `retry` and `download`: waiting, writing the results, and saying what they are."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import msgspec
import typer
from openai import OpenAI

from hotpool.batch import outputs
from hotpool.batch.disks import Disk, suffix_of
from hotpool.batch.file_tasks import FileTask, Place
from hotpool.batch.formats import SHEET_ROWS
from hotpool.batch.inputs import printable
from hotpool.batch.runs import Run
from hotpool.batch.watch import watch
from hotpool.cli.terminal import progress, say
from hotpool_core.errors import HotpoolError

_SHOWN_PROBLEMS = 100
_LINES_FAILED = 3  # an exit status; 1 is for any other failure, and 2 for a mistyped command


class Destination:
    """What `-o` names, if anything."""

    def __init__(self, client: OpenAI, typed: str | None) -> None:
        self.place = Place.of(typed) if typed else None
        self.cluster = self.place.cluster if self.place else None
        if self.place and not self.cluster:
            self.place = Place(None, str(Path(self.place.path).expanduser()))
        self._client = client

    def check(self, inputs: Sequence[str] = ()) -> None:
        if self.place and self.cluster:
            with progress(f"Checking {self.place}.") as report:
                FileTask(self._client, self.cluster, "check", output=self.place.path).see_through(report)
        elif self.place:
            outputs.require_writable(Disk(), self.place.path, inputs)

    def require_room(self, records: int) -> None:
        if self.place and suffix_of(self.place.path) == ".xlsx" and records >= SHEET_ROWS:
            raise HotpoolError(f"A workbook holds only {SHEET_ROWS:,} rows. Write .parquet or .csv.")

    def follow(self, started: Run, *, wait: bool) -> None:
        """Once its id is printed, nothing more is needed of this process."""
        try:
            task = self._ordered(started)
        finally:
            print(started.id, flush=True)
        self._fetch(started, task, wait=wait)

    def fetch(self, run: Run, *, wait: bool) -> None:
        self._fetch(run, self._ordered(run), wait=wait)

    def _ordered(self, run: Run) -> FileTask | None:
        if not (self.place and self.cluster):
            return None
        batches = [batch.id for batch in run.with_earlier_tries()]
        return FileTask(self._client, self.cluster, "write", batches=batches, output=self.place.path)

    def _fetch(self, run: Run, task: FileTask | None, *, wait: bool) -> None:
        """It ends the command, with the status that the results call for."""
        if not (place := self.place):
            say(f"For its results: hotpool batch download {run.id} --wait -o results.jsonl")
            return
        out = shlex.quote(str(place))
        attach = f"hotpool batch download {run.id} --wait -o {out}"
        if task and not (wait or run.ended):
            say(f"When it ends, its results are written to {place}. To wait for that:\n  {attach}")
            return
        try:
            tally = self._written(run, place, task, wait=wait)
        except KeyboardInterrupt:
            goes_on = f"The batch goes on without you{f', and will write {place}' if task else ''}."
            say(f"\n{goes_on} To attach again:\n  {attach}")
            raise typer.Exit(130) from None
        say(f"{run.id} is {run.status}. Lines in {place}: {tally.answered:,} answered, {tally.failed:,} failed.")
        _say_more(tally)
        if tally.failed > tally.never_sent and run.ended:
            say(f"To run the failed lines again: hotpool batch retry {run.id} -o {out}")
        if tally.lacks_rows or (run.ended and (run.status != "completed" or run.problems)):
            raise typer.Exit(1)
        if tally.failed:
            raise typer.Exit(_LINES_FAILED)

    def _written(self, run: Run, place: Place, task: FileTask | None, *, wait: bool) -> outputs.Tally:
        if wait:
            watch(self._client, run)
        say_problems(run)
        if run.ended and not run.count("total"):
            raise HotpoolError(f"{run.id} is {run.status}, and has no results.")
        if task:
            with progress(f"Writing {place}.") as report:
                return msgspec.convert(task.wait(report), outputs.Tally)
        with run.results() as results:
            return outputs.write(results, Disk(), place.path)


def say_problems(run: Run) -> None:
    for problem in run.problems[:_SHOWN_PROBLEMS]:
        say(printable(problem))


def _say_more(tally: outputs.Tally) -> None:
    if tally.first_error:
        say(f"The first failure: {printable(tally.first_error)}")
    if tally.cut:
        say(f"Failed because the answer was cut at its limit: {tally.cut:,}. A retry raises that limit.")
    if tally.never_sent:
        say(f"Failed without being sent: {tally.never_sent:,}. Each `error` says why. A retry leaves them out.")
    if tally.short:
        say(f"Answered, but cut at the limit of tokens: {tally.short:,}. Their `finish_reason` shows it.")
    if tally.escaped:
        say(
            f"Cells that got a leading ', since a spreadsheet would run them as formulas: {tally.escaped:,}. "
            "For exact text, write .parquet, .xlsx or .jsonl."
        )
    if tally.lacks_rows:
        say("The file with its kept columns, schema and unsent records is gone, so these are the plain answers.")
    for provenance, count in tally.provenances.items():
        say(f"For what exactly gave {count:,} of the answers: hotpool models {provenance}")
