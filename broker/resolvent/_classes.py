"""Users' classes on the wire: which of them annotations reach, and the state of their instances."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import time
from enum import Enum, Flag
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from resolvent._naming import full_name
from resolvent._registry import Registration, is_model, is_structured

Namespace = Mapping[str, Any]


def hints(owner: Any, namespace: Namespace) -> Iterator[Any]:
    """Each annotation that can be evaluated. One that cannot, under TYPE_CHECKING say, hides no other."""
    if isinstance(owner, type):
        sources = [(base, getattr(sys.modules.get(base.__module__), "__dict__", {})) for base in owner.__mro__]
        namespace = {**namespace, **_nested_classes(owner), owner.__name__: owner}
    else:
        function = _underlying(owner)
        sources = [(function, getattr(function, "__globals__", {}))]
    for source, module in sources:
        for hint in inspect.get_annotations(source).values():
            holder = SimpleNamespace(__annotations__={"hint": hint})
            try:
                yield typing.get_type_hints(holder, module, dict(namespace))["hint"]
            except Exception:
                continue


def _nested_classes(cls: type) -> Namespace:
    return {name: member for name, member in vars(cls).items() if isinstance(member, type)}


def _underlying(function: Callable[..., Any]) -> Any:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def reachable(roots: Iterable[Any], namespace: Namespace) -> Iterator[Registration]:
    """The classes that these annotations name, directly or through the fields of those they name."""
    pending, seen = list(roots), {}
    while pending:
        hint = pending.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        if (origin := typing.get_origin(hint)) is typing.Literal:
            pending += [type(option) for option in typing.get_args(hint)]
        elif origin is not None:
            pending += [origin, *typing.get_args(hint)]
        elif isinstance(hint, typing.TypeVar):
            pending += [hint.__bound__, *hint.__constraints__]
        elif not isinstance(hint, type):  # a NewType or a type alias
            pending += [getattr(hint, "__supertype__", None), getattr(hint, "__value__", None)]
        elif is_structured(hint):
            yield Registration(hint, full_name(hint))
            if is_model(hint):
                pending += [field.annotation for field in hint.model_fields.values()]  # type: ignore[attr-defined]
            pending += hints(hint, namespace)
        elif issubclass(hint, dict):  # a TypedDict
            pending += hints(hint, namespace)
        elif common := _common_field_type(hint):
            yield common


def _common_field_type(cls: type) -> Registration | None:
    """Classes that models often hold, and that users could not be expected to register."""
    if cls is frozenset:
        return Registration(cls, "frozenset", set, frozenset)
    if cls is time:
        return Registration(cls, "time", time.isoformat, time.fromisoformat)
    if cls.__module__ == "pydantic.networks" and cls.__name__.endswith(("Url", "Dsn")):
        return Registration(cls, full_name(cls), str, cls)
    return None


def state_of(instance: Any) -> object:
    """An enum's member, or the attributes of a dataclass or model: first its fields, then the rest."""
    cls = type(instance)
    if isinstance(instance, Enum):
        return instance.value if isinstance(instance, Flag) else instance.name
    fields = {name: getattr(instance, name) for name in _field_names(cls)}
    if is_model(cls):
        return [fields, instance.__pydantic_extra__, instance.__pydantic_private__, instance.model_fields_set]
    others = {
        name: value
        for name, value in getattr(instance, "__dict__", {}).items()
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(cls, name, None), cached_property)
    }
    return [fields, others]


def identity_of(instance: Any) -> object:
    """As `state_of`, without a model's record of which fields were spelled out."""
    state = state_of(instance)
    return state[:3] if isinstance(state, list) else state


def rebuild(cls: type[Any], state: Any) -> object:
    """The reverse of `state_of`. No constructor or validator runs: they ran once, and may not be repeatable."""
    if issubclass(cls, Enum):
        return cls(state) if issubclass(cls, Flag) else cls[state]
    fields, *rest = state
    if changed := fields.keys() ^ set(_field_names(cls)):
        raise ValueError(f"its fields differ in {', '.join(sorted(map(str, changed)))}")
    instance = object.__new__(cls)
    if is_model(cls):
        slots = ("__dict__", "__pydantic_extra__", "__pydantic_private__", "__pydantic_fields_set__")
        fields = dict(zip(slots, state, strict=True))
    elif rest[0]:
        vars(instance).update(rest[0])
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _field_names(cls: type[Any]) -> Iterable[str]:
    return cls.model_fields if is_model(cls) else [field.name for field in dataclasses.fields(cls)]
