"""Prompt variables that depend on each other: resolved once in a request, or once across the fleet."""

from resolvent.variables._template import UnresolvedVariableError
from resolvent.variables._values import (
    AsyncResolveDependency,
    ResolveDependency,
    ResolvedVariable,
    Variable,
    VariableRequest,
)
from resolvent.variables._variables import Variables

__all__ = [
    "AsyncResolveDependency",
    "ResolveDependency",
    "ResolvedVariable",
    "UnresolvedVariableError",
    "Variable",
    "VariableRequest",
    "Variables",
]
