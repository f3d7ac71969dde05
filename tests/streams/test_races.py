"""Readers, at the moments when something else happens to their attempt, their process or Redis."""

import time
from contextlib import suppress

import pytest

from resolvent import (
    AttemptLostError,
    BrokerUnavailableError,
    EncodingError,
    ResolutionTimeoutError,
    StreamRestartedError,
    WaitTimeoutError,
    current_attempt,
)
from resolvent._calls import reader
from resolvent._waiting import rules
from tests.support import PATIENCE, Events, Gate, background, declare, eventually, in_state


@pytest.mark.parametrize("end", ["value", "cancel", "abandoned"])
def test_what_was_built_on_the_first_chunks_is_reached_however_the_stream_ends(broker, tap, end):
    options = {"cancel_when_abandoned": 0} if end == "abandoned" else {}
    (words,) = tap.on(broker, tags=["tenant"], **options)

    @broker.resolver(ttl=60)
    def first_word():
        with words.stream() as stream:
            return next(stream)

    tap.give("old")
    assert first_word() == "old"
    if end == "cancel":
        words.cancel()
    if end != "value":
        eventually(lambda: words.status().attempt.cancelled)
    tap.end()
    eventually(lambda: not words.status().attempt)
    broker.invalidate_tag("tenant")
    assert first_word.at().peek() is None


@pytest.mark.parametrize("take", [list, next])
def test_what_was_built_on_the_first_chunks_expires_with_what_the_stream_had_read(broker, take):
    gate = Gate()
    price = declare(lambda: 1, broker, name="price", ttl=0.3)[0]

    @broker.resolver(ttl=60)
    def words():
        yield price()
        gate()

    outer = declare(lambda: take(words()), broker)[0].at()
    if take is list:
        gate.open()
    outer.get()
    gate.open()
    eventually(lambda: outer.peek() is None)


@pytest.mark.parametrize("streams", [False, True])
def test_a_reader_that_begins_after_a_tags_invalidation_gets_nothing_that_was_read_before(broker, other, streams):
    gate, document = Gate(), ["old"]

    def words():
        text = document[0]
        gate()
        current_attempt().tag("document")
        yield text
        sent()

    here, there = (resolver.at() for resolver in declare(words, broker, other))
    events, sent = Events(other), Gate()
    here.submit()
    gate.entered()
    document[0] = "new"
    other.invalidate_tag("document")
    stream = there.stream()
    later = background(list, stream) if streams else background(there.get)
    events.reach("joined")
    gate.open()
    sent.entered()
    time.sleep(0.1)  # for a chunk that must not come
    sent.open()
    assert later.result(PATIENCE) == ["new"]


def test_a_cursor_of_a_stream_that_is_not_stored_does_not_outlive_its_tag(broker, tap):
    (key,) = tap.on(broker, ttl=0, tags=["tenant"])
    tap.end("a", "b")
    stream = key.stream()
    next(stream)
    in_state(key, "absent")
    broker.invalidate_tag("tenant")
    with pytest.raises(StreamRestartedError):
        next(key.stream(after=stream.cursor))


def test_a_reader_that_has_waited_long_still_gets_the_chunks_before_a_failure(real, tap):
    broker, proxy = real.broker(), real.proxy()
    other = real.broker(proxy.url)
    here, there = tap.on(broker, other)
    tap.give("a")
    next(here.stream())
    stream = there.stream()
    assert next(stream) == "a"
    proxy.on_request = lambda data: (b"LRANGE" in data and time.sleep(0.05)) or data
    second = background(next, stream)
    time.sleep(reader._LAST_CHUNKS + 0.05)
    tap.give(large := "b" * 20_000, KeyError("gone"))  # too large for a message
    assert second.result(PATIENCE) == large


def test_closing_a_stream_ends_a_read_that_is_waiting(broker, tap):
    (key,) = tap.on(broker)
    stream = key.stream()
    waiting = background(list, stream)
    eventually(lambda: stream._reader._feed)
    stream.close()
    tap.end()
    assert waiting.result(PATIENCE / 2) == []


def test_polling_an_idle_stream_leaves_nothing_behind(broker, tap):
    (key,) = tap.on(broker)
    tap.give("a")
    next(patient := key.stream())
    stream = key.stream(after=patient.cursor, wait=0)
    for _ in range(200):
        with pytest.raises(WaitTimeoutError):
            next(stream)
    ports = len(patient._reader._feed._ports)
    tap.end()
    assert ports <= 2


