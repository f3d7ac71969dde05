"""The threads and connections that only save time: no call depends on one, and none is left behind."""

import asyncio
import threading

import pytest

from tests.support import PATIENCE, Gate, background, declare


@pytest.fixture
def distant(real):
    """Its hits are posted, as those of a server that is far away, and its sender seems busy."""
    broker = real.broker()
    (echo,) = declare(lambda n: n, broker)
    assert echo(1) == echo(1) == 1
    link = broker._source.connect().link
    link._distant.note_round_trip = lambda duration: None
    link._distant._trips, link._distant.quickest = 100, 0.01
    take = link._distant.take
    link._distant.take = lambda post, crowded: take(post, crowded=True)
    return link, echo


def test_a_hit_needs_no_new_thread(distant, monkeypatch):
    link, echo = distant

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    async def hits():
        return [await echo.at(1).aget() for _ in range(20)]

    for connection in link._free:
        link.wires.rest(connection)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert asyncio.run(hits()) == [1] * 20


def test_no_hit_waits_for_the_extra_connection_to_open(distant, monkeypatch):
    (link, echo), gate = distant, Gate()
    monkeypatch.setattr(link.wires, "open", lambda connection: not gate())
    monkeypatch.setattr(link.on_loop, "_rests_until", float("inf"))
    try:
        assert background(asyncio.run, echo.at(1).aget()).result(PATIENCE / 6) == 1
        gate.entered()
    finally:
        gate.open()
