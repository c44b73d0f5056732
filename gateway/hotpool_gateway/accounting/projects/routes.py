"""`/v1/projects`: for a project's members and managers. `/admin/v1/statements` has all projects."""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from hotpool_core.errors import ApiError
from hotpool_core.settings.values import nearest
from hotpool_gateway.accounting.limits.limiter import Limiter
from hotpool_gateway.accounting.limits.projects import Cap
from hotpool_gateway.accounting.projects.caps import Caps
from hotpool_gateway.accounting.projects.statements import LINE, Month, Statements, period_of
from hotpool_gateway.accounting.usage.listings import Format, listing
from hotpool_gateway.accounting.usage.reports import Json, Selection, UsageReports
from hotpool_gateway.http.listings import converted, in_pages, json_listing
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.identity.membership import Membership
from hotpool_gateway.identity.project_keys import ProjectName

Member = Annotated[str, Path(pattern=r"^[^\x00-\x1f]+$", max_length=400, description="A name or an id.")]

_IDS = ("globus:", "oidc:", "service:", "project:")


class Allowance(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tokens_per_month: int | None = Field(default=None, ge=0, lt=2**53)
    gpu_hours_per_month: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class Spending(Allowance):
    """In this calendar month, in UTC."""

    tokens: int = 0
    gpu_hours: float = Field(default=0, description="Without the share of idle time that a statement adds.")


class ProjectCard(Spending):
    id: str
    is_member: bool
    is_manager: bool
    own: Spending = Field(description="Yours, with your cap.")


class ProjectList(BaseModel):
    object: Literal["list"] = "list"
    data: Sequence[ProjectCard]


class StatementQuery(BaseModel):
    month: Month = None
    format: Format = "json"


def projects_router(
    membership: Membership,
    reports: UsageReports,
    limiter: Limiter,
    caps: Caps,
    apply_caps: Callable[[], Awaitable[None]],
) -> APIRouter:
    router, statements = APIRouter(tags=["projects"]), Statements(reports)

    def cap_of(project: str, person: str) -> Json:
        return limiter.projects.caps.get((project, person), Cap())._asdict()

    async def cards(caller: Caller, names: Sequence[str]) -> list[ProjectCard]:
        month = Selection(**dict(period_of(None)), project=names[0] if len(names) == 1 else None)
        whole, own = [
            {row["project"]: _spent(row) for row in await reports.sums(month, ["project"], owner=owner)}
            if names
            else {}
            for owner in (None, caller.person)
        ]

        def card(name: str) -> ProjectCard:
            budgets = membership.projects[name].model_dump(include=set(Cap._fields))
            return ProjectCard(
                id=name,
                is_member=name in caller.projects,
                is_manager=membership.manages(caller, name),
                own=Spending(**own.get(name, {}), **cap_of(name, caller.person)),
                **whole.get(name, {}),
                **{kind: amount for kind, amount in budgets.items() if amount != math.inf},
            )

        return await converted(card, names)

    async def set_cap(project: str, member: str, values: Json, caller: Caller) -> Allowance:
        membership.require_manager(caller, project)
        known = {row["person"]: row["name"] for row in await reports.sums(Selection(project=project), ["person"])}
        person = _person_called(member, known := await caps.names(project) | known)
        cap = (await caps.all()).get((project, person), Cap())._replace(**values)
        await caps.set(project, person, known.get(person, person), cap, caller)
        await apply_caps()
        return Allowance(**cap._asdict())

    @router.get("/v1/projects")
    async def list_projects(caller: CurrentCaller) -> ProjectList:
        """Yours. An admin sees all."""
        return ProjectList(data=await cards(caller, list(membership.projects) if caller.admin else caller.projects))

    @router.get("/v1/projects/{project}")
    async def get_project(project: ProjectName, caller: CurrentCaller) -> ProjectCard:
        membership.require_member(caller, project)
        return (await cards(caller, [project]))[0]

    @router.get("/v1/projects/{project}/members")
    async def list_members(project: ProjectName, caller: CurrentCaller) -> Response:
        """For managers: those who have used it this month or have a cap. No provider tells who else is in a group."""
        membership.require_manager(caller, project)
        used = {
            row["person"]: row
            for row in await reports.sums(Selection(**dict(period_of(None)), project=project), ["person"])
        }
        names = await caps.names(project) | {person: row["name"] for person, row in used.items()}

        def member(person: str) -> Json:
            spent = _spent(used[person]) if person in used else {"tokens": 0, "gpu_hours": 0}
            return {"person": person, "name": names[person]} | spent | cap_of(project, person)

        return json_listing(in_pages(await converted(member, sorted(names, key=names.__getitem__))))

    @router.put("/v1/projects/{project}/caps/{member:path}")
    async def cap_a_member(project: ProjectName, member: Member, cap: Allowance, caller: CurrentCaller) -> Allowance:
        """For managers. A field that is left out stays, and null lifts it. This month's use so far counts."""
        return await set_cap(project, member, cap.model_dump(exclude_unset=True), caller)

    @router.delete("/v1/projects/{project}/caps/{member:path}")
    async def lift_a_cap(project: ProjectName, member: Member, caller: CurrentCaller) -> Allowance:
        return await set_cap(project, member, Cap()._asdict(), caller)

    @router.get("/v1/projects/{project}/statement")
    async def statement(
        project: ProjectName, query: Annotated[StatementQuery, Query()], caller: CurrentCaller
    ) -> Response:
        """For managers: a line for each member, model and cluster, and the project's share of idle time."""
        # An admin may also ask for one that has been removed.
        if not (caller.admin and await reports.sums(Selection(project=project), ["project"])):
            membership.require_manager(caller, project)
        lines, totals = await statements.of(project, query.month)
        return listing(in_pages(lines), query.format, f"{project}-{totals['month']}.csv", LINE, **totals)

    @router.get("/admin/v1/statements")
    async def all_statements(query: Annotated[StatementQuery, Query()]) -> Response:
        """Each project's totals. Their GPU-hours add up to all that jobs held."""
        rows, totals = await statements.of_all(query.month, list(membership.projects))
        return listing(in_pages(rows), query.format, f"projects-{totals['month']}.csv", **totals)

    return router


def _spent(row: Json) -> Json:
    return {"tokens": row["input_tokens"] + row["output_tokens"], "gpu_hours": row["gpu_hours"]}


def _person_called(member: str, known: dict[str, str]) -> str:
    found = [person for person, name in known.items() if name.lower() == member.lower()]
    if member in known or (not found and member.startswith(_IDS)):
        return member
    if len(found) > 1:
        raise ApiError(400, f"Several members have that name. Give one's id: {', '.join(found[:10])}.", param="member")
    if not found:
        advice = "To cap someone before that, give the `person` that /v1/whoami tells them."
        advice = f"{nearest(member, known.values())} {advice}".strip()
        raise ApiError(
            404, f"Nobody called {member} has used this project. {advice}", param="member", code="unknown_member"
        )
    return found[0]
