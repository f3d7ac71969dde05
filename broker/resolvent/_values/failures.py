"""A resolver's exception, carried to waiters in other processes.

Its payload is [module, class, message, traceback, state, members]. The state, [args, attributes], is a payload of
its own, so that a process that cannot read it still has the rest. The members are the payloads of a group's
exceptions.

The error of an HTTP client also has a full state, with its request and response, which release 0.1.0 does not read.
That is among the attributes, under `_FULL`. Where there is no other state, the state is [full state], on which that
release falls back to a RemoteError.
"""

import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from inspect import getattr_static
from typing import Any, NamedTuple

from resolvent._base.naming import module_name, public_name
from resolvent._errors import EncodingError, RemoteError
from resolvent._values import http_errors
from resolvent._values.classes import attributes_of, descendants, set_attributes
from resolvent._values.codec import Codec
from resolvent._values.redaction import Redaction

_TEXT_LIMIT = 100_000
_GROUP_LIMIT = 100  # exceptions in a group, at all its levels together
_FULL = "_resolvent_full_state"
_state_codec = Codec(max_size=1024 * 1024, with_common=False)
_codec = Codec(max_size=sys.maxsize)  # its parts have their own limits
_ARGS: Any = vars(BaseException)["args"]  # a subclass may hide it


class RemoteTraceback(Exception):
    """The cause of a rebuilt exception, so that Python prints where it was first raised."""


class _Verbatim(str):
    """Stands for arguments that could not travel, also in a KeyError, whose message is their repr."""

    __repr__ = str.__str__


class _AlsoRemote(RemoteError):
    """The second base of a class that is made for an exception which release 0.1.0 gave as a RemoteError."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """Its class cannot be found by name."""
        return decode, (encode(self), self.key, self.attempt_id), {"remote_traceback": self.remote_traceback}


def encode(error: Exception) -> bytes:
    """Never fails: what cannot be encoded is left out, and the waiters then get a RemoteError."""
    return _encode(error, Redaction(error))


def _encode(error: Exception, redaction: Redaction) -> bytes:
    cls, state, members = type(error), None, []
    with suppress(Exception):
        if not isinstance(error, ExceptionGroup):
            full = http_errors.encode(error, _ARGS.__get__(error), _attributes(error), redaction)
            state = _state(error, redaction, full)
        elif _is_small(error):
            state = _state(error, redaction, None)
            members = [_encode(member, redaction) for member in error.exceptions]
    name = [module_name(str(cls.__module__)), cls.__qualname__]
    return _codec.encode([*name, _message(error, redaction), _traceback(error, redaction), state, members], "the error")


def _state(error: Exception, redaction: Redaction, full: bytes | None) -> bytes | None:
    if not isinstance(error, _AlsoRemote):
        with suppress(EncodingError):
            arguments, attributes = _plain_state(error, redaction)
            return _codec.encode([arguments, attributes if full is None else {**attributes, _FULL: full}], "the error")
    return full and _codec.encode([full], "the error")


def _plain_state(error: Exception, redaction: Redaction) -> list[Any]:
    """Raises EncodingError for a public attribute that cannot travel: a handler would count on it."""
    arguments, attributes = _ARGS.__get__(error), _attributes(error)
    for name, value in attributes.items():
        if name.startswith("_") and not _encodable(value):
            attributes[name] = None
    if isinstance(error, ExceptionGroup):
        arguments = (attributes.pop("message"),)
    state: list[Any] = [arguments if _encodable(arguments) else None, attributes]
    redaction.encode(state, _state_codec)  # only to see that it can travel
    return list(map(redaction.value, state))


def _attributes(error: Exception) -> dict[str, Any]:
    attributes, base = attributes_of(error), _builtin_base(type(error))
    for name, value in list(attributes.items()):
        is_slot = name not in vars(error) and hasattr(base, name)  # of the built-in class, None unless it is set
        if is_slot and (value is None or name == "obj" or not _encodable(value)):  # an AttributeError's obj is anything
            del attributes[name]
    return attributes


def _is_small(group: Exception) -> bool:
    found = [group]
    for error in found:
        found += error.exceptions if isinstance(error, ExceptionGroup) else ()
        if len(found) > _GROUP_LIMIT:
            return False
    return True


class Description(NamedTuple):
    type_name: str
    message: str
    traceback: str


def describe(payload: bytes) -> Description:
    """Without rebuilding the exception. Never fails."""
    with suppress(Exception):
        match _codec.decode(payload):
            case [str(module), str(name), str(message), str(text), *_]:
                return Description(public_name(f"{module}.{name}"), message, text)
    return Description("Exception", "(its details cannot be read)", "")


def decode(payload: bytes, key: str, attempt_id: str) -> Exception:
    """Never fails either."""
    return _decode(payload, key, attempt_id, iter(range(_GROUP_LIMIT)))


def _decode(payload: bytes, key: str, attempt_id: str, room: Iterator[int]) -> Exception:
    module, name, message, text, error = "builtins", "Exception", "(its details cannot be read)", "", None
    with suppress(Exception):
        match _codec.decode(payload):
            case [str(module), str(name), str(message), str(text), state, list(members)]:
                group = [_decode(member, key, attempt_id, room) for member, _ in zip(members, room, strict=False)]
                error = _from_state(_loaded_class(module, name), message, _state_codec.decode(state), group)
    type_name = public_name(f"{module}.{name}")
    if error is None:
        error = RemoteError(
            f"{type_name}: {message} (raised by {key} in another process; see .remote_traceback)",
            key=key,
            attempt_id=attempt_id,
        )
        error.type_name = type_name
    elif isinstance(error, _AlsoRemote):
        for attribute, value in (("type_name", type_name), ("key", key), ("attempt_id", attempt_id)):
            vars(error).setdefault(attribute, value)
    vars(error)["remote_traceback"] = text
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(f"\n{text}"))
    return error


def _from_state(cls: Any, message: str, state: list[Any], group: list[Exception]) -> Exception | None:
    plain = None
    if len(state) == 1:
        (full,) = state
    else:
        full = state[1].pop(_FULL, None)
        plain = _rebuild(cls, message, state, group)
    if full is None:
        return plain
    with suppress(Exception):
        error = _rebuild(cls if plain is not None else _also_remote(cls), message, http_errors.decode(cls, full), [])
        return plain if error is None else error
    return plain


@cache
def _also_remote(cls: Any) -> type[Exception]:
    """Raises TypeError if making a subclass would run code of the class, which stored bytes must not choose."""
    if type(cls) is not type or any("__init_subclass__" in vars(base) for base in cls.__mro__[:-1]):
        raise TypeError("it watches its subclasses")
    return type(cls.__name__, (cls, _AlsoRemote), {"__module__": cls.__module__, "__qualname__": cls.__qualname__})


def _loaded_class(module: str, name: str) -> type[Exception]:
    """Raises unless exactly one is found. A plain getattr could run a module's lazy imports."""

    def fits(cls: type) -> bool:
        return cls.__qualname__ == name and module_name(cls.__module__) == module and not issubclass(cls, _AlsoRemote)

    found: Any = sys.modules.get("__main__" if module == module_name("__main__") else module)
    for part in name.split(".", 10):
        found = getattr_static(found, part, None)
    if not (issubclass(type(found), type) and issubclass(found, Exception) and fits(found)):
        (found,) = filter(fits, descendants(Exception))  # it was made in a function
    cls: type[Exception] = found
    return cls


