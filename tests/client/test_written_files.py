"""A file that a command replaces stays where its link points, and open to the same people."""

import json
import os
import stat
from unittest.mock import MagicMock

import pytest

from hotpool.batch import outputs
from hotpool.batch.disks import Disk
from hotpool.batch.results import Result
from hotpool.logins import Login, Logins
from hotpool_core.errors import HotpoolError

RESULTS = [Result("1", [], ["new"], "stop", 1, 1, None, b"new\n")]


def write(results, path):
    given = MagicMock(is_table=False, lacks_rows=False)
    given.__iter__.return_value = results
    outputs.write(given, Disk(), str(path))


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def linked(link, bits, content="old"):
    """Makes `link` point at a file in another folder, and returns that file."""
    (target := link.parent / "project" / "kept").parent.mkdir()
    target.write_text(content)
    target.chmod(bits)
    link.symlink_to("project/kept")
    return target


@pytest.mark.parametrize("bits", [0o600, 0o664])
def test_results_keep_the_files_mode_and_link(tmp_path, bits):
    target = linked(tmp_path / "out.jsonl", bits)
    write(RESULTS, tmp_path / "out.jsonl")
    assert (target.read_text(), mode(target), (tmp_path / "out.jsonl").is_symlink()) == ("new\n", bits, True)


def test_results_are_no_more_open_while_they_are_written(tmp_path):
    (path := tmp_path / "out.jsonl").touch(0o600)

    def results():
        assert {mode(file) for file in tmp_path.iterdir()} == {0o600}
        yield from RESULTS

    write(results(), path)


def test_results_reach_the_files_other_names(tmp_path):
    (path := tmp_path / "out.jsonl").touch()
    (other := tmp_path / "other").hardlink_to(path)
    write(RESULTS, path)
    assert other.read_text() == "new\n"


def test_results_keep_the_files_group(tmp_path):
    (path := tmp_path / "out.jsonl").touch(0o640)
    groups = {*os.getgroups(), *([54321] if os.geteuid() == 0 else [])} - {path.stat().st_gid}
    if not groups:
        pytest.skip("this account is in one group only")
    os.chown(path, -1, group := groups.pop())
    write(RESULTS, path)
    assert (path.read_text(), path.stat().st_gid) == ("new\n", group)


def test_results_go_into_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "out.jsonl")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write(RESULTS, path)
        assert pipe.read() == b"new\n"


def test_a_download_that_fails_leaves_the_old_results(tmp_path):
    target = linked(tmp_path / "out.jsonl", 0o600)

    def results():
        yield from RESULTS
        raise HotpoolError("cut")

    with pytest.raises(HotpoolError, match="cut"):
        write(results(), tmp_path / "out.jsonl")
    assert [file.read_text() for file in target.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("target", ["unmounted/out.jsonl", "out.jsonl"])
def test_a_link_that_leads_nowhere_is_refused_before_the_batch_runs(tmp_path, target):
    (path := tmp_path / "out.jsonl").symlink_to(target)
    with pytest.raises(HotpoolError, match="Cannot write"):
        outputs.require_writable(Disk(), str(path))


def test_logins_keep_their_link(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTPOOL_CONFIG", str(tmp_path))
    target = linked(tmp_path / "logins.json", 0o600, "{}")
    Logins().save("https://a.example", Login("client", "access", "refresh", 0, 0))
    assert ("refresh" in target.read_text(), mode(target)) == (True, 0o600)


def test_a_join_file_keeps_its_link_and_is_private_whatever_was_there(lab):
    gateway = lab.gateway(models={"m": lab.model()})
    target = linked(lab.folder / "join.json", 0o644)
    done = lab.hotpool("nodes", "invite", "m", "-c", gateway.config, "--url", gateway.url, "-o", "join.json")
    assert (gateway.url in target.read_text(), mode(target)) == (True, 0o600), done.stderr


def test_a_chart_keeps_its_mode_and_link(lab):
    target = linked(lab.folder / "simulation.svg", 0o600)
    (lab.folder / "trace.csv").write_text("time,model\n0,café\n")
    done = lab.hotpool("simulate", "trace.csv")
    assert ("<svg" in target.read_text(), mode(target)) == (True, 0o600), done.stderr


def test_saved_patterns_keep_their_mode_and_link(lab):
    target = linked(lab.folder / "patterns.json", 0o640)
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "ok"}]
    (lab.folder / "talks.jsonl").write_text(json.dumps({"messages": messages}))
    done = lab.hotpool("speculate", "report", "talks.jsonl", "--read-only", "look", "--save", "patterns.json")
    assert ("look" in target.read_text(), mode(target)) == (True, 0o640), done.stderr
