"""What `hotpool batch` sends for a chat record, and what its exit status tells a script."""

import pytest

from tests.support.batches import echo, jsonl
from tests.support.lab import QUESTION, json_lines


def test_a_failed_line_is_told_by_the_exit_status_of_each_command_that_fetches_results(lab, env):
    (lab.folder / "in.jsonl").write_bytes(jsonl(echo(0), echo(1, status=400)))
    first = lab.hotpool("batch", "run", "in.jsonl", "-o", "out.jsonl", env=env)
    batch = first.stdout.strip()
    later = [
        lab.hotpool("batch", *words, batch, "-o", "out.jsonl", env=env) for words in (["download", "--wait"], ["retry"])
    ]
    assert [line["error"] is None for line in json_lines(lab.folder / "out.jsonl")] == [True, False]
    assert [done.returncode for done in (first, *later)] == [3, 3, 3]


@pytest.mark.parametrize("options", [[], ["--id-column", "Case No"]])
def test_a_chat_records_fields_reach_the_engine_but_for_its_id_and_metadata(lab, env, gateway, options):
    sent = {"top_k": 5, "chat_template_kwargs": {"enable_thinking": False}, "newOption": [1], "messages": QUESTION}
    own = {"id": 7, "custom_id": "a", "metadata": {"label": 1}} | ({"case no": 3} if options else {})
    (lab.folder / "in.jsonl").write_bytes(jsonl(sent | own | {"Max Tokens": 9}))
    done = lab.hotpool("batch", "run", "in.jsonl", "-m", "m", *options, "-o", "out.jsonl", env=env)
    assert done.returncode == 0, done.stderr
    body = gateway.lab.journal("request")[-1]["body"]
    assert ({name: body.get(name) for name in sent}, body["max_tokens"]) == (sent, 9)
    assert body.keys().isdisjoint(own)
