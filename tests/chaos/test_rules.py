"""Each rule on small made-up histories: what it reports, what it allows, and what it leaves alone."""

from math import inf

import pytest

from tests.chaos.story import KEY, LOCK, ONE, TWO, VIOLATION, WORKER, Story
from tools.chaos.history import Run, Settlement
from tools.chaos.leftovers import stays
from tools.chaos.rules import check
from tools.chaos.settings import FOUND, POISONED, PREFIX


def test_a_sound_history_has_no_findings():
    story = Story().attempt("a", 0, 1).call(0, 1.1, (KEY, "a")).call(2, 2.1, operation="invalidate")
    story.attempt("b", 3, 4).call(2.5, 4.1, (KEY, "b"))
    assert not any(check(story).values())


class TestOverlap:
    def test_two_runs_of_one_key_at_once(self):
        assert Story().attempt("a", 0, 2).attempt("b", 1, 3).found("overlap") == VIOLATION

    def test_a_long_run_is_compared_with_each_later_one(self):
        assert Story().attempt("a", 0, 9).attempt("b", 1, 2).attempt("c", 3, 4).found("overlap") == VIOLATION * 2

    def test_other_keys_may_run_meanwhile(self):
        assert Story().attempt("a", 0, 2).attempt("b", 1, 3, key="thread/2").found("overlap") == []

    def test_only_the_loss_of_the_earlier_attempt_allows_it(self):
        assert Story().attempt("a", 0, 2, "lost").attempt("b", 1, 3).found("overlap") == ["holder lost"]
        assert Story().attempt("a", 0, 2).attempt("b", 1, 3, "lost").found("overlap") == VIOLATION

    def test_a_lost_holder_may_start_its_run_after_its_successor(self):
        story = Story().attempt("a", 0, 7, "lost").attempt("b", 5, 8)
        story.runs[0].start = 6
        assert story.found("overlap") == ["holder lost"]

    def test_one_attempt_never_runs_twice_at_once_even_if_it_is_lost(self):
        story = Story().attempt("a", 0, 2, "lost")
        story.runs.append(Run(TWO, KEY, "a", 1, 1, 3))
        assert story.found("overlap") == VIOLATION

    @pytest.mark.parametrize(("at", "found"), [(-1, VIOLATION), (0.5, ["data loss"]), (1.5, VIOLATION)])
    def test_data_loss_allows_it_only_between_the_two(self, at, found):
        assert Story().attempt("a", 0, 2).attempt("b", 1, 3).fault("wipe", at - 0.1, at).found("overlap") == found

    @pytest.mark.parametrize("outcome", ["value", None])
    def test_a_hiccup_does_not_allow_it(self, outcome):
        story = Story().attempt("a", 0, 20, outcome).attempt("b", 15, 16).fault("hiccup", 1, 14)
        assert story.found("overlap") == VIOLATION

    @pytest.mark.parametrize("outcome", ["cancelled", "set"])
    def test_a_cancel_or_a_set_allows_it_only_if_the_holder_could_be_lost_too(self, outcome):
        story = Story().attempt("a", 0, 9, outcome, ended=5).attempt("b", 6, 7)
        assert story.found("overlap") == VIOLATION
        assert story.fault("pause", 0, 8, ONE).found("overlap") == ["holder lost"]

    def test_a_restart_with_the_data_does_not_allow_it(self):
        assert Story().attempt("a", 0, 2).attempt("b", 1, 3).fault("outage", 0.4, 0.5).found("overlap") == VIOLATION

    def test_a_lock_expires_only_if_its_holder_was_silent(self):
        story = Story().attempt("a", 0, 20, None).attempt("b", 15, 16)
        assert story.found("overlap") == VIOLATION
        assert story.fault("pause", 0, 19, ONE).found("overlap") == ["holder lost"]


class TestFence:
    def test_a_value_from_a_lost_holder(self):
        story = Story().attempt("a", 0, 5, "lost", ended=4).call(6, 7, (KEY, "a"))
        assert story.found("fence") == VIOLATION
        assert story.fault("failover", 4.1, 4.5).found("fence") == ["failover"]

    def test_a_fence_that_does_not_rise(self):
        assert Story().attempt("a", 0, 1, fence=7).attempt("b", 2, 3, fence=7).found("fence") == VIOLATION

    def test_an_attempt_that_began_twice_has_no_one_place_in_the_order(self):
        story = Story().attempt("a", 0, 5, fence=9).attempt("b", 2, 3, fence=7)
        story.attempts["a"].is_second = True
        assert story.found("fence") == []


