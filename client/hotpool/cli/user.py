"""A user's commands. They use the stock OpenAI SDK, as any other client would."""

import json
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer

from hotpool.cli.remote import Project, call, service
from hotpool.cli.terminal import AsJson, progress, say, show
from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from openai import OpenAI
    from openai.types.chat import ChatCompletionMessageParam

_OF_A_CARD = ("status", "capabilities", "routes", "max_model_len", "parent", "retires", "successor")


def models(
    name: Annotated[
        str | None, typer.Argument(help="A model, or the id of a reply's provenance, to show in full.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the models that you may use, or show exactly what one is."""
    if name:
        card = call("get", f"/v1/{'provenance' if name.startswith('prov_') else 'models'}/{quote(name, safe='')}")
        facts = {field: card[field] for field in _OF_A_CARD if card.get(field)} | card.get("provenance", card)
        facts |= {"tools": [tool["name"] for tool in card["tools"]]} if card.get("tools") else {}
        if as_json:
            print(json.dumps(card, indent=2))
        else:
            show(
                [{"field": "provenance" if field == "id" else field, "value": facts[field]} for field in facts],
                ["field", "value"],
                as_json=False,
            )
        return
    with service() as client:
        rows = [model.to_dict() for model in client.models.list()]
    columns = ["id", "status", "expected_ready_at", "context_length", "clusters", "aliases", "capabilities"]
    show(rows, columns + ["retires"] * any(row.get("retires") for row in rows), as_json=as_json)


def status(as_json: AsJson = False) -> None:
    """Show how well each model was served in the last 30 days, and the maintenance that is announced."""
    report = call("get", "/v1/status")
    if as_json:
        print(json.dumps(report, indent=2))
        return
    shares = "availability", "waited_over_30s"
    rows = [row | {name: f"{row[name]:.2%}" for name in shares if row[name] is not None} for row in report["models"]]
    show(rows, ["id", "status", *shares, "mean_wait", "progress"], as_json=False)
    if report["maintenance"]:
        print("\nMaintenance:")
        show(report["maintenance"], ["cluster", "start", "end", "offline"], as_json=False)


def tools(as_json: AsJson = False) -> None:
    """List the tool servers that you may use with an MCP client."""
    servers = call("get", "/v1/tool-servers")["data"]
    if not (servers or as_json):
        print("No tool server is open to you.")
        return
    named = [server | {"tools": [tool["name"] for tool in server["tools"] or ()]} for server in servers]
    show(servers if as_json else named, ["id", "status", "url", "tools"], as_json=as_json)


def warm(
    model: Annotated[str, typer.Argument(help="A model's name or alias.")],
    wait: Annotated[bool, typer.Option("--wait", help="Show its progress until it is hot.")] = False,
    timeout: Annotated[float | None, typer.Option(min=0, help="Give up waiting after this many seconds.")] = None,
) -> None:
    """Start a model ahead of your requests."""
    path, started = f"/v1/models/{quote(model, safe='')}/warm", time.monotonic()
    card = call("post", path)
    if wait and card["status"] != "hot":
        with progress(f"Warming {card['id']}. It goes on if you interrupt this.") as report:
            while card["status"] != "hot":
                report(_outlook(card))
                if timeout is not None and time.monotonic() - started > timeout:
                    raise HotpoolError(f"{card['id']} is not hot yet: {_outlook(card)}.")
                time.sleep(1)
                card = call("post", path)
    print(f"{card['id']} is hot." if card["status"] == "hot" else f"{card['id']} is warming: {_outlook(card)}.")


def _outlook(card: dict[str, Any]) -> str:
    left = (card["expected_ready_at"] or 0) - time.time()
    expected = f", ready in about {left:.0f} s" if left < 120 else f", ready in about {left / 60:.0f} min"
    return (card["progress"] or "about to start") + (expected if left > 0 else "")


def usage(
    since: Annotated[str | None, typer.Option(help="A date, such as 2026-01-31. Default: this month.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what you have used, and your limits."""
    report = call("get", "/v1/usage", params={"since": since} if since else {})
    if as_json:
        print(json.dumps(report, indent=2))
        return
    columns = ["model", "requests", "failed", "input_tokens", "output_tokens", "estimated"]
    columns += ["seconds"] if report.get("seconds") else []
    show([*report["models"], report | {"model": "all"}], columns, as_json=False)
    if report["limits"]:
        print()
        of_projects = ["project", "shared"] if any(each.get("project") for each in report["limits"]) else []
        show(report["limits"], ["kind", "model", *of_projects, "limit", "used"], as_json=False)


def chat(
    prompt: Annotated[list[str] | None, typer.Argument(help="Without one: standard input, or a conversation.")] = None,
    model: Annotated[str | None, typer.Option("--model", "-m", help="Default: the first that is hot.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest answer.")] = None,
    project: Project = None,
) -> None:
    """Ask a model one question, or hold a conversation."""
    from openai import omit

    history: list[ChatCompletionMessageParam] = [{"role": "system", "content": system}] if system else []
    with service() as client:
        model = model or default_model(client)
        for question in _questions(prompt, model):
            history.append({"role": "user", "content": question})
            answer = ""
            with ExitStack() as stack:
                (waiting := stack.enter_context(ExitStack())).enter_context(_showing_its_start(model))
                stream = client.chat.completions.create(
                    model=model, messages=history, max_tokens=max_tokens or omit, stream=True
                )
                for chunk in stack.enter_context(stream):
                    waiting.close()
                    text = (chunk.choices[0].delta.content or "") if chunk.choices else ""
                    print(text, end="", flush=True)
                    answer += text
            print()
            history.append({"role": "assistant", "content": answer})


@contextmanager
def _showing_its_start(model: str) -> Iterator[None]:
    """Only the request itself starts the model, so one that it cannot serve starts nothing."""
    path, over = f"/v1/models/{quote(model, safe='')}", threading.Event()
    card: dict[str, Any] = {}
    with suppress(HotpoolError):  # the request will say what is wrong
        card = call("get", path)
    if card.get("retires"):
        say(
            f"{card['id']} retires on {card['retires']}."
            + (f" Then use {card['successor']}." if card["successor"] else "")
        )
    if card.get("status", "hot") == "hot":
        yield
        return
    with progress(f"{card['id']} is {card['status']}. Waiting for it to be ready.") as report:

        def follow() -> None:
            while not over.wait(1):
                with suppress(HotpoolError):
                    outlook = _outlook(call("get", path))
                    if not over.is_set():
                        report(outlook)

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            over.set()


def default_model(client: "OpenAI") -> str:
    listed = [model.to_dict() for model in client.models.list()]
    if not listed:
        raise HotpoolError("This service has no model that you may use.")
    return str(min(listed, key=lambda model: (not _may_chat(model), model.get("status") != "hot"))["id"])


def _may_chat(card: dict[str, Any]) -> bool:
    return "chat" in can if (can := card.get("capabilities")) else not card.get("routes")


def _questions(prompt: list[str] | None, model: str) -> Iterator[str]:
    if prompt or not sys.stdin.isatty():
        question = " ".join(prompt) if prompt else sys.stdin.read()
        if not question.strip():
            raise HotpoolError('There is nothing to ask. Try: hotpool chat "Hello"')
        yield question
        return
    say(f"Talking to {model}. Ctrl-D ends the conversation.")
    while True:
        try:
            if question := input("> ").strip():
                yield question
        except EOFError:
            return
