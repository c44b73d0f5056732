"""`hotpool projects`: budgets for members, and caps, statements and keys for managers."""

import json
import sys
from typing import Annotated, Any
from urllib.parse import quote

import typer

from hotpool.cli.remote import call, every_page, warn
from hotpool.cli.terminal import AsJson, say, seconds, show
from hotpool.cli.what_if import given
from hotpool_core.errors import HotpoolError

app = typer.Typer(name="projects", help="See your projects' budgets, and manage them.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="PROJECT", help="From `hotpool projects list`.")]
Member = Annotated[str, typer.Argument(help="A name or an id, from `hotpool projects members`.")]

_SPENDING = ["tokens", "tokens_per_month", "gpu_hours", "gpu_hours_per_month"]
_COUNTS = ["requests", "input_tokens", "output_tokens"]


@app.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List your projects, with what they have spent this month."""
    if not (cards := call("get", "/v1/projects")["data"]) and not as_json:
        say("You are in no project.")
        return
    rows = [card | {"your_tokens": card["own"]["tokens"], "your_cap": _in_words(card["own"])} for card in cards]
    show(cards if as_json else rows, ["id", *_SPENDING, "your_tokens", "your_cap", "is_manager"], as_json=as_json)
    for warning in call("get", "/v1/whoami")["warnings"]:
        warn(warning)


@app.command()
def members(project: Name, as_json: AsJson = False) -> None:
    """List what each member has spent this month, and their caps."""
    rows = call("get", _path(project, "members"))["data"]
    rows = rows if as_json else [row | {"cap": _in_words(row)} for row in rows]
    show(rows, ["name", "tokens", "gpu_hours", "cap", "person"], as_json=as_json)


@app.command()
def cap(
    project: Name,
    member: Member,
    tokens: Annotated[int | None, typer.Option(min=0, help="The most in a month.")] = None,
    gpu_hours: Annotated[float | None, typer.Option(min=0, help="The most in a month.")] = None,
) -> None:
    """Limit what one member may take of the project."""
    if tokens is None and gpu_hours is None:
        raise HotpoolError("Give `--tokens` or `--gpu-hours`. To lift a cap, run `hotpool projects uncap`.")
    wanted = given(tokens_per_month=tokens, gpu_hours_per_month=gpu_hours)
    say(f"{member} may take {_in_words(call('put', _path(project, 'caps', member), body=wanted))} a month.")


@app.command()
def uncap(project: Name, member: Member) -> None:
    """Lift a member's cap."""
    call("delete", _path(project, "caps", member))
    say(f"{member} has no cap.")


@app.command()
def statement(
    project: Annotated[str | None, typer.Argument(help="Without one, an admin gets every project's totals.")] = None,
    month: Annotated[str | None, typer.Option(help="Such as 2026-01. Default: this one.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a month's usage and GPU-hours."""
    if not project and not call("get", "/v1/whoami")["admin"]:
        raise HotpoolError("Name the project. `hotpool projects list` shows yours.")
    path, params = _path(project, "statement") if project else "/admin/v1/statements", {"month": month} if month else {}
    if as_csv:
        sys.stdout.buffer.write(call("get", path, params=params | {"format": "csv"}, cast_to=bytes))
    elif as_json:
        print(json.dumps(call("get", path, params=params), indent=2))
    else:
        report = call("get", path, params=params)
        columns = (
            ["name", "model", "cluster", *_COUNTS]
            if project
            else ["project", *_COUNTS, "used_gpu_hours", "idle_gpu_hours"]
        )
        show(
            [*report["data"], report | {columns[0]: f"all of {report['month']}"}],
            [*columns, "gpu_hours"],
            as_json=False,
        )


@app.command()
def create_key(
    project: Name,
    name: Annotated[str, typer.Argument(help="What the key is for.")],
    expires: Annotated[str | None, typer.Option(help="Its life, such as 365d. Default: until it is revoked.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="Confine it to this model; may be repeated.")] = None,
) -> None:
    """Make a key that belongs to the project and to no person, and print it, this once."""
    life = None if expires is None else seconds("--expires", expires)
    key = call("post", _path(project, "keys"), body={"name": name, "expires_in": life, "models": model or None})
    print(key["key"])
    say(f"Its groups, which decide the models that it may use: {', '.join(key['groups']) or 'none'}.")


@app.command()
def keys(project: Name, as_json: AsJson = False) -> None:
    """List the project's own keys."""
    columns = ["id", "name", "groups", "models", "created_at", "expires_at", "revoked_at"]
    show(every_page(_path(project, "keys")), columns, as_json=as_json)


@app.command()
def revoke_key(project: Name, key_id: Annotated[str, typer.Argument(help="From `hotpool projects keys`.")]) -> None:
    """Revoke one of the project's own keys."""
    if not key_id.startswith("key_"):  # it may be the secret itself, which must not end up in a URL
        raise HotpoolError("Give the key's id, which starts with `key_`. `hotpool projects keys` shows it.")
    call("delete", _path(project, "keys", key_id))
    say(f"Revoked {key_id}.")


def _path(*parts: str) -> str:
    return "/v1/projects/" + "/".join(quote(part, safe="") for part in parts)


def _in_words(cap: dict[str, Any]) -> str:
    amounts = (cap["tokens_per_month"], "tokens"), (cap["gpu_hours_per_month"], "GPU-hours")
    return " and ".join(f"{amount:,.15g} {unit}" for amount, unit in amounts if amount is not None)
