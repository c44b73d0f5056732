"""The `hotpool` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import gc
import sys
from typing import Annotated

import typer

from hotpool import __version__
from hotpool.cli import admin, batch, configure, files, keys, login, projects, speculate, user
from hotpool.cli.installation import HAS_SERVER, require_server
from hotpool_core.errors import HotpoolError

_USING, _RUNNING = "Using a service", "Running a service"
_NEED_THE_SERVER = (
    "up",
    "init",
    "serve",
    "check",
    "backup",
    "restore",
    "simulate",
    "node",
    "globus",
    "site",
    "nodes",
    "engines",
)

app = typer.Typer(
    help="One OpenAI-compatible URL for the models on your HPC clusters.",
    epilog=None if HAS_SERVER else "This is `hotpool-client`. To run a service, install `hotpool` in its place.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    login.login,
    login.logout,
    login.token,
    user.models,
    user.status,
    user.tools,
    user.warm,
    user.chat,
    user.usage,
):
    app.command(rich_help_panel=_USING)(command)
app.command(rich_help_panel=_USING)(configure.configure)
for group in (batch.app, files.app, speculate.app, keys.app, projects.app):
    app.add_typer(group, rich_help_panel=_USING)
app.add_typer(admin.app, rich_help_panel=_RUNNING)
if HAS_SERVER:
    from hotpool.cli import operator

    operator.add_commands(app, _RUNNING)
else:
    for name in _NEED_THE_SERVER:  # so that `_before_any_command` gets to say what to install
        app.command(name, hidden=True)(lambda: None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    if context.invoked_subcommand in _NEED_THE_SERVER:
        require_server(f"hotpool {context.invoked_subcommand}")


def main() -> None:
    gc.set_threshold(100_000)  # collecting during imports would add a fifth to each start
    try:
        app(prog_name="hotpool")
    except HotpoolError as error:
        sys.exit(f"hotpool: {error}")
