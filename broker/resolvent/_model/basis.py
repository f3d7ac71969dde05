"""What the value of a run rests on, and so whether and for how long it may be stored."""

from collections.abc import Iterable

from resolvent._base.durations import NEVER
from resolvent._protocol.outcomes import Taint


class Basis:
    __slots__ = ("bound", "edges", "open_reads", "tainted")

    def __init__(self) -> None:
        self.bound = NEVER
        self.tainted: Taint = 0
        self.edges: dict[str, set[str]] = {}  # that Redis should have: from the key of an attempt to those it uses
        self.open_reads: set[object] = set()  # its readers of streams that have not ended

    def note_read(self, fresh: int, *, tainted: Taint = 0) -> None:
        """The value may be fresh no longer than this."""
        self.bound = min(self.bound, fresh)
        self.tainted = max(self.tainted, tainted)

    def note_edge(self, key: str, used: str) -> None:
        self.edges.setdefault(key, set()).add(used)

    def count_edges(self, key: str, further: Iterable[str] = ()) -> int:
        """If it had these too."""
        used = self.edges.get(key, ())
        return len(used) + sum(each not in used for each in further)

    @property
    def fresh_until(self) -> int:
        """How fresh a stream is, is not known before its end."""
        return 0 if self.open_reads else self.bound
