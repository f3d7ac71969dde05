"""The classes that may cross the broker whatever a resolver's annotations say."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Registration:
    """How one class is written and rebuilt. Without functions, the codec goes by the kind of class."""

    cls: type
    name: str
    encode: Callable[[Any], object] | None = None
    decode: Callable[[Any], object] | None = None


BY_CLASS: dict[type, Registration] = {}
BY_NAME: dict[str, Registration] = {}


def register_type(
    cls: type[T],
    *,
    encode: Callable[[T], object] | None = None,
    decode: Callable[[Any], T] | None = None,
    name: str | None = None,
) -> type[T]:
    """Let instances of exactly `cls` be arguments and results of any resolver."""
    BY_CLASS[cls] = BY_NAME[name or cls.__qualname__] = Registration(cls, name or cls.__qualname__, encode, decode)
    return cls
