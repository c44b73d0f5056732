"""Work that is repeated in the background."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)


async def every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    """Also for a loop that should never end: it is begun again, `seconds` after it fails."""
    task = asyncio.current_task()
    while task and not task.cancelling():  # a driver may have swallowed the cancellation
        try:
            await chore()
        except DatabaseUnavailable:
            pass  # the scheduler logs the outage, and each chore catches up after it
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and task.cancelling():
                raise  # otherwise it is only something that the chore awaited
            log.exception("a background task failed, and will be tried again")
        await asyncio.sleep(0 if task.cancelling() else seconds)
