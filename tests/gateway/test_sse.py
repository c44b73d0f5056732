import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpool_gateway.http.sse import Decoder, Event, EventTooLarge

line = st.text(st.characters(exclude_characters="\r\n", codec="utf-8"), min_size=1).map(str.encode)
events = st.builds(Event, st.lists(line, min_size=1, max_size=3).map(b"\n".join), st.just(b"") | line)


def decode(*pieces):
    decoder = Decoder(1 << 20)
    return [event for piece in pieces for event in decoder.feed(piece)]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_the_same_events_come_at_every_pair_of_split_points(ending):
    stream = "data: é€\n\nevent: e\ndata: 😀\ndata:b\n\n".encode().replace(b"\n", ending)
    for first in range(len(stream) + 1):
        for second in range(first, len(stream) + 1):
            pieces = stream[:first], stream[first:second], stream[second:]
            assert decode(*pieces) == [Event("é€".encode()), Event("😀\nb".encode(), b"e")]


@given(st.lists(events), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
def test_any_events_survive_encoding_and_any_chunking(sent, ending, size):
    stream = b"".join(event.encode() for event in sent).replace(b"\n", ending)
    assert decode(*(stream[start : start + size] for start in range(0, len(stream), size))) == sent


def test_what_would_crash_openais_sdk_is_dropped():
    events = decode(b"id: 1\ndata: a\n\n: comment\n\nevent: ping\n\ndata: \n\n\ndata: b\n\n")
    assert b"".join(event.encode() for event in events) == b"data: a\n\ndata: b\n\n"


def test_an_event_that_never_ends_is_refused():
    decoder = Decoder(10)
    assert decoder.feed(b"data: 123") == []
    with pytest.raises(EventTooLarge):
        decoder.feed(b"45")
