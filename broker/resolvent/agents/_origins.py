"""Declaring the same thing again, as a notebook's cell or a test's fixture does.

A broker takes a resolver's name twice only for equal functions. Those made here are equal where their origins are.
"""

import inspect
from collections.abc import Callable
from typing import Any


def origin_of(function: object, *, nested: bool = False) -> object:
    """A function is known by its name, at the top of its module or with `nested`; anything else by itself."""
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        return function
    if not nested and (function.__closure__ or "<" in function.__qualname__):
        return function
    return function.__module__, function.__qualname__


def with_origin(function: Callable[..., Any], origin: object) -> Callable[..., Any]:
    return (_Async if inspect.iscoroutinefunction(function) else _Plain)(function, origin)


class _Function:
    def __init__(self, function: Callable[..., Any], origin: object) -> None:
        self.__wrapped__ = function  # for its signature and annotations
        self._origin = origin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Function) and other._origin == self._origin


class _Plain(_Function):
    def __call__(self, *args: Any) -> Any:
        return self.__wrapped__(*args)


class _Async(_Function):
    async def __call__(self, *args: Any) -> Any:
        return await self.__wrapped__(*args)
