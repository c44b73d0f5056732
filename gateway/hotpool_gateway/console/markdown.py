"""A model's Markdown as HTML. Raw HTML stays text, and no image is fetched."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgspec
from fastapi import APIRouter
from markdown_it import MarkdownIt

from hotpool_gateway.console.api_client import Json, SessionApi

router = APIRouter(prefix="/console")

_PARSER = MarkdownIt("js-default", {"maxNesting": 20}).disable("image")
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="markdown")


class _Text(msgspec.Struct):
    text: Annotated[str, msgspec.Meta(max_length=100_000)]


@router.post("/markdown")
async def markdown(api: SessionApi) -> Json:
    text = (await api.body(_Text)).text
    return {"html": await asyncio.get_running_loop().run_in_executor(_THREAD, _rendered, text)}


def _rendered(text: str) -> str:
    tokens = _PARSER.parse(text)
    for token in tokens:
        token.attrs.pop("style", None)  # which the page's policy forbids
        for link in (each for each in token.children or () if each.type == "link_open"):
            link.attrs |= {"rel": "noopener noreferrer", "target": "_blank", "title": link.attrs["href"]}
    return str(_PARSER.renderer.render(tokens, _PARSER.options, {}))
