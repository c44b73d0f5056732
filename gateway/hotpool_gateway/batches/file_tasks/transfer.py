"""Moves large files between two Globus collections, as the gateway's own Globus client."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TypeVar
from uuid import UUID

import globus_sdk
from globus_sdk.transport import RequestsTransport, RetryConfig

from hotpool_core.errors import HotpoolError, Outage
from hotpool_core.settings import Cluster, Settings
from hotpool_core.settings.clusters import ComputeClient
from hotpool_gateway.storage.data_dir import TRANSFERS

Reply = TypeVar("Reply")

_LONGEST = timedelta(hours=24)
_FIRST_LOOK, _LATEST_LOOK = 0.5, 15
# Globus would go on trying until the deadline, but only an admin can mend these.
_HOPELESS = {"PERMISSION_DENIED", "FILE_NOT_FOUND", "PATH_NOT_ALLOWED", "QUOTA_EXCEEDED", "NO_SPACE_LEFT", "AUTH"}


class TransferFailed(HotpoolError):
    pass


class Transfer:
    """Its methods raise `TransferFailed`, or `Outage` if Globus does not answer."""

    def __init__(self, client: ComputeClient) -> None:
        self._client = client
        self._scopes = [str(globus_sdk.TransferClient.scopes.all)]
        self._api: globus_sdk.TransferClient | None = None

    async def name_of(self, collection: UUID, folder: str) -> str:
        """It shows that the client may list this folder."""
        await self._call(lambda api: api.operation_ls(collection, folder, limit=1))
        return str((await self._call(lambda api: api.get_endpoint(collection)))["display_name"])

    async def submission_id(self) -> str:
        return str((await self._call(lambda api: api.get_submission_id()))["value"])

    async def submit(self, submission: str, source: UUID, target: UUID, paths: Sequence[tuple[str, str]]) -> str:
        """Returns the task's id. A `submission` that Globus has had before gives the same task."""
        data = globus_sdk.TransferData(
            source,
            target,
            submission_id=submission,
            label="Hotpool batch files",
            deadline=datetime.now(UTC) + _LONGEST,
            encrypt_data=True,
            verify_checksum=True,
            fail_on_quota_errors=True,
            notify_on_succeeded=False,
        )
        for there, here in paths:
            data.add_item(there, here)
        return str((await self._call(lambda api: api.submit_transfer(data)))["task_id"])

    async def wait(self, task: str, is_wanted: Callable[[int], Awaitable[bool]]) -> None:
        """`is_wanted` is told how many bytes have moved. If it says no, the task is cancelled."""
        pause = _FIRST_LOOK
        while (state := await self._call(lambda api: api.get_task(task)))["status"] != "SUCCEEDED":
            if state["status"] == "FAILED":
                raise TransferFailed(f"Globus Transfer failed: {(state['fatal_error'] or {}).get('description')}")
            is_stuck = state["status"] == "INACTIVE" or state["nice_status"] in _HOPELESS
            if is_stuck or not await is_wanted(state["bytes_transferred"]):
                with suppress(Outage):
                    await self._call(lambda api: api.cancel_task(task))
                raise TransferFailed(
                    f"Globus Transfer cannot move the files: {state['nice_status'] or state['status']}"
                )
            await asyncio.sleep(pause := min(1.5 * pause, _LATEST_LOOK))

    async def _call(self, call: Callable[[globus_sdk.TransferClient], Reply]) -> Reply:
        try:
            return await asyncio.to_thread(self._with_consent, call)
        except globus_sdk.GlobusAPIError as error:
            kind = Outage if error.http_status >= 500 or error.http_status == 429 else TransferFailed
            raise kind(f"Globus answered {error.http_status}: {error.message or error.text[:300]}") from None
        except globus_sdk.GlobusError as error:
            raise Outage(f"Globus does not answer ({type(error).__name__}).") from None

    def _with_consent(self, call: Callable[[globus_sdk.TransferClient], Reply]) -> Reply:
        """A mapped collection wants a scope of its own, which a guest collection lacks. Globus says which."""
        while True:
            try:
                return call(self._connected())
            except globus_sdk.TransferAPIError as error:
                wanted = error.info.consent_required.required_scopes if error.info.consent_required else None
                if not (new := [scope for scope in wanted or () if scope not in self._scopes]):
                    raise
                self._scopes, self._api = [*self._scopes, *new], None

    def _connected(self) -> globus_sdk.TransferClient:
        if self._api is None:
            transport, retries = RequestsTransport(http_timeout=30), RetryConfig(max_retries=1)
            secret = self._client.client_secret.get_secret_value()
            auth = globus_sdk.ConfidentialAppAuthClient(
                self._client.client_id, secret, transport=transport, retry_config=retries
            )
            authorizer = globus_sdk.ClientCredentialsAuthorizer(auth, self._scopes)
            self._api = globus_sdk.TransferClient(
                authorizer=authorizer, transport=transport, retry_config=RetryConfig(max_retries=1)
            )
        return self._api


def folder_here(settings: Settings) -> str:
    return settings.batches.collection_folder or str(settings.data_dir / TRANSFERS)


def folder_there(cluster: Cluster) -> str:
    """Globus writes a home folder as `/~`."""
    named = cluster.data and cluster.data.collection_folder
    return named or (f"/{cluster.folder}" if cluster.folder.startswith("~") else cluster.folder)
