"""Sequences with slow tokens take turns. The clock is scripted."""

from types import SimpleNamespace

import pytest

from guidegen.engine.local import fairness
from guidegen.text.stops import StopScanner
from tests.byte_models import scripted


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test moves it."""
    now = SimpleNamespace(seconds=0.0)
    read = lambda: now.seconds  # noqa: E731
    monkeypatch.setattr(fairness, "time", SimpleNamespace(thread_time=read, monotonic=read))
    return now


def test_slow_stops_leave_the_others_half_the_time_and_still_finish(clock, monkeypatch):
    extend, quick_at = StopScanner.extend, []

    def slowly(self, text):
        clock.seconds += 1
        extend(self, text)

    def choose(text):
        clock.seconds += 0.01  # The model's time makes no sequence slow.
        if text.startswith("quick"):
            quick_at.append(clock.seconds)
        return "a"

    async def program(p, name, arguments):
        p.write(name)
        await p.gen("x", **arguments)

    monkeypatch.setattr(StopScanner, "extend", slowly)
    rows = [
        {"name": "slow", "arguments": {"stop": "b", "n": 8, "max_tokens": 30}},
        {"name": "quick", "arguments": {"max_tokens": 400}},
    ]
    slow, quick = scripted(choose, draft=None).map(program, rows)
    assert [choice.text for choice in slow.generations[0].choices] == ["a" * 30] * 8
    assert quick["x"] == "a" * 400
    # Its last 300 tokens take 3 s alone. Without turns, it would wait for all 240 slow ones.
    assert quick_at[-1] - quick_at[100] < 8
    assert quick_at[-1] - quick_at[0] < 20


def test_a_slow_model_keeps_its_batches(clock):
    def choose(text):
        clock.seconds += 1
        return "a"

    generation = scripted(choose, draft=None).generate("", n=4, max_tokens=20)
    assert generation.usage.forward_passes < 25
