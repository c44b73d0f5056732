"""`hotpool init` and `hotpool check`, which must name a mistake before any job waits for it."""

import json

import pytest

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import load, parse
from hotpool_gateway.process.checks import fit
from hotpool_gateway.process.checks.options import check_endpoint, check_model
from hotpool_scheduler.launchers.weights import Weights
from tests.support.pbs import Pbs

GB = 1 << 30
LLAMA_70B = {
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "hidden_size": 8192,
    "max_position_embeddings": 131072,
}


def settings_of(cluster, model):
    return parse(json.dumps({"clusters": {"c": {"scheduler": "slurm"} | cluster}, "models": {"m": model}}))


def findings(lab, config, *args, **options):
    done = lab.hotpool("check", "-c", config, "--json", *args, **options)
    return {each["subject"]: ("" if each["ok"] else "FAILED ") + each["detail"] for each in json.loads(done.stdout)}


@pytest.mark.parametrize(
    ("cluster", "model", "ok", "words"),
    [
        ({"gpus": 1}, {"args": ["--tensor-parallel-size", "4"]}, False, "over 4 GPUs, and it has 1"),
        ({"gpus": 2}, {"args": ["-tp=2", "--pipeline_parallel_size", "2"]}, False, "over 4 GPUs, and it has 2"),
        ({"gpus": 1}, {"args": ["--max-model-len 4096"]}, False, "Make it two: [--max-model-len,"),
        ({"gpus": 1, "max_jobs": 1}, {"replicas": {"min": 3}}, False, "`replicas.min` is 3"),
        ({}, {}, True, "it has no `gpus`"),
        (
            {"gpus": 2, "directives": ["--qos=cheap"]},
            {"clusters": {"c": {"directives": ["--gres=gpu:h100:2"]}}},
            True,
            "lack `--qos=cheap`. Use `qos`, `gpus` and `gpu_type`",
        ),
    ],
)
def test_a_mistake_in_the_options_is_named(cluster, model, ok, words):
    [finding] = check_model(settings_of(cluster, model), "m")
    assert (finding.ok, words in finding.detail) == (ok, True), finding


def test_sound_options_get_no_remark():
    model = {"args": ["-tp", "4", "--chat-template", "- a b"], "clusters": {"c": {"directives": ["--qos=other"]}}}
    assert list(check_model(settings_of({"gpus": 4, "directives": ["--qos=cheap"]}, model), "m")) == []


def test_an_endpoint_is_told_what_it_needs_until_that_is_sent():
    def remarks(**more):
        cluster = settings_of({"walltime": "1h", **more}, {}).clusters["c"].model_copy(update={"scheduler": "endpoint"})
        return [finding.detail for finding in check_endpoint("c", cluster)]

    assert "`max_workers_per_node: 1`" in remarks()[0]
    assert remarks(user_endpoint_config={"max_workers_per_node": 1, "drain_period": 300}) == []


@pytest.mark.parametrize(
    ("gpus", "args", "config", "words"),
    [
        (1, [], LLAMA_70B, "does not fit: its weights take 132 GB, and one request of 131,072 tokens 40 GB"),
        (1, [], {"text_config": LLAMA_70B}, "give it 4 GPUs."),
        (2, [], LLAMA_70B, "give it 4 GPUs or lower `--max-model-len`"),
        (2, ["--max-model-len", "8K"], LLAMA_70B, "it fits"),
        (2, ["--max-model-len", "auto", "--gpu-memory-utilization=0.5"], LLAMA_70B, "give it 4 GPUs."),
        (2, [], LLAMA_70B | {"sliding_window": 128, "layer_types": ["sliding_attention"] * 80}, "it fits"),
        (1, ["--max-model-len", "1k"], LLAMA_70B | {"dtype": "float32"}, "it fits: its weights take 66 GB"),
        (3, [], LLAMA_70B, "64 attention heads cannot be divided among 3"),
        (1, ["--quantization", "fp8"], LLAMA_70B, "not worked out"),
        (2, [], {"num_attention_heads": "many", "layer_types": 3}, "it fits"),
    ],
)
def test_whether_a_model_fits_gpus_of_80_gb(gpus, args, config, words):
    settings = settings_of({"gpus": gpus}, {"args": args})
    try:
        verdict = fit.judge(
            settings.assignment("", "m", "c"), settings.job("m", "c"), Weights("", 132 * GB, config), 80 * GB
        )
    except HotpoolError as error:
        verdict = str(error)
    assert words in verdict


