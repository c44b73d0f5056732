"""Which relay sessions a node keeps when another begins."""

import pytest

from hotpool_core.link.relay import RelayMessage
from hotpool_endpoints.node.relay import RelayListener


@pytest.mark.parametrize("alone", [False, True])
async def test_only_a_gateway_that_can_have_no_peers_ends_the_others_sessions(alone):
    node = RelayListener(None, {}.get, None)
    await node._answer(RelayMessage("one", b"frames", process="first", alone=alone))
    first = await node._begun.get()
    await node._answer(RelayMessage("other", b"frames", process="second", alone=alone))
    assert first.closed == alone
