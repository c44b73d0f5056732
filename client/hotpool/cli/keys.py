"""`hotpool keys`: your own keys at a service or, with a settings file, an operator's keys in its database."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from hotpool.cli.installation import require_server
from hotpool.cli.remote import call, every_page
from hotpool.cli.terminal import AsJson, say, seconds, show
from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from hotpool.cli.operator.keys import StoredKeys

app = typer.Typer(name="keys", help="Make, list and revoke API keys.", no_args_is_help=True)

Config = Annotated[
    Path | None, typer.Option("--config", "-c", metavar="FILE", help="As the operator, whether or not the server runs.")
]


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what the key is for.")],
    config: Config = None,
    expires: Annotated[str | None, typer.Option(help="Its life, such as 30d. Default: the longest allowed.")] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="Confine it to this model, and to what it makes itself; may be repeated.")
    ] = None,
    admin: Annotated[bool, typer.Option("--admin", help="A service key that may use the admin routes.")] = False,
    metrics: Annotated[bool, typer.Option("--metrics", help="A service key that can only read /metrics.")] = False,
    group: Annotated[list[str] | None, typer.Option(help="A service key in this group; may be repeated.")] = None,
    end_user_header: Annotated[str | None, typer.Option(help="A service key that names its end user there.")] = None,
    project: Annotated[str | None, typer.Option(help="The only project that it charges.")] = None,
) -> None:
    """Make a key and print it, this once."""
    life = None if expires is None else seconds("--expires", expires)
    fields: dict[str, Any] = {"name": name, "expires_in": life, "models": model or None} | (
        {"project": project} if project else {}
    )
    service_fields = {"admin": admin, "metrics": metrics, "groups": group or [], "end_user_header": end_user_header}
    if config:
        print(_stored(config).create(fields | service_fields))
    elif any(service_fields.values()):
        print(call("post", "/admin/v1/keys", body=fields | service_fields)["key"])
    else:
        print(call("post", "/v1/keys", body=fields)["key"])


@app.command("list")
def list_keys(config: Config = None, as_json: AsJson = False) -> None:
    """List keys, without their secrets."""
    rows = _stored(config).rows() if config else every_page("/v1/keys")
    owner = ["person", "admin", "metrics", "groups"] if config else []
    owner += ["project"] if any(row.get("project") for row in rows) else []
    show(rows, ["id", "name", *owner, "models", "created_at", "expires_at", "revoked_at"], as_json=as_json)


@app.command()
def revoke(key_id: Annotated[str, typer.Argument(help="From `hotpool keys list`.")], config: Config = None) -> None:
    """Revoke a key. It stops working within seconds."""
    if not key_id.startswith("key_"):  # it may be the secret itself, which must not end up in a URL
        raise HotpoolError("Give the key's id, which starts with `key_`. `hotpool keys list` shows it.")
    if config:
        _stored(config).revoke(key_id)
    else:
        call("delete", f"/v1/keys/{quote(key_id, safe='')}")
    say(f"Revoked {key_id}.")


def _stored(config: Path) -> "StoredKeys":
    require_server("hotpool keys -c")
    from hotpool.cli.operator.keys import StoredKeys

    return StoredKeys(config)
