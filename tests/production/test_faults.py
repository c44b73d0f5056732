import pytest

from tests.support.production import CLIENTS, FAULTS, production, suffer

pytestmark = pytest.mark.slow

COSTLY = ("kill the leader", "freeze the leader")  # a client's connection ends with its gateway


@pytest.mark.timeout(600)
def test_every_request_and_batch_line_is_accounted_for_through_every_fault(lab):
    with production(lab) as site:
        outcomes = {fault: counts for fault, _, counts in suffer(site, FAULTS, lines=700)}
    # A fault may cost each client the request that it has in flight, and a retry while the news spreads.
    assert all(counts.total() - counts["whole"] <= 2 * CLIENTS for counts in outcomes.values()), outcomes
    assert all(list(counts) == ["whole"] for fault, counts in outcomes.items() if fault not in COSTLY), outcomes
    assert not [line for gateway in site.gateways for line in gateway.log() if "exception" in line]
