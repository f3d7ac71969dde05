"""The scripts of limits under random play, against what must hold after every step.

The bounds are judged by what the runs were told, and not by the counts in Redis.
"""

import json
import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate

import pytest

from resolvent import Broker
from resolvent._model.limits import demand_of
from resolvent._protocol.commands import Demand, Predecessor
from resolvent._protocol.replies import Admitted, Jobless, Parked, Refused, parse_admission, parse_claims
from tests.model.model import LEASE, NEVER
from tests.model.scripts import START, STRETCH, codec, terms
from tests.model.search import Player, assert_caught, search

INBOXES = ["p1", "p2", "p3"]
SHARING = ("invited", "held", "lent", "returning")
CATCH_UP = 10  # milliseconds

_limit = Broker().limit  # it never connects
ONE, TWO = _limit("one", concurrency=1), _limit("two", concurrency=2, trip_after=2, cool_down=3)
RATE = _limit("rate", rate=1, per=2, burst=3)
USES = [
    [ONE.using()],
    [ONE.using(key="a")],
    [TWO.using()],
    [TWO.using(group="a")],
    [RATE.using()],
    [RATE.using(cost=3)],
    [ONE.using(), TWO.using()],
    [TWO.using(), RATE.using(cost=2)],
]

HASHES = """
local found, now = {}, redis.call('TIME')[1] * 1000
for _, key in ipairs(redis.call('KEYS', KEYS[1] .. '[aql]:*')) do
  local left = redis.call('PTTL', key)
  if left == -1 or now + left > tonumber(ARGV[1]) then
    table.insert(found, {string.sub(key, #KEYS[1] + 1), redis.call('HGETALL', key)})
  end
end
return {found, redis.call('LRANGE', 'rq:queue:q', 0, -1), redis.call('ZCOUNT', KEYS[1] .. 'agenda', 0, ARGV[2])}
"""


@dataclass(eq=False)
class Run:
    """As its own process knows it."""

    attempts: list  # keys and ids; several for a batch
    demand: Demand
    queued: bool
    inbox: str
    state: str  # job, asking, parked, running, lent, returning, ended (but not reported) or over
    token: str = ""  # of a worker's claim
    permit: str = ""
    step: int = 0

    @property
    def needs(self):
        return json.loads(self.demand.needs)

    def token_for(self, id):
        return self.token or id


