"""What it takes to pass a permit on, and what parked attempts cost meanwhile."""

import pytest

from resolvent import LimitPausedError, testing
from resolvent._holding import lanes
from resolvent._holding.admission import Admission
from resolvent._protocol.scripts import SHAS, SOURCES
from resolvent._transport import link
from tests.limits.test_concurrency import limited, parked
from tests.support import PATIENCE, Gate, background, eventually, in_state


def scripts_by_round_trip(broker):
    """The names of the scripts in each, from now on."""
    wires, names, trips = broker._source.connect().link.wires, {sha: name for name, sha in SHAS.items()}, []
    exchange = wires.exchange

    def recording(connection, commands, packed):
        trips.append([names.get(command[1]) for command in commands])
        return exchange(connection, commands, packed)

    wires.exchange = recording
    return trips


def test_the_next_run_of_a_process_needs_no_invitation(real, monkeypatch):
    monkeypatch.setattr(Admission, "wake", lambda *args: None)
    broker, gate = real.broker(lease=3600), Gate()
    (f,) = limited(lambda n: n < 0 or gate(), broker, timeout=None)
    f(-1)  # a script that Redis does not know yet would be overtaken
    lanes = broker._source.connect().holder.admission._lanes
    calls = background(lambda: broker.gather([f.at(n) for n in range(5)], concurrency=5))
    eventually(lambda: sum(each.parked for each in lanes.by_id.copy().values()) == 4)
    gate.open()
    assert calls.result(PATIENCE) == [1, 2, 3, 4, 5]


def test_the_next_run_of_a_process_does_not_pass_an_earlier_one_of_another(broker, other, meter):
    gate = Gate()

    def work(n):
        with meter(n):
            gate()

    resolvers = limited(work, broker, other)
    for n, where in enumerate([0, 1, 0, 0, 1, 1, 0]):
        resolvers[where].at(n).submit()
        gate.entered()
        parked(broker, n)
    gate.open()
    gate.entered(7)
    assert (meter.order, meter.most) == (list(range(7)), 1)


def test_the_next_run_of_a_process_obeys_the_breaker_that_its_forerunner_trips(broker):
    gate = Gate()
    (f,) = limited(lambda n: gate() / 0, broker, numbers={"concurrency": 1, "trip_after": 1})
    f.at(0).submit()
    gate.entered()
    heir = background(f, 1)
    parked(broker, 1)
    gate.open()
    assert isinstance(heir.exception(PATIENCE), LimitPausedError) and gate.runs == 1


@pytest.mark.parametrize(("near", "in_rounds"), [(float("inf"), True), (0, False)])
def test_a_crowd_asks_a_near_server_in_short_rounds_and_a_far_one_at_once(real, monkeypatch, near, in_rounds):
    monkeypatch.setattr(link, "_NEAR", near)
    broker = real.broker()
    (f,) = limited(lambda n: n, broker)
    broker.limit("l").pause(30)
    trips = scripts_by_round_trip(broker)
    call = background(broker.gather, [f.at(n) for n in range(100)], concurrency=100)
    parked(broker, 100)
    assert (max(trip.count("acquire") for trip in trips) <= 8) == in_rounds
    broker.limit("l").resume()
    assert call.result(PATIENCE) == list(range(100))


@pytest.mark.parametrize("queue", [None, "q"])
def test_a_parked_submit_is_left_alone_until_its_turn_comes(real, queue):
    broker = real.broker()
    (f,) = limited(lambda: "done", broker, queue=queue, timeout=None)
    broker.limit("l").pause(3600)
    with testing.in_process_worker(broker):
        f.at().submit()
        parked(broker, 1)

    def seconds_to_its_next_look():
        return real.redis.zscore("resolvent:{default}:due", f.at().key) / 1000 - real.redis.time()[0]

    assert seconds_to_its_next_look() > 40
    broker._source.engine.holder.admission.wake = lambda permit_id: None  # so that nobody comes for it
    broker.limit("l").resume()
    assert seconds_to_its_next_look() < 7


def test_a_once_call_that_is_cancelled_before_it_has_asked_leaves_no_mark(broker, other):
    ran = []
    here, there = limited(lambda: ran.append(1) or len(ran), broker, other, once=True)
    admission = broker._source.connect().holder.admission
    admission._introduce = lambda lane: None  # as behind a crowd
    here.at().submit()
    eventually(lambda: admission._lanes.by_id)
    there.at().cancel()
    in_state(there.at(), "absent")
    assert there() == 1


@pytest.mark.parametrize("step", ["lining up", "posting"])
def test_ctrl_c_as_a_run_applies_does_not_strand_it(real, monkeypatch, step):
    broker = real.broker()
    (f,) = limited(lambda n: n, broker)
    f(0)

    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(*((broker._source.engine.link, "soon") if step == "posting" else (lanes, "deque")), interrupted)
    with pytest.raises(KeyboardInterrupt):
        f(1)
    assert f.at(1).get(wait=PATIENCE) == 1


@pytest.mark.parametrize(
    ("using", "at_once"), [({}, 8), ({"key": "all"}, 40), ({"group": "all"}, 40)], ids=["plain", "key", "group"]
)
def test_a_gather_parks_few_keys_for_each_permit_so_that_the_others_keep_their_time(broker, using, at_once):
    gate = Gate()
    (f,) = limited(lambda n: gate() and n, broker, numbers={"concurrency": 2}, using=using)
    call = background(broker.gather, [f.at(n) for n in range(40)])
    parked(broker, at_once - 2)
    assert sum(f.at(n).status().state != "absent" for n in range(40)) == at_once
    gate.open()
    assert call.result(PATIENCE) == list(range(40))


def test_an_heir_whose_turn_has_not_come_asks_without_a_write_and_is_no_heartbeat(real):
    broker = real.broker()
    (f,) = limited(lambda: 1, broker)
    broker.limit("l").pause(30)
    call = background(f)
    parked(broker, 1)
    admission = broker._source.engine.holder.admission
    (applicant,) = admission._lanes.by_id.values()
    before = applicant.asked, applicant.run.renewed
    _, _, *arguments = admission._question(applicant, hopeful=True)
    with real.redis.pipeline() as pipeline:
        pipeline.info("persistence").eval(SOURCES["acquire"], *arguments).info("persistence")
        first, reply, last = pipeline.execute()
    assert (reply, first["rdb_changes_since_last_save"]) == ([b"parked"], last["rdb_changes_since_last_save"])
    assert (applicant.asked, applicant.run.renewed) == before
    broker.limit("l").resume()
    assert call.result(PATIENCE) == 1


def test_an_heir_whose_invitation_a_pause_has_voided_is_parked_with_its_whole_lease(real):
    broker = real.broker()
    (f,) = limited(lambda: 1, broker)
    (limit := broker.limit("l")).pause(30)
    call = background(f)
    parked(broker, 1)
    admission = broker._source.engine.holder.admission
    (applicant,) = admission._lanes.by_id.values()
    admission.wake = lambda permit_id: None
    limit.resume()
    limit.pause(30)
    _, _, *arguments = admission._question(applicant, hopeful=True)
    assert real.redis.eval(SOURCES["acquire"], *arguments) == [b"parked"]
    alive = int(real.redis.hget(f"resolvent:{{default}}:a:{f.at().key}", "alive"))
    assert alive / 1000 - real.redis.time()[0] > 30
    f.at().cancel()
    assert call.exception(PATIENCE)
