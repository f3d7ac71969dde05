"""The waiters' rules, one statement of behaviour at a time."""

import itertools

import pytest

from resolvent import (
    AttemptCancelledError,
    AttemptLostError,
    BrokerUnavailableError,
    CycleError,
    DepthError,
    ResolutionTimeoutError,
    ResolventError,
    StillRunningError,
)
from resolvent._protocol.failure import Failure, FailureKind
from resolvent._protocol.outcomes import Outcome
from resolvent._protocol.replies import Cycle, Ended, Hit, Marked, Miss, Started, TooDeep, Undecided
from resolvent._waiting import rules
from resolvent._waiting.call import MOVES, Intent, Phase
from tests.waiting.stage import KEY, Parent, Stage, record, shown

DOWN = Failure(FailureKind.UNREACHABLE, "down", uncertain=True)


def test_a_read_speaks_only_for_calls_that_began_before_it_was_sent():
    stage = Stage()
    early, late = stage.call(), stage.call()
    stage.answer(Hit(stage.redis_now, record("old")))
    assert (shown(early), shown(late)) == ("old", "waiting")
    stage.answer(record("new"))
    assert (shown(late), len(stage.flights)) == ("new", 0)


def test_calls_of_one_key_share_their_reads_and_its_failure():
    stage = Stage()
    calls = [stage.call() for _ in range(50)]
    stage.answer(stage.view())
    stage.advance(rules.SOON)
    stage.answer(stage.view())
    stage.tell("error")
    assert ({shown(call) for call in calls}, stage.reads, stage.woken) == ({KeyError}, [], calls)


def test_a_call_that_finds_its_attempt_invalidated_waits_it_out_and_starts_over():
    stage = Stage()
    call = stage.call()
    stage.answer(stage.view(invalid=True))
    stage.tell("value", "old", flags="i")
    assert (shown(call), stage.reads[0].kind) == ("waiting", "join")


def test_a_call_takes_an_attempt_that_began_after_it_however_often_the_key_is_invalidated():
    stage = Stage()
    early = stage.call()
    stage.answer(stage.view(invalid=True))
    stage.tell("value", "a", flags="i")
    late = stage.call()
    stage.answer(stage.view(id="b", invalid=True))
    stage.tell("value", "b", id="b", flags="i")
    assert (shown(early), shown(late)) == ("b", "waiting")


@pytest.mark.parametrize(("flags", "losses"), [("k", 5), ("x", 1)])
def test_crashes_count_against_an_idempotent_call_only_once_its_key_is_found_at_fault(flags, losses):
    stage = Stage(idempotent=True)
    call = stage.call()
    for attempt_id in "abcde"[:losses]:
        assert shown(call) == "waiting"
        stage.answer(stage.view(id=attempt_id))
        stage.tell("lost", id=attempt_id, flags=flags)
    assert shown(call) is AttemptLostError


def test_an_outcome_that_overtakes_the_reply_to_the_join_is_kept_for_it():
    stage = Stage()
    call = stage.call()
    stage.tell("value", 1)
    stage.answer(stage.view())
    assert shown(call) == 1


def test_the_deadline_fails_those_who_came_in_time_even_with_redis_silent():
    stage = Stage()
    call = stage.call()
    stage.answer(stage.view(deadline=stage.redis_now + 1000))
    stage.advance(1)
    assert shown(call) == "waiting"
    stage.advance(2 * rules.SLACK)
    assert shown(call) is ResolutionTimeoutError


@pytest.mark.parametrize(("suspect", "expected"), [(False, StillRunningError), (True, "waiting")])
def test_a_call_that_finds_an_overrun_is_refused_unless_a_verdict_is_pending(suspect, expected):
    stage = Stage()
    call = stage.call()
    stage.answer(stage.view(deadline=stage.redis_now - 1, suspect=suspect))
    assert shown(call) == expected


