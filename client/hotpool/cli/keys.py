"""`hotpool keys`."""

from typing import Annotated

import typer

from hotpool.cli.terminal import SettingsFile, run

app = typer.Typer(help="Make API keys.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what the key is for.")],
    config: SettingsFile,
    admin: Annotated[bool, typer.Option("--admin", help="Let it use the admin routes.")] = False,
    group: Annotated[list[str] | None, typer.Option(help="A group that it belongs to; may be repeated.")] = None,
) -> None:
    """Make a key and print it, this once."""
    from hotpool_core.settings import load
    from hotpool_gateway.auth.keys import Keys
    from hotpool_gateway.database import Database

    async def main() -> str:
        async with Database.open(load(config)) as database:
            return await Keys(database).create(name, admin=admin, groups=group or ())

    print(run(main()))
