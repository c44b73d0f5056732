"""Many nodes in one process, which speak the link's protocol and answer at once. Arguments: URL, token file."""

import asyncio
import sys
from pathlib import Path

import uvloop

from hotpool_core.link import frames
from hotpool_core.replicas import JoinFile, State
from hotpool_endpoints.node.dialler import Dialler
from tests.support.recordings import Answer
from tests.support.scripted_engine import TOKENS

REPLY = Answer("/v1/chat/completions", {"model": "m"}, TOKENS, 37).plain()


async def node(url, token, dialling):
    def answer(frame):
        if isinstance(frame, frames.Request):
            channel.put(frames.Response(frame.stream, 200, {"content-type": "application/json"}, REPLY, False))

    await dialling.acquire()
    async with Dialler(JoinFile(url, token)).connect() as channel:
        await channel.receive()
        dialling.release()
        channel.put(frames.Status(State.READY, concurrency=512))
        await channel.run(answer)


async def main(url, tokens):
    dialling = asyncio.Semaphore(4)
    await asyncio.gather(*(node(url, token, dialling) for token in Path(tokens).read_text().split()))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
