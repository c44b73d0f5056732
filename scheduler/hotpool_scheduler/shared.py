"""What all of a deployment's processes must agree on, `hotpool check` among them. The gateway implements this."""

from typing import Protocol


class SharedState(Protocol):
    async def recall(self, key: str) -> str | None: ...

    async def remember(self, key: str, value: str) -> str:
        """Store the value unless the key has one, and return the one that it has now."""

    async def reserve_turn(self, key: str, pace: float) -> float:
        """Take the next of a series of turns, `pace` seconds apart, and return the seconds until it."""
