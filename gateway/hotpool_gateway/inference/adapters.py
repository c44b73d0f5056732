"""Has an engine load a LoRA adapter when a call first needs it there, so that a new one restarts nothing."""

import logging
from contextlib import closing

import msgspec

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.replicas import version_of
from hotpool_gateway.inference.call import Call
from hotpool_gateway.inference.formats.dialects import NO_SUCH_ROUTE, engine_error
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica, UpstreamRequest

log = logging.getLogger(__name__)


async def loaded(model: Listing, replica: Replica, call: Call) -> str:
    """Returns the engine's name for it. That changes with its path and revision, so that new weights are loaded."""
    assert model.adapter
    if not (path := model.adapter.path_on(replica.cluster)):
        return model.name
    if (name := f"{model.name}@{version_of([path, model.adapter.revision])}") in replica.adapters:
        return name
    order = msgspec.json.encode({"lora_name": name, "lora_path": path})
    request = UpstreamRequest("/v1/load_lora_adapter", {}, order, call.caller.person, call.urgency)
    with closing(await replica.upstream.send(request)) as exchange:
        reply = await exchange.read_all()
    if exchange.status != 200 and b"already been loaded" not in reply:
        problem = engine_error(reply, exchange.status).message
        log.warning("the adapter %s did not load: %s", model.name, problem, extra={"replica": replica.id})
        if problem == NO_SUCH_ROUTE:
            message = (
                f"The running copy of {model.base} takes no adapters. If one is new, try again when it is replaced."
            )
            raise unavailable(message, code="adapter_unavailable", retry_after=30)
        message = f"The adapter {model.name} could not be loaded. Ask the admins: the gateway's log says why."
        raise ApiError(500, message, code="adapter_unavailable", headers={"x-should-retry": "false"})
    replica.adapters.add(name)
    return name