class TestFalseLoss:
    @pytest.mark.parametrize(
        ("fault", "found"),
        [
            (("death", 8, 8, ONE), []),
            (("pause", 5, 9.5, ONE), []),
            (("outage", 8.5, 10, "caller-1"), []),
            (("outage", 8.5, 10, "caller-2"), VIOLATION),
            (("pause", 5, 9.5, "caller-1.1.1"), VIOLATION),
            (("outage", 9, 9.1, "caller-1"), VIOLATION),
            (("pause", 0, 4, ONE), VIOLATION),
        ],
    )
    def test_a_loss_needs_a_recent_cause_of_some_length_in_that_process(self, fault, found):
        assert Story().attempt("a", 0, 11, "lost", ended=10).fault(*fault).found("false_loss") == found

    @pytest.mark.parametrize(
        ("cut", "target", "found"),
        [
            (8.5, "caller-1", []),
            (7.9, "caller-1", []),
            (7, "caller-1", VIOLATION),
            (9.8, "caller-1", VIOLATION),
            (8.5, "caller-2", VIOLATION),
        ],
    )
    def test_a_hiccup_counts_only_from_when_another_fault_cut_the_holder_off(self, cut, target, found):
        story = Story().attempt("a", 0, 11, "lost", ended=10).fault("hiccup", 8, 10)
        assert story.found("false_loss") == VIOLATION
        assert story.fault("outage", cut, cut + 0.01, target).found("false_loss") == found


class TestInvalidation:
    def invalidated(self, key=KEY, **error):
        return Story().attempt("a", 0, 5, key=key).call(1, 2, operation="invalidate", key=key, **error)

    def test_a_later_call_gets_the_old_value(self):
        assert self.invalidated().call(3, 6, (KEY, "a")).found("invalidation") == VIOLATION

    def test_a_value_built_on_the_old_one(self):
        story = self.invalidated().attempt("p", 6, 7, key="parent/1")
        assert story.call(6, 8, ("parent/1", "p"), (KEY, "a"), key="parent/1").found("invalidation") == VIOLATION

    def test_a_value_with_the_tag(self):
        story = Story().attempt("a", 0, 5).call(1, 2, operation="invalidate tag", key="tag/1")
        assert story.call(3, 6, (KEY, "a"), ("tag/2", "a")).found("invalidation") == []
        assert story.call(3, 6, (KEY, "a"), ("tag/1", "a")).found("invalidation") == VIOLATION

    @pytest.mark.parametrize(("origin", "found"), [("a", VIOLATION), ("first", VIOLATION), ("second", [])])
    def test_a_set_wins_over_an_attempt_and_over_an_earlier_set(self, origin, found):
        story = Story().attempt("a", 0, 5).call(1, 2, operation="set", stores="first")
        story.call(3, 4, operation="set", stores="second").call(5, 6, (KEY, origin))
        assert (story.found("invalidation"), story.found("wrong_value")) == (found, [])

    def test_a_call_that_began_before_it_returned_may(self):
        assert self.invalidated().call(1.5, 6, (KEY, "a")).found("invalidation") == []

    def test_an_attempt_that_began_during_it_is_in_doubt(self):
        story = Story().call(1, 2, operation="invalidate").attempt("a", 1.5, 5)
        assert story.call(3, 6, (KEY, "a")).found("invalidation") == []

    def test_one_that_failed_promises_nothing(self):
        assert self.invalidated(error="BrokerUnavailableError").call(3, 6, (KEY, "a")).found("invalidation") == []

    @pytest.mark.parametrize(("effect", "found"), [("failover", ["failover"]), ("wipe", VIOLATION)])
    def test_only_a_failover_can_undo_it(self, effect, found):
        assert self.invalidated().fault(effect, 2.1, 2.5).call(3, 6, (KEY, "a")).found("invalidation") == found

    @pytest.mark.parametrize(("start", "found"), [(4.9, ["local cache"]), (5.1, VIOLATION)])
    def test_a_local_cache_may_lag_for_three_seconds(self, start, found):
        key = "cached/1"
        assert self.invalidated(key).call(start, 6, (key, "a"), key=key).found("invalidation") == found


