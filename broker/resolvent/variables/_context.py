"""The part of a context that a shared variable may see."""

from collections.abc import Iterator, Mapping
from typing import Any

_ABSENT = object()


class SharedContext(Mapping[str, Any]):
    """Reads by key and by attribute, as the context that it was cut from may have been of either kind."""

    __slots__ = ("__dict__", "__fields", "__names", "__owner")

    def __init__(self, owner: str, names: frozenset[str], fields: dict[str, Any]) -> None:
        self.__owner, self.__names, self.__fields = owner, names, fields
        vars(self).update(fields)  # so that a field called "items" is not hidden by the method

    def __repr__(self) -> str:
        return f"<context of {self.__owner!r} with {sorted(self.__fields)}>"

    def __len__(self) -> int:
        return len(self.__fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self.__fields)

    def __getitem__(self, name: str) -> Any:
        if name not in self.__fields:
            raise KeyError(self.__why_not(name))
        return self.__fields[name]

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name if name.startswith("_") else self.__why_not(name))

    def __why_not(self, name: str) -> str:
        if name in self.__names:
            return f"The context has no field {name!r}"
        return f"The shared variable {self.__owner!r} and its dependencies cannot see {name!r}. Add it to shared_by."

    @staticmethod
    def fields_of(context: Any, names: frozenset[str]) -> dict[str, Any]:
        """A field that the context lacks is left out. One that is hidden in it must not pass for that."""
        if isinstance(context, SharedContext) and (hidden := names - context.__names):
            raise LookupError(context.__why_not(min(hidden)))
        if isinstance(context, Mapping):
            return {name: context[name] for name in sorted(names) if name in context}
        return {name: value for name in sorted(names) if (value := getattr(context, name, _ABSENT)) is not _ABSENT}
