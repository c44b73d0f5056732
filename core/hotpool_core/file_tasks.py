"""What the gateway and a cluster say to each other about a file task: reading or writing a batch's files there.

The task's errand (`hotpool_endpoints/errand.py`) moves files between the gateway and the task's folder. In that folder
the client's own code converts them (`hotpool/batch/on_cluster.py`).
"""

import re
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from hotpool_core.batch_format import BatchLimits

Action = Literal["read", "check", "write", "retry"]

ROUTE = "/errands/v1"
TASK = "task_"  # how ids begin
ATTEMPT = re.compile(rf"{TASK}[0-9a-f]{{28}}-\d+")  # the name of its folder, at either end
TICKET, ORDER, PROGRESS, OUTCOME = "ticket.json", "order.json", "progress", "outcome.json"
GIVEN, MADE = "given", "made"  # folders. Given files are named by their ids, and made ones by their numbers


class Stage(StrEnum):
    WAITING = "waiting"  # for its batches, or its turn
    STARTING = "starting"
    SENDING = "sending"  # large files, by Globus Transfer
    WORKING = "working"
    COLLECTING = "collecting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Ticket(Struct):
    """All that passes through Globus Compute. It is good for one attempt at one task."""

    url: str
    token: str
    proxy: str | None
    ca_file: str | None
    wrapper: list[str]


class Order(Struct):
    action: Action
    base: str  # with `own`, the person's folder
    own: str
    paths: list[str]
    output: str | None
    options: dict[str, Any]
    batches: list[dict[str, Any]]
    limits: BatchLimits
    fetch: list[str]  # the given files that do not come by Globus Transfer
    transfer_over: int | None  # a made file that is larger leaves that way


class MadeFile(Struct):
    filename: str
    purpose: Literal["batch", "user_data"]
    size: int


class Outcome(Struct):
    result: Any = None
    files: list[MadeFile] = []
    error: str | None = None


class Report(Struct):
    """Its reply is the task's `Stage`, or a 410 once the attempt is over."""

    progress: str = ""
    outcome: Outcome | None = None
