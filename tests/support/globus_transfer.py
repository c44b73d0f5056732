"""A stand-in for Globus Transfer, from the sample replies that its SDK ships. Its collections are folders here."""

import shutil
import threading
import uuid
from pathlib import Path

from globus_sdk.testing import get_response_set

from tests.support.web import Refusal, StandIn

SCOPE = "urn:globus:auth:scope:transfer.api.globus.org:all"


def sample(method):
    return get_response_set(f"transfer.{method}").lookup("default").json


class GlobusTransfer(StandIn):
    def __init__(self, auth):
        super().__init__(
            {
                "GET /v0.10/submission_id": self.submission_id,
                "POST /v0.10/transfer": self.submit,
                "GET /v0.10/task/([^/]+)": self.task,
                "POST /v0.10/task/([^/]+)/cancel": self.cancel,
                "GET /v0.10/endpoint/([^/]+)": self.endpoint,
                "GET /v0.10/operation/endpoint/([^/]+)/ls": self.listing,
            }
        )
        self.auth, self.folders, self.mapped, self.tasks, self.cancelled = auth, {}, set(), {}, []
        self.moving = threading.Event()  # while it is clear, tasks stay active
        self.moving.set()
        self.nice_status = "OK"

    @property
    def env(self):
        return self.auth.env | {"GLOBUS_SDK_SERVICE_URL_TRANSFER": self.url}

    def collection(self, folder, *, mapped=False):
        self.folders[name := str(uuid.uuid4())] = Path(folder)
        self.mapped |= {name} if mapped else set()
        return name

    def submission_id(self, request):
        self._admit(request)
        return sample("get_submission_id") | {"value": str(uuid.uuid4())}

    def submit(self, request):
        order = request.json
        self._admit(request, order["source_endpoint"], order["destination_endpoint"])
        task = str(uuid.uuid5(uuid.NAMESPACE_OID, order["submission_id"]))
        code = "Duplicate" if task in self.tasks else "Accepted"
        self.tasks.setdefault(task, order)
        return sample("submit_transfer") | {"code": code, "task_id": task, "submission_id": order["submission_id"]}

    def task(self, request, task):
        self._admit(request)
        order, state = self.tasks[task], sample("task_list")["DATA"][0] | {"task_id": task}
        if not self.moving.is_set():
            return state | {"status": "ACTIVE", "nice_status": self.nice_status, "bytes_transferred": 0}
        for item in order["DATA"]:
            source, target = (
                self._path(order[f"{end}_endpoint"], item[f"{end}_path"]) for end in ("source", "destination")
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        return state | {"status": "SUCCEEDED", "nice_status": None}

    def cancel(self, request, task):
        self._admit(request)
        self.cancelled.append(task)
        return sample("cancel_task")

    def endpoint(self, request, collection):
        self._admit(request)
        return sample("get_endpoint") | {"id": collection}

    def listing(self, request, collection):
        self._admit(request, collection)
        if not self._path(collection, request.query["path"]).is_dir():
            raise Refusal(404, code="ClientError.NotFound", message="Directory not found on endpoint")
        return {"DATA_TYPE": "file_list", "DATA": []}

    def _path(self, collection, path):
        return self.folders[collection] / path.lstrip("/")

    def _admit(self, request, *collections):
        token = self.auth.tokens.get(request.headers["authorization"].removeprefix("Bearer "))
        if not token or SCOPE not in token.scope:
            raise Refusal(401, code="AuthenticationFailed", message="Token is not active")
        for collection in self.mapped.intersection(collections):
            if (scope := f"{SCOPE}[*https://auth.globus.org/scopes/{collection}/data_access]") not in token.scope:
                message = "Missing required data_access consent"
                raise Refusal(403, code="ConsentRequired", message=message, required_scopes=[scope])
