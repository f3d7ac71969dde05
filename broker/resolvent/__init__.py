"""Resolve slow or unavailable things once across a fleet of processes."""

from resolvent._attempt import Attempt, current_attempt, untracked
from resolvent._broker import Broker
from resolvent._durations import Duration, describe
from resolvent._errors import (
    AttemptInterruptedError,
    AttemptLostError,
    BrokerUnavailableError,
    CycleError,
    DepthError,
    EncodingError,
    RemoteError,
    ResolutionTimeoutError,
    ResolventError,
    StillRunningError,
    WaitTimeoutError,
)
from resolvent._events import Event
from resolvent._lazy import LazyResolution
from resolvent._registry import register_type
from resolvent._resolution import Resolution
from resolvent._resolver import BatchResolver, Resolver
from resolvent._status import AttemptStatus, Status

__all__ = [
    "Attempt",
    "AttemptInterruptedError",
    "AttemptLostError",
    "AttemptStatus",
    "BatchResolver",
    "Broker",
    "BrokerUnavailableError",
    "CycleError",
    "DepthError",
    "Duration",
    "EncodingError",
    "Event",
    "LazyResolution",
    "RemoteError",
    "Resolution",
    "ResolutionTimeoutError",
    "ResolventError",
    "Resolver",
    "Status",
    "StillRunningError",
    "WaitTimeoutError",
    "current_attempt",
    "describe",
    "register_type",
    "untracked",
]
