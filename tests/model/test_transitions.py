"""The scripts against the model: any transitions in any order, each perhaps sent twice, at once or later.

For a longer search, set RESOLVENT_MODEL_EXAMPLES.
"""

import os
from functools import partial

import pytest

from resolvent._protocol.scripts import SOURCES
from tests.model.model import NEVER, TAGS, Model
from tests.model.scripts import START
from tests.model.search import Player, assert_caught, search

KEYS = [f"{name}:{digit * 32}" for name, digit in ("f0", "f1", "g2")]
INBOXES = ["p1", "p2", "p3"]
STREAM = KEYS[2]


class Fleet(Player):
    """Plays every process. Its moves are mostly those that make sense now, and sometimes long out of date."""

    def __init__(self, client, sources, precise=True):
        super().__init__(client, sources)
        self.model = Model(START)
        self.model.precise = precise
        self.sent = []  # in the last few seconds

    def moves(self):
        return {
            self.call: 6, self.nested_call: 8, self.finish: 7, self.tick: 4, self.invalidate: 2, self.cascade: 2,
            self.claim: 3, self.enqueue: 2, self.check: 3, self.renew: 2, self.resend: 2, self.leave: 1,
            self.disconnect: 1, self.abandon: 0.5, self.release: 0.5, self.take_back: 0.5, self.status: 1,
        }  # fmt: skip

    def attempt(self, suits=lambda a: True):
        """One that is current and suits the move, or now and then any there ever was."""
        current = [a for a in self.model.attempts.values() if suits(a)]
        begun = [a for a in self.model.history if a.waiting]  # the others stand for sets
        options = begun[-6:] if self.random.random() < 0.2 else current
        return self.pick(*options) if options else None

    def held(self):
        """An attempt, and its token or that of a claim that lost."""
        a = self.attempt(lambda a: a.holder)
        return a, a and self.pick(*[a.token or "loser"] * 9, "loser")

    # Sending and comparing

    def send(self, name, *arguments):
        self.sent.append((self.model.now, name, arguments))
        self.apply(name, arguments)
        if self.random.random() < 0.3:
            before = self.expected(suspicion=False)
            self.apply(name, arguments)
            assert self.expected(suspicion=False) == before, "sent twice, it must change nothing more"

    def apply(self, name, arguments):
        self.model.told, self.scripts.told = [], []
        expected = getattr(self.model, name)(*arguments)
        self.log.append(f"{self.model.now - START}: {name}{arguments} -> {expected}")
        assert getattr(self.scripts, name)(*arguments) == expected
        assert sorted(self.scripts.told) == sorted(self.model.told)
        self.seen.add(expected[0] if isinstance(expected, tuple) else name)
        self.compare()

    def compare(self):
        found = self.scripts.snapshot(KEYS)
        self.model.limit_reach(self.scripts.reaches)
        assert found == self.expected()

    def expected(self, suspicion=True):
        """Suspicion comes of looking at a holder, which the second sending may be the first to do."""
        model, state = self.model, {}
        for key in KEYS:
            a, value, mark = model.attempts.get(key), model.values.get(key), model.marks.get(key)
            state[key] = (
                a and (a.id, a.holder, a.token, a.job, a.invalid, suspicion and a.suspect is not None),
                value and (value.source.id, value.source.fresh, value.goes),
                mark and mark[0],
            )
        jobs = sorted(a.job for a in model.attempts.values() if a.job and not a.holder)
        return state, jobs, {id: chunks for id, (chunks, _) in model.chunks.items()}

    # Moves

    def call(self, parent=None, id=None, key=None, stream=""):
        pick = self.pick
        key = key or pick(*KEYS, *(key for key in KEYS * 3 if not parent or key != parent.key))
        self.send(
            "join",
            key,
            id or next(self.ids),
            pick(*INBOXES),
            pick(*["get"] * 7, "refresh", "serve", "look"),
            pick(0, 20_000),  # stale
            pick(NEVER, NEVER, 30_000, 3000),  # timeout
            pick("", "", "q"),
            pick(0, 0, 0, 0, 0, 20_000, NEVER),  # mark
            pick(True, True, False),  # watched
            parent and (parent.key, parent.id),
            bool(parent) and parent.key != key and not parent.mark and pick(*[True] * 7, False),  # binds
            pick(*[True] * 7, False),  # waits
            stream,
        )

    def nested_call(self):
        parent = self.attempt(lambda a: a.holder)
        self.call(parent if parent and parent.holder else None)

    def take_back(self):
        """The report that undoes a join overtakes it."""
        id = next(self.ids)
        self.send("finish", self.pick(*KEYS), id, id, "p1", "void", 0, 0, 0, "")
        self.call(id=id)

    def check(self):
        if a := self.attempt():
            self.send("check", a.key, a.id)

    def status(self):
        self.send("status", self.pick(*KEYS))

    def leave(self):
        if (a := self.attempt(lambda a: a.waits)) and a.waits:
            self.send("leave", self.pick(*a.waits), a.key)

    def enqueue(self):
        if a := self.attempt(lambda a: not a.holder):
            job = f"resolvent-{self.model.now}-{next(self.ids)}"
            self.send("enqueue", job, a.key, a.id, self.pick(a.job, a.job, None))

    def claim(self):
        if a := self.attempt(lambda a: a.token != a.id):
            current = self.model.attempts.get(a.key) is a
            if a.job and current:  # a worker takes the job first
                self.scripts.client.lrem("rq:queue:q", 1, a.job)
            self.send("claim", self.pick(*INBOXES), next(self.ids), self.pick(True, False), a.key, a.id)

    def renew(self):
        a, token = self.held()
        if a:
            self.send("renew", a.key, a.id, token, self.pick(True, True, False))

    def finish(self):
        a, token = self.held()
        if a:
            kind = self.pick(*["value"] * 7, "error", "error", "interrupted", "void")
            flags = "m" if kind == "interrupted" else self.pick(*[""] * 9, "t")
            bound = min((used.fresh for used in a.used), default=NEVER)
            ttl, window = self.pick(0, 2000, 2000, 30_000, NEVER, NEVER), self.pick(0, 20_000)
            self.send(
                "finish", a.key, a.id, token, a.holder or "p1", kind, ttl, bound, window, flags, self.chunks_of(a)
            )

    def chunks_of(self, a):
        return None

    def abandon(self):
        a, token = self.held()
        if a:
            self.send("abandon", a.key, a.id, token)

    def release(self):
        if a := self.attempt():
            self.send("release", a.key, a.id, self.pick(True, False))

    def invalidate(self):
        if self.random.random() < 0.15:
            self.send("invalidate_all", self.pick(KEYS[:2], KEYS[2:]))
        else:
            self.send("invalidate", self.pick(*KEYS))

    def cascade(self):
        dropped = self.scripts.cascade()
        self.log.append(f"cascade -> {dropped}")
        self.model.cascade(dropped)
        self.compare()

    def resend(self):
        if recent := [sent for sent in self.sent[-10:] if self.model.now - sent[0] <= 5000]:
            self.apply(*self.pick(*recent)[1:])

    def disconnect(self):
        """A process's inbox goes, or comes back."""
        self.model.closed = self.scripts.closed = self.model.closed ^ {self.pick(*INBOXES)}
        self.log.append(f"closed: {self.model.closed}")

    def tick(self, duration=None):
        self.cascade()  # every live process works the list off within seconds
        duration = duration or self.pick(*[1000] * 5, 2000, 2000, 4000, 5000, 12_000, 61_000)
        self.model.tick(duration)
        self.scripts.tick(duration)
        self.compare()

    def wind_down(self):
        for key in KEYS:
            self.send("invalidate", key)
            self.cascade()
        self.tick(31 * 86_400_000)
        self.cascade()
        left = {key.decode().rpartition("}:")[2] for key in self.scripts.client.keys("resolvent:*")}
        assert left <= {"fence", "urgent:q"}, "nothing may outlive its use"


