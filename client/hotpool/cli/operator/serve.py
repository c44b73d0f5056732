"""`hotpool serve` and `hotpool check`."""

import dataclasses
import socket
import sys
from typing import Annotated

import typer

from hotpool.cli.operator.event_loop import run
from hotpool.cli.terminal import AsJson, SettingsFile, show
from hotpool_core.errors import HotpoolError

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")]


def serve(
    config: SettingsFile,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs TLS.")] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Gateway processes. More than one needs `redis`.")] = 1,
    worker_on: Annotated[int | None, typer.Option(hidden=True, help="A listening socket's descriptor.")] = None,
) -> None:
    """Run the gateway and the scheduler. SIGHUP reloads the settings. Replicas keep running when it stops."""
    from hotpool.cli.operator import logs
    from hotpool_core.settings.loader import load_text, text_of
    from hotpool_core.tasks import first_of
    from hotpool_gateway.control.joining import NEEDS_REDIS
    from hotpool_gateway.process.gateway import Gateway, Signals
    from hotpool_gateway.process.server import bind, require_protection
    from hotpool_gateway.process.workers import LastGood, Workers, orphaned

    given = LastGood(text_of(config)) if worker_on is None else LastGood.from_standard_input()
    settings = load_text(given.text, config)
    if workers > 1 and (not settings.redis or sys.platform == "win32"):
        raise HotpoolError("--workers needs Linux or macOS." if settings.redis else NEEDS_REDIS)

    async def main() -> None:
        stop, hang_up = Signals("SIGINT", "SIGTERM"), Signals("SIGHUP")

        async def reload_when_told() -> None:
            while True:
                if worker_on is not None:
                    given.tell_the_parent()
                await hang_up.next()
                await gateway.reload(config, given)

        async with Gateway.running(settings, listener, sys.stderr.buffer) as gateway:
            gateway.health.note_reload(given.refusal)
            await first_of(stop.next(), reload_when_told(), *([] if worker_on is None else [orphaned()]))
            await first_of(gateway.drain(), stop.next())

    logs.configure()
    with bind(host, port) if worker_on is None else socket.socket(fileno=worker_on) as listener:
        require_protection(listener, settings)
        command = [sys.executable, "-P", "-m", "hotpool", "serve", "-c", str(config), "--worker-on"]
        run(main() if workers == 1 else Workers(command, listener, given).run(workers))


def check(
    config: SettingsFile,
    launch: Annotated[bool, typer.Option("--launch", help="Run a real job on each cluster. Needs `serve`.")] = False,
    wait: Annotated[float, typer.Option(min=1, help="The seconds that such a job may queue.")] = 1800,
    as_json: AsJson = False,
) -> None:
    """Validate the settings, then try each service and cluster in them."""
    from hotpool_core.settings import load
    from hotpool_gateway.process.checks import Finding, services

    settings = load(config)

    async def main() -> list[Finding]:
        findings = [Finding("settings", True, f"{config} is valid")]
        report(findings[0])
        async for finding in services.check(settings, launch_within=wait if launch else None):
            findings.append(finding)
            report(finding)
        return findings

    def report(finding: Finding) -> None:
        if not as_json:
            verdict = "NOTE" if finding.warns else "ok" if finding.ok else "FAILED"
            print(f"{verdict:6}  {finding.subject}: {finding.detail}", flush=True)

    findings = run(main())
    if as_json:
        show([dataclasses.asdict(finding) for finding in findings], (), as_json=True)
    if not all(finding.ok for finding in findings):
        raise typer.Exit(1)
