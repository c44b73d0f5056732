"""Who am I, and how do I log in?"""

from uuid import UUID

from fastapi import APIRouter
from msgspec.structs import asdict
from pydantic import BaseModel

from hotpool_core.errors import ApiError
from hotpool_core.settings.access import Auth
from hotpool_gateway.identity.caller import CurrentCaller


class Identity(BaseModel):
    person: str
    name: str
    groups: list[str]
    admin: bool
    key_id: str | None
    makes_keys: bool


class LoginSettings(BaseModel):
    client_id: UUID
    scope: str
    domains: list[str]
    policies: list[UUID]


def identity_router(auth: Auth) -> APIRouter:
    router = APIRouter(tags=["account"])

    @router.get("/v1/whoami")
    async def whoami(caller: CurrentCaller) -> Identity:
        return Identity(**asdict(caller) | {"groups": sorted(caller.groups)})

    @router.get("/v1/login")
    async def login_settings() -> LoginSettings:
        """What `hotpool login` needs for Globus's native flow. None of it is secret."""
        if not (globus := auth.globus):
            raise ApiError(404, "This service has no Globus sign-in. Ask its operator for a key.", code="no_login")
        if not globus.login_client_id:
            message = "The operator has not set `auth.globus.login_client_id`, which `hotpool globus setup` prints."
            raise ApiError(404, message, code="no_login")
        return LoginSettings(
            client_id=globus.login_client_id,
            scope=globus.required_scope,
            domains=globus.domains,
            policies=globus.policies,
        )

    return router