class FurtherFleet(Fleet):
    """One of its keys is a stream, and it also cancels, sets and tags."""

    def moves(self):
        return super().moves() | {
            self.read: 4, self.append: 8, self.resume: 6, self.cancel: 1.5, self.set: 1.5, self.tag: 4,
            self.invalidate_tag: 2,
        }  # fmt: skip

    def chunks_of(self, a):
        """Its last ones may not have arrived."""
        return a.yielded + self.pick(*[0] * 9, 1) if a.key == STREAM else None

    def read(self):
        parent = self.pick(None, self.attempt(lambda a: a.holder))
        self.call(parent if parent and parent.holder and parent.key != STREAM else None, key=STREAM, stream="+")

    def append(self):
        if (a := self.attempt(lambda a: a.holder and a.key == STREAM)) and a.key == STREAM:
            token, first = self.pick(*[a.token or "loser"] * 9, "loser"), a.yielded + self.pick(*[0] * 9, 1)
            chunks = [f"{token}.{first + number}".encode() for number in range(self.pick(1, 2))]
            self.send("append", a.key, a.id, token, a.holder or "p1", first, chunks)

    def resume(self):
        """With a cursor, or with a key alone."""
        sources = [a.id for a in self.model.history if a.key == STREAM and (a.yielded or a.fresh < NEVER)]
        stream, stale = self.pick(*sources[-2:] * 3, "+"), self.pick(0, 20_000)
        self.send("join", STREAM, "", self.pick(*INBOXES), "get", stale, NEVER, "", 0, True, None, False, True, stream)

    def cancel(self):
        if a := self.attempt():
            self.send("cancel", a.key, next(self.ids), self.pick("", a.id))

    def set(self):
        key, tags = self.pick(*KEYS), self.pick(None, None, [], TAGS[:1], TAGS)
        self.send("set", key, next(self.ids), self.pick(2000, NEVER), self.pick(0, 20_000), key == STREAM, tags)

    def tag(self):
        if (a := self.attempt(lambda a: a.holder)) and a.holder:
            self.send("tag", a.key, a.id, self.pick(*TAGS))

    def invalidate_tag(self):
        self.send("invalidate", self.pick(*TAGS))


