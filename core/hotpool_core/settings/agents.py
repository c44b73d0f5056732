"""The settings for tools that the gateway runs."""

from typing import Annotated

from pydantic import Field, SecretStr, field_validator

from hotpool_core.settings.access import Members
from hotpool_core.settings.values import ExactUrl, Interval, ModelName, Name, Positive, Section, Size

MCP_ROUTE = "/mcp/"
_SHORTEST_SECRET = 32  # as RFC 7518 asks of HS256


def mcp_path(tool_server: str) -> str:
    return f"{MCP_ROUTE}{tool_server}"


class Guessing(Section):
    max_launches: Annotated[float, Field(ge=1, le=100)] = 2
    keep_alive: Annotated[Interval, Field(le=600)] = 60


class ToolServer(Guessing):
    """An MCP server, over streamable HTTP or, if its address ends in `/sse`, the older transport."""

    url: ExactUrl
    headers: dict[Name, SecretStr] = {}
    caller_secret: Annotated[SecretStr, Field(min_length=_SHORTEST_SECRET)] | None = None
    allow: Members | None = None
    tools: list[str] | None = None
    speculate: list[str] = []
    pure: list[str] = []
    trusted: bool = False
    timeout: Interval = 60
    max_output: Size = 64 << 10

    @field_validator("headers")
    @classmethod
    def _fit_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        texts = {name: value.get_secret_value().strip() for name, value in headers.items()}
        if not all(text.isascii() and text.isprintable() for text in texts.values()):
            raise ValueError("each must be one line of ASCII")
        return {name: SecretStr(text) for name, text in texts.items()}


class Looping(Guessing):
    """How the gateway runs a tool loop."""

    max_turns: Annotated[int, Field(ge=2)] = 12
    timeout: Interval = 600
    draft_model: ModelName | None = None
    draft_samples: Annotated[Positive, Field(le=16)] = 1


class Agent(Looping):
    model: ModelName
    tool_servers: Annotated[list[Name], Field(min_length=1)]
    instructions: str | None = None
    allow: Members | None = None


class StoredResponses(Section):
    keep: Interval = 86400
    keep_conversations: Interval = 30 * 86400
    max_each: Size = 64 << 20
