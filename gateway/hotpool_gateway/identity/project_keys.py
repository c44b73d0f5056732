"""`/v1/projects/{project}/keys`: service keys that belong to a project, and outlast whoever made them."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import Field

from hotpool_core.errors import ApiError
from hotpool_core.settings.values import NAME
from hotpool_gateway.identity.caller import Caller, CurrentCaller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.keys import (
    SERVICE_NAME,
    Key,
    KeyList,
    KeyQuery,
    KeyRequest,
    Keys,
    NewKey,
    ServiceKeyRequest,
    of_project,
)

ProjectName = Annotated[str, Path(pattern=f"^{NAME}$")]


class ProjectKeyRequest(KeyRequest):
    name: str = Field(pattern=SERVICE_NAME, max_length=100)


def project_keys_router(
    store: Keys, gate: Gate, name_of: Callable[[str, Caller], str], everyones: Sequence[str]
) -> APIRouter:
    """`everyones` is the rule of who may enter the service."""
    router = APIRouter(prefix="/v1/projects/{project}/keys", tags=["projects"])

    @router.get("")
    async def list_project_keys(
        project: ProjectName, wanted: Annotated[KeyQuery, Query()], caller: CurrentCaller
    ) -> KeyList:
        gate.membership.require_manager(caller, project)
        return await store.page(wanted, of_project(project))

    @router.post("")
    async def create_project_key(project: ProjectName, wanted: ProjectKeyRequest, caller: CurrentCaller) -> NewKey:
        """For managers. Of its maker's groups, the key gets the project's, and those that let into the service."""
        gate.membership.require_manager(caller, project)
        if wanted.project not in (None, project):
            raise ApiError(400, "`project` is not the one in the path.", param="project")
        named = [
            each
            for each in dict.fromkeys([*gate.membership.projects[project].members, *everyones])
            if re.fullmatch(NAME, each)
        ]
        groups = [group for group in named if caller.admin or group in caller.groups]
        models = [name_of(name, caller) for name in wanted.models] if wanted.models else caller.models
        request = ServiceKeyRequest(name=wanted.name, expires_in=wanted.expires_in, groups=groups, project=project)
        request.models = None if models is None else sorted(models)
        return await store.create_for_service(request, actor=caller)

    @router.delete("/{key_id}")
    async def revoke_project_key(project: ProjectName, key_id: str, caller: CurrentCaller) -> Key:
        gate.membership.require_manager(caller, project)
        key = await store.revoke(key_id, of_project(project), actor=caller)
        await gate.forget_revoked()
        return key

    return router
