"""Runs Globus Compute tasks with the real endpoint's worker code. It runs in the endpoint's own environment."""

import json
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from globus_compute_common import messagepack
from globus_compute_common.messagepack.message_types import Task
from globus_compute_endpoint.engines.helper import execute_task

FOLDER = Path.cwd()


class Worker(BaseHTTPRequestHandler):
    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["content-length"])))
        task = Task(task_id=uuid.UUID(order["id"]), task_buffer=order["buffer"])
        packed = execute_task(
            messagepack.pack(task), task.task_id, run_dir=FOLDER, result_serializers=order["serializers"]
        )
        result = messagepack.unpack(packed)
        outcome = (
            {"status": "failed", "exception": result.data}
            if result.is_error
            else {"status": "success", "result": result.data}
        )
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(outcome).encode())


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Worker).serve_forever()