@pytest.mark.parametrize(("idempotent", "losses"), [(False, 1), (True, 2)])
def test_only_an_idempotent_call_starts_over_after_a_loss_and_only_once(idempotent, losses):
    stage = Stage(idempotent=idempotent)
    call = stage.call()
    for attempt_id in "ab"[:losses]:
        assert shown(call) == "waiting"
        stage.answer(stage.view(id=attempt_id))
        stage.tell("lost", id=attempt_id)
    assert shown(call) is AttemptLostError


def test_a_waiter_sits_out_a_short_outage_but_not_a_long_one():
    stage = Stage()
    call = stage.call()
    stage.answer(stage.view())
    for seconds, expected in ((1, "waiting"), (1, "waiting"), (5, BrokerUnavailableError)):
        stage.advance(seconds)
        stage.answer(DOWN)
        assert shown(call) == expected


@pytest.mark.parametrize(
    ("failure", "expected"),
    [(DOWN, BrokerUnavailableError), (DOWN._replace(kind=FailureKind.SCRIPT_BUG), ResolventError)],
)
def test_a_join_that_may_have_run_is_taken_back(failure, expected):
    stage = Stage()
    call = stage.call()
    (join,) = stage.reads
    stage.answer(failure)
    assert (shown(call), stage.effects("take_back")) == (expected, [[KEY, join.attempt_id]])


def test_an_attempt_that_was_started_for_a_caller_who_has_left_still_runs():
    stage = Stage()
    stage.flights.leave([stage.call()])
    stage.answer(stage.view(Started))
    assert (stage.held, len(stage.flights)) == ({"a"}, 0)


@pytest.mark.parametrize(
    ("last_good", "expected"), [(Hit(0, record("old")), "old"), (Miss(), KeyError), (None, KeyError)]
)
def test_a_failure_falls_back_on_the_last_good_value_for_a_bounded_time(last_good, expected):
    stage = Stage(stale_if_error=60)
    call = stage.call()
    stage.answer(stage.view())
    stage.tell("error")
    assert (call.phase, call.mode) == (Phase.FALLING_BACK, "look")
    stage.advance(1) if last_good is None else stage.answer(last_good)
    assert shown(call) == expected


def test_a_refresh_reads_a_value_that_was_too_large_for_its_message_where_it_is_stored():
    stage = Stage()
    call = stage.call(Intent.REFRESH)
    stage.answer(stage.view())
    stage.flights.hear([stage.outcome("value", flags="s")._replace(payload=None)])
    assert (call.phase, call.mode) == (Phase.READING_STORED, "get")
    stage.answer(Hit(stage.redis_now, record("new")))
    assert (shown(call), call.answer.hit) == ("new", False)


def test_a_refresh_does_not_take_a_stored_value_that_nothing_says_is_its_own():
    stage = Stage()
    call = stage.call(Intent.REFRESH)
    stage.answer(stage.view())
    stage.advance(rules.RECHECK)
    stage.answer(Ended(Outcome(KEY, "a", "value", flags="s")))
    assert shown(call) is AttemptLostError


def test_a_submit_that_meets_an_invalidated_attempt_returns_and_starts_over_later():
    stage = Stage()
    call = stage.call(Intent.SUBMIT)
    stage.answer(stage.view(invalid=True))
    assert (call.phase, stage.woken) == (Phase.DETACHED, [call])
    stage.tell("value", flags="i")
    stage.answer(stage.view(Started, id="b"))
    assert (call.phase, stage.woken, stage.held) == (Phase.SETTLED, [call], {"b"})


def test_a_submit_shares_the_cancel_of_an_attempt_that_it_had_joined():
    stage = Stage()
    call = stage.call(Intent.SUBMIT)
    stage.answer(stage.view(invalid=True))
    stage.advance(rules.RECHECK)
    stage.answer(stage.view(invalid=True, early=Outcome(KEY, "a", "interrupted", flags="z")))
    assert (call.phase, stage.reads, stage.held) == (Phase.SETTLED, [], set())


