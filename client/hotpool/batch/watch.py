"""Shows a run's progress until it ends."""

import time
from collections import deque
from collections.abc import Iterator
from datetime import timedelta

import openai
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from hotpool.batch.runs import Run

_RATE_OVER = 60  # looks
_LINE_EVERY = 10  # seconds, where there is no terminal


def follow(client: openai.OpenAI, run: Run) -> Iterator[str]:
    """Says how far the run is, until it ends. It rides out a gateway's restart, or a laptop's sleep."""
    seen, started = deque[tuple[float, int]](maxlen=_RATE_OVER), time.monotonic()
    while True:
        try:
            run.refresh()
            if run.done:
                seen.append((time.monotonic(), run.done))
            words = _progress(run, seen) if run.done else _before_the_first(client, run)
            words = " ".join([words, *([] if run.ended else run.problems)])
        except (openai.APIConnectionError, openai.InternalServerError):
            words = "the service does not answer; still trying"
        yield words
        if run.ended:
            return
        time.sleep(min(2, 0.2 + (time.monotonic() - started) / 10))


def watch(client: openai.OpenAI, run: Run) -> None:
    """In a terminal, or a log."""
    console, printed = Console(stderr=True), 0.0
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("")
        for words in follow(client, run):
            bar.update(task, total=run.count("total") or None, completed=run.done, description=words)
            if not console.is_terminal and (run.ended or time.monotonic() - printed > _LINE_EVERY):
                console.print(words, markup=False, highlight=False, soft_wrap=True)
                printed = time.monotonic()


def _progress(run: Run, seen: deque[tuple[float, int]]) -> str:
    (then, before), (now, done), total = seen[0], seen[-1], run.count("total")
    words = f"{done:,}/{total:,}, {run.count('failed'):,} failed"
    if done > before:
        rate = (done - before) / (now - then)
        words += f", {rate:,.1f} lines/s, {timedelta(seconds=round((total - done) / rate))} left"
    return words


def _before_the_first(client: openai.OpenAI, run: Run) -> str:
    model = run.parts[0].model
    if run.status != "in_progress" or not model:
        return run.status
    card = next((card.to_dict() for card in client.models.list() if card.id == model), {})
    return f"0/{run.count('total'):,}" + (
        f", {model} is {card['status']}: {card['progress']}" if card.get("progress") else ""
    )
