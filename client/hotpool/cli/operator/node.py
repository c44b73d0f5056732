"""`hotpool node`, and `hotpool nodes`, for the nodes and servers that an operator starts by hand."""

import re
from pathlib import Path
from typing import Annotated

import typer

from hotpool.cli.operator.event_loop import run
from hotpool.cli.terminal import SettingsFile, say
from hotpool_core.errors import HotpoolError

nodes_app = typer.Typer(name="nodes", help="Add replicas that you start yourself.", no_args_is_help=True)


def node(
    join_file: Annotated[
        Path, typer.Option(envvar="HOTPOOL_JOIN_FILE", help="From `hotpool nodes invite`. Deleted once it is used.")
    ],
    ca_file: Annotated[Path | None, typer.Option(help="Trust the gateway's certificate by this CA.")] = None,
) -> None:
    """Run the node agent: dial the gateway, and run the engines of this job."""
    from msgspec.structs import replace

    from hotpool.cli.operator import logs
    from hotpool_endpoints.node import agent

    join = agent.read_join_file(join_file)
    logs.configure()
    agent.run(replace(join, ca_file=str(ca_file)) if ca_file else join, join_file)


@nodes_app.command()
def invite(
    model: Annotated[str, typer.Argument(help="The model that the node will run.")],
    config: SettingsFile,
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write the join file.")],
    cluster: Annotated[str, typer.Option(help="The cluster that it counts as part of.")] = "external",
    url: Annotated[str | None, typer.Option(help="What the node dials. Default: `public_url`.")] = None,
    hours: Annotated[float, typer.Option(min=0, help="How long the token waits to be used.")] = 24,
) -> None:
    """Write a join file, with a single-use token, for one `hotpool node`."""
    import msgspec

    from hotpool_core.secrets import write_private
    from hotpool_core.settings import load
    from hotpool_core.settings.values import NAME, nearest
    from hotpool_gateway.control.jobs import JobRecords
    from hotpool_gateway.control.replicas import ReplicaRecords
    from hotpool_gateway.identity import audit
    from hotpool_gateway.process import deployment

    settings = load(config)
    gateway = url or settings.public_url
    if model not in settings.models:
        raise HotpoolError(f"There is no model `{model}`. {nearest(model, settings.models)}")
    if not gateway or not gateway.startswith(("http://", "https://")):
        raise HotpoolError("Say what the node should dial: set `public_url`, or give --url https://...")
    if cluster in settings.clusters and settings.clusters[cluster].transport == "relay":
        raise HotpoolError(f"{cluster} uses the relay, which reaches only the jobs that Hotpool submits.")
    if not re.fullmatch(NAME, cluster):
        raise HotpoolError("A cluster's name has only letters, digits, `.`, `_` and `-`.")

    async def main() -> str:
        async with deployment.opened(settings) as database:
            replica = await ReplicaRecords(database).add(model, cluster, managed=False)
            await database.change(audit.entry(audit.OPERATOR, "node.invite", replica, model=model, cluster=cluster))
            return await JobRecords(database).invite(replica, valid_for=hours * 3600)

    try:
        write_private(output, msgspec.json.encode(settings.join_file(gateway, run(main()), cluster)))
    except OSError as error:
        raise HotpoolError(f"Cannot write {output}: {error.strerror}.") from None
    say(f"Copy {output} to the node, keeping it private, and run: hotpool node --join-file {output.name}")


@nodes_app.command()
def hooks(folder: Annotated[Path, typer.Argument(help="Where to write them.")]) -> None:
    """Write the hooks with which a vLLM in `urls` reports aborted answers, and continues cut ones."""
    from hotpool_endpoints.engines.plugin import write_hooks

    try:
        write_hooks(folder)
    except OSError as error:
        raise HotpoolError(f"Cannot write to {folder}: {error.strerror or error}.") from None
    say(f"Start vLLM with {folder.resolve()} on its PYTHONPATH.")