@pytest.mark.parametrize("says", ["nothing", "progress", "chunk"])
def test_an_outage_fails_the_holders_own_waiter_whatever_its_resolver_had_to_say(real, says):
    proxy, gate = real.proxy(), Gate()
    broker = real.broker(proxy.url + "?socket_timeout=0.2", lease=20)

    def plain():
        gate()
        if says == "progress":
            current_attempt().progress(1)

    def generator():
        yield gate()

    waiter = background(declare(generator if says == "chunk" else plain, broker, timeout=60)[0].at().get)
    gate.entered()
    proxy.frozen = True
    gate.open()
    try:
        assert isinstance(waiter.exception(PATIENCE), BrokerUnavailableError)
    finally:
        proxy.frozen = False


def test_ctrl_c_as_a_chunk_is_sent_frees_the_key(broker, monkeypatch):
    link = broker._source.connect().link

    def interrupted(*_, **__):
        monkeypatch.undo()
        raise KeyboardInterrupt

    def letters():
        monkeypatch.setattr(link, "soon", interrupted)
        yield "a"

    key = declare(letters, broker)[0].at()
    with pytest.raises(KeyboardInterrupt):
        key.get()
    eventually(lambda: key.status().state == "absent")


FORKS = """
import os, signal, sys, threading, warnings
from resolvent import Broker, current_attempt

warnings.simplefilter("ignore")
broker, forked = Broker(), threading.Event()

@broker.resolver(ttl=60, cancel_when_abandoned=0)
def letters():
    yield "a"
    forked.wait()
    yield "b"

stream = letters.at().stream()
next(stream)
if not (pid := os.fork()):
    signal.alarm(2)
    try:
        if sys.argv[1] == "reads":
            list(stream)
        else:
            stream.close()
            threading.Event().wait(0.3)
    finally:
        os._exit(0)
if sys.argv[1] == "reads":
    forked.set()
status = os.waitpid(pid, 0)[1]
forked.set()
try:
    print(status, list(stream))
except Exception as error:
    print(status, type(error).__name__)
"""


@pytest.mark.parametrize("child", ["reads", "closes"])
def test_a_forked_child_neither_hangs_on_its_parents_reader_nor_leaves_for_it(real, child):
    assert real.child(FORKS, child).line() == "0 ['b']"


@pytest.mark.parametrize("end", ["unstored", "failure", "cancel"])
@pytest.mark.parametrize("read_by_another", [False, True])
def test_a_cursor_outlasts_its_attempt_but_not_its_tag(broker, tap, end, read_by_another):
    fleeting = declare(lambda: 1, broker, name="fleeting", ttl=0.001)[0]

    def words():
        fleeting()
        time.sleep(0.005)  # it has expired, so the stream is not stored
        yield from tap.items()

    key = declare(words, broker, tags=["tenant"])[0].at()
    tap.give("a", "b")
    next(stream := key.stream())
    cursor, events = stream.cursor, Events(broker)
    next(stream)
    if read_by_another:
        outer = background(declare(lambda: key.get(), broker, name="outer")[0])
        events.reach("joined")
    if end == "cancel":
        key.cancel()
    tap.give(KeyError("gone") if end == "failure" else None)
    if read_by_another:
        outer.exception(PATIENCE)
    eventually(lambda: not key.status().attempt)
    assert next(key.stream(after=cursor)) == "b"
    broker.invalidate_tag("tenant")
    with pytest.raises(StreamRestartedError):
        next(key.stream(after=cursor))


def test_a_stored_stream_does_not_rest_on_what_a_failed_refresh_read(broker, tap):
    (source,) = declare(lambda n: n, broker, name="source")

    def words():
        source(tap.runs)
        yield from tap.items()

    key = declare(words, broker)[0].at()
    tap.end("good")
    key.get()
    tap.give("a", KeyError("gone"))
    with pytest.raises(KeyError):
        key.refresh()
    assert source.at(1).status().dependents == ()
    source.at(1).invalidate()
    assert key.peek() == ["good"]


def test_the_end_of_its_cursors_leaves_the_mark_of_a_stream_that_runs_once(broker, tap):
    (key,) = tap.on(broker, once=True, tags=["tenant"])
    tap.give("a")
    next(stream := key.stream())
    tap.give(object())
    with pytest.raises(EncodingError):
        next(stream)
    broker.invalidate_tag("tenant")
    with pytest.raises(AttemptLostError):
        key.get()


