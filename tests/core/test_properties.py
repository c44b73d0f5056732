"""Seeded property tests of what reads others' bytes. Those of the SSE framer are in `test_sse.py`."""

import asyncio
import json
import tempfile
from contextlib import suppress
from pathlib import Path
from types import UnionType
from typing import get_args, get_origin

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpool_core.link import frames
from hotpool_core.link.channel import TO_GATEWAY, TO_NODE, Channel, LinkLost
from hotpool_gateway.batches.validation import Rules, validate
from hotpool_gateway.http.sse import Decoder
from hotpool_scheduler.launcher import Unreachable
from hotpool_scheduler.launchers.commands import Result
from hotpool_scheduler.sites import WORKLOAD_MANAGERS
from tests.support.batches import CHAT, jsonl, request

text = st.text(st.characters(codec="utf-8"), max_size=12)
numbers = st.integers(-(2**63), 2**63 - 1)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.floats(allow_nan=False) | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
    max_leaves=8,
)


@st.composite
def damaged(draw, good):
    """With a piece of it replaced."""
    start = draw(st.integers(0, len(good)))
    noise = st.binary(max_size=8) if isinstance(good, bytes) else text
    return good[:start] + draw(noise) + good[draw(st.integers(start, min(len(good), start + 8))) :]


def frames_of(union):
    plain = {int: numbers, float: st.floats(allow_nan=False), str: text, bytes: st.binary(), bool: st.booleans()}
    plain[dict[str, str]] = st.dictionaries(text, text)

    def built(kind):
        fields = [field for field in msgspec.structs.fields(kind) if field.required or field.type in plain]
        return st.builds(kind, **{field.name: of(field.type) for field in fields})

    def of(kind):
        if kind in plain:
            return plain[kind]
        if get_origin(kind) is list:
            return st.lists(of(*get_args(kind)), max_size=2)
        if get_origin(kind) is UnionType:
            return st.one_of(*map(of, get_args(kind)))
        return built(kind) if issubclass(kind, msgspec.Struct) else st.from_type(kind)

    return st.lists(st.one_of(*map(built, get_args(union))), max_size=4)


@pytest.mark.parametrize(("union", "decoder"), [(frames.ToNode, TO_NODE), (frames.ToGateway, TO_GATEWAY)])
@given(data=st.data())
def test_any_frames_arrive_as_sent_and_a_damaged_message_at_worst_ends_the_link(union, decoder, data):
    def received(message):
        return asyncio.run(Channel(None, lambda: asyncio.sleep(0, message), decoder).receive())

    sent = data.draw(frames_of(union))
    assert received(message := msgspec.msgpack.encode(sent)) == sent
    with suppress(LinkLost):
        assert all(isinstance(frame, union) for frame in received(data.draw(damaged(message))))


@given(st.lists(st.sampled_from([b"data:", b"event:", b" ", b"\r", b"\n", b":", b"x", b"\xff"])), st.integers(1, 9))
def test_any_bytes_give_the_same_events_however_they_are_cut(parts, size):
    stream, decoder = b"".join(parts), Decoder(1 << 20)
    pieces = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [event for piece in pieces for event in decoder.feed(piece)] == Decoder(1 << 20).feed(stream)


def validated(content):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "input").write_bytes(content)
        report = asyncio.run(validate(Rules(folder, CHAT, {"m": "m"}, {}, 100, 1 << 20, 1 << 20), asyncio.Semaphore()))
        lines = Path(folder) / "lines"
        return report, [line.split(b"\t") for line in lines.read_bytes().split(b"\n")[:-1]] if lines.exists() else None


@given(
    st.lists(text.filter(str.strip), min_size=1, unique=True), text, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
)
def test_a_good_batch_keeps_every_id_and_word(ids, words, encoding):
    content = jsonl(*(request(name, user=words) for name in ids)).decode().replace("\n", "\r\n").encode(encoding)
    report, lines = validated(content)
    assert report.errors == []
    assert [(json.loads(name), json.loads(body)["user"]) for _, name, body in lines] == [(name, words) for name in ids]


odd_line = st.builds(
    lambda name, value: jsonl(request("a") | {name: value}), st.sampled_from(list(request("a"))), values
)


@given(damaged(jsonl(request("a"), request("b"))) | odd_line | st.binary())
def test_any_batch_is_either_taken_whole_or_refused_with_reasons(content):
    report, lines = validated(content)
    assert bool(report.errors) == (lines is None)
    assert report.errors or [json.loads(body)["model"] for _, _, body in lines] == ["m"] * report.lines["m"]


PBS_JOB = {"job_state": "R", "stime": "Mon Jan  5 10:00:00 2026", "Resource_List": {"walltime": "04:00:00"}}
PBS_JOB |= {"Variable_List": {"HOTPOOL_REPLICA": "r-1"}, "estimated": {}, "comment": ""}


def qstat(job):
    return json.dumps({"pbs_version": "23", "Jobs": {"1.pbs": job}})


def odd_pbs_job(name, value, state):
    return qstat(PBS_JOB | {"job_state": state, name: value})


@pytest.mark.parametrize(
    ("manager", "listings"),
    [
        ("slurm", damaged("1|RUNNING|1767607200|1767621600|None|r-1\n")),
        (
            "pbs",
            damaged(qstat(PBS_JOB))
            | st.builds(odd_pbs_job, st.sampled_from(list(PBS_JOB)), values, st.sampled_from("RQ")),
        ),
    ],
)
@given(data=st.data())
def test_a_garbled_listing_never_loses_its_job_unless_it_says_that_it_has_ended(manager, listings, data):
    listing = data.draw(listings)
    with suppress(Unreachable):
        jobs = WORKLOAD_MANAGERS[manager].read_jobs(Result(0, listing))
        assert (
            len(jobs) == 1
            or any(ended in listing for ended in ('"F"', '"X"'))
            or ('"Jobs"' not in listing and manager == "pbs")
        )


@given(st.sampled_from(list(WORKLOAD_MANAGERS.values())), st.text())
def test_a_job_id_is_never_one_that_could_pass_for_an_option(manager, printed):
    job = manager.job_id(printed)
    assert job is None or (job in printed and job[0].isdigit())
