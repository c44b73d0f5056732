"""Refuses a call that its model is known not to serve, so that no job is started for it."""

from hotpool_core.about import About, Capability
from hotpool_core.errors import ApiError
from hotpool_gateway.inference.formats import estimate
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import TOO_LONG, Dialect
from hotpool_gateway.routing.listing import Listing

_SURELY_OVER = 4  # times the context, by an estimate that may be far off
_MAY_SHORTEN = frozenset({"truncate_prompt_tokens", "truncation"})


def wrong_route(dialect: Dialect, model: Listing, about: About) -> ApiError | None:
    if not (dialect.needs in about.cannot or (model.settings.routes and not model.only)):
        return None
    offers = [*sorted(about.can), *(route.replace(" ", f" /models/{model.name}") for route in model.settings.routes)]
    advice = f"It is for: {', '.join(offers)}." if offers else "GET /v1/models shows what each model can do."
    message = f"{model.name} does not serve {dialect.path}. {advice}"
    return ApiError(400, message, param="model", code="unsupported_route")


def refuse_the_hopeless(dialect: Dialect, body: Body, model: Listing, about: About) -> None:
    """Of a model that is cold. A hot one's engine judges for itself."""
    if refusal := wrong_route(dialect, model, about):
        raise refusal
    if dialect.needs is not Capability.CHAT or not dialect.uses_model:
        return
    if body.media and Capability.VISION in about.cannot and model.only is None:
        raise ApiError(400, f"{model.name} takes only text.", param="model", code="unsupported_parameter")
    is_chat = dialect.path == "/v1/chat/completions"
    may_choose = is_chat and bool(body.get("tools", list)) and body.get("tool_choice", object) in (None, "auto")
    if may_choose and Capability.TOOLS in about.cannot and model.only is None:
        raise ApiError(400, f"{model.name} calls no tools.", param="tools", code="unsupported_parameter")
    if (length := about.max_model_len) and _MAY_SHORTEN.isdisjoint(body.fields):
        answer = body.get("max_completion_tokens", float) or body.get("max_tokens", float) or 0
        if (is_chat and answer > length) or (not body.media and estimate.input_tokens(body) > _SURELY_OVER * length):
            message = f"This model's maximum context length is {length} tokens. Shorten the request, or its answer."
            raise ApiError(400, message, code=TOO_LONG)
