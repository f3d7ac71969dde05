"""Workloads D to H: what each peer does when things go wrong. Each is run once."""

import contextlib
import os
import signal
import time
from collections.abc import Callable, Iterator

from tools.bench import work
from tools.bench.peers import RIVALS, Peer, PlainRQ, Resolvent
from tools.bench.results import Row
from tools.bench.rig import crowd, until

Scenario = Callable[[type[Peer]], tuple[str, bool]]


def _row(title: str, target: str, scenario: Scenario) -> Iterator[Row]:
    classes: tuple[type[Peer], ...] = (*RIVALS, Resolvent)
    results = {cls.name: scenario(cls) for cls in classes}
    yield Row(title, {name: text for name, (text, _) in results.items()}, target, results[Resolvent.name][1])


def _stored(cls: type[Peer], key: str) -> bool:
    with contextlib.closing(cls()) as peer:
        return bool(peer.done(peer.stored(key)))


def _failure(cls: type[Peer]) -> tuple[str, bool]:
    key = work.new_key("fail", 100)
    with crowd(cls, 4) as processes:
        began = time.monotonic()
        for process in processes:
            process.call(key, 50)
        last = max(answer.at for process in processes for answer in process.answers())
        runs = len(work.runs(key))
        processes[0].call(key)
        processes[0].answers()
    cached = len(work.runs(key)) == runs
    return f"{runs} ({last - began:.1f} s){', then cached' * cached}", runs == 1 and not cached


def _overrun(cls: type[Peer]) -> tuple[str, bool]:
    key = work.new_key("sleep", 3000)
    with crowd(cls, 4, lock=1) as processes:
        for process in processes:
            process.call(key)
            time.sleep(0.7)
        for process in processes:
            process.answers()
        until(lambda: all(run.ended for run in work.runs(key)))
        kept = until(lambda: _stored(cls, key), 1)
    runs = work.runs(key)
    at_once = max(sum(other.began <= run.began < (other.ended or 0) for other in runs) for run in runs)
    return f"{at_once}, value {'kept' if kept else 'lost'}", at_once == 1 and kept


def _killed(cls: type[Peer]) -> tuple[str, bool]:
    key = work.new_key("hang", 30_000)
    with crowd(cls, 2, lock=2) as (holder, waiter):
        holder.call(key)
        until(lambda: work.runs(key))
        waiter.call(key)
        time.sleep(0.4)
        os.kill(work.runs(key)[0].pid, signal.SIGKILL)  # the caller above, or a worker of this crowd
        killed = time.monotonic()
        answers = waiter.answers(11)
    took = answers[0].at - killed if answers else None
    return "none in 11 s" if took is None else f"{took:.1f} s", took is not None and took <= 1.5


def _invalidated(cls: type[Peer]) -> tuple[str, bool]:
    key = work.new_key("sleep", 500)
    with crowd(cls, 1) as (caller,), contextlib.closing(cls()) as peer:
        caller.call(key)
        until(lambda: work.runs(key))
        peer.done(peer.invalidate(key))
        caller.answers(2)
        stored = _stored(cls, key)
    return "yes" if stored else "no", not stored


def _cycle(cls: type[Peer]) -> tuple[str, bool]:
    key = work.new_key("ping", 200)
    with crowd(cls, 2, lock=3 if cls is PlainRQ else 60) as (first, second):
        first.call(key)
        second.call(work.partner(key))
        answers = first.answers(5)
        answers += second.answers(1)
    if len(answers) < 2:
        return "hangs", False
    closed = max(run.began for run in (*work.runs(key), *work.runs(work.partner(key)))) + 0.2
    errors = sorted({answer.error or "a value" for answer in answers})
    if cls is PlainRQ and "a value" not in errors:
        return "both time out", False
    took = max(answer.at for answer in answers) - closed
    return f"{', '.join(errors)} in {took * 1000:,.0f} ms", errors == ["CycleError"] and took < 0.1


def failure(_: int) -> Iterator[Row]:
    return _row("D. As C, but it fails after 100 ms: runs (last error)", "1, not cached", _failure)


def overrun(_: int) -> Iterator[Row]:
    return _row("E. It outlasts its lock or deadline threefold: runs at once", "1, value kept", _overrun)


def killed(_: int) -> Iterator[Row]:
    return _row("F. Holder killed: time to an answer (peers with a 2 s lock)", "≤ 1.5 s with a 60 s lease", _killed)


def invalidated(_: int) -> Iterator[Row]:
    return _row("G. Invalidated in flight: is the old value stored?", "no", _invalidated)


def cycle(_: int) -> Iterator[Row]:
    return _row("H. A needs B needs A, in two processes", "`CycleError` at once", _cycle)
