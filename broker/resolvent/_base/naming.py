"""Names for functions and classes that are the same in every process."""

import sys
from pathlib import Path
from typing import Any


def module_name(name: str) -> str:
    """The name that a module has when imported, also where it runs as a script."""
    if name not in ("__main__", "__mp_main__"):
        return name
    module = sys.modules.get(name)
    if spec := getattr(module, "__spec__", None):
        return str(spec.name)
    file = getattr(module, "__file__", None)
    if not file:
        return "__main__"
    path = Path(file).absolute()
    parts = [path.stem]
    while (path := path.parent).name and (path / "__init__.py").exists():
        parts.insert(0, path.name)
    return ".".join(parts)


def full_name(thing: Any) -> str:
    return f"{module_name(thing.__module__)}.{thing.__qualname__}"


def public_name(name: str) -> str:
    """An exception class's full name, as people import it."""
    return name.removeprefix("builtins.").replace("resolvent._errors.", "resolvent.")


def checked_name(name: str, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {type(name).__name__}")
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{what} must be printable text and not empty, not {name!r}")
    return name


def checked_count(number: int, name: str) -> int:
    if isinstance(number, bool) or not isinstance(number, int) or number < 1:
        raise ValueError(f"{name} must be a whole number above 0, not {number!r}")
    return number
