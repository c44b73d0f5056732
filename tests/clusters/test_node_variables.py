"""`$NAME` in a cluster's or a model's `env` is the node's variable, whatever starts the node."""

import json

import pytest

from tests.support.pbs import Pbs

pytestmark = pytest.mark.slow

SECRET = "$HOME/${X}$(touch ran)"


@pytest.fixture(params=["local", "slurm", "pbs", "endpoint"])
def site(request, lab):
    """The settings of a deployment with one cluster, `c`."""
    top = {}
    if request.param == "local":
        cluster = {"env": {}}
    elif request.param == "endpoint":
        compute = request.getfixturevalue("compute")
        top = compute.settings
        cluster = {"scheduler": "endpoint", "folder": lab.folder / "site", "env": lab.job_env} | compute.site()
    else:
        cluster = (request.getfixturevalue("slurm") if request.param == "slurm" else Pbs(lab)).settings(lab)
    return top | {"clusters": {"c": cluster}}


def test_the_engine_gets_the_nodes_values_and_its_secrets_whole(lab, site):
    cluster = site["clusters"]["c"]
    cluster["env"] = cluster["env"] | {"HF_HOME": "$HOME/hf", "OF_CLUSTER": "${SECRET}"}
    model = lab.model(env={"CACHE": "$HF_HOME/m", "OF_MODEL": "${SECRET}"})
    lab.serve(**site | {"env": site.get("env", {}) | {"SECRET": SECRET}}, models={"m": model})
    env = lab.journal("started")[0]["env"]
    assert (env["HF_HOME"], env["CACHE"]) == (f"{env['HOME']}/hf", f"{env['HOME']}/hf/m")
    assert (env["OF_CLUSTER"], env["OF_MODEL"]) == (SECRET, SECRET)


def test_a_variable_that_the_node_lacks_fails_the_replica_by_name(lab):
    clusters = {name: Pbs(lab).settings(lab) if name == "hpc" else {"env": {}} for name in ("hpc", "here", "plain")}
    for name in ("hpc", "here"):
        clusters[name]["env"]["HF_HOME"] = "$NO_SCRATCH/hf"
    models = {name: lab.model(clusters={name: {}}, env={"OWN": "$NO_SCRATCH/m"}) for name in clusters}
    gateway = lab.serve(hot=False, clusters=clusters, models=models)
    for name, user in (("hpc", "HF_HOME"), ("here", "HF_HOME"), ("plain", "OWN")):
        message = gateway.until_replicas("failed", model=name)[0]["message"]
        assert ("NO_SCRATCH" in message, user in message, "Traceback" in message) == (True, True, False)
    assert not lab.journal("started")


def test_check_and_pull_look_where_the_engine_will(lab):
    pbs = Pbs(lab)
    cluster = pbs.settings(lab, setup=f"export FROM_SETUP={lab.folder}")
    cluster["env"] |= {"PATH": f"{pbs.folder}/bin:$PATH", "BASE": str(lab.folder), "HF_HOME": "$BASE/shared"}
    own = {"TOKEN": "s3cret", "ROOT": "$FROM_SETUP/own", "HF_HOME": "$ROOT/hf"}
    snapshots = {}
    for model, home in (("a", "shared"), ("b", "own/hf")):
        repository = lab.folder / home / "hub" / f"models--org--{model}"
        snapshots[model] = repository / "snapshots" / ("0" * 40)
        snapshots[model].mkdir(parents=True)
        (snapshots[model] / "model.safetensors").touch()
        (repository / f".hotpool-has-{'0' * 40}").touch()
    models = {"org/a": {"revision": "0" * 40}, "org/b": {"revision": "0" * 40, "env": own}}
    cluster["env"]["HF_ENDPOINT"] = "http://127.0.0.1:1"
    gateway = lab.gateway(clusters={"c": cluster}, models=models)
    findings = json.dumps(json.loads(lab.hotpool("check", "-c", gateway.config, "--json").stdout))
    assert [str(snapshot) in findings for snapshot in snapshots.values()] == [True, True]
    pulled = lab.hotpool("site", "pull", "-c", gateway.config, "--cluster", "c")
    assert pulled.returncode == 0, pulled.stderr
    assert not any("s3cret" in path.read_text() for path in (lab.folder / "site").rglob("*.sh"))


def test_a_workload_managers_own_variable_is_never_left_out(lab):
    cluster = Pbs(lab).settings(lab)
    cluster["env"]["PBS_CONF_FILE"] = "$NO_SITE/pbs.conf"
    checked = lab.hotpool("check", "-c", lab.gateway(clusters={"c": cluster}, models={}).config)
    assert (checked.returncode, "NO_SITE" in checked.stdout) == (1, True)
