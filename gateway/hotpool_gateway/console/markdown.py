"""A model's Markdown as HTML. Raw HTML stays text, and no image is fetched."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgspec
from fastapi import APIRouter
from markdown_it import MarkdownIt

from hotpool_core.errors import ApiError
from hotpool_gateway.console.api_client import Json, SessionApi

router = APIRouter(prefix="/console")

# One long reference may be used thousands of times.
_PARSER = MarkdownIt("js-default", {"maxNesting": 20}).disable(["image", "reference"])
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="markdown")
_MOST_CELLS = 20_000  # a table's short rows are filled up, so a little text can make very many

_rendering: set[str] = set()  # for these people


class _Text(msgspec.Struct):
    text: Annotated[str, msgspec.Meta(max_length=100_000)]


@router.post("/markdown")
async def markdown(api: SessionApi) -> Json:
    text, person = (await api.body(_Text)).text, (await api.get("/v1/whoami"))["person"]
    if len(lines := text.splitlines()) * max((line.count("|") for line in lines), default=0) > _MOST_CELLS:
        raise ApiError(413, "Its tables are too large to show.")
    if person in _rendering:
        raise ApiError(429, "Send one text at a time.")
    _rendering.add(person)
    try:
        return {"html": await asyncio.get_running_loop().run_in_executor(_THREAD, _rendered, text)}
    finally:
        _rendering.remove(person)


def _rendered(text: str) -> str:
    tokens = _PARSER.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # which the page's policy forbids
        for link in (each for each in token.children or () if each.type == "link_open"):
            link.attrs |= {"rel": "noopener noreferrer", "target": "_blank", "title": link.attrs["href"]}
    return str(_PARSER.renderer.render(tokens, _PARSER.options, {}))
