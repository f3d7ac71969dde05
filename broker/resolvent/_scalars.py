"""The built-in types that msgpack lacks, other than containers. Their tags and parts are a stored format."""

import sys
from collections.abc import Callable
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo, available_timezones

from resolvent._extras import needs_extra


class Scalar(NamedTuple):
    tag: int
    split: Callable[[Any], list[Any]]
    join: Callable[..., object]


def _split_datetime(moment: datetime) -> list[Any]:
    offset = moment.utcoffset()
    zone = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
    microseconds = None if offset is None else offset // timedelta(microseconds=1)
    return [moment.replace(tzinfo=None).isoformat(), moment.fold, microseconds, zone]


def _join_datetime(text: str, fold: int, microseconds: int | None, zone: str | None) -> datetime:
    moment = datetime.fromisoformat(text).replace(fold=fold)
    if microseconds is None:
        return moment
    if zone is not None and zone in _zones():  # only a listed name may choose a file to open
        return moment.replace(tzinfo=ZoneInfo(zone))
    return moment.replace(tzinfo=timezone(timedelta(microseconds=microseconds)))


_zones = cache(available_timezones)


def _split_array(array: Any) -> list[Any]:
    if array.dtype.hasobject:
        raise TypeError("an array of Python objects")
    described = sys.modules["numpy"].lib.format.dtype_to_descr(array.dtype)
    return [described, list(array.shape), array.tobytes()]


def _join_array(described: Any, shape: list[int], data: bytes) -> object:
    with needs_extra("data"):
        import numpy

    dtype = numpy.lib.format.descr_to_dtype(described)
    return numpy.frombuffer(data, dtype).reshape(shape).copy()


BIG_INT = Scalar(
    3,
    lambda number: [number.to_bytes(number.bit_length() // 8 + 1, signed=True)],
    lambda data: int.from_bytes(data, signed=True),
)
ARRAY = Scalar(10, _split_array, _join_array)
BY_TYPE: dict[type, Scalar] = {
    int: BIG_INT,
    datetime: Scalar(4, _split_datetime, _join_datetime),
    date: Scalar(5, lambda day: [day.isoformat()], date.fromisoformat),
    timedelta: Scalar(6, lambda span: [span.days, span.seconds, span.microseconds], timedelta),
    Decimal: Scalar(7, lambda number: [str(number)], Decimal),
    UUID: Scalar(8, lambda uuid: [uuid.bytes], lambda data: UUID(bytes=data)),
    type(Path()): Scalar(9, lambda path: [str(path)], Path),
}
BY_TAG = {scalar.tag: scalar for scalar in (*BY_TYPE.values(), ARRAY)}


def scalar_for(cls: type) -> Scalar | None:
    if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
        return ARRAY
    return BY_TYPE.get(cls)
