import ast
import inspect
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from hotpool_endpoints.site_function import hotpool_site
from hotpool_scheduler.launchers.commands import Command


@pytest.fixture
def run(tmp_path):
    """The function as an endpoint has it: its source alone, in the syntax of Python 3.8."""
    namespace = {}
    exec(compile(ast.parse(inspect.getsource(hotpool_site), feature_version=(3, 8)), "site", "exec"), namespace)

    def run(*argv, **options):
        task = {"folder": str(tmp_path), "env": {}, "commands": [msgspec.to_builtins(Command(list(argv), **options))]}
        return namespace["hotpool_site"](task)[0]

    return run


def test_repeated_and_simultaneous_submits_run_once_and_share_the_answer(run, tmp_path):
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda _: run("sh", "-c", "echo $$ | tee -a ../ran", claim="r-1"), range(6)))
    results.append(run("false", claim="r-1", expires_at=0))
    assert [result["out"] for result in results] == [(tmp_path / "jobs" / "ran").read_text()] * 7


def test_a_submit_that_arrives_late_is_refused(run, tmp_path):
    assert "expired" in run("true", claim="r-1", expires_at=0)["err"]
    assert not list((tmp_path / "jobs").iterdir())


def test_a_command_that_hangs_or_is_missing_gives_a_result(run):
    assert "did not finish" in run("sleep", "60", timeout=0.1)["err"]
    assert "cannot run no-such" in run("no-such")["err"]
