"""What the scripts must do, in plain Python. Each method is the transition of that name. Times are milliseconds.

The model keeps no edges. It remembers what each attempt read, and works out from that what a cascade must reach.
"""

from dataclasses import dataclass, field

NEVER = 9_999_999_999_999
LEASE, PATIENCE, LINGER = 4000, 1000, 10_000
UNENQUEUED, UNCLAIMED = 60_000, 7 * 86_400_000
TAGS = [f"#tag:{digit * 32}" for digit in "01"]


@dataclass(eq=False)
class Attempt:
    key: str
    id: str
    deadline: int
    expires: int
    mark: int
    waiting: set  # the inboxes to tell
    holder: str | None = None
    token: str | None = None
    job: str | None = None
    watched: bool = False
    alive: int = 0
    suspect: int | None = None
    invalid: bool = False
    refresh: bool = False
    abandoned: bool = False
    early: tuple | None = None  # the outcome that a cancel or a set has given it
    yielded: int = 0
    outdated: bool = False  # it has named a tag that had been invalidated since it began
    missed: set = field(default_factory=set)  # such tags
    fresh: int = NEVER  # of its value or error, once it has one
    waits: dict = field(default_factory=dict)  # token -> Attempt
    linked: bool = False  # it has made a call
    waited_by: set = field(default_factory=set)  # Attempts, whether or not they still wait
    read: set = field(default_factory=set)  # keys and tags
    used: set = field(default_factory=set)  # the Attempts whose values or errors it has or awaits


@dataclass
class Value:
    source: Attempt
    goes: int


