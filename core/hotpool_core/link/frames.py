"""The link's wire format: each WebSocket message is a MessagePack list of frames.

Within a version, a frame may gain fields at its end, with defaults; the other side ignores those it does not know.
Any other change is a new version, chosen by the WebSocket subprotocol.
"""

from msgspec import Struct

from hotpool_core.about import About
from hotpool_core.replicas import Assignment, State

PATH = "/link"
VERSION = "hotpool.link.v1"
LOG = "/hotpool/log"  # the node answers a request for this path itself, and needs no slot for it

# A dial names the processes that its node has links to. Those answer with this status, and the node dials again.
LINKED_HEADER, ALREADY_LINKED = "x-hotpool-linked", 409
# The close code by which a gateway tells a node to exit. An HTTP status would not do: a proxy may send any of those.
DISOWNED = 4403

PIECE = 128 * 1024  # the most body bytes in one frame
WINDOW = 4 * PIECE  # the body bytes that a stream may have on their way, in each direction
BATCH = 128  # the most frames in one message
MAX_MESSAGE = 2 * BATCH * PIECE


class Frame(Struct, array_like=True, gc=False):
    """In a pool's job, frames name the replica that they are about. Where a job has just one, that name is empty."""


class JobStatus(Struct, frozen=True):
    gpus: int = 0  # that the workload manager gave the job, if it says
    memory: int = 0  # the host memory that the job may use
    leaving: str = ""  # why it takes no more replicas
    node: str = ""  # in the workload manager's words: its first node, or the one that has the `fault`
    fault: str = ""  # why it loads nothing
    blames_node: bool = False  # for that, rather than the settings
    gpu_memory: int = 0  # of each GPU, if it can tell


class Order(Struct, frozen=True):
    """One replica that a node should have."""

    replica: str
    assignment: Assignment | None  # None from a gateway whose settings lack the model
    state: State = State.READY  # or asleep, or draining
    gpu_ids: tuple[int, ...] = ()  # places in the job's list of GPUs


class Heartbeat(Frame, tag=0):
    """Either way: this side is alive."""

    processes: list[str] = []  # from a gateway, when they change: all those that a node should hold a link to
    job: JobStatus | None = None  # from a node: first, and when it changes


class Data(Frame, tag=1):
    """Either way: more of a body."""

    stream: int
    body: bytes
    more: bool


class Credit(Frame, tag=2):
    """Either way: this many bytes of the stream were consumed, so as many more may be sent."""

    stream: int
    size: int


class Welcome(Frame, tag=10):
    """The gateway's first frame."""

    assignment: Assignment | None  # for a job that has one replica, and ends with it. A pool's job gets `Orders`
    heartbeat: float
    process: str  # its own id
    processes: list[str]  # all those that the node should hold a link to


class Request(Frame, tag=11):
    """Opens a stream: a request for the engine, with the start of its body."""

    stream: int
    path: str
    headers: dict[str, str]
    body: bytes
    more: bool
    person: str
    urgency: int
    replica: str = ""
    method: str = "POST"


class Cancel(Frame, tag=12):
    """Nobody waits for this stream any more."""

    stream: int


class Drain(Frame, tag=13):
    """Finish the running requests, then exit."""


class Orders(Frame, tag=14):
    """All the replicas that the node should have. It stops any other."""

    revision: int  # each gateway process sends these, and the node goes by the highest
    replicas: list[Order]


class Status(Frame, tag=20):
    """A replica's state and load, sent first and on each change."""

    state: State
    message: str = ""
    elsewhere: int = 0  # requests that came over the node's other links
    waiting: int = 0  # requests in the engine's own queue
    kv_cache_usage: float = 0
    context_length: int | None = None
    accepts: frozenset[str] = frozenset()  # the optional request fields that the engine takes
    own_name: str | None = None  # what the engine calls the model, if not by its public name
    concurrency: int = 0
    suspended: bool = False  # ready, but takes no requests: it has failed a probe, or is going to sleep
    time_left: float | None = None  # until it drains, ahead of its walltime
    abilities: dict[str, str | None] = {}  # the vLLM plugin's; for each, why it is off
    server: str = ""  # which program the engine is, if it is one whose ways the gateway must allow for
    replica: str = ""
    cause: str = ""  # of a drain that the gateway did not ask for
    sleeps: bool | None = None  # whether it can, once that is known
    weights_size: int | None = None  # the host memory that it takes asleep, as measured
    weights: str = ""  # a fingerprint, if it can continue the answers of engines that have the same
    ends_soon: bool = False  # before long answers would
    version: str = ""  # of vLLM
    unsalted: frozenset[str] = frozenset()  # the routes on which all its callers would share a prefix cache
    about: About | None = None


class Response(Frame, tag=21):
    """The engine's status and headers, with the start of its body."""

    stream: int
    status: int
    headers: dict[str, str]
    body: bytes
    more: bool


class Busy(Frame, tag=22):
    """The node has no slot for this request, or has given it to a more urgent one. Nothing of an answer was sent."""

    stream: int


class Failure(Frame, tag=23):
    """The engine could not be reached, or broke off its answer."""

    stream: int
    reason: str


ToNode = Heartbeat | Data | Credit | Welcome | Request | Cancel | Drain | Orders
ToGateway = Heartbeat | Data | Credit | Status | Response | Busy | Failure
