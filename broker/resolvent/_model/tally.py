"""What has happened in this process since it last added to the fleet's figures.

Nothing here takes a lock: the interpreter switches threads neither inside `counts[name] += 1` nor inside `pop`.

Everything expires within a day, and its size does not depend on the number of keys. A bucket of time names 200
resolvers and counts the rest as `(others)`. The history keeps 200 failures, and takes five errors of a resolver from
each report. Each item of a batch counts as a call, and so does a refresh. Release 0.1.0 counts nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from resolvent._base.naming import full_name, public_name
from resolvent._base.signals import NotAFailure
from resolvent._base.threads import now
from resolvent._model.request import Request
from resolvent._model.tracebacks import logged_form
from resolvent._protocol.figures import HISTORY, MOST_RESOLVERS, OTHERS, Entry, Incident
from resolvent._protocol.layout import resolver_of

_COUNTED = {"hit": "hits", "joined": "joins", "timed_out": "timeouts"}
_EXAMPLES = 5  # incidents of one resolver and kind in a report, so that a storm leaves room for the others
_TRACEBACK = 4000  # characters, from its end


class Tally:
    def __init__(self, *, on: bool = True) -> None:
        self.on = on  # if not, what is counted is thrown away, which is cheaper than asking at each hit
        self.hits: defaultdict[str, int] = defaultdict(int)  # by resolver; apart, so that a hit builds no tuple
        self.counts: defaultdict[tuple[str, str], int] = defaultdict(int)  # by resolver and name in figures.COUNTS
        self._incidents: dict[str, tuple[Incident, float]] = {}  # by attempt, with the time
        self._losses: dict[str, tuple[str, float]] = {}  # by attempt: the key and the time

    def note(self, kind: str, key: str, attempt_id: str | None) -> None:
        """An event that is not a run's own."""
        if name := _COUNTED.get(kind):
            resolver = resolver_of(key)
            self.counts[resolver, name] += 1
            if kind == "timed_out" and attempt_id and self._has_room(resolver, name):
                self._incidents[attempt_id] = Incident(kind, key, attempt_id, "resolvent.ResolutionTimeoutError"), now()
        elif kind == "lost" and attempt_id:
            self._losses[attempt_id] = key, now()

    def note_run(self, kind: str, resolver: str, items: int, details: Mapping[str, Any]) -> None:
        """A run has started or ended. The items of a batch share its duration."""
        if kind == "started":
            self.counts[resolver, "runs"] += items
            if "waited" in details:
                self.counts[resolver, "waiting"] += int(details["waited"] * 1e6) * items
        else:
            microseconds = int(details["duration"] * 1e6)
            self.counts[resolver, "running"] += microseconds
            self.counts[resolver, "ended"] += items

    def note_failure(self, request: Request, attempt_id: str, items: int, error: BaseException, *, ran: bool) -> None:
        if isinstance(error, NotAFailure):
            return
        resolver = request.spec.name
        has_room = self._has_room(resolver, "failures")
        self.counts[resolver, "failures"] += items
        if not ran:
            self.counts[resolver, "refusals"] += items
        if has_room:
            type_name = public_name(full_name(type(error)))
            text = logged_form(error, with_messages=False)[-_TRACEBACK:]
            incident = Incident("failed", request.key, attempt_id, type_name, request.label(), text)
            self._incidents[attempt_id] = incident, now()

    def _has_room(self, resolver: str, name: str) -> bool:
        return self.on and self.counts[resolver, name] < _EXAMPLES and len(self._incidents) < HISTORY

    def take(self) -> list[Entry]:
        """All that has been counted, which is then forgotten."""
        counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for resolver, count in _emptied(self.hits):
            counts[resolver]["hits"] += count
        for (resolver, name), count in _emptied(self.counts):
            counts[resolver][name] += count
        for resolver in sorted(counts, key=lambda each: -counts[each]["hits"] - counts[each]["runs"])[MOST_RESOLVERS:]:
            rest = counts.pop(resolver)
            counts[OTHERS].update(rest)

        entries, moment = [Entry(resolver, each) for resolver, each in counts.items()], now()
        for _, (incident, time) in _emptied(self._incidents):
            entries.append(Entry(resolver_of(incident.key), {}, incident=incident, age=max(0, moment - time)))
        for index, (attempt_id, (key, time)) in enumerate(_emptied(self._losses)):  # each waiting process hears of one
            lost = Incident("lost", key, attempt_id, "resolvent.AttemptLostError") if index < HISTORY // 4 else None
            entries.append(Entry(resolver_of(key), {"losses": 1}, attempt_id, lost, max(0, moment - time)))
        return entries


def _emptied(source: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """Whatever another thread adds meanwhile is either here or stays there."""
    return [(key, value) for key in list(source) if (value := source.pop(key, None))]
