"""`hotpool.run_batch`."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import PurePath
from typing import Any

import openai

from hotpool.batch.drafts import Draft
from hotpool.batch.forecast import forecast
from hotpool.batch.labels import DIGEST, RETRIES
from hotpool.batch.options import Options, Wanted, key_of
from hotpool.batch.outputs import Tally
from hotpool.batch.plan import NothingToRetry
from hotpool.batch.records import Column, Record, plain
from hotpool.batch.results import FileGone
from hotpool.batch.runs import Run
from hotpool.batch.schema import Schema
from hotpool.batch.watch import follow
from hotpool.service import connect
from hotpool_core.errors import HotpoolError
from hotpool_core.settings.values import nearest

_ANEW = "Give fresh=True to run it anew."
_DTYPES = {"text": "string", "integer": "Int64", "number": "float64", "boolean": "boolean"}
_DTYPES |= {"instant": "datetime64[us, UTC]"}


def run_batch(
    records: Any,
    *,
    model: str | None = None,
    template: str | None = None,
    system: str | None = None,
    schema: Any = None,
    keep: str | Sequence[str] = (),
    id_column: str | None = None,
    max_tokens: int | None = None,
    endpoint: str | None = None,
    fields: Mapping[str, Any] | None = None,
    window: str = "24h",
    skip_bad: bool = False,
    retry: bool = False,
    fresh: bool = False,
    progress: bool = True,
    client: openai.OpenAI | None = None,
) -> Any:
    """Run a prompt for each record, wait, and return a result for each, in the same order.

    `records` are dicts or texts, which give a list of dicts. A pandas data frame gives one with the same index.
    `schema` is a JSON Schema or a pydantic model. The rest are as the options of `hotpool batch run`.

    The batch goes on if this process ends. The same call then finds it again, running or finished, unless `fresh`.
    With `retry`, its failed rows run again.
    """
    is_frame = hasattr(records, "iloc") and hasattr(records, "columns")
    if isinstance(schema, str | PurePath):
        raise HotpoolError("`schema` must be a dict or a pydantic model. For a file, use `json.load`.")
    given = records if is_frame else _as_dicts(records)
    names = list(records.columns) if is_frame else list({name: None for record in given for name in record})
    kept = _kept(names, [keep] if isinstance(keep, str) else list(keep))
    kept_names = list(map(str, kept))
    shape = None if schema is None else Schema(getattr(schema, "model_json_schema", lambda: schema)()).json
    options = Options(
        model, endpoint, template, system, id_column, dict(fields or {}), None, max_tokens, shape, skip_bad=skip_bad
    )
    say = _say if progress else lambda _: None
    with ExitStack() as stack:
        client = client or stack.enter_context(connect())
        with Draft(client, lambda _: None) as draft:
            draft.read_from_memory(_records(_rows_of(given, options) if is_frame else given), options, kept_names)
            if run := None if fresh else _made_by_the_same_call(client, draft.plan.digest, even_cancelled=retry):
                say(f"This call made {run.id} before, so that is used. {_ANEW}")
            else:
                say("\n".join(forecast(client, draft.plan)))
                run, retry = draft.start(window), False
        _wait(client, run, shown=progress)
        if retry:
            with suppress(NothingToRetry), Draft(client, lambda _: None) as draft:
                draft.collect_failed(run, None)
                _wait(client, run := draft.start(window), shown=progress)
        if not run.is_whole:
            raise HotpoolError(" ".join([f"{run.id} is {run.status}.", *run.problems[:10], _ANEW]))
        rows, tally = [], Tally()
        with suppress(FileGone), run.results() as results:
            columns = results.columns(beside=kept_names)
            rows = [] if results.lacks_rows else list(map(results.cells_of, tally.counting(results)))
    if len(rows) != len(given):
        raise HotpoolError(f"A file of {run.id} has expired, or was deleted. {_ANEW}")
    if tally.failed:
        say(f"{tally.failed:,} of {len(rows):,} rows failed; see `{columns[-1].name}`. retry=True runs them again.")
    first = 1 if id_column and key_of(id_column) == "id" and any(key_of(str(name)) == "id" for name in kept) else 0
    columns, rows = columns[first:], [row[first:] for row in rows]
    return _as_frame(given, kept, columns, rows) if is_frame else _as_list(given, kept, columns, rows)


def _as_dicts(records: Any) -> list[Mapping[Any, Any]]:
    if not isinstance(records, str | bytes | Mapping) and isinstance(records, Iterable):
        found = [{"text": record} if isinstance(record, str) else record for record in records]
        if all(isinstance(record, Mapping) for record in found):
            return found
    raise HotpoolError("`records` must be a list of dicts or of texts, or a pandas data frame.")


def _kept(names: list[Any], keep: list[str]) -> list[Any]:
    wanted, known = Wanted(Options(keep=list(map(str, keep)))), [key_of(str(name)) for name in names]
    if missing := [column for column in wanted.kept if column not in known]:
        raise HotpoolError(f"No record has `{missing[0]}`, to keep. {nearest(missing[0], map(str, names))}")
    return [name for name, column in zip(names, known, strict=True) if wanted.keeps(column)]


def _rows_of(frame: Any, options: Options) -> Iterator[dict[Any, Any]]:
    wanted = Wanted(options)
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    read = frame.loc[:, [key_of(str(name)) in wanted for name in frame.columns]]
    if read.columns.has_duplicates:
        raise HotpoolError(f"The data frame has `{read.columns[read.columns.duplicated()][0]}` twice.")
    if read.columns.empty:
        raise HotpoolError(
            f"The data frame needs {wanted}. Its columns are: {', '.join(map(str, frame.columns))[:500]}"
        )
    for row in read.astype(object).where(read.notna(), None).itertuples(index=False, name=None):
        yield dict(zip(read.columns, row, strict=True))


def _records(rows: Iterable[Mapping[Any, Any]]) -> Iterator[Record]:
    for number, row in enumerate(rows):
        yield Record("records", f"row {number}", {str(name): plain(value) for name, value in row.items()})


def _made_by_the_same_call(client: openai.OpenAI, digest: str, *, even_cancelled: bool) -> Run | None:
    """The newest. One that was cancelled or has failed is not wanted, unless it is a retry, or to go on from it."""
    for run in (run for run in Run.newest_first(client) if run.label(DIGEST) == digest):
        is_retry = bool(run.label(RETRIES))
        if run.status not in ("cancelling", "cancelled", "failed") or ((even_cancelled or is_retry) and run.is_whole):
            return run
        if not is_retry:
            break
    return None


def _wait(client: openai.OpenAI, run: Run, *, shown: bool) -> None:
    with warnings.catch_warnings(action="ignore"):  # that a notebook without widgets gets a bar of text
        from tqdm.auto import tqdm

    with tqdm(bar_format="{percentage:3.0f}%|{bar}| {desc}", total=1, disable=not shown) as bar:
        for words in follow(client, run):
            bar.n = run.done / (run.count("total") or 1)
            bar.set_description_str(words)


def _say(words: str) -> None:
    print(words, file=sys.stderr)


def _as_list(given: list[Any], kept: list[Any], columns: list[Column], rows: list[list[Any]]) -> list[dict[Any, Any]]:
    names = [column.name for column in columns]
    return [
        {name: record.get(name) for name in kept} | dict(zip(names, row, strict=True))
        for record, row in zip(given, rows, strict=True)
    ]


def _as_frame(given: Any, kept: list[Any], columns: list[Column], rows: list[list[Any]]) -> Any:
    made = type(given)(rows, columns=[column.name for column in columns], dtype=object)
    frame = given.loc[:, [name in kept for name in given.columns]].copy()
    for name, kind, _ in columns:
        frame[name] = made[name].astype(_DTYPES.get(str(kind), object)).array
    return frame