def test_a_gpus_memory_is_taken_from_its_type_only_where_that_tells():
    types = ("a100", "a100_80gb", "nvidia_h200", "a100_3g.20gb", None)
    assert [fit.memory_of(name) // GB for name in types] == [0, 80, 140, 20, 0]


def test_check_names_what_slurm_would_accept_and_a_job_would_trip_on(lab, slurm):
    (weights := lab.folder / "weights").mkdir()
    (weights / "config.json").write_text(json.dumps(LLAMA_70B))
    for name in ("model-1.safetensors", "consolidated.safetensors"):
        with (weights / name).open("wb") as file:
            file.truncate(132 * GB)
    wrong = {
        "container": "aptainer exec x.sif",
        "setup": "modul load cuda\ntrue",
        "walltime": "1-00:00:00",
        "account": "spent",
    }
    models = {key: lab.model(clusters={"hpc": {key: value}}) for key, value in wrong.items()} | {
        "command": {"command": ["vlm", "{socket}"]},
        "path": {"path": "/nope", "executable": "true"},
        "large": {"path": weights, "executable": "true", "clusters": {"hpc": {"gpu_type": "h100"}}},
    }
    gateway = lab.gateway(clusters={"hpc": slurm.settings(lab, gpus=1, walltime="1h")}, models=models)
    failed = {subject: words for subject, words in findings(lab, gateway.config).items() if "FAILED" in words}
    expected = {
        "hpc, programs of container": "The `container` does not start",
        "hpc, programs of setup": "this failed with status 127: modul load cuda",
        "hpc, job script of walltime": "above the 10 h that gpu allows",
        "hpc, job script of account": "the allocation of spent is spent",
        "hpc, programs of command": "`vlm` was not found",
        "hpc, weights of path": "no such folder",
        "hpc, size of large": "take 132 GB, and one request of 131,072 tokens 40 GB; on 1 GPU of 80 GB",
    }
    assert failed.keys() == expected.keys(), failed
    assert [failed[subject] for subject, words in expected.items() if words not in failed[subject]] == []

    gateway.configure(public_url=gateway.url, models={"container": models["container"] | {"replicas": {"min": 0}}})
    launched = findings(lab, gateway.start().config, "--launch")
    assert "The `container` does not start" in launched["hpc, a job dials back"]


def test_init_reads_slurms_partitions_and_accounts(lab, slurm):
    def written(name, *args):
        done = lab.hotpool("init", "-o", name, "--folder", lab.folder / "a $b", *args, env=slurm.env)
        return done.stderr if done.returncode else load(lab.folder / name).clusters["campus"]

    usual = written("usual.yaml")
    assert (usual.queue, usual.account, usual.walltime, usual.gpus, usual.cpus) == ("gpu", "lab", 36000, 1, 2)
    assert (usual.pool, usual.folder) == (None, str(lab.folder / "a $b"))
    assert written("whole.yaml", "--queue", "whole").pool.gpus == 4
    assert "exists already" in written("usual.yaml")
    assert "Did you mean `spent`?" in written("other.yaml", "--account", "spend")


@pytest.mark.slow
def test_init_reads_pbss_queues(lab):
    assert (
        lab.hotpool(
            "init", "--scheduler", "pbs", "--folder", lab.folder, "--model", "org/m", env=Pbs(lab).env
        ).returncode
        == 0
    )
    settings = load(lab.folder / "hotpool.yaml")
    cluster = settings.clusters["campus"]
    assert (cluster.queue, cluster.walltime, cluster.cpus, list(settings.models)) == ("gpu", 6 * 3600, 16, ["org/m"])
    assert (cluster.pool.gpus, cluster.pool.max_jobs) == (4, 5)
