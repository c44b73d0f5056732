"""What the commands share: common options, tables and progress."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from hotpool_core.errors import HotpoolError

SettingsFile = Annotated[Path, typer.Option("--config", "-c", help="The settings file.", metavar="FILE")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def seconds(option: str, text: str) -> float:
    from hotpool_core.settings.values import parse_duration

    try:
        return float(parse_duration(text))
    except ValueError as error:
        raise HotpoolError(f"{option}: {error}.") from None


def say(message: str) -> None:
    """For people. Standard output is kept for what a script would capture."""
    print(message, file=sys.stderr, flush=True)


def show(rows: Sequence[Mapping[str, Any]], columns: Iterable[str], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    columns = list(columns)
    table = Table(box=None, pad_edge=False)
    for column in columns:
        table.add_column(column.replace("_", " ").upper(), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(column, row.get(column))) for column in columns))
    Console(width=None if sys.stdout.isatty() else 1000).print(table)


def _cell(column: str, value: Any) -> str:
    if value and (column.endswith("_at") or column in ("time", "hour", "day")):
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(value))
    if isinstance(value, dict):
        value = [f"{key}: {item}" for key, item in value.items()]
    text = ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return "".join(character for character in text.replace("\n", " ") if character.isprintable()) or "-"


@contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Shows the latest line of some long work: beside a spinner or, without a terminal, every few seconds."""
    from rich.console import Console
    from rich.text import Text

    say(title)
    console = Console(stderr=True)
    started = printed = time.monotonic()
    with console.status("") as status:

        def update(line: str) -> None:
            nonlocal printed
            now = time.monotonic()
            text = f"{now - started:.0f} s  {line}"
            if console.is_terminal:
                status.update(Text(text[: console.width - 4], style="dim"))
            elif now - printed > 5:
                printed = now
                say(f"  {text[:150]}")

        yield update