@pytest.mark.parametrize("error", ["ResolverFailed", "AttemptLostError"])
@pytest.mark.parametrize(("start", "found"), [(0.9, []), (1.1, VIOLATION)])
def test_a_failure_reaches_only_calls_that_began_before_it(error, start, found):
    assert Story().attempt("a", 0, 1, "error").call(start, 2, error=error, attempt="a").found("cached_failure") == found


@pytest.mark.parametrize("origin", [("thread/2", "other"), (KEY, "other"), (KEY, "failed"), (KEY, "unknown")])
def test_a_value_that_no_run_of_the_key_returned(origin):
    story = Story().attempt("other", 0, 1, key="thread/2").attempt("failed", 0, 1, "error")
    assert story.call(2, 3, origin).found("wrong_value") == VIOLATION


class TestGroundlessError:
    @pytest.mark.parametrize(("target", "found"), [("caller-2", []), ("", []), ("caller-1", VIOLATION)])
    def test_redis_is_unavailable_only_in_an_outage(self, target, found):
        story = Story().call(1, 2, error="BrokerUnavailableError").fault("outage", 1.5, 1.6, target)
        assert story.found("groundless_error") == found

    def test_or_in_a_hiccup(self):
        story = Story().call(1, 2, error="BrokerUnavailableError").fault("hiccup", 1.5, 1.6)
        assert story.found("groundless_error") == []

    @pytest.mark.parametrize(
        ("outcome", "end", "found"), [("lost", 2, []), ("value", 2, VIOLATION), ("value", 12, ["record expired"])]
    )
    def test_an_attempt_is_lost_only_by_a_verdict(self, outcome, end, found):
        story = Story().attempt("a", 0, 1, outcome).call(0, end, error="AttemptLostError", attempt="a")
        assert story.found("groundless_error") == found


class TestToolTwice:
    def twice(self, again):
        return Story().attempt("a", 0, 1, "lost", key="tool/1").attempt("b", again, again + 1, key="tool/1")

    def test_not_even_after_its_holder_was_lost(self):
        assert self.twice(3).found("tool_twice") == VIOLATION

    def test_unless_redis_no_longer_has_its_record(self):
        assert self.twice(3).fault("wipe", 1, 2).found("tool_twice") == ["data loss"]
        assert self.twice(16).found("tool_twice") == ["record expired"]


class TestOverstay:
    def test_past_its_wait_whatever_the_network_does(self):
        story = Story().attempt("a", 0, 9).call(0, 3, wait=1).fault("outage", 0, 3)
        assert story.found("overstay") == VIOLATION

    @pytest.mark.parametrize(("paused", "found"), [(TWO, []), (ONE, VIOLATION)])
    def test_only_its_own_pause_is_not_counted(self, paused, found):
        assert Story().call(0, 3, wait=1).fault("pause", 0.5, 2.5, paused).found("overstay") == found

    @pytest.mark.parametrize(("timeout", "found"), [(1, VIOLATION), (5, [])])
    def test_past_the_deadline(self, timeout, found):
        assert Story().attempt("a", 0, 5, timeout=timeout).call(0, 5).found("overstay") == found

    def test_past_the_end_of_the_attempt(self):
        assert Story().attempt("a", 0, 1).call(0, 5).found("overstay") == VIOLATION

    @pytest.mark.parametrize(
        ("effect", "ended", "stays_until", "found"),
        [
            ("failover", 4.8, 9, ["failover"]),
            ("failover", 4.8, 15, VIOLATION),
            ("failover", 3, 9, VIOLATION),
            ("wipe", 4.8, 9, VIOLATION),
        ],
    )
    def test_for_an_attempt_whose_end_a_failover_has_lost(self, effect, ended, stays_until, found):
        story = Story().attempt("a", 2, ended, timeout=60).fault(effect, 5, 5.1).call(5.5, stays_until)
        assert story.found("overstay") == found

    def test_for_a_dead_holder(self):
        story = Story().attempt("a", 0, 1, "lost", ended=9).fault("death", 1, 1, ONE)
        assert story.call(0, 9).found("overstay") == VIOLATION

    @pytest.mark.parametrize("effect", ["outage", "hiccup"])
    @pytest.mark.parametrize(("end", "found"), [(5, []), (20, VIOLATION)])
    def test_an_outage_holds_a_call_for_a_bounded_time(self, effect, end, found):
        assert Story().fault(effect, 0, 30).call(0, end).found("overstay") == found

    @pytest.mark.parametrize(("gap", "found"), [(0.5, []), (1, VIOLATION)])
    def test_each_outage_is_followed_by_a_moment_to_connect(self, gap, found):
        story = Story().call(0, 6 * (1 + gap))
        for number in range(6):
            story.fault("hiccup", start := number * (1 + gap), start + 1)
        assert story.found("overstay") == found

    def test_a_call_that_never_returns_unless_its_process_was_killed(self):
        story = Story().call(0, inf)
        assert story.found("overstay") == []
        story.survivors[TWO] = 30
        assert story.found("overstay") == VIOLATION


