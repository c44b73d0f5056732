"""`hotpool batch`."""

import io
import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hotpool.cli.remote import Project, service
from hotpool.cli.terminal import AsJson, progress, say, show
from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from openai import OpenAI

    from hotpool.batch.runs import Run

app = typer.Typer(name="batch", help="Run many prompts while you are away.", no_args_is_help=True)


Api = Literal["chat", "completions", "embeddings", "responses"]
Format = Literal["csv", "tsv", "json", "jsonl", "text", "parquet", "xlsx", "document"]
RunId = Annotated[str, typer.Argument(help="From `hotpool batch list`.")]
Window = Annotated[str, typer.Option(help="How long it may take, such as 24h or 7d.")]
_FILES = typer.Argument(help="Tables, JSON, lines of text, or folders of documents. On a cluster: CLUSTER:PATH.")
_OUT = typer.Option(
    "--output", "-o", metavar="FILE", help="Ends in .parquet, .xlsx, .csv, .tsv, .json or .jsonl. May be CLUSTER:PATH."
)
_COLUMNS = ["id", "status", "model", "total", "completed", "failed", "tokens", "created_at", "expires_at"]
_SHAPES = ("json_schema", "json_object", "text", "structural_tag")


@app.command("submit", help="Upload and start a batch, and print its id. With -o on this machine, it is `run`.")
@app.command()
def run(
    context: typer.Context,
    files: Annotated[list[str], _FILES],
    output: Annotated[str | None, _OUT] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="For every line.")] = None,
    template: Annotated[str | None, typer.Option(help="A prompt with {column} in it, or @FILE.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt, or @FILE.")] = None,
    schema: Annotated[str | None, typer.Option(metavar="FILE", help="A JSON Schema. Each field gets a column.")] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMNS", help="Carry these over: a,b or '*'.")] = None,
    id_column: Annotated[str | None, typer.Option(help="Default: `custom_id`, or numbers from 1.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only N records, drawn at random.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and count the input, and run nothing.")] = False,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Make a failed row of each bad record.")] = False,
    endpoint: Annotated[Api | None, typer.Option(help="Default: each line's `url`, or chat.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    field: Annotated[
        list[str] | None, typer.Option(metavar="NAME=JSON", help="As temperature=0, or NAME=@FILE.")
    ] = None,
    kind: Annotated[Format | None, typer.Option("--format", help="Of the input. Default: by its extension.")] = None,
    sheet: Annotated[str | None, typer.Option(help="In a workbook that has several tables.")] = None,
    encoding: Annotated[str | None, typer.Option(help="For text that is not Unicode, such as cp1252.")] = None,
    window: Window = "24h",
    project: Project = None,
) -> None:
    """Upload a batch, show its progress, and download its results."""
    from hotpool.batch.disks import Disk, expand
    from hotpool.batch.drafts import Draft
    from hotpool.batch.file_tasks import Place
    from hotpool.batch.forecast import forecast
    from hotpool.batch.inputs import read_records
    from hotpool.batch.options import Options
    from hotpool.cli.batch_results import Destination

    if len({place.cluster for place in map(Place.of, files)}) > 1:
        raise HotpoolError("All of the input must lie in one place: on this machine, or on one cluster.")
    if not (output or dry_run or context.info_name == "submit"):
        raise HotpoolError("Say where the results go, with -o FILE; or use `hotpool batch submit`.")
    cluster, paths = Place.of(files[0]).cluster, [Place.of(file).path for file in files]
    paths = paths if cluster else expand(Disk(), paths)
    options = Options(
        model=model,
        endpoint=endpoint,
        id_column=id_column,
        max_tokens=max_tokens,
        template=_text(template),
        system=_text(system),
        schema=_schema(schema) if schema else None,
        keep=[name.strip() for names in keep or () for name in names.split(",") if name.strip()],
        fields=dict(map(_field, field or ())),
        encoding=_codec(encoding),
        skip_bad=skip_bad,
        sample=sample,
        format=kind,
        sheet=sheet,
    )
    with service() as client:
        destination = Destination(client, output)
        beside_input = destination.place.path if destination.place and destination.place.cluster == cluster else None
        if not (cluster and beside_input):  # or else it is checked as the input is read
            destination.check(inputs=[*([] if cluster else paths), *filter(None, [schema])])
        with progress("Reading the input.") as report, Draft(client, report) as draft:
            if cluster:
                draft.read_on(cluster, paths, options, beside_input)
            else:
                draft.read(read_records(Disk(), paths, options, beside_input), options)
            say("\n".join(forecast(client, draft.plan)))
            if dry_run:
                return
            destination.require_room(draft.plan.records)
            started = draft.start(window)
        destination.follow(started, wait=context.info_name == "run" or not destination.cluster)


