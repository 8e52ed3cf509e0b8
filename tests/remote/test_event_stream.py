"""A reply's bytes, however they are framed and cut up."""

import pytest

import guidegen as gg
from guidegen.remote import event_stream
from tests.remote.standin import CUT, HANG, says

FIRST = '{"choices": [{"text": "é🦊\u2028"}]}'
LAST = '{"choices": [{"text": "!", "finish_reason": "stop"}]}'
EVENTS = f"data: {FIRST}\n\ndata: {LAST}\n\n"


@pytest.mark.parametrize(
    ("label", "body"),
    [
        ("text/event-stream", EVENTS.replace("\n", "\r\n")),
        ("text/event-stream", EVENTS.replace("\n", "\r")),
        ("text/event-stream", "\ufeff" + EVENTS),
        ("text/event-stream", EVENTS.rstrip()),
        ("text/event-stream", EVENTS.replace("[{", "[\ndata:{")),
        ("text/event-stream", ": ping\n\nevent: x\nother: y\ndata:\n\n" + EVENTS),
        ("text/event-stream; charset=ISO-8859-1", EVENTS),
        ("text/plain", EVENTS),
        ("application/x-ndjson", f"{FIRST}\n\n{LAST}"),
    ],
)
def test_no_text_is_lost_when_a_reply_comes_byte_by_byte(remote, label, body):
    lm, _ = remote(says(*(bytes([byte]) for byte in body.encode()), finish=None, label=label))
    assert lm.generate("a").text == "é🦊\u2028!"


@pytest.mark.parametrize("after", [HANG, CUT, EVENTS.encode()])
def test_nothing_after_the_last_event_counts(remote, after):
    lm, _ = remote(says(f"{EVENTS}data: [DONE]\n\n".encode(), after, finish=None))
    assert lm.generate("a", timeout=20).text == "é🦊\u2028!"


def test_a_connection_is_used_again(remote, monkeypatch):
    monkeypatch.setattr(event_stream, "_DRAIN_SECONDS", 20)
    lm, server = remote(says("ok"))
    lm.run("a{{ gen() }}{{ gen() }}")
    first, second = server.ports
    assert first == second


def test_a_reply_has_a_bound(remote, monkeypatch):
    lm, _ = remote(says(b": " + b"x" * 2000, HANG))
    monkeypatch.setattr(event_stream, "MAX_BYTES", 1000)
    with pytest.raises(gg.ServerError, match="past 1,000 bytes"):
        lm.generate("a", max_tokens=1)
