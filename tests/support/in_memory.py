"""For tests that join the link's two halves in one event loop."""

import asyncio


class SilentEngine:
    async def post(self, *_):
        await asyncio.Future()


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)
