"""Hotpool deletes and replaces only what it can show to be its own."""

import asyncio
import os
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from hotpool_core.errors import HotpoolError
from hotpool_core.tasks import in_background
from hotpool_endpoints.engines.install import Venv, VenvSpec
from hotpool_endpoints.node.allocation import Allocation
from hotpool_endpoints.site.install import configure_endpoint, install
from hotpool_endpoints.site_function import hotpool_site
from hotpool_scheduler.launchers.commands import Command
from tests.support.waiting import eventually

JOB = ("job.sh", "env.sh", "job.log", "result.json")
CHECK = ("weights.sh", "env.sh", "result.json")


def folder(site, name, files, days=61):
    made = site / "jobs" / name
    made.mkdir(parents=True)
    for path in (*(made / file for file in files), made):
        path.touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
    return made


def submit(site, name):
    command = msgspec.to_builtins(Command(["echo", "4711"], claim=name))
    return hotpool_site({"folder": str(site), "env": {}, "commands": [command]})[0]


def test_only_hotpools_own_quiet_folders_go(tmp_path):
    folder(tmp_path, "r-0123456789ab", JOB)
    folder(tmp_path, "check-0123456789ab", CHECK)
    kept = [
        folder(tmp_path, "thesis-run", JOB),
        folder(tmp_path, "r-0123456789ab.saved", JOB),
        folder(tmp_path, "r-202701311200", ["job.log", "results.csv"]),
        folder(tmp_path, "r-aaaaaaaaaaaa", JOB, days=59),
        folder(tmp_path, "r-bbbbbbbbbbbb", JOB),
    ]
    (kept[-1] / "job.log").write_text("still running")
    (tmp_path / "jobs" / "r-cccccccccccc").symlink_to(kept[0])
    submit(tmp_path, "new")
    left = {path.name for path in (tmp_path / "jobs").iterdir()}
    assert left == {"new", "r-cccccccccccc", *(path.name for path in kept)}
    assert (kept[0] / "job.sh").exists()


def test_submits_at_once_all_succeed_while_folders_expire(tmp_path):
    for number in range(300):
        folder(tmp_path, f"r-{number:012x}", JOB)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda name: submit(tmp_path, name), "abcd"))
    assert results == [{"status": 0, "out": "4711\n", "err": ""}] * 4
    assert sorted(path.name for path in (tmp_path / "jobs").iterdir()) == list("abcd")


def test_a_broken_link_among_the_jobs_fails_no_submit(tmp_path):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "r-0123456789ab").symlink_to("gone")
    assert submit(tmp_path, "new")["status"] == 0


def spec(version, fill=lambda environment: None):
    return VenvSpec(f"vllm-{version}", "vllm", "vLLM", fill)


@pytest.mark.parametrize("own", ["envs/vllm-1/notes.txt", "bin/vllm", "envs/engine/notes.txt"])
def test_site_install_refuses_to_replace_somebodys_own_files(tmp_path, own):
    (tmp_path / own).parent.mkdir(parents=True)
    (tmp_path / own).write_text("mine")
    for _ in range(2):
        with pytest.raises(HotpoolError, match=f"{own.removesuffix('/notes.txt')} .*--folder"):
            install(spec(1), "engine", tmp_path, None, print)
    assert (tmp_path / own).read_text() == "mine"


def test_site_install_refuses_to_move_somebodys_own_link(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "envs" / "mine").mkdir(parents=True)
    (tmp_path / "bin" / "vllm").symlink_to(tmp_path / "envs" / "mine" / "bin" / "vllm")
    with pytest.raises(HotpoolError, match="bin/vllm"):
        install(spec(1), "engine", tmp_path, None, print)


def test_site_install_goes_on_after_an_interruption_and_upgrades(tmp_path, monkeypatch):
    def interrupted(environment):
        raise KeyboardInterrupt

    monkeypatch.setattr(Venv, "create", lambda self: self.folder.mkdir(exist_ok=True))  # a real one takes long
    with pytest.raises(KeyboardInterrupt):
        install(spec(1, interrupted), "engine", tmp_path, None, print)
    for version in (1, 2):
        install(spec(version), "engine", tmp_path, None, print)
        assert (tmp_path / "bin" / "vllm").readlink() == tmp_path / "envs" / f"vllm-{version}" / "bin" / "vllm"


def test_site_install_keeps_an_edited_endpoint_script(tmp_path):
    script = configure_endpoint(tmp_path)
    script.write_text(edited := script.read_text() + "# with the site's proxy\n")
    assert configure_endpoint(tmp_path).read_text() == edited


async def test_a_job_that_runs_without_a_word_keeps_its_folder(tmp_path):
    running = folder(tmp_path, "r-0123456789ab", JOB)
    async with in_background(Allocation(running).keep_folder()):
        await asyncio.to_thread(eventually, lambda: (running / "job.log").stat().st_mtime > time.time() - 86400)
    submit(tmp_path, "new")
    assert running.exists()
