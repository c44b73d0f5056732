"""Serves the chosen models until Ctrl-C, and says how to call them."""

import asyncio
import io
import json
import shlex
import socket
import sys
from pathlib import Path

from ruamel.yaml import YAML

from hotpool.cli.operator import logs
from hotpool.cli.operator.event_loop import run
from hotpool.cli.operator.presets import Models
from hotpool.cli.terminal import progress, say
from hotpool_core.errors import HotpoolError
from hotpool_core.replicas import State
from hotpool_core.secrets import digest, write_private
from hotpool_core.settings import Settings, parse
from hotpool_core.tasks import first_of
from hotpool_gateway.admin.replicas import replica_views
from hotpool_gateway.identity.keys import ServiceKeyRequest, keys
from hotpool_gateway.process.gateway import Gateway, Signals
from hotpool_gateway.routing.replica import Filter
from hotpool_gateway.storage.data_dir import make_data_dir

_HEADER = "# Written by `hotpool up` at each start. Copy it to begin settings of your own for `hotpool serve`.\n"
_QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def serve(models: Models, folder: Path, listener: socket.socket) -> None:
    make_data_dir(folder)
    (folder / "hotpool.log").touch(mode=0o600)
    text = _settings_text(models)
    settings = parse(text, source="the settings for this machine", folder=folder)
    with (folder / "hotpool.log").open("ab") as log:
        logs.configure(io.TextIOWrapper(log, "utf-8"))

        async def main() -> None:
            signals = Signals("SIGINT", "SIGTERM", "SIGHUP")
            async with Gateway.running(settings, listener, log, stop_replicas=True) as gateway:
                write_private(folder / "up.yaml", text.encode())
                await first_of(_announce(gateway, settings), signals.next())
                say("Stopping.")

        run(main())


def _settings_text(models: Models) -> str:
    settings = {
        "data_dir": ".",
        "link": {"give_up_after": "30s"},  # so that engines do not linger if `hotpool up` is killed outright
        "clusters": {"east": {"scheduler": "local"}, "west": {"scheduler": "local"}},
        "models": models,
    }
    text = io.StringIO()
    YAML().dump(settings, text)
    return _HEADER + text.getvalue()


async def _announce(gateway: Gateway, settings: Settings) -> None:
    key = await _admin_key(gateway, settings.data_dir / "admin.key")
    await _until_hot(gateway, settings)
    link = await gateway.sessions.link("service:admin", key)
    print(_instructions(gateway.url, key, link, settings), flush=True)
    await asyncio.Future()


async def _admin_key(gateway: Gateway, file: Path) -> str:
    """The database holds only a digest, so the key is kept beside it, to be printed again next time."""
    key = file.read_text().strip() if file.exists() else ""
    if not await gateway.keys.find(keys.c.digest == digest(key), keys.c.revoked_at.is_(None)):
        key = (await gateway.keys.create_for_service(ServiceKeyRequest(name="admin", admin=True))).key
        write_private(file, key.encode())
    return key


async def _until_hot(gateway: Gateway, settings: Settings) -> None:
    controller, started_at = gateway.controller, gateway.controller.view().started_at
    with progress(f"Starting {', '.join(settings.models)}.") as report:
        while not all(each.is_hot(Filter()) for each in controller.replica_sets.values()):
            for view in await replica_views(controller, ended_since=started_at):
                # One that an earlier run left behind may fail now; it is replaced, and is no reason to give up.
                if view.state is State.FAILED and view.created_at >= started_at:
                    raise HotpoolError(f"{view.model} did not start. {view.message}")
                if view.state is State.LOADING and view.message:
                    report(view.message)
            await asyncio.sleep(0.2)


def _instructions(url: str, key: str, link: str, settings: Settings) -> str:
    model = next(iter(settings.models))
    embeds = "pooling" in settings.models[model].args
    route, request = ("embeddings", {"input": "Paris"}) if embeds else ("chat/completions", {"messages": _QUESTION})
    arguments = ", ".join(f"{name}={json.dumps(value)}" for name, value in {"model": model, **request}.items())
    answer = "data[0].embedding" if embeds else "choices[0].message.content"
    body = shlex.quote(json.dumps({"model": model, **request}))
    return f"""
Hotpool is up.

URL:     {url}/v1
Key:     {key}
Models:  {", ".join(settings.models)}
Console: {url}{link}  (signs in once)
Docs:    {url}/docs
Log:     {settings.data_dir / "hotpool.log"}

From a shell:

curl --noproxy 127.0.0.1 {url}/v1/{route} -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d {body}

From Python ({sys.executable} has the SDK):

from openai import OpenAI
client = OpenAI(base_url="{url}/v1", api_key="{key}")
reply = client.{route.replace("/", ".")}.create({arguments})
print(reply.{answer})

For `hotpool models` and `hotpool chat`:

export HOTPOOL_URL={url} HOTPOOL_API_KEY={key}

Ctrl-C stops everything."""
