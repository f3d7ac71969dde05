"""What it takes to pass a permit on, and what parked attempts cost meanwhile."""

import asyncio
import threading

import pytest

from resolvent import LimitPausedError, current_attempt, testing
from resolvent._holding import lanes
from resolvent._holding.admission import Admission
from resolvent._protocol.commands import Predecessor
from resolvent._protocol.scripts import SHAS, SOURCES
from resolvent._transport import aio, link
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


def test_the_rounds_grow_with_the_permits_that_a_process_holds(real, monkeypatch):
    monkeypatch.setattr(link, "_NEAR", float("inf"))
    broker, gate = real.broker(), Gate()
    (f,) = limited(lambda n: n < 0 or gate(), broker, numbers={"concurrency": 128})
    f(-1)
    admission, waiting = broker._source.connect().holder.admission, []
    eventually(lambda: not admission._permits and not admission._lanes._asking)
    admission._introduce = waiting.append
    call = background(broker.gather, [f.at(n) for n in range(128)], concurrency=128)
    eventually(lambda: len(waiting) == 128)
    trips = scripts_by_round_trip(broker)
    del admission._introduce
    admission._introduce(waiting[0])
    gate.entered(128)
    assert [trip.count("acquire") for trip in trips if "acquire" in trip] == [8, 8, 16, 32, 64]
    gate.open()
    call.result(PATIENCE)


@pytest.mark.parametrize(("posts", "backlog"), [(3, False), (100, True)])
def test_prompt_commands_go_one_by_one_unless_there_is_a_backlog(real, monkeypatch, posts, backlog):
    monkeypatch.setattr(link, "_NEAR", float("inf"))
    monkeypatch.setattr(link, "_RELIEVE_AFTER", float("inf"))
    broker, gate, answered = real.broker(), Gate(), []
    sender, command = (engine := broker._source.connect()).link, engine.commands.check("key", "id")
    eventually(lambda: sender.send([command]) or sender.is_near)
    sender.soon(gate)
    gate.entered()
    trips = scripts_by_round_trip(broker)
    for _ in range(posts):
        sender.send([command], answered.append, prompt=True)
    gate.open()
    eventually(lambda: len(answered) == posts)
    most = max(trip.count("check") for trip in trips)
    assert most > 90 if backlog else most == 1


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


def test_an_heir_whose_turn_has_not_come_stays_parked_and_is_no_heartbeat(real):
    broker = real.broker()
    (f,) = limited(lambda: 1, broker)
    broker.limit("l").pause(30)
    call = background(f)
    parked(broker, 1)
    admission = broker._source.engine.holder.admission
    (applicant,) = admission._lanes.by_id.values()
    before = applicant.asked, applicant.run.renewed
    _, _, *arguments = admission._question(applicant, Predecessor("gone", ""))
    assert real.redis.eval(SOURCES["acquire"], *arguments) == [b"parked"]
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
    _, _, *arguments = admission._question(applicant, Predecessor("gone", ""))
    assert real.redis.eval(SOURCES["acquire"], *arguments) == [b"parked"]
    alive = int(real.redis.hget(f"resolvent:{{default}}:a:{f.at().key}", "alive"))
    assert alive / 1000 - real.redis.time()[0] > 30
    f.at().cancel()
    assert call.exception(PATIENCE)


def test_an_old_question_does_not_park_a_run_that_has_handed_its_permit_over(real):
    broker, gate = real.broker(), Gate()
    (f,) = limited(lambda n: gate() and n, broker, once=True)
    admission, questions = broker._source.connect().holder.admission, []
    ask = admission._question
    admission._question = lambda *args: questions.append(ask(*args)) or questions[-1]
    calls = [background(f, 0)]
    gate.entered()
    calls.append(background(f, 1))
    parked(broker, 1)
    (run,) = [run for run in broker._source.engine.holder.runs() if run.permit]
    handing_over = eventually(lambda: admission.succession(run, ""))
    assert real.redis.execute_command(*handing_over.command)[0] == b"admitted"
    assert real.redis.execute_command(*questions[0]) == [b"gone"]
    assert (broker.limit("l").status().parked, len(real.keys({"m"}))) == (0, 2)
    handing_over.then([real.redis.execute_command(*handing_over.command)])
    gate.open()
    assert [call.result(PATIENCE) for call in calls] == [0, 1]