@pytest.mark.timeout(0 if "RESOLVENT_MODEL_EXAMPLES" in os.environ else 300)
@pytest.mark.parametrize("fleet", [Fleet, FurtherFleet])
def test_the_scripts_agree_with_the_model(backend, fleet):
    examples = int(os.environ.get("RESOLVENT_MODEL_EXAMPLES", 100 if backend.server else 10))
    seen = search(backend.redis, fleet, examples)
    assert seen >= {"hit", "started", "joined", "ended", "finished"}  # the broken scripts below show its reach


def test_no_invalidation_is_missed_when_scripts_leave_nearly_all_edges_for_later(real):
    """Only the sweep keeps its budget. Time jumps past edges that it should have prolonged, so more may be dropped."""
    assert b"local budget = 400" in SOURCES["finish"]
    stingy = {name: source.replace(b"local budget = 400", b"local budget = -1") for name, source in SOURCES.items()}
    examples = int(os.environ.get("RESOLVENT_MODEL_EXAMPLES", 60))
    assert "finished" in search(
        real.redis, partial(Fleet, precise=False), examples, stingy | {"sweep": SOURCES["sweep"]}
    )


def test_a_parent_that_its_own_call_finds_lost_stays_gone(backend):
    """A sequence that only a long search finds."""
    fleet = Fleet(backend.redis, SOURCES)

    def join(key, id, parent=None):
        fleet.apply("join", (key, id, "p1", "get", 0, NEVER, "", 0, True, parent, True, True))

    join(KEYS[0], "outer")
    join(KEYS[1], "inner", parent=(KEYS[0], "outer"))
    fleet.tick(5000)
    fleet.apply("check", (KEYS[1], "inner"))
    fleet.tick(1000)
    join(KEYS[0], "late", parent=(KEYS[1], "inner"))
    assert KEYS[1] not in fleet.model.attempts
    fleet.wind_down()


@pytest.mark.parametrize("then", ["cycle", "invalidation"])
def test_an_attempt_is_gone_at_the_instant_of_its_expiry(backend, then):
    """Redis drops an edge whose expiry is set to the present, so the attempt could not be reached along it."""
    fleet = Fleet(backend.redis, SOURCES)

    def join(key, id, parent=None):
        fleet.apply("join", (key, id, "p1", "get", 0, NEVER, "", 0, True, parent, True, True))

    join(KEYS[0], "outer")
    fleet.tick(fleet.model.attempts[KEYS[0]].expires - START)
    join(KEYS[1], "inner", parent=(KEYS[0], "outer"))
    if then == "cycle":
        join(KEYS[0], "late", parent=(KEYS[1], "inner"))
    else:
        for key, id in (KEYS[1], "inner"), (KEYS[0], "outer"):
            fleet.apply("finish", (key, id, id, "p1", "value", NEVER, NEVER, 0, ""))
        fleet.apply("invalidate", (KEYS[1],))
        fleet.cascade()
    fleet.wind_down()


BREAKAGES = {
    "the fence": ("finish", " or a.token ~= token", ""),
    "the exclusive claim": ("claim", " and not a.holder then", " then"),
    "the invalidation check": ("finish", "known or a.invalid", "known"),
    "the cascade": ("sweep", "\n  detach(key)\n", "\n"),
    "the edges of a value": ("finish", "settle_edges(a, known and (stores or a.refresh), goes)", ""),
    "the mark": ("claim", "leave_mark(a.key, a.id, tonumber(a.mark))", ""),
    "the patience with a suspect": ("check", ">= a.patience", ">= 0"),
    "a join that is sent twice": ("join", "(not a or a.id == id)", "(not a)"),
    "the search for a cycle": ("join", "if path then", "if path and #path == 1 then"),
}


FURTHER_BREAKAGES = {
    "a splice with a stored stream": ("join", "(not resumed or resumed == origin)", "true"),
    "a splice with a running stream": ("join", " or a and a.id ~= resumed", ""),
    "a chunk that is sent twice": ("append", "length ~= first", "length < first"),
    "a cancel that is sent twice": ("cancel", "if answered then return answered end", ""),
    "the value of a cancelled attempt": ("cancel", "  set(a, 'invalid', '1')\n  announce", "  announce"),
    "the tags of a value that is set": ("set", "if is_tag(tag) then tags", "if false then tags"),
    "a tag that is named too late": ("invalidate", "note_forgotten(key)", ""),
}


@pytest.mark.parametrize("breakage", BREAKAGES | FURTHER_BREAKAGES)
def test_the_model_catches_a_broken_script(real, breakage):
    fleet = Fleet if breakage in BREAKAGES else FurtherFleet
    assert_caught(real.redis, fleet, *(BREAKAGES | FURTHER_BREAKAGES)[breakage])