class TestDeploy:
    def staffed(self):
        return Story(shifts={f"{pool}.1.{pid}": (-9, inf) for pool in ("pool", "next-pool") for pid in (30, 31)})

    def test_a_call_that_a_worker_of_the_other_version_refused(self):
        story = self.staffed().call(
            5, 6, key="v2/1", error="ResolventError", message="The worker has no registered resolver"
        )
        assert (story.found("deploy"), story.found("unexpected")) == (VIOLATION, [])
        assert story.fault("outage", 5, 6, "pool").found("deploy") == VIOLATION
        assert story.fault("wipe", 4, 5).found("deploy") == ["data loss"]

    @pytest.mark.parametrize(("pool", "found"), [("pool", ["no worker"]), ("next-pool", VIOLATION)])
    def test_unless_every_worker_of_its_own_has_died(self, pool, found):
        story = self.staffed().call(
            5, 6, key="v1/1", error="ResolventError", message="The worker has no registered resolver"
        )
        assert story.fault("death", 3, 3, f"{pool}.1.30").found("deploy") == VIOLATION
        assert story.fault("death", 4, 4, f"{pool}.1.31").found("deploy") == found

    def test_a_worker_that_runs_keys_apart_does_not_count(self):
        story = self.staffed().fault("death", 3, 3, "pool.1.30")
        story.apart.add("pool.1.31")
        story.call(5, 6, key="v1/1", error="ResolventError", message="The worker has no registered resolver")
        assert story.found("deploy") == ["no worker"]

    def test_any_other_error_of_such_a_call_is_unexpected(self):
        assert self.staffed().call(5, 6, key="v2/1", error="ResolventError").found("unexpected") == VIOLATION

    def test_a_call_that_no_worker_ran(self):
        story = self.staffed().call(0, 10, key="v1/1", error="ResolutionTimeoutError", attempt="a")
        assert story.fault("outage", 0, 4, "pool").fault("outage", 0, 10, "caller-1").found("deploy") == VIOLATION
        assert story.fault("pause", 5, 8, WORKER).found("deploy") == ["pool in trouble"]
        assert story.attempt("a", 0, 11, "timeout", key="v1/1").found("deploy") == []


