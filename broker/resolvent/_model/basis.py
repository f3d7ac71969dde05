"""What the value of a run rests on, and so whether and for how long it may be stored."""

from collections import Counter
from collections.abc import Iterable

from resolvent._base.durations import NEVER
from resolvent._protocol.outcomes import Taint


class Basis:
    __slots__ = ("bound", "edges", "open_reads", "tainted")

    def __init__(self) -> None:
        self.bound = NEVER
        self.tainted: Taint = 0
        self.edges: set[tuple[str, str]] = set()  # that Redis should have: from the key of an attempt to one it uses
        self.open_reads: set[object] = set()  # its readers of streams that have not ended

    def note_read(self, fresh: int, *, tainted: Taint = 0) -> None:
        """The value may be fresh no longer than this."""
        self.bound = min(self.bound, fresh)
        self.tainted = max(self.tainted, tainted)

    def most_edges(self, further: Iterable[tuple[str, str]]) -> int:
        """Of any one key, if it had these too."""
        return max(Counter(key for key, _ in self.edges.union(further)).values(), default=0)

    @property
    def fresh_until(self) -> int:
        """How fresh a stream is, is not known before its end."""
        return 0 if self.open_reads else self.bound
