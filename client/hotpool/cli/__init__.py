"""The `hotpool` command. Each command imports what it needs when it runs, so that all of them start quickly."""

import gc
import sys
from importlib.metadata import version as installed_version
from typing import Annotated

import typer

from hotpool.cli import (
    admin,
    backup,
    batch,
    configure,
    globus,
    keys,
    login,
    node,
    serve,
    simulate,
    site,
    speculate,
    up,
    user,
)
from hotpool_core.errors import HotpoolError

app = typer.Typer(
    help="One OpenAI-compatible URL for the models on your HPC clusters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    login.login,
    login.logout,
    login.token,
    user.models,
    user.warm,
    user.chat,
    user.usage,
    configure.configure,
):
    app.command(rich_help_panel="Using a service")(command)
for operator_command in (up.up, serve.serve, serve.check, backup.backup, backup.restore, simulate.simulate, node.node):
    app.command(rich_help_panel="Running a service")(operator_command)
app.add_typer(batch.app, name="batch", rich_help_panel="Using a service")
app.add_typer(speculate.app, name="speculate", rich_help_panel="Using a service")
app.add_typer(keys.app, name="keys", rich_help_panel="Using a service")
app.add_typer(admin.app, name="admin", rich_help_panel="Running a service")
app.add_typer(globus.app, name="globus", rich_help_panel="Running a service")
app.add_typer(site.app, name="site", rich_help_panel="Running a service")
app.add_typer(node.nodes_app, name="nodes", rich_help_panel="Running a service")
app.add_typer(up.engines_app, name="engines", rich_help_panel="Running a service")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(installed_version("hotpool"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    gc.set_threshold(100_000)  # collecting during imports would add a fifth to each start
    try:
        app(prog_name="hotpool")
    except HotpoolError as error:
        sys.exit(f"hotpool: {error}")
