"""The calls to Globus Compute, each within the shared pace and off the event loop.

Payloads are built by globus-compute-sdk, and sent with the same web clients that its `Client` wraps. That class would
make all clusters share one lock, repeat POSTs, keep results for ever and leave failed tasks out.
"""

import asyncio
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import globus_sdk
import msgspec
from globus_compute_sdk.sdk.batch import Batch, create_user_runtime
from globus_compute_sdk.sdk.client import FunctionRegistrationData
from globus_compute_sdk.serialize import ComputeSerializer, JSONData, PureSourceTextInspect
from globus_sdk.transport import RequestsTransport, RetryConfig

from hotpool_core.secrets import digest
from hotpool_core.settings.clusters import ComputeClient
from hotpool_endpoints.site_function import hotpool_site
from hotpool_scheduler.launcher import Unreachable

Reply = TypeVar("Reply")

# Globus allows 20 calls in 10 s. We count on 11 s, since calls do not arrive as evenly as they leave.
FULL_PACE = 11 / 20
_JSON_RESULTS = ["globus_compute_sdk.serialize.JSONData"]


class SharedState(Protocol):
    """What all of a deployment's processes must agree on, `hotpool check` among them. The gateway implements this."""

    async def recall(self, key: str) -> str | None: ...

    async def remember(self, key: str, value: str) -> str:
        """Store the value unless the key has one, and return the one that it has now."""

    async def reserve_turn(self, key: str, pace: float) -> float:
        """Take the next of a series of turns, `pace` seconds apart, and return the seconds until it."""


class Rejected(Unreachable):
    """Globus Compute refused the call, so no task was made."""


@dataclass(frozen=True)
class Lane:
    name: str
    pace: float  # seconds between calls


class Task(msgspec.Struct):
    status: str = "unknown"
    result: str | None = None
    exception: str | None = None
    reason: str | None = None

    @property
    def ended(self) -> bool:
        return self.status.lower() in ("success", "failed")

    @property
    def failure(self) -> str:
        return (self.exception or self.reason or self.status).strip()[-2000:]


class ComputeApi:
    def __init__(self, client: ComputeClient, shared: SharedState) -> None:
        self._client = client
        self._shared = shared
        self._threads = ThreadPoolExecutor(32, thread_name_prefix="compute")
        self._transport = RequestsTransport(http_timeout=30)
        self._authorizer: globus_sdk.ClientCredentialsAuthorizer | None = None
        self._function_id: str | None = None
        self._registering = asyncio.Lock()
        # Source text and JSON work between Python versions, which dill does not; and a result cannot run code here.
        self._serializer = ComputeSerializer(PureSourceTextInspect(), JSONData())
        self._deserializer = JSONData()

    async def take_turn(self, lane: Lane) -> None:
        """Each of the calls below needs one. It is apart so that what to send can be decided after the wait."""
        await asyncio.sleep(await self._shared.reserve_turn(f"compute {lane.name}", lane.pace))

    async def function_id(self, lane: Lane) -> str:
        """The site function is registered once for each text of it, so that its id can go in `allowed_functions`."""
        async with self._registering:
            if self._function_id is None:
                key = f"site function {self._client.client_id} {digest(inspect.getsource(hotpool_site))}"
                if not (known := await self._shared.recall(key)):
                    await self.take_turn(lane)
                    data = FunctionRegistrationData(function=hotpool_site, serializer=self._serializer).to_dict()
                    known = await self._call(lambda: str(self._v3().register_function(data)["function_uuid"]))
                self._function_id = await self._shared.remember(key, known)
            return self._function_id

    async def submit(self, endpoint: str, function: str, tasks: Sequence[Any], config: Mapping[str, Any]) -> list[str]:
        def call() -> list[str]:
            batch = Batch(
                None,
                user_endpoint_config=dict(config),
                serializer=self._serializer,
                user_runtime=create_user_runtime(),
                result_serializers=_JSON_RESULTS,
            )
            for task in tasks:
                batch.add(function, (task,))
            return msgspec.convert(self._v3().submit(endpoint, batch.prepare())["tasks"][function], list[str])

        return await self._call(call)

    async def tasks(self, ids: Sequence[str]) -> dict[str, Task]:
        found = await self._call(lambda: msgspec.convert(self._v2().get_task_batch(ids)["results"], dict[str, Task]))
        return {task: found.get(task, Task()) for task in ids}

    async def endpoint_status(self, endpoint: str) -> str:
        return await self._call(lambda: str(self._v2().get_endpoint_status(endpoint)["status"]))

    def unpack(self, result: str) -> Any:
        if not result.startswith(self._deserializer.identifier):
            raise Unreachable("The endpoint did not answer in JSON. Is its globus-compute-endpoint current?")
        try:
            return self._deserializer.deserialize(result)
        except json.JSONDecodeError:
            raise Unreachable("The endpoint's answer is cut short.") from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._transport.close()

    def _v2(self) -> globus_sdk.ComputeClientV2:
        return globus_sdk.ComputeClientV2(authorizer=self._authorized(), **self._options())

    def _v3(self) -> globus_sdk.ComputeClientV3:
        return globus_sdk.ComputeClientV3(authorizer=self._authorized(), **self._options())

    def _authorized(self) -> globus_sdk.ClientCredentialsAuthorizer:
        if self._authorizer is None:
            secret = self._client.client_secret.get_secret_value()
            auth = globus_sdk.ConfidentialAppAuthClient(self._client.client_id, secret, **self._options())
            self._authorizer = globus_sdk.ClientCredentialsAuthorizer(auth, globus_sdk.ComputeClientV3.scopes.all)
        return self._authorizer

    def _options(self) -> dict[str, Any]:
        # A retry would be a call outside the pace, and could submit a task twice.
        return {"app_name": "Hotpool", "transport": self._transport, "retry_config": RetryConfig(max_retries=0)}

    async def _call(self, call: Callable[[], Reply]) -> Reply:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except globus_sdk.GlobusAPIError as error:
            if error.http_status == 401:
                self._authorizer = None
            kind = Rejected if error.http_status in (400, 403, 404, 413, 422) else Unreachable
            raise kind(f"Globus answered {error.http_status}: {error.message or error.text[:300]}") from error
        except (globus_sdk.GlobusError, ValueError, LookupError, TypeError) as error:
            raise Unreachable(f"Globus gave no usable answer ({type(error).__name__}).") from error
