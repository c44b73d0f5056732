"""Says, before anything is spent, how large a run is and whether it fits."""

from collections.abc import Iterator
from typing import Any, cast

import openai

from hotpool.batch.plan import Load, Plan
from hotpool_core.errors import HotpoolError


def card_of(client: openai.OpenAI, model: str, where: str = "") -> dict[str, Any]:
    try:
        return client.models.retrieve(model).to_dict()
    except (openai.NotFoundError, openai.PermissionDeniedError) as error:
        reason = error.body.get("message") if isinstance(error.body, dict) else error.message
        raise HotpoolError(f"{where}: {reason}" if where else reason) from None


def forecast(client: openai.OpenAI, plan: Plan) -> list[str]:
    """Raises if a model is not open to this user."""
    cards = {name: card_of(client, name, load.first) for name, load in plan.loads.items()}
    given, answers = _tokens(list(plan.loads.values()))
    longest = "" if answers == 0 else f", and at most {answers:,} out" if answers else ", and answers of any length"
    lines = [f"{plan.records:,} record{'s' * (plan.records != 1)}: about {_about(given)} tokens in{longest}."]
    lines += [
        f"{what.capitalize() if what.islower() else what}: {count:,}. The first is {first}"
        for what, (count, first) in plan.remarks.items()
    ]
    lines += [_window(name, load, cards[name].get("context_length")) for name, load in plan.loads.items()]
    limits = cast(dict[str, Any], client.get("/usage", cast_to=object))["limits"]
    budgets = {
        limit["model"]: limit["limit"] - limit["used"] for limit in limits if limit["kind"] == "tokens_per_month"
    }
    return [*lines, *_budgets(budgets, {name: card["id"] for name, card in cards.items()}, plan)]


def _window(model: str, load: Load, window: int | None) -> str:
    longest = f"The longest takes about {max(load.sizes):,} tokens"
    if not window:
        return f"{longest}. The context window of {model} is not known yet."
    if over := sum(count for size, count in load.sizes.items() if size > window):
        return f"{longest}. About {over:,} may not fit {model}'s window of {window:,}. Those fail, and are never cut."
    return f"{longest}, which fits {model}'s window of {window:,}."


def _budgets(left: dict[str | None, int], names: dict[str, str], plan: Plan) -> Iterator[str]:
    """A model that has a budget of its own does not draw on the general one."""
    loads: dict[str | None, list[Load]] = {}
    for name, load in plan.loads.items():
        loads.setdefault(names[name] if names[name] in left else None, []).append(load)
    for model in filter(left.__contains__, loads):
        (given, answers), room = _tokens(loads[model]), max(0, left[model])
        budget = f"the {room:,} tokens that are left of your month's budget{f' for {model}' if model else ''}"
        if given > room:
            yield f"It does not fit {budget}. The rest will fail, and can be retried later."
        elif answers is None or given + answers > room:
            yield f"The input fits {budget}. With long answers the rest may fail, and can be retried later."
        else:
            yield f"It fits {budget}."


def _tokens(loads: list[Load]) -> tuple[int, int | None]:
    answers = [load.output_tokens for load in loads]
    return sum(load.input_tokens for load in loads), None if None in answers else sum(filter(None, answers))


def _about(count: int) -> str:
    return f"{round(count, 2 - len(str(count))):,}"
