"""Tables and trees for the operator's commands. Text from Redis reaches the terminal only through `plain`."""

from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from resolvent import AttemptStatus, LimitStatus, Progress, Status
from resolvent._host.admin import STATES, AttemptRow, Overview

_STYLES = {"overrun": "red", "running": "green", "queued": "yellow", "resolved": "cyan", "absent": "dim"}
_DEPENDENTS_SHOWN = 10


def printable(text: str) -> str:
    """Control characters are spelled out, so that a terminal shows them rather than obeys them."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def plain(value: object, style: str = "") -> Text:
    """Rich reads no markup in a Text."""
    return Text("-" if value is None else printable(str(value)), style)


def show_overview(overview: Overview) -> RenderableType:
    counts = overview.counts
    summary = ", ".join(f"{counts[state]} {state}" for state in STATES)
    summary += f", {counts['unread']} more not read" * bool(counts["unread"])
    if len(overview.attempts) < sum(counts.values()):
        summary += f" ({len(overview.attempts)} listed)"
    return Group(
        titled_table(
            f"Attempts in {overview.namespace!r}: {summary}",
            ("state", "holder", "age", "deadline", "waiting", "key"),
            (
                (_state(row), _holder(row), span(row.age), _when(row.remaining), row.waiting_processes, _named(row))
                for row in overview.attempts
            ),
        ),
        titled_table(
            f"Queues: {len(overview.queues)}",
            ("queue", "depth", "workers"),
            ((row.name, row.depth, row.workers) for row in overview.queues),
        ),
        titled_table(
            f"Workers: {len(overview.workers)}",
            ("host", "pid", "state", "queues", "running", "succeeded", "failed"),
            (
                (
                    row.host,
                    row.pid,
                    row.state,
                    ", ".join(row.queues),
                    None if row.running is None else f"{row.running} of {row.concurrency}",
                    row.succeeded,
                    row.failed,
                )
                for row in overview.workers
            ),
        ),
        titled_table(
            f"Limits: {len(overview.limits)}",
            ("limit", "in use", "parked", "available", "state"),
            (
                (row.name, _out_of(row.in_use, row.concurrency), row.parked, _available(row), _limit_state(row))
                for row in overview.limits
            ),
        ),
    )


def show_key(root: Status, tree: Mapping[str, Status]) -> RenderableType:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    facts.add_row("key", plain(root.key))
    facts.add_row("state", plain(root.state, _STYLES[root.state]))
    if root.age is not None:
        facts.add_row("stored", plain(_when(-root.age)))
        facts.add_row("expires", plain(_when(root.expires_in) or "never"))
    if root.stale:
        facts.add_row("stale", plain(root.stale))
    if root.marked:
        facts.add_row("marked", "a once=True attempt was lost; calls fail until the key is invalidated")
    if attempt := root.attempt:
        facts.add_row("attempt", Text.assemble(plain(f"{attempt.id}, fence {attempt.fence}, "), _state(attempt)))
        facts.add_row("holder", plain(_holder(attempt)))
        facts.add_row("age", span(attempt.age))
        facts.add_row("deadline", plain(_when(attempt.remaining) or "none"))
        facts.add_row("waiting processes", plain(attempt.waiting_processes))
        if attempt.label:
            facts.add_row("label", plain(attempt.label))
        if attempt.progress:
            facts.add_row("progress", plain(_progress(attempt.progress)))
    if failure := root.last_failure:
        facts.add_row("last failure", plain(f"{failure.type_name}, {span(failure.age)} ago", "red"))
    for index, dependent in enumerate(root.dependents[:_DEPENDENTS_SHOWN]):
        facts.add_row("" if index else "dependents", plain(dependent))
    if len(root.dependents) > _DEPENDENTS_SHOWN:
        facts.add_row("", f"and {len(root.dependents) - _DEPENDENTS_SHOWN} more")
    return Group(facts, _dependencies(root, tree)) if root.dependencies else facts


def _dependencies(root: Status, tree: Mapping[str, Status]) -> Tree:
    top = Tree(plain("dependencies", "bold"))
    stack, shown = [(top, key) for key in reversed(root.dependencies)], {root.key}
    while stack:
        parent, key = stack.pop()
        status = tree.get(key)
        if status is None:
            parent.add(plain(f"{key} (not read: raise --limit)", "dim"))
        elif key in shown:
            parent.add(plain(f"{key} (shown above)", "dim"))
        else:
            shown.add(key)
            state = plain(status.state + ", stale" * bool(status.stale), _STYLES[status.state])
            node = parent.add(Text.assemble(plain(key), " ", state))
            stack += [(node, dependency) for dependency in reversed(status.dependencies)]
    return top


def titled_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> RenderableType:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return Group(plain(title, "bold"), table if table.row_count else "")


def _state(attempt: AttemptRow | AttemptStatus) -> Text:
    notes = ", suspect" * attempt.suspect + ", parked" * attempt.parked
    notes += ", cancelled" if attempt.cancelled else ", invalidated" * attempt.invalidated
    return plain(attempt.state + notes, _STYLES[attempt.state])


def _out_of(count: float, most: float | None) -> str:
    return f"{count:g}" if most is None else f"{count:g} of {most:g}"


def _progress(progress: Progress) -> str:
    return _out_of(progress.done, progress.total) + f": {progress.message}" * bool(progress.message)


def _available(limit: LimitStatus) -> str | None:
    return None if limit.available is None else _out_of(int(limit.available), limit.burst)


def _limit_state(limit: LimitStatus) -> Text:
    states = [f"paused for {span(limit.paused_for)}"] * bool(limit.paused_for)
    states += {"open": [f"tripped for {span(limit.open_for)}"], "probing": ["probing"]}.get(limit.breaker, [])
    full = limit.concurrency is not None and limit.in_use >= limit.concurrency
    spent = limit.available is not None and limit.available < 1
    return plain(", ".join(states), "red") if states else plain("full" if full or spent else "admitting")


def _named(row: AttemptRow) -> str:
    return f"{row.key} ({row.label})" if row.label else row.key


def _holder(attempt: AttemptRow | AttemptStatus) -> str:
    return attempt.holder or f"none yet, on {attempt.queue}"


def _when(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"in {span(seconds)}" if seconds > 0 else f"{span(abs(seconds))} ago"


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s"
