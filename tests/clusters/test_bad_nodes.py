"""Screening a node's GPUs. NVML is scripted: in place of its functions, and on real Slurm as a library."""

import subprocess
from types import SimpleNamespace

import pynvml
import pytest

from hotpool_endpoints.node import screening
from tests.support.lab import ROOT
from tests.support.programs import require
from tests.support.waiting import eventually

GB = 1 << 30


def gpu(used=1, errors=0):
    return SimpleNamespace(total=80 * GB, used=used * GB, errors=errors)


def answer(value):
    if isinstance(value, pynvml.NVMLError):
        raise value
    return value


@pytest.mark.parametrize(
    ("gpus", "visible", "fault", "blames_node"),
    [
        ({0: gpu(), 1: gpu(), 2: gpu(used=70)}, None, "", False),
        (
            {"GPU-a": gpu(), "GPU-b": gpu(errors=pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED))},
            "GPU-a,GPU-b",
            "",
            False,
        ),
        ({0: gpu()}, None, "GPU 1 is missing", True),
        ({1: gpu(), 2: gpu(used=70)}, "1,2", "GPU 2 is not empty: 70 GB are in use", True),
        ({0: gpu(errors=3), 1: gpu()}, None, "GPU 0 has uncorrected memory errors: 3", True),
        ({0: gpu(), 1: gpu()}, "0", "the job was given 1 GPUs, and `gpus` is 2", False),
        (pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED), None, "NVIDIA's driver does not answer", True),
        (pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED), "AMD's", "", False),
        (pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND), None, "", False),
    ],
)
def test_what_is_wrong_with_a_node(monkeypatch, tmp_path, gpus, visible, fault, blames_node):
    def find(name):
        return answer(gpus.get(name, pynvml.NVMLError(pynvml.NVML_ERROR_INVALID_ARGUMENT)))

    (tmp_path / "card").mkdir()
    (tmp_path / "card" / "vendor").write_text("0x1002\n" if visible == "AMD's" else "0x10de\n")
    monkeypatch.setattr(screening, "_DEVICES", tmp_path)
    monkeypatch.setattr(screening, "_TIME_TO_EMPTY", 0)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: answer(gpus))
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", find)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", find)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMemoryInfo", lambda gpu: gpu)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEccErrors", lambda gpu, *kind: answer(gpu.errors))
    found = screening.screen(2, {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    assert (found.fault[: len(fault) or None], found.blames_node) == (fault, blames_node)


def with_a_bad_node(lab, slurm, node, **settings):
    source = ROOT / "tests" / "support" / "nvml.c"
    subprocess.run([require("gcc"), "-shared", "-fPIC", "-o", lab.folder / "libnvidia-ml.so.1", source], check=True)
    env = {"LD_LIBRARY_PATH": lab.folder, "BAD_NODE": node}
    cluster = slurm.settings(lab, gpus=1, env=env, **settings)
    return lab.serve(hot=False, clusters={"hpc": cluster}, models={"m": lab.model(clusters={"hpc": [{}, {"cpus": 2}]})})


def test_a_bad_node_loads_nothing_and_is_left_out_and_shown(lab, slurm):
    gateway = with_a_bad_node(lab, slurm, "n1")
    gateway.until_hot()
    failed, serving = gateway.replicas()
    assert failed["message"] == "Its node n1 cannot be used: GPU 0 has uncorrected memory errors: 1."
    assert (serving["node"], len(lab.journal("started"))) == ("n2", 1)
    assert slurm.run("squeue", "-h", "-j", serving["job_id"], "-o", "%x") == "n1"
    assert gateway.get("/admin/v1/models/m")["failure"] is None
    listed = lab.hotpool("admin", "clusters", env={"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key})
    assert "uncorrected memory errors" in listed.stdout.splitlines()[-1]
    browser = gateway.http_as(None)
    browser.post("/console/sign-in", json={"key": gateway.key}).raise_for_status()
    assert "leaves out node n1" in browser.get("/console/admin").text
    assert "uncorrected memory errors" in browser.get("/console/admin/clusters/hpc").text.partition("bad-nodes")[2]
    assert (
        "n1 cannot be used"
        in browser.get(f"/console/admin/replicas/{failed['id']}?whole=true").text.partition("Engine log")[2]
    )


def test_a_jobs_other_nodes_are_screened_too(lab, slurm):
    gateway = with_a_bad_node(lab, slurm, "n2", nodes=2)
    [node] = eventually(lambda: gateway.get("/admin/v1/clusters/hpc")["bad_nodes"])
    assert (node["name"], lab.journal("started")) == ("n2", [])