class TestPoison:
    def crashed(self, key, *, kind=POISONED, **error):
        story = Story().attempt("a", 0, 1, "lost", key=key, process=WORKER).fault("death", 0.9, 0.9, WORKER, kind)
        return story.call(0, 2, key=key, attempt="a", **{"error": "AttemptLostError", **error})

    def test_the_key_at_fault_gets_the_clear_error(self):
        assert not any(check(self.crashed("poison/1", message=FOUND)).values())

    @pytest.mark.parametrize("error", ["AttemptLostError", "ResolutionTimeoutError"])
    def test_or_it_is_a_violation(self, error):
        assert self.crashed("poison/1", error=error).found("poison") == VIOLATION

    @pytest.mark.parametrize(("kind", "found"), [("bystander", VIOLATION), ("queued", VIOLATION), ("queued-task", [])])
    def test_only_a_call_that_is_not_idempotent_fails_beside_it(self, kind, found):
        assert self.crashed(f"{kind}/1").found("bystander") == found

    @pytest.mark.parametrize("rule", ["poison", "bystander"])
    @pytest.mark.parametrize(
        ("fault", "found"),
        [
            (("outage", 0.5, 2, "pool"), ["pool in trouble"]),
            (("wipe", 1, 1.1), ["data loss"]),
            (("outage", 0.5, 2, "caller-1"), VIOLATION),
            (("outage", 1, 1.1, "pool"), VIOLATION),
            (("outage", 3, 5, "pool"), VIOLATION),
        ],
    )
    def test_unless_the_supervisor_could_not_report_the_crash(self, rule, fault, found):
        assert self.crashed(f"{rule}/1").fault(*fault).found(rule) == found

    @pytest.mark.parametrize(
        ("kind", "before", "found"),
        [(POISONED, 2, VIOLATION), ("kill-worker", 1, VIOLATION), ("kill-worker", 2, ["killed apart"])],
    )
    def test_no_other_key_is_blamed_unless_it_was_killed_while_it_ran_apart(self, kind, before, found):
        story = self.crashed("queued-task/1", kind=kind, message=FOUND)
        for number in range(before):
            story.attempt(f"earlier{number}", -2, -1, "lost", key="queued-task/1")
        assert story.found("bystander") == found

    def test_or_a_failover_has_brought_its_attempt_back(self):
        story = self.crashed("queued-task/1", message=FOUND).fault("failover", 0.5, 0.6)
        assert story.found("bystander") == VIOLATION
        story.attempts["a"].outcomes.add("value")
        assert story.found("bystander") == ["failover"]


class TestVanished:
    def submitted(self, *ends, key="errand/1", **error):
        story = Story(quiet=True).call(0, 0.1, operation="submit", key=key, **error)
        for number, how in enumerate(ends, 1):
            story.attempt(f"a{number}", number - 1, number, how, key=key)
            story.settlements.setdefault(key, []).append(Settlement(number, how))
        return story

    def test_a_submit_that_left_nothing(self):
        assert self.submitted().found("vanished") == VIOLATION
        assert self.submitted(error="BrokerUnavailableError").found("vanished") == []

    @pytest.mark.parametrize(("at", "found"), [(-1, VIOLATION), (1, ["data loss"]), (20, VIOLATION)])
    def test_data_loss_allows_it_only_while_it_was_pending(self, at, found):
        assert self.submitted().fault("wipe", at - 0.1, at).found("vanished") == found

    @pytest.mark.parametrize("ends", [["value"], ["error"], ["timeout"], ["lost", "value"], ["lost"] * 4])
    def test_a_value_or_a_failure(self, ends):
        assert self.submitted(*ends).found("vanished") == []

    @pytest.mark.parametrize("ends", [["lost"], ["interrupted"], ["lost"] * 3])
    def test_only_idempotent_work_must_be_queued_again(self, ends):
        assert self.submitted(*ends).found("vanished") == VIOLATION
        assert self.submitted(*ends, key="single-errand/1").found("vanished") == []

    def test_an_earlier_value_does_not_serve_a_submit_after_an_invalidation(self):
        assert self.submitted("value").call(2, 3, operation="resubmit", key="errand/1").found("vanished") == VIOLATION

    @pytest.mark.parametrize(("now", "found"), [(5, []), (20, VIOLATION)])
    def test_while_the_run_goes_on_it_is_given_time(self, now, found):
        story = self.submitted().call(now, now)
        story.quiet = False
        assert story.found("vanished") == found


def test_a_crash_or_an_error_that_the_workload_cannot_cause():
    story = Story(crashes=["Internal error"]).call(0, 1, error="CycleError").call(0, 1, error="WaitTimeoutError")
    assert story.found("unexpected") == VIOLATION * 2


def test_something_left_behind():
    assert Story(leftovers=["the key a:x"]).found("left_behind") == VIOLATION


@pytest.mark.parametrize("kind", ["f", "k", "s", "a", "q", "lane", "line", "parked"])
@pytest.mark.parametrize("ttl", [-1, 1, 600_000, 600_001, 86_400_001])
def test_only_failures_and_crashes_are_remembered_and_not_for_good(kind, ttl):
    assert stays(f"{PREFIX}{kind}:{LOCK}", ttl) != (0 < ttl <= {"f": 600_000, "k": 86_400_000}.get(kind, 0))
