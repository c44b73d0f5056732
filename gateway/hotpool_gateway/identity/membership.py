"""Which projects a caller is in, and which of them a request is charged to."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings.access import Project
from hotpool_core.settings.values import nearest
from hotpool_gateway.identity.caller import Caller, is_listed

PROJECT_HEADER = b"openai-project"
PROJECT_KEY = "project:"  # how the person of a project's own key begins. It goes on with the project and the key's name


class Membership:
    def __init__(self, projects: Mapping[str, Project]) -> None:
        self.projects = projects
        self.charging = lru_cache(maxsize=50_000)(self._charging)

    def manages(self, caller: Caller, project: str) -> bool:
        """Like an admin's, a manager's rights do not pass to their keys."""
        is_manager = project in self.projects and is_listed(caller, self.projects[project].managers)
        return caller.admin or (is_manager and caller.makes_keys)

    def require_member(self, caller: Caller, project: str) -> None:
        """An admin passes for one."""
        if caller.admin and project not in self.projects:
            message = f"There is no project `{project}`. {nearest(project, self.projects)}".strip()
            raise ApiError(404, message, param="project", code="unknown_project")
        if not (caller.admin or project in caller.projects):
            raise not_a_member(project, caller.projects)

    def require_manager(self, caller: Caller, project: str) -> None:
        self.require_member(caller, project)
        if not self.manages(caller, project):
            message = f"This is for the managers of {project}." + " A manager's key is not enough: log in." * (
                not caller.makes_keys
            )
            raise ApiError(403, message, code="manager_required")

    def _charging(self, caller: Caller, wanted: str) -> Caller:
        """The caller with its projects. It comes with its key's `project`, if that has one. Raises a 403."""
        if not (self.projects or caller.project):  # the SDKs send the header to every service, once it is set
            return replace(caller, paying_group=wanted) if wanted in caller.groups else caller
        if caller.project and wanted not in ("", caller.project):
            raise _refusal(f"This key is only for the project {caller.project}.")
        own = [name for name, project in self.projects.items() if _is_in(caller, name, project)]
        if (wanted := wanted or caller.project) and wanted not in own:
            raise not_a_member(wanted, own)
        project = wanted or (own[0] if len(own) == 1 else "")
        groups = (group for group in (self.projects[project].members if project else ()) if group in caller.groups)
        projects = (project,) if caller.project else tuple(own)
        return replace(caller, projects=projects, project=project, paying_group=next(groups, ""))


def not_a_member(project: str, own: Sequence[str]) -> ApiError:
    yours = f"Yours are: {', '.join(own)}." if own else "You are in no project."
    return _refusal(f"You are not in a project {project[:100]!a}. {yours}")


def _is_in(caller: Caller, name: str, project: Project) -> bool:
    if caller.person.startswith(PROJECT_KEY):
        return name == caller.project
    return is_listed(caller, project.members) or is_listed(caller, project.managers)


def _refusal(message: str) -> ApiError:
    return ApiError(403, message, code="project_not_allowed")
