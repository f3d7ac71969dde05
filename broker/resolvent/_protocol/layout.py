"""The name of every key and channel in Redis, for Python and for the scripts. Releases share these, so none may change.

K is a resolver's name, a colon, and a hash of its version and arguments.
"""

import os
import re
from collections.abc import Iterable

DIGEST = 32  # characters of a key after its resolver's name and a colon

# After the namespace's prefix. A script knows each, prefix included, by its name here.
OWN = {
    "VALUE": "v:",  # K: the record
    "ATTEMPT": "a:",  # K: the current attempt
    "MARK": "m:",  # K: a once=True attempt's outcome is not known
    "OUTCOME": "o:",  # attempt id: for waiters that missed the message
    "FAILURE": "f:",  # K: the outcome of its last attempt, if that failed
    "ORDER": "s:",  # K: what a submit has asked for
    "DUE": "due",  # every K with an order, scored by when to look at it
    "STRIKES": "k:",  # K: in how many crashes of a worker process it was running
    "WANTED": "e:",  # attempt id: its waiters, scored by until when each counts as waiting
    "CHUNKS": "c:",  # attempt id: what its generator has yielded
    "LATEST": "z:",  # K: the attempt whose chunks a cursor may still lead to, or the K that stands in for it
    "ORIGIN": "y:",  # K: when its stream was stored, and by which attempt
    "FORGOTTEN": "g:",  # a tag's K, or '' for any: the fence at which it was last invalidated
    "ALLOWANCE": "l:",  # a limit's name, or that and a key: its counts
    "LIMITS": "limits",  # every limit's name, scored by when it is forgotten
    "PERMIT": "q:",  # permit id: a run's share of its limits, or its wish for one
    "LANE": "lane:",  # parked permits that need the same allowances, in order of arrival
    "LINE": "line:",  # an allowance: the lanes that wait for it, in order of their turns
    "PARKED": "parked:",  # an allowance: the parked permits that need it, scored by their deadlines
    "PAUSED": "paused:",  # a limit: its allowances whose lines wait out a pause, scored by its end
    "AWAY": "away:",  # a process or a queue that has let an invitation pass
    "AGENDA": "agenda",  # permits and allowances, scored by when to look at them
    "KEEPER": "keeper",  # the process that keeps the agenda's times, and when it will next look
    "HELD": "held:",  # a supervised process: the keys that it holds
    "WAITS": "w:",  # K: whom its attempt is waiting for, as token -> "ID KEY"
    "READS": "p:",  # K: what its attempt has read so far
    "USES": "d:",  # K: what its value was computed from; the field '' says how long these edges last
    "USERS": "u:",  # K: "aK2" for K2's attempt and "vK2" for K2's value, scored by when that goes
    "RELINKS": "t:",  # K: those of its edges that are still to be written or removed
    "RELINKING": "relinking",  # every K that has some
    "FRAIL": "frail",  # keys, scored by when their edges stop being whole
    "DETACHED": "x:",  # number: a set of users that waits on the cascade's list
    "CASCADE": "cascade",  # the work list of invalidations under way
    "SCANS": "scans",  # those of invalidate_all that are under way
    "REACH": "reach",  # attempts, scored by when the edges above what they read may be gone
    "ATTEMPTS": "attempts",  # every K with an attempt, scored by when that expires
    "FENCE": "fence",  # the counter behind .fence
    "URGENT": "urgent:",  # queue: the jobs that other attempts are waiting for
    "APART": "apart:",  # queue: the jobs of keys that are to run in a process of their own
    "WAKE": "wake:",  # a worker's thread: ends its BLPOP
    "STATS": "stats:",  # seconds in a bucket, a colon and its number: the counts of each resolver
    "STATS_FAILURES": "stats:failures",  # the history, scored by time
    "STATS_OVERRUNS": "stats:overruns",  # keys, scored by when their holders last saw them overrun
    "STATS_SEEN": "stats:seen",  # ids of what must be counted only once, scored by time
    "HEALTH": "health",  # written to see that the server takes writes
    "INBOX": "inbox:",  # a process: its channel
    "EVICTIONS": "evictions",  # the channel for local=True
}

# After RQ's prefix, which a script knows as RQ.
RQ = {
    "RQ_JOB": "job:",  # job id
    "RQ_QUEUE": "queue:",  # queue
    "RQ_QUEUES": "queues",
    "RQ_STARTED": "wip:",  # queue
    "RQ_FAILED": "failed:",  # queue
    "RQ_WORKER": "worker:",  # worker's name
    "RQ_WORKERS": "workers",
    "RQ_WORKERS_OF": "workers:",  # queue
    "RQ_SUSPENDED": "suspended",
    "RQ_COMMANDS": "pubsub:",  # worker's name: its channel
}
RQ_DEFAULT = "rq:"  # on a cluster it follows the namespace's prefix, so that RQ's keys are in the same slot
BATCH = "#batch:"  # starts the K that holds a batch's edges
TAG = "#tag:"  # starts the K that tagged keys use
ANYTHING = "*"  # the K that is used by whatever its own edges no longer reach


def _rq_prefix() -> str:
    """As RQ reads it: once, on import."""
    prefix = os.environ.get("RQ_KEY_PREFIX", RQ_DEFAULT[:-1])
    if not re.fullmatch(r"[A-Za-z0-9_.:/{}-]+", prefix):
        raise ValueError(f"RQ_KEY_PREFIX may hold only letters, digits and _ . : / - {{ }}, not {prefix!r}")
    return f"{prefix}:"


RQ_PREFIX = _rq_prefix()


class Layout:
    """`layout["ATTEMPT"] + key` is what a script writes as `ATTEMPT .. key`."""

    def __init__(self, namespace: str, *, clustered: bool = False) -> None:
        self.namespace = namespace
        self.clustered = clustered
        self.prefix = f"resolvent:{{{namespace}}}:"
        self.rq_prefix = self.prefix + RQ_DEFAULT if clustered else RQ_PREFIX
        self._names = {name: self.prefix + rest for name, rest in OWN.items()}
        self._names |= {name: self.rq_prefix + rest for name, rest in RQ.items()}

    def __getitem__(self, name: str) -> str:
        return self._names[name]

    def registries(self, queues: Iterable[str]) -> list[str]:
        """The sets that list a worker of these queues."""
        return [self["RQ_WORKERS"], *(self["RQ_WORKERS_OF"] + queue for queue in queues)]

    def scans(self, resolver: str) -> list[str]:
        """Patterns for a resolver's keys. Attempts first: one that ends meanwhile leaves a value for the second."""
        others = "".join(OWN[name][0] for name in ("VALUE", "MARK", "USERS"))
        keys = f"{_glob(resolver)}:{'?' * DIGEST}"
        return [_glob(self.prefix) + kinds + keys for kinds in (OWN["ATTEMPT"], f"[{others}]:")]

    def containing(self, part: str) -> str:
        """A pattern for the values, attempts and failures of the keys that hold this text."""
        kinds = "".join(OWN[name][0] for name in ("VALUE", "ATTEMPT", "FAILURE"))
        return f"{_glob(self.prefix)}[{kinds}]:*{_glob(part)}*"


def _glob(text: str) -> str:
    return re.sub(r"[\\*?\[\]]", r"\\\g<0>", text)


def resolver_of(key: str) -> str:
    return key[: -DIGEST - 1]


def is_key(text: str) -> bool:
    return bool(re.fullmatch(rf".+:[0-9a-f]{{{DIGEST}}}", text, re.DOTALL))
