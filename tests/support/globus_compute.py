"""A stand-in for Globus Compute's web service. `python -m tests.support.globus_compute` installs its workers' code."""

import json
import os
import sys
import threading
import time
import urllib.request
import uuid
from pathlib import Path

from hotpool_endpoints.site.install import ENDPOINT
from tests.support.globus_auth import CLIENT_ID, CLIENT_SECRET
from tests.support.lab import listens
from tests.support.ports import free_port
from tests.support.programs import require_engine
from tests.support.waiting import eventually
from tests.support.web import Refusal, StandIn


class Endpoint:
    def __init__(self, lab):
        require_engine(ENDPOINT)
        self.id, self.port = str(uuid.uuid4()), free_port()
        self.online = threading.Event()  # while it is clear, tasks wait
        self.online.set()
        # The variable may name another Python with the endpoint installed, to try the site function across versions.
        python = os.environ.get("HOTPOOL_TEST_ENDPOINT_PYTHON") or ENDPOINT.folder / "bin" / "python"
        env = {"GLOBUS_COMPUTE_CLIENT_SECRET": CLIENT_SECRET}
        lab.spawn(python, Path(__file__).with_name("compute_worker.py"), self.port, log="endpoints.log", env=env)
        eventually(lambda: listens(self.port))

    def run(self, task, order):
        self.online.wait()
        task["status"] = "running"
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}", json.dumps(order).encode()) as reply:
                task |= json.load(reply)
        except OSError:
            task |= {"status": "failed", "exception": "ManagerLost: the worker is gone"}


class GlobusCompute(StandIn):
    def __init__(self, auth, lab):
        super().__init__(
            {
                "POST /v3/functions": self.register,
                "POST /v3/endpoints/([^/]+)/submit": self.submit,
                "POST /v2/batch_status": self.statuses,
                "GET /v2/endpoints/([^/]+)/status": self.endpoint_status,
            }
        )
        self.auth, self.endpoints = auth, [Endpoint(lab), Endpoint(lab)]
        self.functions, self.tasks = {}, {}
        self.withhold = lambda submitted: False  # which tasks' results are never told
        self.reset()

    def reset(self):
        self.calls, self.submissions, self.down = [], [], False
        self.withhold = lambda submitted: False
        for endpoint in self.endpoints:
            endpoint.online.set()

    @property
    def env(self):
        return self.auth.env | {"GLOBUS_SDK_SERVICE_URL_COMPUTE": self.url}

    @property
    def settings(self):
        return {"env": self.env, "globus_compute": {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}}

    def site(self, index=0):
        """A cluster's settings. Its jobs find `hotpool` as a site's would, by a `setup` line."""
        setup = [f"export PATH={Path(sys.executable).parent}:$PATH"]
        return {"globus_compute": self.endpoints[index].id, "tunnelled": True, "setup": setup}

    def most_calls_in_10_s(self):
        return max(sum(start <= call <= start + 10 for call in self.calls) for start in self.calls)

    def register(self, request):
        self._admit(request)
        self.functions[function := str(uuid.uuid4())] = request.json["function_code"]
        return {"function_uuid": function}

    def submit(self, request, endpoint_id):
        self._admit(request)
        endpoint, submission = self._endpoint(endpoint_id), request.json
        if len(request.body) > 10 << 20:
            raise Refusal(413, code="TASK_PAYLOAD_TOO_LARGE", message="too large")
        self.submissions.append(submission)
        ids = {}
        for function, payloads in submission["tasks"].items():
            for payload in payloads:
                task = {"task_id": str(uuid.uuid4()), "status": "waiting-for-ep"}
                self.tasks[task["task_id"]] = dict(task) if self.withhold(payload) else task
                ids.setdefault(function, []).append(task["task_id"])
                order = {"id": task["task_id"], "buffer": self.functions[function] + payload}
                order["serializers"] = submission.get("result_serializers")
                threading.Thread(target=endpoint.run, args=(task, order), daemon=True).start()
        return {
            "request_id": str(uuid.uuid4()),
            "task_group_id": str(uuid.uuid4()),
            "endpoint_id": endpoint_id,
            "tasks": ids,
        }

    def statuses(self, request):
        self._admit(request)
        unknown = {"status": "failed", "reason": "Unknown task id"}
        return {
            "response": "batch",
            "results": {task: dict(self.tasks.get(task, unknown)) for task in request.json["task_ids"]},
        }

    def endpoint_status(self, request, endpoint_id):
        self._admit(request)
        return {"status": "online" if self._endpoint(endpoint_id).online.is_set() else "offline"}

    def _endpoint(self, endpoint_id):
        for endpoint in self.endpoints:
            if endpoint.id == endpoint_id:
                return endpoint
        raise Refusal(404, code="ENDPOINT_NOT_FOUND", message=f"Endpoint {endpoint_id} could not be resolved")

    def _admit(self, request):
        self.calls.append(time.monotonic())
        token = self.auth.tokens.get(request.headers["authorization"].removeprefix("Bearer "))
        if not token or token.audience != "funcx_service":
            raise Refusal(401, code="UNAUTHORIZED", message="bad token")


if __name__ == "__main__":
    ENDPOINT.install(lambda line: None)