def _rebuild(cls: type[Exception], message: str, state: Any, group: list[Exception]) -> Exception | None:
    """Makes an instance without running its constructor, and keeps it only if it reads as the original did."""
    arguments, attributes = state
    base = _builtin_base(cls)
    if arguments is None:
        arguments = (_Verbatim(message),)
    error: Exception = base.__new__(cls, *arguments, group) if group else base.__new__(cls)
    if not group:
        _ARGS.__set__(error, arguments)
    set_attributes(error, attributes)
    if isinstance(error, UnicodeDecodeError | UnicodeEncodeError | UnicodeTranslateError):
        kind = bytes if isinstance(error, UnicodeDecodeError) else str
        if type(error.object) is not kind or error.start < 0:  # CPython's __str__ would read stray memory
            return None
    return error if _message(error) == message else None


def _builtin_base(cls: type) -> Any:
    bases = [base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, Exception)]
    return bases[0]


def _message(error: Exception, redaction: Redaction | None = None) -> str:
    try:
        message = str.__str__(str(error))
    except Exception:
        return "(its message cannot be shown)"
    return (redaction.text(message) if redaction else message)[:_TEXT_LIMIT]


def _traceback(error: Exception, redaction: Redaction) -> str:
    try:
        lines = traceback.format_exception(error)
    except Exception:  # it reads attributes, which a class may compute
        lines = traceback.format_tb(error.__traceback__)
    return redaction.text("".join(lines))[-_TEXT_LIMIT:]


def _encodable(value: object) -> bool:
    try:
        _state_codec.encode(value, "")
    except EncodingError:
        return False
    return True
