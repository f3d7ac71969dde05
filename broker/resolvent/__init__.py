"""Resolve slow or unavailable things once across a fleet of processes."""

from resolvent._registry import register_type

__all__ = ["register_type"]
