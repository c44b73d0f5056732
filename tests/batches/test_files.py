import os
import resource
import socket

import openai
import pytest

from tests.support.waiting import eventually


def upload(client, content=b"x", name="in.jsonl", **options):
    return client.files.create(file=(name, content), **{"purpose": "batch"} | options)


def on_disk(gateway):
    return set((gateway.lab.folder / "state" / "files").glob("*"))


def test_a_file_comes_back_as_it_was_sent_until_it_is_deleted(gateway, client):
    content, before = os.urandom(1 << 20), on_disk(gateway)
    file = upload(client, content, name="résumé; <b>.jsonl")
    assert (file.filename, file.bytes, file.purpose) == ("résumé; <b>.jsonl", len(content), "batch")
    assert client.files.retrieve(file.id) == file
    assert client.files.content(file.id).content == content
    assert client.files.delete(file.id).deleted
    assert on_disk(gateway) == before
    with pytest.raises(openai.NotFoundError):
        client.files.content(file.id)


def test_a_listing_goes_on_while_its_files_are_deleted(client):
    made = [upload(client).id for _ in range(7)]
    assert [file.id for file in client.files.list(limit=3, order="asc")] == made
    assert not list(client.files.list(purpose="batch_output"))
    assert [client.files.delete(file.id).id for file in client.files.list(limit=3)] == made[::-1]


def test_a_file_expires(client):
    file = upload(client, expires_after={"anchor": "created_at", "seconds": 1})
    assert file.expires_at == file.created_at + 1
    eventually(lambda: not list(client.files.list()))


def test_the_size_limit_and_the_quota_hold_and_leave_nothing(gateway, client):
    def refusal(size):
        before = on_disk(gateway)
        with pytest.raises(openai.APIStatusError) as refused:
            upload(client, b"x" * size)
        assert on_disk(gateway) == before
        return refused.value.status_code, refused.value.code

    assert refusal(8 << 20) == (413, "file_too_large")
    files = [upload(client, b"x" * (1 << 20)) for _ in range(3)]
    assert refusal(1) == (413, "storage_quota_exceeded")
    client.files.delete(files[0].id)
    assert upload(client).bytes == 1


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"files": {"file": b"x"}, "data": {"purpose": "fine-tune"}}, "must be `batch`"),
        ({"files": {"other": b"x"}, "data": {"purpose": "batch"}}, "`file` is missing"),
        ({"files": [("file", b"x"), ("file", b"y")]}, "one file at a time"),
        ({"files": {"file": b"x"}, "data": {"purpose": "x" * 100_000}}, "beside the file"),
        ({"json": {"file": "x"}}, "multipart form"),
        (
            {"content": b"--b\r\nnon sense\r\n", "headers": {"content-type": "multipart/form-data; boundary=b"}},
            "malformed",
        ),
    ],
    ids=["purpose", "no file", "two files", "long field", "json", "malformed"],
)
def test_a_wrong_upload_is_explained(gateway, options, problem):
    refused = gateway.http.post("/v1/files", **options)
    assert (refused.status_code, problem in refused.text) == (400, True)


@pytest.mark.parametrize("announced", [1000, 0], ids=["connection", "form"])
def test_a_cut_upload_leaves_no_half_file(gateway, client, announced):
    before = on_disk(gateway)
    body = '--b\r\nContent-Disposition: form-data; name="purpose"\r\n\r\nbatch\r\n'
    body += '--b\r\nContent-Disposition: form-data; name="file"; filename="f"\r\n\r\nhalf'
    head = f"POST /v1/files HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {client.api_key}\r\n"
    head += f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {len(body) + announced}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port)) as connection:
        connection.sendall((head + body).encode())
        if announced:
            eventually(lambda: on_disk(gateway) != before)
        else:
            assert connection.recv(1000).startswith(b"HTTP/1.1 400")
    eventually(lambda: on_disk(gateway) == before)
    assert not list(client.files.list())


def test_a_disk_that_takes_no_more_leaves_no_half_file(lab):
    gateway = lab.serve(models={})
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
    with pytest.raises(openai.APIStatusError, match="disk is full") as refused:
        upload(gateway.openai, b"x" * (8 << 20))
    assert (refused.value.status_code, on_disk(gateway), list(gateway.openai.files.list())) == (507, set(), [])
    assert upload(gateway.openai).bytes == 1
