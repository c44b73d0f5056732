"""`hotpool speculate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from hotpool.cli.terminal import AsJson, say, seconds
from hotpool_core.errors import HotpoolError

app = typer.Typer(name="speculate", help="Find out whether speculative tool calls pay for you.", no_args_is_help=True)


@app.command()
def report(
    file: Annotated[Path, typer.Argument(help='JSON Lines: a conversation on each, as {"messages": [...]}.')],
    read_only: Annotated[str, typer.Option(metavar="A,B", help="The tools that may be guessed.")],
    pure: Annotated[str, typer.Option(metavar="C,D", help="Tools that change nothing, and are not guessed.")] = "",
    generation: Annotated[str, typer.Option(help="The time of one model turn.")] = "1s",
    tool: Annotated[str, typer.Option(help="The time of one tool call.")] = "1s",
    train: Annotated[Path | None, typer.Option(metavar="FILE", help="Conversations to learn from first.")] = None,
    max_launches: Annotated[float, typer.Option(min=1, max=100, help="Tool runs for each real read.")] = 2,
    keep_alive: Annotated[str | None, typer.Option(help="How long a guess holds. Default: 60s, or 20 turns.")] = None,
    online: Annotated[bool, typer.Option(help="Learn from each conversation after it is replayed.")] = True,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the patterns, for `Patterns.load`.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay recorded conversations through the real speculation code, on a virtual clock."""
    from hotpool_core.settings.values import nearest
    from hotpool_speculation.calls import ToolKind, calls_in
    from hotpool_speculation.replay import Replay
    from hotpool_speculation.speculator import KEEP_ALIVE

    reads, pures = ({name.strip() for name in names.split(",")} - {""} for names in (read_only, pure))
    if reads & pures:
        raise HotpoolError(f"{', '.join(sorted(reads & pures))} cannot be both --read-only and --pure.")
    times = seconds("--generation", generation), seconds("--tool", tool)
    holds = seconds("--keep-alive", keep_alive) if keep_alive else max(KEEP_ALIVE, 20 * sum(times))
    replay = Replay(
        dict.fromkeys(reads, ToolKind.READ) | dict.fromkeys(pures, ToolKind.PURE), *times, max_launches, holds
    )

    conversations, lessons = _conversations(file), _conversations(train) if train else []
    called = {call.name for messages in conversations for message in messages for _, call in calls_in(message)}
    if not reads & called:
        raise HotpoolError(f"{file} has no call to a --read-only tool. {nearest(read_only, called)}")
    for name in sorted((reads | pures) - called):
        say(f"{name} is never called in {file}.")

    patterns = replay.train(lessons)
    figures = replay.run(conversations, patterns, learn=online).figures()
    if as_json:
        print(json.dumps(figures, indent=2))
    else:
        print(f"Simulated: {figures['conversations']} conversations with {figures['reads']} reads.")
        for name in ("hit_rate", "read_wait_hidden", "time_saved", "launches_per_read"):
            print(f"{name:18} {figures[name]:.3f}")
        print(f"{'wasted':18} {figures['wasted']}")
    if save:
        try:
            patterns.save(save)
        except OSError as error:
            raise HotpoolError(f"Cannot write {save}: {error.strerror}.") from None


def _conversations(path: Path) -> list[list[dict[str, Any]]]:
    import msgspec

    from hotpool_core.batch_format import parse_object
    from hotpool_core.textfiles import BadFile, naming, read_lines

    found = []
    with naming(path):
        for number, line in enumerate(read_lines(path), 1):
            try:
                if line.strip():
                    found.append(
                        msgspec.json.decode(parse_object(line).get("messages", b"null"), type=list[dict[str, Any]])
                    )
            except BadFile as error:
                raise BadFile(str(error), number) from None
            except (msgspec.DecodeError, RecursionError):
                raise BadFile("`messages` must be a list of chat messages.", number) from None
        if not found:
            raise BadFile("It has no conversations.")
    return found
