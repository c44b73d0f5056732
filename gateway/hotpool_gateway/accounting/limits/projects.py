"""What projects and their members may spend, and the GPU-hours that they have."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hotpool_core.errors import LONGEST_RETRY_AFTER, ApiError
from hotpool_core.settings import Settings
from hotpool_gateway.accounting.limits.limit import NEARLY_SPENT, renewal_of
from hotpool_gateway.accounting.limits.quotas import Kind, Quota, month_of
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.identity.membership import PROJECT_KEY

Payer = tuple[str, str]  # a project and a member, or a project and "" for all of them


class Cap(NamedTuple):
    tokens_per_month: float | None = None
    gpu_hours_per_month: float | None = None


_NONE = Cap()


class ProjectRules:
    """GPU-hours are known only once usage is stored, so their budgets act a minute or so late."""

    def __init__(self) -> None:
        self.caps: Mapping[Payer, Cap] = {}
        self._gpu_hours: Mapping[Payer, float] = {}
        self._counted_month = (0, 0)

    def configure(self, settings: Settings) -> None:
        self._is_required = settings.auth.require_project
        self._budgets = {
            (name, ""): Cap(p.tokens_per_month, p.gpu_hours_per_month) for name, p in settings.projects.items()
        }
        self.apply = bool(self._budgets) or self._is_required

    def note_gpu_hours(self, start: int, used: Mapping[Payer, float]) -> None:
        self._counted_month, self._gpu_hours = month_of(start), used

    def token_quotas(self, caller: Caller) -> Iterator[Quota]:
        for (project, member), cap in self._caps_of(caller):
            if cap.tokens_per_month is not None and cap.tokens_per_month < math.inf:
                yield Quota(Kind.MONTH, int(cap.tokens_per_month), "", project, member)

    def require_a_payer(self, caller: Caller) -> None:
        if not caller.project and caller.projects:
            message = (
                f"You are in several projects: {', '.join(caller.projects)}. Say which one pays. "
                "In the console, choose under Charge to. Elsewhere, pass `project=` to OpenAI's SDK or `--project` to "
                "`hotpool`, send the header `OpenAI-Project`, or use a key made for one."
            )
            raise ApiError(400, message, code="project_required")
        if not caller.project and self._is_required and not caller.admin:
            raise ApiError(403, "This service is only for projects, and you are in none.", code="project_not_allowed")

    def refusal(self, caller: Caller) -> ApiError | None:
        for whose, used, most in self._gpu_budgets(caller):
            if used >= most:
                message = (
                    f"The {most:,g} GPU-hours a month of {whose} are spent. {renewal_of(month_of(time.time())[1])}"
                )
                headers = {"x-should-retry": "false", "retry-after": str(LONGEST_RETRY_AFTER)}
                return ApiError(429, message, code="insufficient_quota", headers=headers)
        return None

    def warnings(self, caller: Caller) -> list[str]:
        return [
            f"{math.floor(100 * used / most)}% of the {most:,g} GPU-hours a month of {whose} are spent."
            for whose, used, most in self._gpu_budgets(caller)
            if used >= NEARLY_SPENT * most > 0
        ]

    def _gpu_budgets(self, caller: Caller) -> Iterator[tuple[str, float, float]]:
        for (project, member), cap in self._caps_of(caller):
            if cap.gpu_hours_per_month is not None:
                used = self._gpu_hours.get((project, member), 0) if time.time() < self._counted_month[1] else 0
                yield (
                    f"your cap in the project {project}" if member else f"the project {project}",
                    used,
                    cap.gpu_hours_per_month,
                )

    def _caps_of(self, caller: Caller) -> list[tuple[Payer, Cap]]:
        return [
            (payer, self.caps.get(payer) or self._budgets.get(payer, _NONE))
            for payer in payers(caller.project, caller.person)
        ]


def payers(project: str, person: str) -> list[Payer]:
    """All who are charged for a person's use. For an end user, so is the key that spoke for them."""
    key = person.partition("/")[0] if person.startswith(("service:", PROJECT_KEY)) else person
    return [(project, each) for each in dict.fromkeys((person, key, ""))] if project else []
