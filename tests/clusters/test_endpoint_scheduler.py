"""`scheduler: endpoint`: the node agent as a long Globus Compute task."""

import re

from tests.support.waiting import eventually


def serve(lab, compute, model, **more):
    cluster = {"scheduler": "endpoint", "folder": lab.folder / "site", "poll_interval": "2s", "env": lab.job_env}
    return lab.serve(
        hot=False, **compute.settings, clusters={"mep": cluster | compute.site() | more}, models={"m": model}
    )


def test_a_task_serves_with_its_endpoint_config_and_is_taken_back(lab, compute):
    config = {"queue": "gpu", "account": "007", "nodes_per_block": 1, "exclusive": True}
    gateway = serve(lab, compute, lab.model(), user_endpoint_config=config)
    assert gateway.chat("m").headers["x-hotpool-cluster"] == "mep"
    assert "GLOBUS_COMPUTE_CLIENT_SECRET" not in lab.journal("started")[0]["env"]
    gateway.stop()
    assert gateway.start().chat("m").status_code == 200
    assert [submission["user_endpoint_config"] for submission in compute.submissions] == [config]


def test_a_task_that_is_no_longer_wanted_exits_at_its_first_dial(lab, compute):
    (lab.folder / "queue").touch()
    waits_for_a_node = f"while [ -e {lab.folder}/queue ]; do sleep 0.1; done"
    gateway = serve(lab, compute, lab.model(), setup=[*compute.site()["setup"], waits_for_a_node])
    [replica] = eventually(lambda: [replica for replica in gateway.replicas() if replica["job_id"]])
    gateway.http.post("/admin/v1/clusters/mep/drain")
    gateway.until_replicas("stopped")
    (lab.folder / "queue").unlink()
    assert "disowned" in eventually(lambda: compute.tasks[replica["job_id"]].get("result"))
    assert not lab.journal("started")


def test_the_log_of_a_task_that_fails_comes_back(lab, compute):
    gateway = serve(lab, compute, lab.model(), setup="echo 'Lmod: no module cuda/99'; exit 3")
    assert re.search("status 3.*no module cuda/99", gateway.until_replicas("failed")[0]["message"], re.S)
