"""Requests that are ready to run, but have cost nothing yet."""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
import openai
from msgspec.structs import replace

from hotpool.batch import labels
from hotpool.batch.file_tasks import FileTask
from hotpool.batch.forecast import card_of
from hotpool.batch.inputs import Item, make_items
from hotpool.batch.options import Options
from hotpool.batch.plan import Plan, Report, write_plan
from hotpool.batch.records import Record
from hotpool.batch.runs import Run, quietly
from hotpool_core.batch_format import BatchLimits
from hotpool_core.errors import HotpoolError


class Draft:
    """Use it in a `with` block. Unless it has been started by the end, its files are deleted."""

    plan: Plan

    def __init__(self, client: openai.OpenAI, report: Report) -> None:
        self._client = client
        self._report = report
        self._temporary = tempfile.TemporaryDirectory(prefix="hotpool-")
        self._stored: dict[str, str] = {}  # the ids of those that the service has, by name
        self._labels: dict[str, str] = {}

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary.cleanup()
        for file_id in self._stored.values():
            quietly(self._client.files.delete, file_id)

    def read(self, records: Iterable[Record], options: Options) -> None:
        self._require_model(options)
        self._write(make_items(records, options), options)

    def read_from_memory(self, records: Iterable[Record], options: Options, kept: list[str]) -> None:
        """The caller holds the `kept` columns. These records may fill the quota already, so the upload checks that."""
        self._require_model(options)
        self._write(make_items(records, replace(options, keep=kept)), options, quota_left=sys.maxsize)

    def read_on(self, cluster: str, paths: Sequence[str], options: Options, output: str | None) -> None:
        self._require_model(options)
        self._ask(cluster, "read", paths=paths, output=output, options=msgspec.to_builtins(options))

    def collect_failed(self, earlier: Run, max_tokens: int | None, cluster: str | None = None) -> None:
        if not earlier.ended:
            raise HotpoolError(f"{earlier.id} has no lines to retry yet: it is {earlier.status}.")
        if not earlier.is_whole:
            raise HotpoolError(
                f"A part of {earlier.id} never began, so a retry would leave records out. Submit them again."
            )
        model = earlier.parts[0].model  # if it has only one
        window = card_of(self._client, model).get("context_length") if model else None
        if cluster := cluster or earlier.label(labels.CLUSTER):
            batches = [batch.id for batch in earlier.with_earlier_tries()]
            self._ask(cluster, "retry", batches=batches, options={"max_tokens": max_tokens, "window": window})
        else:
            with earlier.results() as results:
                self._write(results.to_retry(max_tokens, window), None)
        self._labels = {name: earlier.label(name) for name in (labels.ROWS, labels.DIGEST, labels.CLUSTER, labels.NAME)}
        self._labels[labels.RETRIES] = earlier.id

    def start(self, window: str) -> Run:
        """All of it is uploaded before any of it runs."""
        plan = self.plan
        names = [*plan.parts, *filter(None, [plan.rows])]
        for number, name in enumerate(names, 1):
            if name not in self._stored:
                self._report(f"uploading file {number} of {len(names)}")
                with Path(self._temporary.name, name).open("rb") as file:
                    purpose: Literal["user_data", "batch"] = "user_data" if name == plan.rows else "batch"
                    self._stored[name] = self._client.files.create(file=file, purpose=purpose).id
        own = {labels.ROWS: self._stored.get(plan.rows or "", ""), labels.DIGEST: plan.digest, labels.NAME: plan.name}
        run = Run.start(
            self._client, [self._stored[name] for name in plan.parts], plan.endpoint, window, own | self._labels
        )
        self._stored = {}
        return run

    def _require_model(self, options: Options) -> None:
        if options.model:  # before hours of reading
            card_of(self._client, options.model)

    def _write(self, items: Iterable[Item], options: Options | None, **instead: int) -> None:
        limits = replace(msgspec.convert(self._client.get("/batch-limits", cast_to=object), BatchLimits), **instead)
        try:
            self.plan = write_plan(items, options, Path(self._temporary.name), limits, self._report)
        except OSError as error:
            raise HotpoolError(f"Cannot write to {self._temporary.name}: {error.strerror}. Set TMPDIR.") from None

    def _ask(self, cluster: str, action: str, **order: Any) -> None:
        task = FileTask(self._client, cluster, action, **order)
        result = task.see_through(self._report)
        self._stored, self._labels = task.files, {labels.CLUSTER: cluster}
        self.plan = msgspec.convert(result, Plan, str_keys=True)
