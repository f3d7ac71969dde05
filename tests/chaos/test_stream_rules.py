"""The rules for streams and for cancellation, on made-up histories."""

import pytest

from tests.chaos.story import KEY, ONE, TWO, VIOLATION, Story
from tools.chaos.history import Chunk
from tools.chaos.settings import length_of

STREAM = "stream/1"
ALL = [f"a{number}" for number in range(length_of("a"))]


def read(names, after=None, outcome="value", **error):
    """A name is an attempt's letter and a chunk's number."""
    cursor, *chunks = [name and Chunk(STREAM, name[0], int(name[1:])) for name in (after, *names)]
    story = Story().attempt("a", 0, 1, outcome, key=STREAM)
    return story.call(0.5, 2, operation="read", key=STREAM, chunks=chunks, after=cursor, **error)


@pytest.mark.parametrize(
    ("names", "after", "found"),
    [
        (ALL, None, []),
        (ALL[2:], "a1", []),
        (["a0", "b1"], None, VIOLATION),
        (["b2"], "a1", VIOLATION),
        (["a0", "a2"], None, VIOLATION),
        (["a0", "a0"], None, VIOLATION),
        (["a1", "a0"], None, VIOLATION),
        (["a1"], None, VIOLATION),
        (["a1"], "a1", VIOLATION),
        ([*ALL, f"a{len(ALL)}"], None, VIOLATION),
    ],
)
def test_a_splice_a_gap_or_a_repeat(names, after, found):
    assert read(names, after).found("splice") == found


@pytest.mark.parametrize(
    ("names", "end", "found"),
    [
        (ALL, {}, []),
        ([], {"after": ALL[-1]}, []),
        (ALL[:-1], {}, VIOLATION),
        ([], {"after": "a0"}, VIOLATION),
        ([], {}, VIOLATION),
        (ALL, {"error": "ResolverFailed", "attempt": "a"}, []),
        (ALL[:-1], {"error": "ResolverFailed", "attempt": "a"}, VIOLATION),
        (ALL[:1], {"error": "AttemptLostError", "attempt": "a"}, []),
        (ALL[:1], {"error": "AttemptLostError", "attempt": "b"}, VIOLATION),
        (ALL[:1], {"error": "StreamRestartedError"}, VIOLATION),
        (ALL[:1], {"error": "StreamRestartedError", "outcome": "set"}, ["replaced by set"]),
        ([], {"error": "StreamRestartedError", "after": "a0"}, []),
    ],
)
def test_what_follows_the_chunks(names, end, found):
    assert read(names, **end).found("stream_end") == found


@pytest.mark.parametrize(("at", "found"), [(0.7, ["replaced by set"]), (-9, VIOLATION), (3, VIOLATION)])
@pytest.mark.parametrize("outcome", ["cancelled", None])
def test_a_cancel_or_a_data_loss_hides_the_set_that_came_before_it(at, found, outcome):
    story = read(ALL[:1], error="StreamRestartedError", outcome=outcome)
    assert story.call(at, at + 0.1, operation="set", key=STREAM, stores="s").found("stream_end") == found


@pytest.mark.parametrize(("start", "found"), [(4, ["failover"]), (6, VIOLATION)])
def test_a_stream_whose_tag_a_failover_has_lost_is_read_until_it_ends(start, found):
    story = Story().attempt("a", 0, 5, key=STREAM).fault("failover", 1, 2)
    story.call(3, 3.1, operation="invalidate tag", key="tag/1")
    story.call(start, 7, (STREAM, "a"), ("tag/1", "a"), operation="read", key=STREAM, chunks=[Chunk(STREAM, "a", 0)])
    assert story.found("invalidation") == found


@pytest.mark.parametrize(("target", "found"), [(ONE, ["out of reach"]), (TWO, ["out of reach"]), ("pool", VIOLATION)])
def test_an_outage_may_keep_the_last_chunks_from_a_reader_but_never_hides_that(target, found):
    assert read(ALL[:1], error="ResolverFailed").fault("outage", 1, 2, target).found("stream_end") == found
    assert read(ALL[:1]).fault("outage", 1, 2, target).found("stream_end") == VIOLATION


@pytest.mark.parametrize(
    ("start", "end", "error", "found"),
    [(2, 3, "", VIOLATION), (0, 3, "", []), (2, 5, "", []), (2, 3, "BrokerUnavailableError", [])],
)
def test_a_value_from_a_run_that_outlasted_a_cancel(start, end, error, found):
    story = Story().attempt("a", 1, 4).call(start, end, operation="cancel", error=error)
    assert story.call(5, 6, (KEY, "a")).found("cancellation") == found


def test_a_value_does_not_come_from_a_rerun_that_began_after_the_call_had_ended():
    story = Story().attempt("a", 0, 1).call(0, 2, (KEY, "a")).attempt("a", 5, 8)
    assert story.call(6, 7, operation="cancel").found("cancellation") == []


@pytest.mark.parametrize(("at", "found"), [(0, VIOLATION), (10.5, []), (13, VIOLATION)])
def test_a_waiter_is_cancelled_only_by_a_cancel(at, found):
    story = Story().attempt("a", 10, 11, "cancelled").call(10, 12, error="AttemptCancelledError", attempt="a")
    assert story.call(at, at + 0.1, operation="cancel").found("cancellation") == found


@pytest.mark.parametrize(("key", "found"), [("fickle/1", ["waiter out of reach"]), (KEY, VIOLATION)])
def test_an_attempt_is_abandoned_only_if_its_waiter_could_not_be_heard(key, found):
    story = Story().attempt("a", 0, 3, "cancelled", key=key)
    assert story.call(0, 3, key=key, error="AttemptCancelledError", attempt="a").found("cancellation") == VIOLATION
    assert story.fault("pause", 0.5, 2.9, TWO).found("cancellation") == found
