"""A resolver's exception, carried to waiters in other processes."""

import sys
import traceback
from contextlib import suppress
from typing import Any

from resolvent._codec import Codec
from resolvent._errors import EncodingError, RemoteError
from resolvent._naming import module_name

_TEXT_LIMIT = 100_000
_codec = Codec(max_size=1024 * 1024)
_text_codec = Codec()


class RemoteTraceback(Exception):
    """The cause of a rebuilt exception, so that Python prints where it was first raised."""


def encode(error: Exception) -> bytes:
    """Never fails: what cannot be encoded is left out, and the waiters then get a RemoteError."""
    cls = type(error)
    text = "".join(traceback.format_exception(error))[-_TEXT_LIMIT:]
    described = [module_name(cls.__module__), cls.__qualname__, _message(error)[:_TEXT_LIMIT], text]
    with suppress(Exception):
        arguments = _builtin_base(cls).__reduce__(error)[1]
        attributes = {
            name: value if _encodable(value) or not name.startswith("_") else None
            for name, value in vars(error).items()
        }
        state = [arguments if _encodable(arguments) else (_message(error),), attributes]
        return _codec.encode([*described, state], "the error")
    return _text_codec.encode([*described, None], "the error")


def decode(payload: bytes, key: str, attempt_id: str) -> Exception:
    try:
        module, name, message, text, state = _text_codec.decode(payload)
    except (EncodingError, TypeError, ValueError):
        module, name, message, text, state = "builtins", "Exception", "(its details cannot be read)", "", None
    error = _rebuild(module, name, message, state)
    if error is None:
        type_name = f"{module}.{name}".removeprefix("builtins.")
        error = RemoteError(
            f"{type_name}: {message} (raised by {key} in another process; see .remote_traceback)",
            key=key,
            attempt_id=attempt_id,
        )
        error.type_name = type_name
    vars(error)["remote_traceback"] = text
    BaseException.__setattr__(error, "__cause__", RemoteTraceback(f"\n{text}"))
    return error


def _rebuild(module: str, name: str, message: str, state: Any) -> Exception | None:
    """Finds the class among those already loaded, and makes an instance without running its constructor."""
    with suppress(Exception):
        found: Any = sys.modules["__main__" if module == module_name("__main__") else module]
        if "<locals>" in name:
            (found,) = (cls for cls in _subclasses() if (cls.__module__, cls.__qualname__) == (found.__name__, name))
        else:
            for part in name.split("."):
                found = vars(found)[part]  # getattr could run a module's lazy imports
        if isinstance(found, type) and issubclass(found, Exception):
            arguments, attributes = state
            base = _builtin_base(found)
            error: Exception = base.__new__(found, *arguments)
            base.__init__(error, *arguments)
            vars(error).update(attributes)
            return error if _message(error)[:_TEXT_LIMIT] == message else None
    return None


def _subclasses() -> set[type]:
    found: set[type] = set()
    pending: list[type] = [Exception]
    while pending:
        fresh: set[type] = set(type.__subclasses__(pending.pop())) - found
        found |= fresh
        pending += fresh
    return found


def _builtin_base(cls: type) -> Any:
    bases = [base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, Exception)]
    return bases[0]


def _message(error: Exception) -> str:
    try:
        return str(error)
    except Exception:
        return "(its message cannot be shown)"


def _encodable(value: object) -> bool:
    try:
        _codec.encode(value, "")
    except EncodingError:
        return False
    return True
