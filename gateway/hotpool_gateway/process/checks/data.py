"""Whether a cluster can read and write people's files."""

import shlex
from collections.abc import AsyncIterator

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_core.settings.clusters import Data
from hotpool_endpoints.job_script import environment_lines, hotpool_program
from hotpool_gateway.batches.file_tasks.transfer import Transfer, folder_here, folder_there
from hotpool_gateway.process.checks import Finding, attempt
from hotpool_gateway.storage.data_dir import TRANSFERS
from hotpool_scheduler.launchers.commands import CommandRunner
from hotpool_scheduler.launchers.weights import on_a_login_node

_PATIENCE = 120


async def check_data(name: str, settings: Settings, runner: CommandRunner) -> AsyncIterator[Finding]:
    if not (data := settings.clusters[name].data):
        return
    yield await attempt(f"{name}, data.root", _root(name, settings, data, runner))
    if data.collection:
        yield await attempt(f"{name}, data.collection", _collections(name, settings, data))


async def _root(name: str, settings: Settings, data: Data, runner: CommandRunner) -> str:
    cluster, base = settings.clusters[name], data.split("")[0]
    needs = {
        f"test -d {shlex.quote(base)} -a -x {shlex.quote(base)}": f"{base} is not a folder that the account can enter.",
        f"{shlex.join(hotpool_program(cluster))} site errand --help": "Run `hotpool site install` there again.",
        f"command -v {shlex.quote([*data.wrapper, 'true'][0])}": "The program of `data.wrapper` is not there.",
    }
    tests = "".join(f"{test} >/dev/null || {{ echo {shlex.quote(why)} >&2; exit 1; }}\n" for test, why in needs.items())
    [result] = await runner.run(on_a_login_node(cluster, environment_lines(cluster.setup) + tests, _PATIENCE))
    if result.status:
        raise HotpoolError(result.words.splitlines()[-1])
    return data.root


async def _collections(name: str, settings: Settings, data: Data) -> str:
    if not (settings.batches.collection and settings.compute_client and data.collection):
        raise HotpoolError("Globus Transfer needs a collection at the gateway's end too. Set `batches.collection`.")
    (settings.data_dir / TRANSFERS).mkdir(mode=0o700, exist_ok=True)
    transfer = Transfer(settings.compute_client)
    there = await transfer.name_of(data.collection, folder_there(settings.clusters[name]))
    return f"between {there} and {await transfer.name_of(settings.batches.collection, folder_here(settings))}"
