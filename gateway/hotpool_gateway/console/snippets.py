"""Code that calls a model, for its page."""

import json
import shlex

from hotpool_gateway.console.api_client import Json
from hotpool_gateway.inference.formats.dialects import DIALECTS

_KEY_SLOT = "\0"  # no name or URL can hold it
# Each task's route and, if OpenAI's SDK has it, where the answer is.
_TASKS = {
    "chat": ("/v1/chat/completions", "choices[0].message.content"),
    "embeddings": ("/v1/embeddings", "data[0].embedding"),
    "transcription": ("/v1/audio/transcriptions", "text"),
    "classify": ("/classify", None),
    "rerank": ("/v1/rerank", None),
}


def tasks_of(card: Json) -> list[str]:
    """Where nothing is known, the commonest."""
    tasks = [task for task in _TASKS if task in card["capabilities"]] + (["routes"] if card["routes"] else [])
    return tasks or (["embeddings"] if "pooling" in card["capabilities"] else ["chat", "embeddings"])


def snippets_of(url: str, card: Json, task: str) -> dict[str, list[str]]:
    """By language, each as its text before and after the key."""
    model, texts = card["id"], {}
    if task == "routes":
        method, path = card["routes"][0].split()
        route, options = (
            f"/models/{model}{path}",
            [f"-X {method}", *(["--data-binary @FILE"] if method != "GET" else [])],
        )
    else:
        route, answer = _TASKS[task]
        request = {"model": model, **DIALECTS[route].example}
        arguments = {name: json.dumps(value, ensure_ascii=False) for name, value in request.items()}
        options = ["-H 'Content-Type: application/json'", f"-d {shlex.quote(json.dumps(request))}"]
        if DIALECTS[route].by_time:
            arguments["file"] = 'open("talk.wav", "rb")'
            options = [f"--form-string {shlex.quote(f'model={model}')}", "-F file=@talk.wav"]
        if answer:
            texts["Python"] = _python(url, route, arguments, answer)
    words = [f"curl {shlex.quote(url + route)}", f"-H 'Authorization: Bearer {_KEY_SLOT}'", *options]
    texts["curl"] = " \\\n  ".join(words)
    return {language: text.split(_KEY_SLOT, 1) for language, text in texts.items()}


def _python(url: str, route: str, arguments: dict[str, str], answer: str) -> str:
    lines = "".join(f"    {name}={value},\n" for name, value in arguments.items())
    call = route.removeprefix("/v1").replace("/", ".")
    return (
        f"from openai import OpenAI\n\nclient = OpenAI(\n    base_url={json.dumps(f'{url}/v1')},\n"
        f'    api_key="{_KEY_SLOT}",\n)\nreply = client{call}.create(\n{lines})\n'
        f"print(reply.{answer})"
    )