@pytest.fixture
def on_loop(real, monkeypatch):
    """A broker whose tasks hand over on their loop, and get no second chance from a hint or a heartbeat."""
    monkeypatch.setattr(link, "_NEAR", float("inf"))
    monkeypatch.setattr(aio, "_PATIENCE", PATIENCE)
    monkeypatch.setattr(Admission, "wake", lambda *args: None)
    monkeypatch.setattr(Admission, "tend", lambda *args, at_once: True)
    broker = real.broker()
    real.redis.script_load(SOURCES["acquire"])
    for connection in (engine := broker._source.connect()).link._free:
        engine.link.wires.open(connection)
    return broker


def first_of_two(broker, then=lambda: None):
    """Starts two tasks under a limit of 1, on a loop of their own. The first ends once the second is parked."""
    lanes = broker._source.engine.holder.admission._lanes

    async def work(n):
        if n:
            then()
        else:
            await asyncio.to_thread(eventually, lambda: any(each.parked for each in lanes.by_id.copy().values()))
        return n

    (f,) = limited(work, broker)
    return f.at(0), background(asyncio.run, broker.agather([f.at(0), f.at(1)]))


def test_a_task_hands_its_permit_over_without_the_sender(on_loop):
    trips = scripts_by_round_trip(on_loop)
    _, call = first_of_two(on_loop)
    assert call.result(PATIENCE) == [0, 1]
    assert sum(trip.count("acquire") for trip in trips) == 2  # as each arrives


def test_a_value_does_not_wait_for_an_heir_that_blocks_the_loop(on_loop):
    unblock = threading.Event()
    first, call = first_of_two(on_loop, lambda: unblock.wait(2 * PATIENCE))
    try:
        in_state(first, "resolved")
    finally:
        unblock.set()
    assert call.result(PATIENCE) == [0, 1]


@pytest.mark.parametrize("fault", ["cancelled", "reply lost"])
def test_a_fault_as_a_task_hands_over_costs_neither_its_value_nor_its_heir(on_loop, monkeypatch, fault):
    exchange = aio.LoopWire._exchange

    async def faulty(*args):
        if fault == "cancelled":
            asyncio.current_task().cancel()
        await exchange(*args)
        return False

    monkeypatch.setattr(aio.LoopWire, "_exchange", faulty)
    _, call = first_of_two(on_loop)
    assert call.result(PATIENCE) == [0, 1]
    assert on_loop.limit("l").status().in_use == 0


def running_with_heir(broker, f, gate):
    """f(0) is at the gate, and f(1) parked behind it."""
    f.at(0).submit()
    gate.entered()
    heir = background(f, 1)
    parked(broker, 1)
    holder = broker._source.engine.holder
    (run,) = [run for run in holder.runs() if run.permit]
    return holder, run, heir


def test_a_report_may_overtake_its_hand_over(real):
    broker, gate = real.broker(), Gate()
    (f,) = limited(lambda n: (gate(), n)[1], broker)
    holder, run, heir = running_with_heir(broker, f, gate)
    held_back = eventually(lambda: holder.admission.succession(run, ""))
    f.at(0).invalidate()
    f.at(0).submit()
    gate.open()
    eventually(lambda: run not in holder.runs())
    held_back.then([real.redis.execute_command(*held_back.command)])
    assert (heir.result(PATIENCE), eventually(lambda: f.at(0).peek(None) == 0)) == (1, True)


def test_a_task_has_ended_while_it_hands_over(on_loop, monkeypatch):
    exchange, active = aio.LoopWire._exchange, []

    def noting(*args):
        active.append(current_attempt()._run.active)
        return exchange(*args)

    monkeypatch.setattr(aio.LoopWire, "_exchange", noting)
    assert (first_of_two(on_loop)[1].result(PATIENCE), active) == ([0, 1], [False])


def test_a_lost_holders_failure_does_not_trip_the_breaker(real):
    broker, gate = real.broker(), Gate()
    (f,) = limited(lambda n: gate() and n, broker, numbers={"concurrency": 1, "trip_after": 1})
    holder, run, heir = running_with_heir(broker, f, gate)
    handing_over = eventually(lambda: holder.admission.succession(run, '{"failed": {"l": true}, "pause": 0}'))
    with real.redis.pipeline() as pipeline:
        _, _, *arguments = holder.commands.release(*run.attempt, force=True)
        pipeline.eval(SOURCES["release"], *arguments).execute_command(*handing_over.command)
        handing_over.then(pipeline.execute()[1:])
    gate.open()
    assert heir.result(PATIENCE) == 1
