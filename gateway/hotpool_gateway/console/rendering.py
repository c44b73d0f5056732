"""Templates, and how they write numbers, times and links. All that they are given is escaped."""

import asyncio
import math
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote, urlencode
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from hotpool_core.calendar import as_duration
from hotpool_gateway.console.api_client import COOKIE, ApiClient
from hotpool_gateway.console.sessions import csrf_token
from hotpool_gateway.http.pacing import give_way

NOTHING = "\N{EN DASH}"
_PARTS_AT_ONCE = 500
_compiled: set[str] = set()  # templates; compiling one takes up to 50 ms


async def show(api: ApiClient, template: str, **values: Any) -> HTMLResponse:
    """A long page lets the loop serve everyone else while it is made."""
    for name in {"base", "parts", "fleet_parts", template} - _compiled:
        await asyncio.to_thread(_templates.get_template, f"{name}.html")
        _compiled.add(name)
    parts, text = _parts(api.request, template, me=await api.get("/v1/whoami"), **values), []
    while some := list(islice(parts, _PARTS_AT_ONCE)):
        text.append("".join(some))
        await give_way()
    return HTMLResponse("".join(text))


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse("".join(_parts(request, template, **values)), status)


def _parts(request: Request, template: str, **values: Any) -> Iterator[str]:
    def here(**changes: Any) -> str:
        return "?" + urlencode({name: value for name, value in {**request.query_params, **changes}.items() if value})

    shared = {
        "me": None,
        "now": time.time(),
        "zone": zone_of(request),
        "path": request.scope["path"],
        "here": here,
        "theme": request.cookies.get("hotpool_theme", ""),
        "csrf": csrf_token(request.cookies.get(COOKIE, "")),
    }
    return _templates.get_template(f"{template}.html").generate(shared | values)


def zone_of(request: Request) -> tzinfo:
    """The browser's, which the page's script puts in a cookie."""
    try:
        return ZoneInfo(unquote(request.cookies.get("hotpool_zone", "UTC")))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return UTC


def span(seconds: float | None) -> str:
    """Roughly."""
    if seconds is None:
        return NOTHING
    if (seconds := max(0, seconds)) < 10:
        return f"{seconds * 1000:.0f} ms" if 0 < seconds < 1 else f"{seconds:.2g} s"
    for below, size, unit in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if seconds < below:
            return f"{seconds / size:.{int(unit == 'h')}f} {unit}".replace(".0", "")
    return f"{seconds / 86400:.0f} days"


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value == int(value) or value >= 100 else f"{value:.{1 if value >= 1 else 2}f}"


def compact(value: float) -> str:
    if value < 10_000:
        return number(value)
    power = min(int(math.log10(value)) // 3, 4)
    return f"{value / 1000**power:.1f}".removesuffix(".0") + " kMBT"[power]


def worded(message: str) -> Markup:
    """What stands in backticks becomes code."""
    return Markup().join(
        Markup("<code>%s</code>") % part if place % 2 else part
        for place, part in enumerate(re.split(r"`([^`\n]+)`", message))
    )


def percent(share: float | None) -> str:
    """Rounded down, so that only all is 100%."""
    return NOTHING if share is None else f"{math.floor(round(share * 10_000, 6)) / 100:g}%"


@pass_context
def _clock(context: Context, moment: float | str | None) -> str:
    if not moment:
        return NOTHING
    when = datetime.fromisoformat(moment) if isinstance(moment, str) else datetime.fromtimestamp(moment, UTC)
    try:
        when = when.astimezone(context["zone"])
    except OverflowError:
        return when.isoformat()
    return f"{when.day} {when:%b}{'' if when.year == datetime.now(UTC).year else f' {when.year}'}, {when:%H:%M}"


_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters.update(
    {
        "span": span,
        "worded": worded,
        "percent": percent,
        "duration": as_duration,
        "number": number,
        "compact": compact,
        "clock": _clock,
        "segment": lambda name: quote(name, safe=""),
    }
)
