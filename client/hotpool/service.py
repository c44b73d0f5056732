"""Finding the user's Hotpool service."""

import os
from typing import TYPE_CHECKING

from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    import openai


def connect() -> "openai.OpenAI":
    import openai

    url, key = os.environ.get("HOTPOOL_URL"), os.environ.get("HOTPOOL_API_KEY")
    if not url or not key:
        raise HotpoolError("Set HOTPOOL_URL and HOTPOOL_API_KEY. `hotpool up` prints both.")
    return openai.OpenAI(base_url=url.rstrip("/").removesuffix("/v1") + "/v1", api_key=key)
