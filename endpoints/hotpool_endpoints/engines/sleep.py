"""vLLM's sleep mode, which a `command` may offer too."""

import asyncio
from contextlib import closing
from dataclasses import replace

from hotpool_core.exchange import UpstreamFailed
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines.engine import Launch

UNSUPPORTED = "Sleep mode is not supported"  # vLLM's last words, where its platform cannot move weights
# Level 1 keeps the weights in host memory. This aborts any request that is still running.
SLEEP, WAKE = "/sleep?level=1", "/wake_up"


def with_sleep(launch: Launch, *, moves_weights: bool) -> Launch:
    """vLLM has the routes only among those for development. Its socket is private, and the gateway relays none."""
    argv = [*launch.argv, "--enable-sleep-mode"] if moves_weights else launch.argv
    return replace(launch, argv=argv, env=launch.env | {"VLLM_SERVER_DEV_MODE": "1"})


async def switch(client: EngineClient, path: str, patience: float) -> str | None:
    """Call `SLEEP` or `WAKE`, and return what went wrong, if anything did."""
    try:
        async with asyncio.timeout(patience):
            with closing(await client.post(path, {}, b"")) as reply:
                words = (await reply.read_all())[:300].decode(errors="replace")
    except TimeoutError:
        return f"no answer in {patience:g} s"
    except UpstreamFailed as error:
        return str(error)
    return None if 200 <= reply.status < 300 else f"it answered {reply.status}: {words}"
