"""`hotpool configure`: the settings that point another program at a service."""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

import typer

from hotpool.cli.remote import service
from hotpool.cli.terminal import say
from hotpool.cli.user import default_model

KEY = "HOTPOOL_API_KEY"


class Client(StrEnum):
    CODEX = "codex"
    CLAUDE = "claude"
    OPENCODE = "opencode"
    LANGCHAIN = "langchain"
    OPEN_WEBUI = "open-webui"


CODING_AGENTS = (Client.CODEX, Client.CLAUDE, Client.OPENCODE)
AGENT_CONTEXT = 64_000  # their instructions and tools alone are 30 to 80 KB


@dataclass(frozen=True)
class Target:
    url: str
    model: str
    context_length: int | None

    @property
    def api(self) -> str:
        return f"{self.url}/v1"


def _longest_answer(context_length: int) -> int:
    """Agents ask for 32,000 tokens by default, and an engine refuses that unless it fits beside the prompt."""
    return min(context_length // 4, 32_000)


def _quoted(text: str) -> str:
    """A string in TOML or Python. Neither joins JSON's surrogate pairs, and TOML forbids a bare DEL."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _exports(key_variable: str, values: Mapping[str, str]) -> str:
    """One command, so that the address is never set without the key: another service's key would be sent to it."""
    words = [f'export {key_variable}="${{{KEY}:?}}"']
    return " \\\n  ".join(words + [f"{name}={shlex.quote(value)}" for name, value in values.items()])


def _codex(target: Target) -> str:
    window = [f"model_context_window = {target.context_length}"] if target.context_length else []
    lines = [
        f"model = {_quoted(target.model)}",
        'model_provider = "hotpool"',
        *window,
        'web_search = "disabled"  # a tool that only OpenAI runs',
        "",
        "[model_providers.hotpool]",
        'name = "Hotpool"',
        f"base_url = {_quoted(target.api)}",
        f'env_key = "{KEY}"',
        'wire_api = "responses"',
    ]
    return "\n".join(lines)


def _claude(target: Target) -> str:
    values = {"ANTHROPIC_BASE_URL": target.url, "ANTHROPIC_MODEL": target.model}
    # Its subagents and background work ask for these families, whatever the main model is.
    values |= {f"ANTHROPIC_DEFAULT_{family}_MODEL": target.model for family in ("FABLE", "OPUS", "SONNET", "HAIKU")}
    # Its betas, such as deferred tools, count on Anthropic's servers.
    values["CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS"] = "1"
    # That header begins the system prompt and varies, which defeats an engine's prefix cache.
    values["CLAUDE_CODE_ATTRIBUTION_HEADER"] = "0"
    if target.context_length:
        values["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(target.context_length)
        values["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(_longest_answer(target.context_length))
    # The user's key for Anthropic would be sent here, and these clouds would get the prompts.
    others = ["ANTHROPIC_API_KEY", *(f"CLAUDE_CODE_USE_{cloud}" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY"))]
    return f"{_exports('ANTHROPIC_AUTH_TOKEN', values)} &&\n  unset {' '.join(others)}"


def _opencode(target: Target) -> str:
    length = target.context_length
    limit = {"limit": {"context": length, "output": _longest_answer(length)}} if length else {}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Hotpool",
        "options": {"baseURL": target.api, "apiKey": f"{{env:{KEY}}}"},
        "models": {target.model: limit},
    }
    # Without a `small_model`, it may send each first prompt to its maker's cloud, to get a title.
    models = dict.fromkeys(("model", "small_model"), f"hotpool/{target.model}")
    text = json.dumps({**models, "provider": {"hotpool": provider}}, indent=2)
    # opencode expands {env:...} and {file:...} before it parses the JSON, so an escape keeps a model's name literal.
    return re.sub(r'(?<!"apiKey": ")\{(?=env:|file:)', r"\\u007b", text)


def _langchain(target: Target) -> str:
    lines = [
        "import os",
        "",
        "from langchain_openai import ChatOpenAI",
        "",
        "llm = ChatOpenAI(",
        f"    model={_quoted(target.model)},",
        f"    base_url={_quoted(target.api)},",
        f'    api_key=os.environ["{KEY}"],',
        "    stream_usage=True,",
        ")",
    ]
    return "\n".join(lines)


def _open_webui(target: Target) -> str:
    # The plural names are Open WebUI's alone. OpenAI's SDK reads OPENAI_API_KEY too, and would send it to OpenAI.
    return _exports("OPENAI_API_KEYS", {"OPENAI_API_BASE_URLS": target.api, "DEFAULT_MODELS": target.model})


SNIPPETS: dict[Client, tuple[Callable[[Target], str], str]] = {
    Client.CODEX: (_codex, "Put this in ~/.codex/config.toml, with its first lines above any [table]."),
    Client.CLAUDE: (_claude, "Run this in the shell that starts `claude`."),
    Client.OPENCODE: (_opencode, "Put this in a project's opencode.json, or in ~/.config/opencode/opencode.json."),
    Client.LANGCHAIN: (_langchain, "Put this in your program. It needs `pip install langchain-openai`."),
    Client.OPEN_WEBUI: (
        _open_webui,
        "Run this in the shell that first starts `open-webui serve`. After that, its admin settings take precedence.",
    ),
}


def configure(
    client: Annotated[Client, typer.Argument(help="The program to point at the service.")],
    model: Annotated[str | None, typer.Option("--model", "-m", help="Default: the first that is hot.")] = None,
) -> None:
    """Print the settings that make another program use this service."""
    with service() as remote:
        card = remote.models.retrieve(model or default_model(remote))
        url = str(remote.base_url).removesuffix("/v1/")
    length, hot = card.to_dict().get("context_length"), card.to_dict().get("status") == "hot"
    target = Target(url, card.id, length if isinstance(length, int) else None)
    write, place = SNIPPETS[client]
    print(write(target))
    say(f"{place}\nIt reads your key from {KEY}; `hotpool keys create NAME` makes one.")
    if client not in CODING_AGENTS:
        return
    if not target.context_length:
        advice = "Its engine does not tell it." if hot else "Repeat this after `hotpool warm --wait MODEL`."
        say(f"The context length of {card.id} is not known. {advice}")
    elif target.context_length < AGENT_CONTEXT:
        say(f"{card.id} has a context of {target.context_length:,} tokens, which a coding agent may soon fill.")