class Limited(Player):
    def __init__(self, client, sources):
        super().__init__(client, sources)
        self.commands, self._hashes = self.scripts.commands, client.register_script(HASHES)
        self.runs, self.sent = [], []
        self.starts = defaultdict(list)  # by allowance: the time and cost of each
        self.attempts, self.permits, self.allowances = {}, {}, {}

    def moves(self):
        self.uses = self.random.sample(USES, self.pick(1, 2, 3))  # few, so that they contend
        return {
            self.start: 8, self.work: 4, self.ask: 8, self.finish: 5, self.lend: 3, self.reclaim: 3, self.tick: 3,
            self.watch: 3, self.cancel: 1, self.release: 0.5, self.kill: 0.5, self.pause: 0.5, self.resend: 2,
            self.hand_over: 4,
        }  # fmt: skip

    def run_in(self, *states):
        runs = [run for run in self.runs if run.state in states]
        return self.pick(*runs) if runs else None

    def send(self, what, command, *, repeatable=True):
        reply = self.scripts.send(command)
        if repeatable and self.random.random() < 0.2:  # the first reply was lost
            reply = self.scripts.send(command)
        self.log.append(f"{self.scripts.now - START}: {what} -> {reply}")
        return reply

    # What must hold

    def look(self):
        before, now = self.permits, self.scripts.now
        rows, jobs, self.due = self._hashes([self.scripts.prefix], [START + (now - 500 - START) * STRETCH, now])
        tables = defaultdict(dict)
        for name, words in rows:
            kind, _, rest = name.decode().partition(":")
            tables[kind][rest] = dict(zip(*[(word.decode(errors="replace") for word in words)] * 2, strict=True))
        self.attempts = {key: a for key, a in tables["a"].items() if now < int(a["expires"])}
        self.permits = {id: p | {"needs": json.loads(p["needs"])} for id, p in tables["q"].items()}
        blank = dict.fromkeys(_NUMBERS, "0") | {"probe": ""}
        self.allowances = {name: blank | w for name, w in tables["l"].items()}
        self.seen |= {p["state"] for p in self.permits.values()}

        woken = {permit for _, permit in self.scripts.woken}
        for id, p in self.permits.items():
            if p["state"] == "invited" and before.get(id, p)["state"] == "parked":
                claimed = any("holder" in a and "queue" in a for a in self.members(id))
                assert id in woken or claimed or p.get("job", "").encode() in jobs, "invited without being told"
        self.scripts.woken.clear()
        self.check_counts()
        self.check_concurrency()

    def members(self, permit):
        return [a for a in self.attempts.values() if a.get("permit") == permit]

    def holds_a_key(self, run):
        held = (self.attempts.get(key, {}) for key, _ in run.attempts)
        return any(a.get("token") == run.token_for(id) for a, (_, id) in zip(held, run.attempts, strict=True))

    def check_counts(self):
        counted = Counter()
        for p in self.permits.values():
            for need in p["needs"]:
                counted[need["name"], "held"] += p["state"] in SHARING
                counted[need["name"], "lent"] += p["state"] in ("lent", "returning")
                counted[need["name"], "waiting"] += p["state"] in ("parked", "returning")
                counted[need["name"], "reserved"] += need.get("least", 0) * (p["state"] == "invited")
        counts = ("held", "lent", "waiting", "reserved")
        found = Counter({(name, each): float(w[each]) for name, w in self.allowances.items() for each in counts})
        assert found == counted, "the counts are not those of the permits"

    def check_concurrency(self):
        """One that has been declared lost is the exception to every guarantee."""
        running = [run for run in self.runs if run.state == "running" and self.holds_a_key(run)]
        in_use = Counter((need["name"], need.get("concurrency", NEVER)) for run in running for need in run.needs)
        assert all(count <= bound for (_, bound), count in in_use.items()), "more run than the limit allows"
        assert all(run.permit in self.permits for run in running), "a permit has gone before its attempt"
        assert all(self.permits[run.permit]["state"] == "held" for run in running), "it is lent while its run goes on"
        assert not any(run.permit in self.permits for run in self.runs if run.state == "ended"), "it was handed over"

    def note_start(self, run):
        now = self.scripts.now
        for need in (need for need in run.needs if "rate" in need):
            starts = self.starts[need["name"]]
            starts.insert(0, (now, need["least"]))
            for (since, _), cost in zip(starts, accumulate(cost for _, cost in starts), strict=True):
                assert cost <= need["burst"] + need["rate"] * (now - since + CATCH_UP), (
                    "more began than the rate allows"
                )

    def lacks_room(self, p, need):
        w = {name: float(value) for name, value in self.allowances[need["name"]].items() if name in _NUMBERS}
        now = self.scripts.now
        if w["held"] - w["lent"] * ("nested" in p) >= need.get("concurrency", NEVER):
            return True
        if p["state"] == "returning":
            return False
        owed = max(w["debt"] - (now - w["at"]) * w["rate"], 0) + w["reserved"] + need.get("least", 0)
        stopped = max(w["paused"], w["tripped"]) > now or self.allowances[need["name"]]["probe"]
        return stopped or owed > need.get("burst", NEVER)

    def check_at_rest(self):
        for id, p in self.permits.items():
            assert p["state"] not in SHARING or self.members(id), "a permit has outlived its attempt"
        waiting = [p for p in self.permits.values() if p["state"] in ("parked", "returning")]
        stuck = [p for p in waiting if any(self.lacks_room(p, need) for need in p["needs"])]
        for first in stuck:  # it may keep its place at each of its allowances
            names = {need["name"] for need in first["needs"] if "\t" in need["name"]}
            stuck += [p for p in waiting if p not in stuck and names & {need["name"] for need in p["needs"]}]
        assert len(stuck) == len(waiting), "one is parked beside free room"

    # Moves

    def start(self):
        """Perhaps as the dependency of one that has lent its permit."""
        queue, inbox, parent = self.pick("", "", "q"), self.pick(*INBOXES), self.pick(None, self.run_in("lent"))
        attempts = [(f"f:{id:0>32}", id) for id in [next(self.ids) for _ in range(self.pick(1, 1, 1, 2))]]
        timeout, uses = self.pick(NEVER, NEVER, 30_000, 3000), self.pick(*self.uses)
        for key, id in attempts:
            nesting = parent and parent.attempts[0]
            self.scripts.join(key, id, inbox, "get", 0, timeout, queue, 0, True, nesting, False, True)
        demand = demand_of([use._use for use in uses], [((), {})] * len(attempts))
        self.runs.append(run := Run(attempts, demand, bool(queue), inbox, "job" if queue else "asking"))
        run.permit = next(self.ids)
        names = [need["name"] for need in run.needs]
        self.log.append(f"start {[id for _, id in attempts]} {queue} {inbox} {timeout} {names} in {nesting}")
        if queue:
            job, now = f"resolvent-{self.scripts.now}-{next(self.ids)}", self.scripts.now
            self.send("enqueue", *self.commands.enqueue(job, now, [Jobless(*each, "") for each in attempts]))
            self.look()
        else:
            self.ask(run)

    def work(self):
        """A worker takes the next job, and asks for its permit."""
        job = (self.scripts.client.lpop("rq:queue:q") or b"").decode()
        for run in self.runs:
            if run.state == "job" and any(self.attempts.get(key, {}).get("job") == job for key, _ in run.attempts):
                run.inbox, run.token, run.permit = self.pick(*INBOXES), next(self.ids), next(self.ids)
                reply = self.send("claim", *self.commands.claim(run.inbox, terms(True), {run.token: run.attempts}))
                run.attempts = [(won.key, won.id) for won in parse_claims([reply]).won]
                run.state = "asking" if run.attempts else "over"
                if run.attempts:
                    self.ask(run)
        self.look()

    def ask(self, run=None, predecessor=None):
        if run := run or self.run_in("parked"):
            claimed_at = self.scripts.now if run.queued else None
            options = {"mark": 0, "terms": terms(True), "parked_lease": LEASE, "claimed_at": claimed_at}
            wish = run.permit, run.token, run.demand, run.attempts
            command = self.commands.acquire(*wish, predecessor=predecessor, **options)
            self.sent.append((command, run))
            self.answered(run, self.send(f"acquire {run.attempts[0][1]}", command, repeatable=not run.queued))

    def answered(self, run, reply):
        answer = parse_admission(reply)
        self.seen.add(reply[0].decode())
        if isinstance(answer, Admitted):
            run.state, run.permit = "running", answer.permit_id
            run.attempts = [(key, id) for key, id in run.attempts if id in answer.attempt_ids]
            self.note_start(run)
        elif isinstance(answer, Refused):
            self.report(run, "error", "")
        else:
            run.state = "over" if not isinstance(answer, Parked) else "job" if run.queued else "parked"
        self.look()

    def verdict(self, *, failed):
        return json.dumps({"failed": {"two": failed}, "pause": failed * self.pick(0, 0, 2000)})

    def hand_over(self):
        local = [run for run in self.runs if not run.queued]
        heirs = [run for run in local if run.state == "parked"]
        ending = [run for run in local if run.state in ("running", "lent", "returning")]
        if pairs := [(run, heir) for run in ending for heir in heirs if run.demand.lane == heir.demand.lane]:
            run, heir = self.pick(*pairs)
            run.state = "ended"
            self.log.append(f"hand over {run.permit}")
            self.ask(heir, Predecessor(run.permit, self.verdict(failed=self.pick(False, False, True))))
            self.seen.add(f"heir {heir.state}")

    def finish(self, run=None):
        if run := run or self.run_in("running", "running", "lent", "returning", "ended"):
            failed = self.pick(False, False, True)
            verdict = None if run.state == "ended" else self.verdict(failed=failed)
            self.report(run, "error" if failed else "value", verdict)

    def report(self, run, kind, verdict):
        run.state = "over"
        for key, id in run.attempts:
            result = {"kind": kind, "payload": codec.encode(id, "the value"), "verdict": verdict}
            command = self.commands.finish(key, id, run.token_for(id), inbox=run.inbox, **result)
            self.sent.append((command, None))
            self.send(f"finish {id} {verdict}", command)
            self.look()

    def lend(self):
        if run := self.run_in("running", "returning"):
            run.state, run.step = "lent", run.step + 1
            self.wish(run)

    def reclaim(self, run=None):
        if run := run or self.run_in("lent", "returning"):
            run.state, run.step = "returning", run.step + (run.state == "lent")
            self.wish(run)
            if self.pick(False, True):  # its loan comes once more
                self.send(f"late loan {run.permit}", self.commands.lend(run.permit, run.step - 1, lends=True))
                self.look()

    def wish(self, run):
        command = self.commands.lend(run.permit, run.step, lends=run.state == "lent")
        self.sent.append((command, None))
        if self.send(f"{run.state} {run.permit}", command) and run.state == "returning":
            run.state = "running"
        self.look()

    def resend(self):
        """A copy that was held up. A run that is parked would get the same answer by asking again."""
        if self.sent:
            command, run = self.pick(*self.sent[-12:])
            reply = self.send(f"again {[word for word in command[4:7] if len(word) < 40]}", command)
            if run and run.state == "parked":
                self.answered(run, reply)
            self.look()

    def cancel(self):
        """A resolver that is running goes on until it finishes."""
        if run := self.run_in("job", "parked", "running", "lent"):
            key, id = self.pick(*run.attempts)
            self.send(f"cancel {id}", self.commands.cancel(key, next(self.ids)))
            self.look()

    def release(self):
        if run := self.run_in("job", "parked", "running", "lent", "returning"):
            key, id = self.pick(*run.attempts)
            self.send(f"release {id}", self.commands.release(key, id, force=True))
            self.look()

    def kill(self):
        """Its process says no more, and nobody waits for its keys."""
        if run := self.run_in("parked", "running", "lent", "returning"):
            run.state = "over"
            self.log.append(f"killed {run.attempts[0][1]}")

    def pause(self):
        limit, duration = self.pick(*self.pick(*self.uses)).limit.name, self.pick(None, 2000, 10_000)
        self.send(f"pause {limit} {duration}", self.commands.pause(limit, next(self.ids), duration))
        self.look()

    def watch(self):
        self.look()
        for _ in range(20):
            if not self.due:
                return self.check_at_rest()
            self.send("watch", self.commands.watch("", 0))
            self.look()
        raise AssertionError("the agenda is never worked off")

    def tick(self, duration=None):
        """Those that run send their heartbeats first."""
        for run in self.runs:
            for key, id in run.attempts if run.state in ("running", "lent", "returning") else ():
                self.scripts.renew(key, id, run.token_for(id), True)
        self.scripts.tick(duration or self.pick(1000, 1000, 1000, 2000, 4000))
        self.sent = self.sent[-3:] if duration is None else []
        self.look()

    def wind_down(self):
        """With no more faults and no more calls, every run comes to its end."""
        for _ in range(200):
            if not (left := [run for run in self.runs if run.state != "over"]):
                break
            self.watch()
            for run in left:
                if run.state == "job":
                    self.work()
                if run.state == "job" and not any(key in self.attempts for key, _ in run.attempts):
                    run.state = "over"
                if run.state == "parked":
                    self.ask(run)
                if run.state in ("lent", "returning"):
                    self.reclaim(run)
                if run.state in ("running", "ended"):
                    self.report(run, "value", json.dumps({"failed": {"two": False}, "pause": 0}))
            self.tick(3000)
        assert not left, "these are stranded"
        for duration in (20_000, 8 * 86_400_000, 2 * 86_400_000):
            self.tick(duration)
            self.watch()
        left = {key.decode().rpartition("}:")[2] for key in self.scripts.client.keys("*")}
        assert left <= {"fence", "attempts", "urgent:q", "rq:queues", "rq:queue:q"}, "nothing may outlive its use"


