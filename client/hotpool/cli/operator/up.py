"""`hotpool up`, and `hotpool engines install`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from hotpool.cli.operator.serve import Port
from hotpool.cli.terminal import say
from hotpool_core.errors import HotpoolError

engines_app = typer.Typer(name="engines", help="Install inference engines.", no_args_is_help=True)

EngineName = Literal["vllm", "transformers"]


def up(
    model: Annotated[str | None, typer.Option(help="A Hugging Face model or a folder. Default: a small one.")] = None,
    engine: Annotated[
        EngineName | None, typer.Option(help="Default: vllm where it is installed or there is an NVIDIA GPU.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="Front this OpenAI-compatible server; start no engine.")] = None,
    port: Port = 8000,
    data_dir: Annotated[Path | None, typer.Option(help="Default: your user's data folder.")] = None,
) -> None:
    """Run everything on this machine, with no configuration. Ctrl-C stops it all."""
    import platformdirs

    from hotpool.cli.operator import presets, quickstart
    from hotpool_gateway.process.server import bind

    if url and engine:
        raise HotpoolError("--url fronts a server that already runs, so it takes no --engine.")
    with bind("127.0.0.1", port) as listener:
        models = presets.fronting(url, model) if url else presets.prepare(engine, model)
        quickstart.serve(models, (data_dir or platformdirs.user_data_path("hotpool") / "up").absolute(), listener)


@engines_app.command()
def install(engine: EngineName) -> None:
    """Install an engine and its default models into the cache, as `hotpool up` would."""
    from hotpool.cli.operator import presets

    say(f"Ready: {', '.join(presets.prepare(engine, None))}")