class Model:
    def __init__(self, now):
        self.now = now
        self.closed = set()  # inboxes with no subscriber
        self.attempts, self.values, self.marks, self.outcomes = {}, {}, {}, {}
        self.chunks = {}  # attempt id -> its chunks, and until when they are kept
        self.latest = {}  # key -> the attempt that a cursor may lead to, and until when
        self.answers = {}  # to cancels and sets, by request
        self.precise = True  # whether a cascade may take only what once depended on an invalidated key
        self.history = []
        self.told = []  # (inbox, id, kind), by the last transition
        self.doomed, self.roots, self.swept = set(), set(), set()  # what the next cascade is about

    def after(self, duration):
        return min(self.now + duration, NEVER)

    def tick(self, duration):
        self.now += duration
        for a in [a for a in self.attempts.values() if self.now >= a.expires]:
            self._disuse(self.attempts.pop(a.key))
        self.values = {key: value for key, value in self.values.items() if self.now <= value.goes}
        self.marks, self.outcomes, self.chunks, self.latest = (
            {name: entry for name, entry in table.items() if self.now <= entry[1]}
            for table in (self.marks, self.outcomes, self.chunks, self.latest)
        )

    # Verdicts

    def _find(self, key, id, token=None):
        a = self.attempts.get(key)
        return a if a and a.id == id and token in (None, a.token) else None

    def _silent(self, a):
        return self.now > a.alive or (a.watched and a.holder in self.closed)

    def _current(self, key):
        a = self.attempts.get(key)
        if a and not a.holder:
            if self.now >= a.deadline:
                self._end(a, "timeout")
        elif a and not self._silent(a):
            a.suspect = None
        elif a and a.suspect is None:
            a.suspect = self.now
        elif a and self.now - a.suspect >= PATIENCE:
            self._lose(a)
        return self.attempts.get(key)

    def _lose(self, a):
        a.waiting |= {a.holder} - {None}
        self._end(a, "interrupted" if a.abandoned else "lost")

    def _end(self, a, kind, *, stored=False, cancelled=False, reporter=None):
        del self.attempts[a.key]
        if a.early:
            _, kind, stored, _, cancelled = a.early
        if a.yielded:
            self._keep_chunks(a, self.after(LINGER))
            if a.linked and kind in ("lost", "interrupted"):  # those that have read some may be invalidated
                self.roots.add(a.key)
        if kind not in ("value", "error") or a.invalid:
            self._disuse(a)
        outcome = (a.id, kind, stored, a.invalid, cancelled)
        self.outcomes[a.id] = outcome, self.after(LINGER)
        self.told += [(inbox, a.id, kind) for inbox in a.waiting - {reporter}]
        return outcome

    def _overrule(self, a, kind):
        """A resolver that is running keeps its key. A cancel is the last word."""
        self._disuse(a)
        if not a.holder:
            self._end(a, kind, stored=kind == "value", cancelled=kind != "value")
            return
        if kind != "value" or not a.early:
            a.early = a.id, kind, kind == "value", a.invalid, kind != "value"
        a.invalid = True
        self.told += [(inbox, a.id, kind) for inbox in a.waiting | {a.holder}]

    def _keep_chunks(self, a, until):
        if a.id in self.chunks:
            self.chunks[a.id] = self.chunks[a.id][0], until
        if self.latest.get(a.key, [None])[0] == a.id:
            self.latest[a.key] = a.id, until

    def _disuse(self, a):
        """Its waiters get nothing from it that rests on what it read."""
        for user in self.history:
            user.used.discard(a)

    def _ended(self, key, id):
        if id in self.outcomes:
            return "ended", self.outcomes[id][0]
        return "gone", key in self.values and self.now < self.values[key].source.fresh

    def _view(self, verdict, a, old=None):
        state = a.invalid, a.suspect is not None, not a.holder, a.yielded, a.early
        return verdict, a.id, a.deadline, *state, old and old.source.id

    def _standing(self, a):
        return ("ended", a.early) if a.early else ("held",)

    def _hold(self, a, inbox, token, watched):
        a.holder, a.token = inbox, token
        self._sustain(a, watched)
        if a.mark:
            self.marks[a.key] = a.id, self.after(a.mark)

    def _sustain(self, a, watched):
        a.watched, a.suspect = watched, None
        a.alive, a.expires = self.after(LEASE), self.after(LEASE + PATIENCE + LINGER)

    # Waiters

    def join(self, key, id, inbox, mode, stale, timeout, queue, mark, watched, parent, binds, waits, stream=""):
        """With no id it starts nothing. `stream` is "+" for a reader, or the attempt that its cursor names."""
        cursor = stream.strip("+")
        parent = parent and self._find(*parent)
        value = self.values.get(key) if mode != "refresh" else None
        if value and (self.now >= value.source.fresh + stale or cursor not in ("", value.source.id)):
            value = None
        if value and self.now < value.source.fresh and key in self.attempts and self.attempts[key].id == id:
            value = None  # sent twice, it tells of the attempt that it has started
        if value and (self.now < value.source.fresh or mode in ("look", "serve") or not id):
            self._link(parent, binds, value.source)
            return "hit", value.source.id
        if mode == "look":
            return ("miss",)

        a = self._current(key)
        if cursor and (answer := self._resume(key, a, cursor)):
            return answer
        if not (a or id or key in self.marks):
            return ("miss",)
        verdict = "joined" if a and a.id != id else "started"
        if not a and id not in self.outcomes and key not in self.marks:
            a = self.attempts[key] = Attempt(
                key, id, self.after(timeout), self.after(min(timeout + LINGER, UNENQUEUED)), mark, {inbox}
            )
            self.history.append(a)
            if not queue:
                self._hold(a, inbox, id, watched)
        if value:  # stale: it is served while one attempt refreshes it
            self._link(parent, binds, value.source)
            is_needed = a and (verdict == "started" or not a.holder)
            return self._view(verdict, a, value) if is_needed else ("hit", value.source.id)
        if not a:
            return self._ended(key, id) if id in self.outcomes else ("marked", self.marks[key][0])

        if parent and waits and verdict == "joined" and self.now < a.deadline and (path := self._path(a, parent)):
            return ("undecided",) if any(b.suspect for b in path) else ("cycle", [b.key for b in path])
        a.waiting.add(inbox)
        a.refresh |= mode == "refresh"
        if parent and waits:
            parent.waits[id] = a
            a.waited_by.add(parent)
        self._link(parent, binds, a)
        return self._view(verdict, a)

    def _resume(self, key, a, cursor):
        """A cursor leads to its own attempt or to nothing. None if that is to be joined."""
        if self.latest.get(key, [None])[0] != cursor or (a and a.id != cursor):
            return ("miss",)
        if a and not a.invalid:
            return None
        outcome = (a and a.early) or self.outcomes.get(cursor, [None])[0]
        if outcome:
            _, _, stored, invalid, cancelled = outcome
            if cancelled or not (stored or invalid):
                return "ended", outcome
        return ("miss",)

    def _link(self, parent, binds, source):
        if parent:
            parent.linked = True
        if parent and binds and parent.key != source.key and self.attempts.get(parent.key) is parent:
            parent.read.add(source.key)
            if not source.invalid:  # a caller waits an invalidated attempt out
                parent.used.add(source)

    def _path(self, first, last):
        """The shortest way along waits. It brings verdicts, and forgets the waits that it finds are over."""
        waiters = {last}
        while more := {b for a in waiters for b in a.waited_by if self.attempts.get(b.key) is b} - waiters:
            waiters |= more
        if first is not last and not (first.linked and first in waiters):
            return None
        paths, seen = [[first]], {first}
        for path in paths:
            if path[-1] is last:
                return path
            for token, a in list(path[-1].waits.items()):
                if a not in seen:
                    seen.add(a)
                    if self._current(a.key) is a and self.now < a.deadline:
                        paths.append([*path, a])
                    else:
                        del path[-1].waits[token]
        return None

    def check(self, key, id):
        a = self._current(key)
        return self._view("joined", a) if a and a.id == id else self._ended(key, id)

    def leave(self, token, key):
        if a := self.attempts.get(key):
            a.waits.pop(token, None)
        return 1

    def enqueue(self, job, key, id, had):
        a = self._current(key)
        if not a or a.id != id or a.holder or a.job != had:
            return 0
        a.job, a.expires = job, min(a.deadline + LINGER, self.after(UNCLAIMED))
        return 1

    def status(self, key):
        a, value = self._current(key), self.values.get(key)
        if value and self.now < value.source.fresh:
            return "resolved"
        return "absent" if not a else "queued" if not a.holder else "running" if self.now < a.deadline else "overrun"

    # Holders

    def claim(self, inbox, token, watched, key, id):
        a = self._current(key)
        if not a or a.id != id or (a.holder and a.token != token):
            return []
        if not a.holder:
            self._hold(a, inbox, token, watched)
        return [id]

    def renew(self, key, id, token, watched):
        if not (a := self._find(key, id, token)):
            return self._ended(key, id)
        if not a.abandoned:
            self._sustain(a, watched)
            self._keep_chunks(a, a.expires)
        return self._standing(a)

    def append(self, key, id, token, inbox, first, chunks):
        if not (a := self._find(key, id, token)):
            return self._ended(key, id)
        if not a.early and (a.outdated or first > a.yielded):
            return ("gap",)
        if not a.early and first == a.yielded:
            a.yielded += len(chunks)
            self.chunks[id] = self.chunks.get(id, [[]])[0] + chunks, a.expires
            if not (first or a.invalid):
                self.latest[key] = id, a.expires
            self.told += [(other, id, f"{first} {chunks}") for other in a.waiting - {inbox}]
        return self._standing(a)

    def tag(self, key, id, tag):
        if (a := self._find(key, id)) and not a.early and tag not in a.read:
            a.linked = True
            a.read.add(tag)
            if tag in a.missed:
                a.invalid = a.outdated = True
                self.latest.pop(key, None)
                self.doomed.add(a)
                self.roots.add(key)

    def finish(self, key, id, token, inbox, kind, ttl, bound, window, flags, chunks=None):
        if not (a := self._find(key, id, token)):
            if kind == "void":
                self.outcomes.setdefault(id, ((id, kind, False, False, False), self.after(LINGER)))
            return self._ended(key, id)
        if "m" not in flags and not a.early:
            self.marks.pop(key, None)
        if kind == "value" and chunks not in (None, a.yielded):  # a reader would take them for the whole stream
            self.chunks.pop(id, None)
        stored = False
        if kind == "value" and not a.invalid:
            if a.refresh and (old := self.values.pop(key, None)):
                self.doomed |= {user for user in self.history if old.source in user.used}
                self.roots.add(key)
            a.fresh = min(self.after(ttl), bound)
            if stored := a.fresh > self.now and "t" not in flags:
                self.values[key] = Value(a, min(a.fresh + window, NEVER))
        elif kind == "error" and not a.invalid:
            a.fresh = bound
        late = self.now >= a.deadline and kind != "void"
        return "finished", self._end(a, "timeout" if late else kind, stored=stored, reporter=inbox)

    def abandon(self, key, id, token):
        if (a := self._find(key, id, token)) and not a.abandoned:
            a.abandoned, a.alive, a.suspect = True, 0, self.now
            self.told += [(inbox, id, "interrupted") for inbox in a.waiting]
        return int(bool(a))

    def release(self, key, id, force):
        if not (a := self._find(key, id)):
            return "absent"
        if a.holder and not force and not self._silent(a):
            return "alive"
        self._lose(a)
        return "released"

    # Anybody

    def cancel(self, key, request, id):
        if request not in self.answers:
            a = self._current(key)
            self.answers[request] = int(bool(a) and id in ("", a.id))
            if self.answers[request]:
                self._overrule(a, "interrupted")
        return self.answers[request]

    def set(self, key, request, ttl, window, stream, tags):
        """Its value comes from an attempt that stands for the request. With `tags` None it keeps the key's."""
        if request in self.answers:
            return
        self.answers[request] = None
        a, old = self._current(key), self.values.get(key)
        source = Attempt(key, request, NEVER, 0, 0, set(), fresh=self.after(ttl), read={*(tags or ())})
        if tags is None:
            for earlier in (a, old and self.now < old.goes and old.source):
                source.read |= earlier.read & {*TAGS} if earlier else set()
            self.history.append(Attempt(key, request, NEVER, 0, 0, set(), read={*TAGS}))  # any may reach it
        if a:
            self._overrule(a, "value")
        self.invalidate(key)
        self.history.append(source)
        self.values[key] = Value(source, min(source.fresh + window, NEVER))

    # Invalidation

    def invalidate(self, key):
        """Or a tag."""
        for a in self.attempts.values():
            a.missed.add(key)
        self._drop(key)
        self._doom_readers({key})

    def invalidate_all(self, keys):
        self.swept |= set(keys)
        self.doomed |= {a for a in self._live() if a.key in keys}
        self._doom_readers(set(keys))

    def _doom_readers(self, keys):
        self.roots |= keys
        self.doomed |= {a for a in self.history if a.read & keys}

    def _drop(self, key):
        self.values.pop(key, None)
        self.marks.pop(key, None)
        self.latest.pop(key, None)
        if a := self.attempts.get(key):
            a.invalid = True

    def limit_reach(self, reaches):
        """The scripts say when an attempt's edges stop reaching it. From then on any invalidation may take it."""
        for key, (reach, invalid) in reaches.items():
            a = self.attempts.get(key)
            assert a, "the scripts have an attempt that the model lacks"
            assert a.read or not self.precise, "an attempt that has read nothing needs no edges"
            a.invalid |= invalid and self.now >= reach

    def _live(self):
        """The attempts whose values a new call could still get."""
        running = {a for a in self.attempts.values() if not a.invalid}
        return running | {value.source for value in self.values.values() if self.now < value.goes}

    def cascade(self, dropped):
        """Edges link keys, so a cascade may take a later value of a key that once depended. It may miss none."""
        related, dropped = set(self.swept), dropped - {"#batch:readers"}  # which only keeps a stand-in's edges
        while more := {a.key for a in self.history if a.read & (self.roots | related)} - related:
            related |= more
        stand_ins = {f"#batch:{a.id:c>32}": a for a in self.history if a.read}  # for the cursors of unstored streams
        related |= {name for name, a in stand_ins.items() if a.key in related}
        assert dropped <= related or not self.precise, (
            "the cascade reached a key that never depended on what was invalidated"
        )
        while more := {a for a in self.history if a.used & self.doomed} - self.doomed:
            self.doomed |= more
        for key in dropped:
            if not (a := stand_ins.get(key)):
                self._drop(key)
            elif self.latest.get(a.key, [None])[0] == a.id:
                del self.latest[a.key]
        ended = [a for a in self.doomed if a.key not in self.attempts and a.key not in self.values]
        assert not [a.id for a in ended if self._resume(a.key, None, a.id) != ("miss",)], "their cursors still hold"
        assert not [a.id for a in self.doomed & self._live()], "these were built on what was invalidated"
        self.doomed, self.roots, self.swept = set(), set(), set()