@app.command("list")
def list_runs(limit: Annotated[int, typer.Option(min=1)] = 20, as_json: AsJson = False) -> None:
    """List your batches, the newest first."""
    from hotpool.batch.runs import Run

    with service() as client:
        show(
            [found.summary() for found in itertools.islice(Run.newest_first(client), limit)], _COLUMNS, as_json=as_json
        )


@app.command()
def status(batch: RunId, as_json: AsJson = False) -> None:
    """Show how far a batch is."""
    from hotpool.cli.batch_results import say_problems

    with service() as client:
        found = _find(client, batch)
    if as_json:
        print(json.dumps(found.summary(), indent=2))
    else:
        show([found.summary()], _COLUMNS, as_json=False)
        say_problems(found)


@app.command()
def cancel(batch: RunId) -> None:
    """Stop a batch. What has finished can still be downloaded."""
    with service() as client:
        (found := _find(client, batch)).cancel()
    say(f"{found.id} is {found.status}.")


@app.command()
def download(
    batch: RunId,
    output: Annotated[str, _OUT],
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it ends.")] = False,
) -> None:
    """Download the results so far, in input order. On a cluster, they are written when the batch has ended."""
    from hotpool.cli.batch_results import Destination

    with service() as client:
        found, destination = _find(client, batch), Destination(client, output)
        destination.check()
        destination.fetch(found, wait=wait)


@app.command()
def retry(
    batch: RunId,
    output: Annotated[str | None, _OUT] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="Default: as before, or more if it was cut.")] = None,
    window: Window = "24h",
    project: Project = None,
) -> None:
    """Run the failed lines again, as a new batch. Its download has all the lines, with the new results in place."""
    from hotpool.batch.drafts import Draft
    from hotpool.cli.batch_results import Destination

    with service() as client:
        earlier, destination = _find(client, batch), Destination(client, output)
        destination.check()
        with progress("Collecting the failed lines.") as report, Draft(client, report) as draft:
            draft.collect_failed(earlier, max_tokens, destination.cluster)
            started = draft.start(window)
        destination.follow(started, wait=True)


def _find(client: "OpenAI", batch: str) -> "Run":
    from hotpool.batch.runs import Run

    if not batch.strip():
        raise HotpoolError("Give a batch's id. `hotpool batch list` shows them.")
    return Run.find(client, batch.strip())


def _text(given: str | None) -> str | None:
    from hotpool_core.textfiles import naming, read_lines

    if not given or not given.startswith("@"):
        return given
    with naming(path := Path(given[1:]).expanduser()):
        return "".join(read_lines(path)).replace("\r\n", "\n").removesuffix("\n")


def _schema(name: str) -> dict[str, Any]:
    from hotpool.batch.schema import Schema

    try:
        return Schema(json.loads(_text(f"@{name.removeprefix('@')}") or "")).json
    except (ValueError, RecursionError) as error:
        raise HotpoolError(f"{name} is not JSON: {error}.") from None


def _field(entry: str) -> tuple[str, Any]:
    from hotpool.batch.requests import response_format
    from hotpool.batch.schema import Schema

    name, equals, given = entry.partition("=")
    if not equals:
        raise HotpoolError(f"--field {name}: write it like temperature=0.")
    text = _text(given) or ""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith("{") and (given.startswith("@") or name == "response_format"):
            raise HotpoolError(f"--field {name}: this is not JSON: {error}.") from None
        return name, text
    is_bare_schema = name == "response_format" and isinstance(value, dict) and value.get("type") not in _SHAPES
    return name, response_format(Schema(value)) if is_bare_schema else value


def _codec(name: str | None) -> str | None:
    try:
        return name and io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        raise HotpoolError(f"--encoding: there is no `{name}`. Try cp1252 or latin-1.") from None
