"""`hotpool globus setup`."""

import os
import sys
from typing import Annotated
from uuid import UUID

import typer

from hotpool.cli.terminal import say
from hotpool_core.errors import HotpoolError

app = typer.Typer(name="globus", help="Register this service with Globus.", no_args_is_help=True)


@app.command()
def setup(
    client_id: Annotated[UUID, typer.Option(envvar="GLOBUS_CLIENT_ID", help="The service's Globus client.")],
    login_client_id: Annotated[UUID | None, typer.Option(help="A native client to mend. Default: make one.")] = None,
) -> None:
    """Create the service's scope and login client, and print the settings. Reads GLOBUS_CLIENT_SECRET."""
    from pydantic import SecretStr

    from hotpool_core.settings.access import Globus
    from hotpool_gateway.identity.providers.globus_setup import Registration

    secret = os.environ.get("GLOBUS_CLIENT_SECRET")
    if not secret and not sys.stdin.isatty():
        raise HotpoolError("Put the client's secret in GLOBUS_CLIENT_SECRET.")
    secret = secret or typer.prompt("The client's secret", hide_input=True, err=True)
    registration = Registration(Globus(client_id=client_id, client_secret=SecretStr(secret)))
    scope = registration.ensure_scope()
    if login_client_id:
        say(registration.mend_login_client(login_client_id))
    login_client = login_client_id or registration.create_login_client()
    say("Add this to your settings, with your own groups' UUIDs:\n")
    print(f"""auth:
  globus:
    client_id: {client_id}
    client_secret: ${{GLOBUS_CLIENT_SECRET}}
    scope: {scope}
    login_client_id: {login_client}
    groups:
      users: <group uuid>
      ops: <group uuid>
  allow: [users]
  admins: [ops]""")
