import os
import signal

import pytest

from tests.support.batches import answers, echo, echoes, ended, submit, until
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def test_every_line_has_exactly_one_result_whatever_is_killed(lab, on_each_database):
    lines, gate = 4000, lab.folder / "all killed"
    model = lab.model("--journal", "", replicas={"min": 2, "concurrency": 16})
    gateway = lab.serve(models={"m": model}, **on_each_database)
    client = gateway.openai_as(gateway.key, max_retries=2)
    batch = submit(client, [*(echo(number, delay=0.1) for number in range(lines - 1)), echo(lines - 1, gate=str(gate))])
    for kill in range(1, 7):
        now = until(client, batch, lambda now, kill=kill: now.request_counts.completed >= kill * lines // 12, 120)
        assert now.status == "in_progress"
        if kill % 2:
            gateway.stop(signal.SIGKILL)
            gateway.start()
        else:
            busy = eventually(lambda: [r for r in gateway.replicas("ready") if r["running"] and r["job_id"]])
            os.kill(int(busy[0]["job_id"]), signal.SIGKILL)
    gate.touch()
    batch = ended(client, batch, 200)
    assert (batch.status, batch.error_file_id) == ("completed", None)
    assert answers(client, batch) == echoes(range(lines))
    usage = gateway.get("/v1/usage")
    assert (usage["requests"], usage["output_tokens"], batch.usage.output_tokens) == (lines, lines, lines)


@pytest.mark.extended
def test_a_restart_keeps_a_batchs_replica_and_in_the_end_only_its_files_are_left(lab, tmp_path):
    gateway = lab.serve(hot=False, models={"m": lab.model(replicas={"min": 0})})
    batch = submit(gateway.openai, [echo(0), echo(1, gate=str(tmp_path / "go"))])
    until(gateway.openai, batch, lambda now: now.request_counts.completed)
    gateway.stop()
    (tmp_path / "go").touch()
    assert answers(gateway.start().openai, ended(gateway.openai, batch)) == echoes(range(2))
    assert (len(lab.journal("started")), len(lab.journal("request"))) == (1, 3)
    eventually(lambda: not list((lab.folder / "state" / "batches").iterdir()))
