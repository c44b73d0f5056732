"""`hotpool batch`."""

import io
import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hotpool.cli.remote import service
from hotpool.cli.terminal import AsJson, progress, say, show
from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from openai import OpenAI

    from hotpool.batch.runs import Run

app = typer.Typer(name="batch", help="Run many prompts while you are away.", no_args_is_help=True)


Api = Literal["chat", "completions", "embeddings", "responses"]
RunId = Annotated[str, typer.Argument(help="From `hotpool batch list`.")]
Window = Annotated[str, typer.Option(help="How long it may take, such as 24h or 7d.")]
_OUT = typer.Option("--output", "-o", metavar="FILE", help="Where the results go: .jsonl or .csv, perhaps with .gz.")
_COLUMNS = ["id", "status", "model", "total", "completed", "failed", "tokens", "created_at", "expires_at"]
_SHOWN_PROBLEMS = 10
_LINES_FAILED = 3  # an exit status; 1 is for any other failure, and 2 for a mistyped command


@app.command("submit", help="Upload and start a batch, and print its id. With -o, it is the same as `run`.")
@app.command()
def run(
    context: typer.Context,
    files: Annotated[list[str], typer.Argument(help="OpenAI's batch lines, or records: CSV, JSONL or plain text.")],
    output: Annotated[Path | None, _OUT] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="For every line.")] = None,
    template: Annotated[str | None, typer.Option(help="A prompt with {column} in it, or @FILE.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt, or @FILE.")] = None,
    id_column: Annotated[str | None, typer.Option(help="Default: `custom_id`, or numbers from 1.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only N records, drawn at random.")] = None,
    endpoint: Annotated[Api | None, typer.Option(help="Default: each line's `url`, or chat.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    field: Annotated[list[str] | None, typer.Option(metavar="NAME=JSON", help="Such as temperature=0.")] = None,
    encoding: Annotated[str | None, typer.Option(help="For text that is not Unicode, such as cp1252.")] = None,
    window: Window = "24h",
) -> None:
    """Upload a batch, show its progress, and download its results."""
    from hotpool.batch import inputs, outputs
    from hotpool.batch.runs import Run

    paths = inputs.expand(files)
    if output:
        outputs.require_writable(output, paths)
    elif context.info_name == "run":
        raise HotpoolError("Say where the results go, with -o FILE; or use `hotpool batch submit`.")
    route = endpoint and ("/v1/chat/completions" if endpoint == "chat" else f"/v1/{endpoint}")
    options = inputs.Options(
        model, route, _text(template), _text(system), id_column, _fields(field or []), _codec(encoding), max_tokens
    )
    items = inputs.read_items(paths, options)
    with service() as client:
        with progress("Reading and uploading.") as report:
            started = Run.submit(client, inputs.sample(items, sample) if sample else items, window, report)
        _follow_up(client, started, output)


@app.command("list")
def list_runs(limit: Annotated[int, typer.Option(min=1)] = 20, as_json: AsJson = False) -> None:
    """List your batches, the newest first."""
    from hotpool.batch.runs import Run

    with service() as client:
        show([found.summary() for found in Run.newest(client, limit)], _COLUMNS, as_json=as_json)


@app.command()
def status(batch: RunId, as_json: AsJson = False) -> None:
    """Show how far a batch is."""
    with service() as client:
        found = _find(client, batch)
    if as_json:
        print(json.dumps(found.summary(), indent=2))
    else:
        show([found.summary()], _COLUMNS, as_json=False)
        _say_problems(found)


@app.command()
def cancel(batch: RunId) -> None:
    """Stop a batch. What has finished can still be downloaded."""
    with service() as client:
        (found := _find(client, batch)).cancel()
    say(f"{found.id} is {found.status}.")


@app.command()
def download(
    batch: RunId,
    output: Annotated[Path, _OUT],
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it ends.")] = False,
) -> None:
    """Download the results so far, in input order."""
    from hotpool.batch.outputs import require_writable

    require_writable(output)
    with service() as client:
        _fetch(client, _find(client, batch), output, wait=wait)


@app.command()
def retry(batch: RunId, output: Annotated[Path | None, _OUT] = None, window: Window = "24h") -> None:
    """Run the failed lines again, as a new batch. Its download has all the lines, with the new results in place."""
    from hotpool.batch.outputs import require_writable
    from hotpool.batch.runs import Run

    if output:
        require_writable(output)
    with service() as client:
        earlier = _find(client, batch)
        if not earlier.ended or not earlier.count("failed"):
            raise HotpoolError(
                f"{earlier.id} has no lines to retry: it is {earlier.status}, and {earlier.count('failed')} failed."
            )
        with progress("Collecting the failed lines.") as report:
            started = Run.submit(client, earlier.failed_items(), window, report, retries=earlier.id)
        _follow_up(client, started, output)


def _find(client: "OpenAI", batch: str) -> "Run":
    from hotpool.batch.runs import Run

    if not batch.strip():
        raise HotpoolError("Give a batch's id. `hotpool batch list` shows them.")
    return Run.find(client, batch.strip())


def _follow_up(client: "OpenAI", started: "Run", output: Path | None) -> None:
    print(started.id, flush=True)
    if output:
        _fetch(client, started, output, wait=True)
    else:
        say(f"For its results: hotpool batch download {started.id} --wait -o results.jsonl")


def _fetch(client: "OpenAI", found: "Run", output: Path, *, wait: bool) -> None:
    from hotpool.batch.outputs import write
    from hotpool.batch.watch import watch

    try:
        if wait:
            watch(client, found)
        _say_problems(found)
        if found.ended and not found.count("total"):
            raise HotpoolError(f"{found.id} is {found.status}, and has no results.")
        good, failed = write(found.results(), output)
    except KeyboardInterrupt:
        again = f"hotpool batch download {found.id} --wait -o {shlex.quote(str(output))}"
        say(f"\nThe batch goes on without you. To attach again:\n  {again}")
        raise typer.Exit(130) from None
    say(f"{found.id} is {found.status}. Lines in {output}: {good:,} answered, {failed:,} failed.")
    if failed and found.ended:
        say(f"To run those again: hotpool batch retry {found.id} -o {shlex.quote(str(output))}")
    if found.ended and (found.status != "completed" or found.problems):
        raise typer.Exit(1)
    if failed:
        raise typer.Exit(_LINES_FAILED)


def _say_problems(found: "Run") -> None:
    for problem in found.problems[:_SHOWN_PROBLEMS]:
        say("".join(filter(str.isprintable, problem)))


def _text(given: str | None) -> str | None:
    from hotpool_core.textfiles import naming, read_lines

    if not given or not given.startswith("@"):
        return given
    with naming(path := Path(given[1:]).expanduser()):
        return "".join(read_lines(path)).replace("\r\n", "\n").removesuffix("\n")


def _fields(given: list[str]) -> dict[str, Any]:
    fields = {}
    for name, equals, text in (entry.partition("=") for entry in given):
        if not equals:
            raise HotpoolError(f"--field {name}: write it like temperature=0.")
        try:
            fields[name] = json.loads(text)
        except ValueError:
            fields[name] = text
    return fields


def _codec(name: str | None) -> str | None:
    try:
        return name and io.TextIOWrapper(io.BytesIO(), name).encoding
    except LookupError:
        raise HotpoolError(f"--encoding: there is no `{name}`. Try cp1252 or latin-1.") from None
