"""A typed builder for each script. The script's own header says what its arguments and replies mean."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from time import time
from typing import Literal, NamedTuple, TypeAlias

from resolvent._protocol.figures import HISTORY, MOST_RESOLVERS, OTHERS, PERIODS, Entry
from resolvent._protocol.layout import RQ, Layout
from resolvent._protocol.outcomes import Kind, Taint
from resolvent._protocol.replies import Job, Jobless
from resolvent._protocol.scripts import SHAS, cluster_shas
from resolvent._protocol.tickets import Ticket, new_job_id, rq_time

Command: TypeAlias = tuple[bytes | str, ...]  # no numbers: hiredis crashes if a signal handler raises as it packs one
JoinMode = Literal["get", "serve", "refresh", "look"]
AttemptName: TypeAlias = tuple[str, str]  # a key and an attempt's id


Crash = Literal["", "shared", "apart"]

PAGE = 400  # attempts in one script, which bounds its time and its number of arguments
KEYS_AT_ONCE = 3998  # in an MGET; some hosted servers take no more than 3,999 arguments
_NO_OFFER = ("",) * 5


class Terms(NamedTuple):
    """How scripts are to judge a holder. Durations are milliseconds."""

    watched_on: str | None  # the server on which its inbox is its sign of life; "" for any, None for none
    lease: int
    patience: int  # for how long it may be suspect
    supervised: bool = False  # a supervisor will want to know what it holds


@lru_cache(maxsize=16)
def _words(terms: Terms) -> tuple[bytes, ...]:
    watched, server = ("0", "") if terms.watched_on is None else ("1", terms.watched_on)
    return tuple(str(word).encode() for word in (watched, server, int(terms.supervised), terms.lease, terms.patience))


@lru_cache(maxsize=256)
def _numbers(*numbers: int) -> tuple[bytes, ...]:
    """A resolver sends the same ones again and again."""
    return tuple(b"%d" % number for number in numbers)


class Nesting(NamedTuple):
    """Of a call that a resolver makes."""

    parent: AttemptName
    token: str  # names the wait; "" for a call that will not wait
    binds: bool


class Wanting(NamedTuple):
    """Of a waiter whose resolver is cancelled when abandoned. Durations are milliseconds."""

    token: str
    stays: int  # for how long to count it as waiting; 0 as it leaves
    grace: int = 0


class Predecessor(NamedTuple):
    """The permit of a local run that has ended, and the verdict on that run."""

    permit_id: str
    verdict: str


class Demand(NamedTuple):
    """What a run needs of its limits."""

    needs: str  # JSON, as in helpers/allowances.lua
    lane: str
    grouped: bool


class Commands:
    """Those of one namespace."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._values = layout["VALUE"]
        shas = cluster_shas() if layout.clustered else SHAS
        self._heads = {name: (b"EVALSHA", sha, b"1", layout.prefix.encode()) for name, sha in shas.items()}

    def _script(self, name: str, *arguments: bytes | str) -> Command:
        return self._heads[name] + arguments

    # Waiters

    def get(self, key: str) -> Command:
        return (b"GET", self._values + key)

    def mget(self, keys: Iterable[str]) -> Command:
        values = self._values
        return (b"MGET", *[values + key for key in keys])

    def join(
        self,
        key: str,
        attempt_id: str,
        *,
        inbox: str,
        mode: JoinMode,
        stale: int,
        timeout: int,
        queue: str,
        call: bytes,
        mark: int,
        depth: int,
        terms: Terms,
        shape: bytes = b"",
        offers_job: bool = False,
        discard: bytes = b"",
        retries: int | str | None = None,
        refusal: bytes = b"",
        label: str = "",
        wanting: Wanting | None = None,
        stream: str = "",
        nesting: Nesting | None = None,
    ) -> Command:
        call_words = (key, attempt_id, inbox, mode, queue, call, shape)
        common = attempt_id and not (discard or retries is not None or refusal or label or wanting or stream or nesting)
        command = self._heads["join"] + call_words + _numbers(stale, timeout, mark, depth)
        command += (self._offer(key, attempt_id) if offers_job and common else _NO_OFFER) if queue else _words(terms)
        if common:
            return command
        nested = (*nesting.parent, nesting.token, _flag(nesting.binds)) if nesting else ()
        waiter = " ".join(map(str, wanting or ()))
        return (*command, discard, "" if retries is None else str(retries), refusal, label, waiter, stream, *nested)

    def _offer(self, key: str, attempt_id: str) -> Command:
        return Ticket(self.layout.namespace, [(key, attempt_id)]).data(), rq_time(time()), "", "", ""

    def front(self, queue: str) -> Command:
        return (b"LINDEX", self.layout["RQ_QUEUE"] + queue, "0")

    def check(self, key: str, attempt_id: str, wanting: Wanting | None = None) -> Command:
        return self._script("check", key, attempt_id, *((wanting.token, str(wanting.stays)) if wanting else ()))

    def chunks(self, attempt_id: str, first: int, count: int) -> Command:
        return (b"LRANGE", self.layout["CHUNKS"] + attempt_id, str(first), str(first + count - 1))

    def has_chunks(self, attempt_id: str) -> Command:
        return (b"EXISTS", self.layout["CHUNKS"] + attempt_id)

    def leave(self, token: str, parent_key: str) -> Command:
        return self._script("leave", token, parent_key)

    def enqueue(self, job_id: str, now: int, attempts: Sequence[Jobless], *, refused: bool = False) -> list[Command]:
        """One job for these attempts. `now` is Redis's time."""
        job = self._job(job_id, now / 1000, [attempt[:2] for attempt in attempts], for_upgraded=refused)
        *pages, last = _pages(attempts)
        return [
            *(self._script("enqueue", job_id, "", "", "", *page) for page in pages),
            self._script("enqueue", *job, *last),
        ]

    def _job(self, job_id: str, made: float, attempts: list[AttemptName], *, for_upgraded: bool) -> Command:
        description = attempts[0][0] + (f" and {len(attempts) - 1} more" if len(attempts) > 1 else "")
        data = Ticket(self.layout.namespace, attempts).data(for_upgraded=for_upgraded)
        return job_id, data, description, rq_time(made)

    # Holders

    def locate(self, inbox: str) -> Command:
        return self._script("locate", inbox)

    def take(
        self, lists: Iterable[str], *, room: int, worker: str, shown: int, borrowing: bool, popped: Sequence[bytes]
    ) -> Command:
        return self._script("take", str(room), worker, str(shown), _flag(borrowing), *(popped or ("", "")), *lists)

    def put_back(self, job: Job, *, passed_for: int, kept_for: int) -> Command:
        queue = job.prefix + RQ["RQ_QUEUE"] + job.queue
        return self._script("put_back", job.name, job.id, queue, str(passed_for), str(kept_for))

    def claim(
        self, inbox: str, terms: Terms, jobs: Mapping[str, Sequence[AttemptName]], *, diverts: bool = False
    ) -> list[Command]:
        """Each job goes by a token of its own."""
        rows = [(*attempt, token) for token, attempts in jobs.items() for attempt in attempts]
        return [self._script("claim", inbox, *_words(terms), _flag(diverts), *page) for page in _pages(rows)]

    def decline(
        self, token: str, worker: str, job_id: str, attempts: Sequence[AttemptName], *, decided: bool
    ) -> list[Command]:
        """Only the last page puts the job back."""
        *pages, last = _pages(attempts)
        return [
            self._script("decline", token, worker, job_id if page is last else "", _flag(decided), *page)
            for page in (*pages, last)
        ]

    def group(
        self, group: AttemptName, inbox: str, terms: Terms, items: Sequence[AttemptName], *, binds: bool
    ) -> list[Command]:
        return [self._script("group", *group, inbox, *_words(terms), _flag(binds), *page) for page in _pages(items)]

    def renew(self, key: str, attempt_id: str, token: str, terms: Terms) -> Command:
        return self._script("renew", key, attempt_id, token, *_words(terms))

    def finish(
        self,
        key: str,
        attempt_id: str,
        token: str,
        *,
        inbox: str,
        kind: Kind,
        payload: bytes = b"",
        ttl: int = 0,
        bound: int = 0,
        window: int = 0,
        tainted: Taint = 0,
        keeps_mark: bool = False,
        began: bool = True,
        chunks: int | None = None,
        verdict: str | None = None,
        edges: int = 0,
    ) -> Command:
        fate = _numbers(ttl, bound, window, tainted, keeps_mark if began or keeps_mark else -1)
        command = self._heads["finish"] + (key, attempt_id, token, inbox, kind, payload) + fate
        if chunks is None and verdict is None and not edges:
            return command
        return (*command, "" if chunks is None else str(chunks), verdict or "", str(edges))

    def append(self, key: str, attempt_id: str, token: str, inbox: str, first: int, chunks: Sequence[bytes]) -> Command:
        return self._script("append", key, attempt_id, token, inbox, str(first), *chunks)

    def progress(self, key: str, attempt_id: str, token: str, progress: str) -> Command:
        return self._script("progress", key, attempt_id, token, progress)

    def tag(self, running_for: int, tagged: Sequence[tuple[str, str, str]]) -> list[Command]:
        """Each is a key, its attempt's id and a tag's key."""
        return [self._script("tag", str(running_for), *page) for page in _pages(tagged, PAGE // 4)]

    def abandon(self, key: str, attempt_id: str, token: str) -> Command:
        return self._script("abandon", key, attempt_id, token)

    # Limits

    def acquire(
        self,
        permit_id: str,
        token: str,
        demand: Demand,
        attempts: list[AttemptName],
        *,
        mark: int,
        terms: Terms,
        parked_lease: int,
        predecessor: Predecessor | None,
        claimed_at: int | None,
    ) -> Command:
        """`claimed_at` is Redis's time, for a worker's attempts. Their parked job is for no worker of release 0.1.0."""
        job: Command = ("",) * 4
        if claimed_at is not None:
            job = self._job(new_job_id(claimed_at, permit_id), claimed_at / 1000, attempts, for_upgraded=True)
        wish = (permit_id, token, demand.needs, demand.lane, _flag(demand.grouped), str(mark), str(parked_lease))
        names = [word for each in attempts for word in each]
        return self._script("acquire", *wish, *(predecessor or ("", "")), *_words(terms), *job, *names)

    def lend(self, permit_id: str, step: int, *, lends: bool) -> Command:
        return self._script("lend", permit_id, str(step), _flag(lends))

    def spend(self, permit_id: str, limit: str, cost: float) -> Command:
        return self._script("spend", permit_id, limit, repr(cost))

    def pause(self, limit: str, request_id: str, duration: int | None) -> Command:
        """With no duration, it resumes."""
        return self._script("pause", limit, request_id, "" if duration is None else str(duration))

    def watch(self, inbox: str, pause: int) -> Command:
        return self._script("watch", inbox, str(pause))

    def limits(self, *names: str) -> Command:
        return self._script("limits", *names)

    # Anybody

    def cancel(self, key: str, request_id: str, attempt_id: str = "") -> Command:
        return self._script("cancel", key, request_id, attempt_id)

    def set(
        self,
        key: str,
        request_id: str,
        payload: bytes,
        *,
        ttl: int,
        window: int,
        stream: bool,
        tags: Sequence[str] | None,
    ) -> Command:
        """With `tags` None, the key keeps those that it has."""
        fate = (str(ttl), str(window), _flag(stream), _flag(tags is None))
        return self._script("set", key, request_id, payload, *fate, *(tags or ()))

    def release(self, key: str, attempt_id: str, *, force: bool, crash: Crash = "") -> Command:
        return self._script("release", key, attempt_id, _flag(force), crash)

    def invalidate(self, key: str) -> Command:
        return self._script("invalidate", key)

    def invalidate_all(self, scan_id: str, resolver: str) -> Command:
        return self._script("invalidate_all", scan_id, *self.layout.scans(resolver))

    def cascade(self, scan_id: str = "") -> Command:
        return self._script("cascade", scan_id)

    def look(self, keys: Sequence[str], what: str, most: int) -> Command:
        return self._script("look", what, str(most), *keys)

    def tally(self, report_id: str, entries: Iterable[Entry], overruns: Iterable[str]) -> Command:
        periods = " ".join(f"{step}x{buckets}" for step, buckets in PERIODS.values())
        bounds, words = (str(MOST_RESOLVERS), OTHERS, str(HISTORY)), [word for each in entries for word in each.words()]
        return self._script("tally", report_id, periods, *bounds, "\n".join(overruns), *words)

    def sweep(self) -> Command:
        return self._script("sweep")

    def status(self, key: str, *, edges: bool) -> Command:
        return self._script("status", key, _flag(edges))


def _flag(value: bool) -> str:
    return "1" if value else "0"


def _pages(rows: Sequence[Sequence[str]], size: int = PAGE) -> list[list[str]]:
    return [[cell for row in rows[start : start + size] for cell in row] for start in range(0, len(rows), size)]