_NUMBERS = {"held", "lent", "waiting", "debt", "at", "rate", "reserved", "paused", "tripped"}


@pytest.mark.timeout(0 if "RESOLVENT_MODEL_EXAMPLES" in os.environ else 300)
def test_limits_hold_whatever_happens(real):
    seen = search(real.redis, Limited, int(os.environ.get("RESOLVENT_MODEL_EXAMPLES", 50)))
    assert seen >= {"admitted", "refused", "gone", "parked", "away", *SHARING, "heir running", "heir parked"}


BREAKAGES = {
    "a permit that leaks": ("watch", "review(permit(name))", "", "outlived"),
    "a count that leaks": ("finish", "w.held + sign", "w.held + math.max(sign, 0)", "the counts"),
    "a permit that is doubled": ("acquire", ">= need.concurrency", "> need.concurrency", "more run"),
    "a permit that is taken twice": ("acquire", "sent_twice and {", "false and {", "counts|rate"),
    "a permit that an old question revives": ("acquire", " or has_run(a))", ")", "handed over"),
    "an heir that does not wait its turn": ("acquire", "reply = {'parked'}", "reply = start()", "more run|rate"),
    "a cost that is not charged": ("acquire", " + need.cost,", ",", "the rate"),
    "a loan that is sent late": ("lend", "> (tonumber(p.step) or 0)", "> 0", "it is lent"),
    "room that is not passed on": ("lend", "  serve_lines()\n", "  save_allowances()\n", "free room"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_the_invariants_catch_a_broken_script(real, breakage):
    assert_caught(real.redis, Limited, *BREAKAGES[breakage])