@pytest.mark.parametrize("first_stays", [False, True])
def test_a_newcomer_shares_a_cancel_only_if_that_cannot_be_for_want_of_waiters(first_stays):
    stage = Stage(queue="q", grace=0.1)
    first = stage.call()
    stage.answer(stage.view(Started, deadline=stage.redis_now + 60_000, queued=True, job="j", abandonable=True))
    if not first_stays:
        stage.flights.leave([first])
    stage.advance(0.01)
    newcomer = stage.call()
    stage.advance(0.01)
    stage.tell("interrupted", flags="ez")
    assert shown(newcomer) == (AttemptCancelledError if first_stays else "waiting")
    assert [read.kind for read in stage.reads] == ([] if first_stays else ["join"])


@pytest.mark.parametrize("abandonable", [False, True])
def test_a_call_that_starts_over_late_shares_no_cancel_that_its_absence_may_have_caused(abandonable):
    stage = Stage()
    call = stage.call()
    stage.answer(stage.view(invalid=True))
    stage.tell("value", flags="i")
    early = stage.outcome("interrupted", id="b", flags="ehz")
    stage.answer(stage.view(id="b", invalid=True, early=early, abandonable=abandonable))
    stage.tell("interrupted", id="b", flags="ezi")
    assert shown(call) == ("waiting" if abandonable else AttemptCancelledError)


@pytest.mark.parametrize(("front_passes", "checked"), [(1, 1 + rules.RECHECK), (60, rules.BACKLOG_RECHECK)])
def test_a_job_behind_the_front_of_its_queue_is_spared_its_checks_for_a_while(front_passes, checked):
    stage = Stage(queue="q")
    stage.front_passes = front_passes
    stage.call()
    stage.answer(stage.view(queued=True, job="job"))
    stage.advance(checked - 0.01)
    assert not stage.reads
    stage.advance(0.02)
    assert [read.kind for read in stage.reads] == ["check"]


def test_a_dependency_is_served_out_of_turn_so_it_is_spared_no_check():
    stage = Stage(queue="q")
    stage.front_passes = 60
    stage.call(parent=Parent())
    stage.answer(stage.view(queued=True, job="job"))
    stage.advance(rules.RECHECK + 0.01)
    assert [read.kind for read in stage.reads] == ["check"]


def test_a_newcomer_to_a_job_behind_the_front_of_its_queue_gets_a_read():
    stage = Stage(queue="q")
    stage.front_passes = 60
    stage.call()
    stage.answer(stage.view(queued=True, job="job"))
    stage.call()
    stage.advance(rules.SOON)
    assert [read.kind for read in stage.reads] == ["check"]


def test_a_parent_lends_its_slot_while_it_waits_and_is_bound_by_what_it_gets():
    stage, parent = Stage(), Parent()
    stage.call(parent=parent)
    stage.answer(stage.view())
    assert parent.lent == 1
    stage.tell("value", fresh=123)
    assert (parent.lent, parent.basis.bound) == (0, 123)


@pytest.mark.parametrize(
    ("reply", "expected", "tainted"),
    [
        (Cycle([KEY]), CycleError, True),
        (TooDeep(), DepthError, True),
        (Marked("a"), AttemptLostError, False),
        (Undecided(), "waiting", False),
    ],
)
def test_refusals(reply, expected, tainted):
    stage, parent = Stage(), Parent()
    call = stage.call(parent=parent)
    stage.answer(reply)
    assert (shown(call), parent.basis.tainted) == (expected, tainted)


@pytest.mark.parametrize(("first", "then"), list(itertools.permutations(Phase, 2)))
def test_a_call_never_moves_back(first, then):
    call = Stage().call()
    call.phase = first
    if then in MOVES[first]:
        call.move(then)
        assert then.value > first.value
    else:
        assert then is not Phase.SETTLED
        with pytest.raises(AssertionError):
            call.move(then)
