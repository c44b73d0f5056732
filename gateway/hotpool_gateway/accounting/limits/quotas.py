"""Which limits apply to a person and a model. Pure."""

import math
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from hotpool_core.calendar import DAY, month_start
from hotpool_core.settings import Settings
from hotpool_core.settings.access import Limits


class Kind(StrEnum):
    CONCURRENT = "concurrent"
    REQUESTS = "requests_per_minute"
    TOKENS = "tokens_per_minute"
    MONTH = "tokens_per_month"


class Quota(NamedTuple):
    kind: Kind
    limit: int
    model: str  # empty for one that all models share
    project: str = ""  # if it is the budget of a project, or a member's cap in one
    member: str = ""  # whose cap it is

    @property
    def is_shared(self) -> bool:
        return bool(self.project) and not self.member


def quotas(settings: Settings, groups: frozenset[str], model: str | None) -> Iterator[Quota]:
    """A model's own limit replaces the general one, and is counted apart. Its adapters count towards it."""
    model = settings.bases.get(model or "", model)
    for kind in Kind:
        limit = _limit(settings.models[model].limits, groups, kind) if model and model in settings.models else None
        scope = model if model and limit is not None else ""
        if limit is None:
            limit = _limit(settings.limits, groups, kind)
        if limit is not None and limit < math.inf:
            yield Quota(kind, int(limit), scope)


def has_budget(limits: Limits) -> bool:
    return any(each.tokens_per_month is not None for each in (limits, *limits.groups.values()))


def _limit(limits: Limits, groups: frozenset[str], kind: Kind) -> float | None:
    """Of a person's groups, the most generous one replaces the default."""
    overrides = (getattr(allowance, kind) for group, allowance in limits.groups.items() if group in groups)
    limit: float | None = max((limit for limit in overrides if limit is not None), default=getattr(limits, kind))
    return limit


def month_of(moment: float) -> tuple[int, int]:
    """When the calendar month around a moment starts and ends, in UTC."""
    start = month_start(moment)
    return start, month_start(start + 32 * DAY)