def test_a_cursor_holds_until_an_invalidation_above_a_dependency_that_has_expired(broker, tap):
    (source,) = declare(lambda: 1, broker, name="source")
    (derived,) = declare(lambda: source(), broker, name="derived", ttl=0.2)

    def words():
        derived()
        yield from tap.items()

    key = declare(words, broker)[0].at()
    tap.give("a")
    next(stream := key.stream())
    cursor = stream.cursor
    in_state(derived.at(), "absent")
    tap.end("b")
    assert list(stream) == list(key.stream(after=cursor)) == ["b"]
    source.at().invalidate()
    with pytest.raises(StreamRestartedError):
        next(key.stream(after=cursor))


def failed_after_its_cursor(broker):
    """A stream that has read `source` and failed, and a function that reads what came after its first chunk."""
    gate = Gate()
    (source,) = declare(lambda: "old", broker, name="source", tags=["t"])

    def words():
        text = source()
        yield "first"
        gate()
        yield text
        raise KeyError

    key = declare(words, broker, name="words")[0].at()
    next(stream := key.stream())
    cursor = stream.cursor
    gate.open()
    with pytest.raises(KeyError):
        list(stream)
    return source.at(), lambda: key.stream(after=cursor)


def until_it_fails(stream):
    got = []
    with suppress(KeyError, ResolutionTimeoutError):
        got.extend(stream)
    return got


def test_what_is_built_on_a_failed_stream_is_not_stored(broker, tap):
    _, rest = failed_after_its_cursor(broker)
    (live,) = tap.on(broker, name="live")
    tap.give("a", KeyError())
    built = declare(lambda which: until_it_fails(rest() if which else live.stream()), broker, name="built")[0]
    assert [(built(which), built.at(which).peek()) for which in (0, 1)] == [(["a"], None), (["old"], None)]


@pytest.mark.parametrize("how", ["key", "tag"])
def test_an_attempt_that_has_resumed_a_failed_stream_is_invalidated_with_what_that_read(broker, how):
    source, rest = failed_after_its_cursor(broker)
    gate = Gate()
    built = declare(lambda: (until_it_fails(rest()), gate())[0], broker, name="built")[0].at()
    first = background(built.get)
    gate.entered()
    source.invalidate() if how == "key" else broker.invalidate_tag("t")
    events, later = Events(broker), background(built.get)
    events.reach("joined")
    gate.open()
    assert first.result(PATIENCE) == ["old"]
    with pytest.raises(StreamRestartedError):
        later.result(PATIENCE)


def test_a_resolver_that_resumes_a_failed_stream_and_stores_nothing_leaves_its_cursors_within_reach(broker):
    source, rest = failed_after_its_cursor(broker)
    with pytest.raises(KeyError):
        declare(lambda: list(rest()), broker, name="rest")[0]()
    source.invalidate()
    with pytest.raises(StreamRestartedError):
        next(rest())


def test_resuming_a_failed_stream_hides_no_edge_that_a_failover_has_lost(real):
    broker, gate = real.broker(), Gate()
    _, rest = failed_after_its_cursor(broker)
    used = declare(lambda: 1, broker, name="used")[0].at()
    built = declare(lambda: [until_it_fails(rest()), used.get(), gate()][1], broker, name="built")[0].at()
    first = background(built.get)
    gate.entered()
    assert real.redis.srem(f"resolvent:{{default}}:p:{built.key}", used.key)
    events, later = Events(broker), background(built.get)
    events.reach("joined")
    gate.open()
    assert (first.result(PATIENCE), later.result(PATIENCE), events.count("started")) == (1, 1, 1)


def test_what_is_built_on_the_chunks_of_a_stream_that_overruns_is_not_stored(broker, tap):
    (key,) = tap.on(broker, timeout=600)
    first = Gate()

    def build():
        next(stream := key.stream())
        first()
        return ["a", *until_it_fails(stream)]

    built = declare(build, broker, name="built")[0].at()
    tap.give("a")
    call = background(built.get)
    first.entered()
    flights = broker._source.engine.flights
    with flights._turn() as turn:  # as at its deadline
        (flight,) = flights._by_key[key.key]
        rules.time_out(turn, flight, flight.attempt)
    first.open()
    assert (call.result(PATIENCE), built.peek()) == (["a"], None)
    tap.end()
