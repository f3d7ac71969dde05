"""`resolvent stats` and `resolvent failures`."""

from dataclasses import asdict

import click
from rich.console import Group, RenderableType

from resolvent._host.figures import HISTORY, PERIODS, FailureRow, Figures, Sums, read_failures, read_figures
from resolvent._host.onlooker import Onlooker
from resolvent_workers._commands.operate import Report, Target, operates
from resolvent_workers._commands.operate_show import plain, span, titled_table

_resolver_option = click.option("--resolver", metavar="NAME", help="Only this one: its name, or its last dotted parts.")


@click.command()
@click.option("--period", type=click.Choice(list(PERIODS)), default="1h", help="How far to look back.")
@_resolver_option
@operates
def stats(target: Target, period: str, resolver: str | None) -> Report:
    """Show the fleet's calls, failures and savings, for each resolver."""
    with Onlooker(target.broker) as onlooker:
        figures = read_figures(onlooker, period, resolver := _full_name(onlooker, resolver))
    return Report(asdict(figures), _show_figures(figures, resolver))


@click.command()
@click.option("--limit", type=click.IntRange(1, HISTORY), default=20, help="The most failures to list.")
@click.option("--tracebacks", is_flag=True, help="Show where each was raised.")
@_resolver_option
@operates
def failures(target: Target, limit: int, tracebacks: bool, resolver: str | None) -> Report:
    """Show the fleet's recent failures, timeouts and losses, the newest first."""
    with Onlooker(target.broker) as onlooker:
        rows = read_failures(onlooker, resolver := _full_name(onlooker, resolver))[:limit]
    data = {"namespace": target.broker.namespace, "failures": [asdict(row) for row in rows]}
    return Report(data, _show_failures(_scope(target.broker.namespace, resolver), rows, tracebacks))


def _full_name(onlooker: Onlooker, name: str | None) -> str | None:
    """Among the resolvers that have been counted, so that it needs no app."""
    if name is None or name in (known := read_figures(onlooker, "24h").resolvers):
        return name
    found = sorted(each for each in known if each.endswith(f".{name}"))
    if len(found) > 1:
        raise click.UsageError(f"{name!r} could be any of these resolvers: {', '.join(map(repr, found))}.")
    return found[0] if found else name


def _scope(namespace: str, resolver: str | None) -> str:
    return f"in {namespace!r}" if resolver is None else f"for {resolver!r} in {namespace!r}"


def _show_figures(figures: Figures, resolver: str | None) -> RenderableType:
    where, total = f"{_scope(figures.namespace, resolver)} in the last {figures.period}", figures.total
    if not figures.resolvers:
        options = "--namespace" if resolver is None else "--resolver and --namespace"
        longer = ", or give a longer --period" * (figures.period != "24h")
        return plain(f"Nothing has been counted {where}. Check {options}{longer}.")
    calls = f"{total.calls:,} call" + "s" * (total.calls != 1)
    summary = f"{calls} {where}. {_share(total) or 'None'} did no work, which saved about "
    summary += span(total.time_saved) + f" and {total.tokens_saved:,} tokens" * bool(total.tokens_saved)
    counts = ("calls", "hits", "joins", "runs", "failures", "timeouts", "losses", "tokens")
    return titled_table(
        f"{summary}.",
        ("resolver", *counts, "no work", "mean run", "mean wait", "saved"),
        (
            (
                name,
                *(f"{getattr(row, count):,}" for count in counts),
                _share(row),
                *(_duration(seconds) for seconds in (row.mean_duration, row.mean_wait, row.time_saved)),
            )
            for name, row in figures.resolvers.items()
        ),
    )


def _share(sums: Sums) -> str | None:
    return None if sums.shared is None else f"{sums.shared:.1%}"


def _duration(seconds: float | None) -> str | None:
    return None if not seconds else f"{seconds * 1000:.1f} ms" if seconds < 1 else span(seconds)


def _show_failures(scope: str, rows: list[FailureRow], tracebacks: bool) -> RenderableType:
    cells = [
        (f"{span(row.age)} ago", row.type_name, f"{row.key} ({row.label})" if row.label else row.key) for row in rows
    ]
    title = f"Recent failures {scope}: {len(rows) or 'none'}"
    if not tracebacks:
        return titled_table(title, ("when", "error", "key"), cells)
    lines = [plain(title, "bold")]
    for row, heading in zip(rows, cells, strict=True):
        lines += [plain(""), plain("  ".join(heading), "red"), *map(plain, row.traceback.splitlines())]
    return Group(*lines)
