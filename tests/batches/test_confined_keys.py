"""A key that is confined to some models is made to be handed out, so it reaches only what it made itself."""

import shutil
import uuid
from contextlib import nullcontext

import openai
import pytest

from tests.support import stored
from tests.support.batches import CHAT, answers, echo, echoes, ended, jsonl, submit, until
from tests.support.servers import DATABASES, postgres


@pytest.fixture
def keys(gateway):
    """Someone's own key, and two confined ones that it made."""
    own = gateway.create_key(uuid.uuid4().hex)
    made = [gateway.ask(own, "POST", "/v1/keys", json={"name": name, "models": ["m"]}) for name in ("a", "b")]
    return own, *(reply.json()["key"] for reply in made)


def test_it_can_neither_list_read_use_nor_delete_what_it_did_not_make(gateway, keys):
    owner, sibling, confined = map(gateway.openai_as, keys)
    for maker in (owner, sibling):
        finished = ended(maker, submit(maker, [echo(0)]))
        running = submit(maker, [echo(0), echo(1, gate="never")])
        running = until(maker, running, lambda now: now.output_file_id)

        assert (confined.files.list().data, confined.batches.list().data) == ([], [])
        for file in (finished.input_file_id, finished.output_file_id, running.output_file_id):
            for act in (confined.files.retrieve, confined.files.content, confined.files.delete):
                with pytest.raises(openai.NotFoundError):
                    act(file)
        for act in (confined.batches.retrieve, confined.batches.cancel):
            with pytest.raises(openai.NotFoundError):
                act(running.id)
        with pytest.raises(openai.NotFoundError):
            confined.batches.create(input_file_id=finished.input_file_id, endpoint=CHAT, completion_window="24h")
        maker.batches.cancel(running.id)


def test_what_it_made_is_open_to_itself_and_to_its_owner(gateway, keys):
    owner, confined, _ = map(gateway.openai_as, keys)
    batch = ended(confined, submit(confined, [echo(0)]))
    for client in (confined, owner):
        assert [listed.id for listed in client.batches.list()] == [batch.id]
        assert {file.id for file in client.files.list()} == {batch.input_file_id, batch.output_file_id}
        assert answers(client, batch) == echoes([0])
    assert confined.files.delete(batch.output_file_id).deleted


def test_its_retry_is_not_answered_with_its_owners_batch(gateway, keys):
    owner, confined, _ = map(gateway.openai_as, keys)
    file = confined.files.create(file=("in.jsonl", jsonl(echo(0, gate="never"))), purpose="batch")
    wanted = {"input_file_id": file.id, "endpoint": CHAT, "completion_window": "24h"}
    owners = owner.batches.create(**wanted)
    retried = confined.batches.create(**wanted, extra_headers={"x-stainless-retry-count": "1"})
    assert retried.id != owners.id
    for batch in (owners, retried):
        owner.batches.cancel(batch.id)


def test_it_sees_no_other_key_and_no_usage_of_other_models(gateway, keys):
    own, confined, _ = keys
    for key, model in ((own, "other"), (confined, "m")):
        gateway.chat(model, key=key).raise_for_status()

    def used(key):
        usage = gateway.ask(key, "GET", "/v1/usage").json()
        return usage["requests"], [row["model"] for row in usage["models"]]

    assert (used(own), used(confined)) == ((2, ["m", "other"]), (1, ["m"]))
    assert [key["name"] for key in gateway.ask(confined, "GET", "/v1/keys").json()["data"]] == ["a"]


@pytest.mark.parametrize("kind", DATABASES)
def test_it_keeps_the_files_of_the_batches_that_it_ran_before_files_had_a_key(lab, globus, kind):
    with postgres(lab) if kind == "postgresql" else nullcontext() as server:
        folder = lab.folder / "stored"
        shutil.copytree(stored.FIXTURES / f"0007-{kind}", folder)
        with (folder / "database.sql").open("a") as dump:
            dump.write(f"""\nUPDATE {"public." if server else ""}keys SET models = '["m"]';""")
        expected = stored.restore(folder, lab, server)
        gateway = lab.serve(hot=False, key=expected["key"], **stored.settings(lab, server, globus))
        listed = {file.id for file in gateway.openai_as(expected["key"]).files.list()}
        assert listed == {file["id"] for file in expected["listings"]["/v1/files"]}
        assert gateway.openai_as(gateway.create_key("admin", models=["m"])).files.list().data == []
