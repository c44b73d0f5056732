"""The commands that need the server's packages. `hotpool-client` leaves this folder out."""

import typer

from hotpool.cli.operator import backup, globus, init, node, serve, simulate, site, up


def add_commands(app: typer.Typer, panel: str) -> None:
    for command in (
        up.up,
        init.init,
        serve.serve,
        serve.check,
        backup.backup,
        backup.restore,
        simulate.simulate,
        node.node,
    ):
        app.command(rich_help_panel=panel)(command)
    for group in (globus.app, site.app, node.nodes_app, up.engines_app):
        app.add_typer(group, rich_help_panel=panel)
