"""Values to bytes and back, with their types intact and without trusting the bytes.

A payload is a CRC-32, one byte that says whether tags follow, and msgpack. A value that msgpack lacks is an
array led by a tag, an empty extension, so that decoding needs no recursion.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any
from zlib import crc32

import msgpack

from resolvent import _classes, _registry, _scalars
from resolvent._errors import EncodingError
from resolvent._naming import full_name
from resolvent._registry import Registration

MAX_NESTING = 200
DEFAULT_MAX_SIZE = 64 * 1024 * 1024
ATOMS = frozenset({type(None), bool, int, float, str, bytes})

_TUPLE, _SET, _DICT, _INSTANCE = 0, 1, 2, 11
_TAGS = [msgpack.ExtType(code, b"") for code in range(12)]
_packers: list[Any] = []  # making one costs more than using it


def pack(tree: object) -> bytes:
    try:
        packer = _packers.pop()
    except IndexError:
        packer = msgpack.Packer(unicode_errors="surrogatepass", buf_size=1024)
    data: bytes = packer.pack(tree)
    if len(data) < 65536:  # a packer keeps the buffer it grew
        _packers.append(packer)
    return data


def intact(payload: bytes) -> bool:
    return len(payload) > 5 and crc32(payload[4:]) == int.from_bytes(payload[:4])


class Codec:
    """Encodes the built-in types, registered classes, and the classes that `annotated` gives when first asked."""

    def __init__(
        self, annotated: Callable[[], Iterable[Registration]] = tuple, max_size: int = DEFAULT_MAX_SIZE
    ) -> None:
        self._annotated = annotated
        self.max_size = max_size

    @cached_property
    def _by_name(self) -> dict[str, Registration]:
        return {registration.name: registration for registration in self._annotated()}

    def registration(self, cls: type) -> Registration | None:
        if registered := _registry.BY_CLASS.get(cls):
            return registered
        return next((known for known in self._by_name.values() if known.cls is cls), None)

    def encode(self, value: object, where: str, *, outer_levels: int = 0) -> bytes:
        """`where` names the value in an error. `outer_levels` of nesting are the library's, not the user's."""
        walk = _Walk(self, canonical=False)
        data = walk.pack(value, where, -outer_levels)
        body = (b"\x01" if walk.tagged else b"\x00") + data
        return crc32(body).to_bytes(4) + body

    def canonical(self, values: dict[str, object]) -> bytes:
        """An array of the values, the same whatever the order of their dicts and sets. The keys name them."""
        parts = [_Walk(self, canonical=True).pack(value, where) for where, value in values.items()]
        header: bytes = msgpack.Packer(buf_size=8).pack_array_header(len(parts))
        return header + b"".join(parts)

    def decode(self, payload: bytes, key: str | None = None) -> Any:
        try:
            if payload[4] == 0:
                return msgpack.unpackb(
                    payload[5:], strict_map_key=False, unicode_errors="surrogatepass", ext_hook=_no_tag
                )
            return self._decode_tagged(payload[5:])
        except Exception as error:
            cause = error if isinstance(error, _Unreadable | ImportError) else "it is malformed"
            raise EncodingError(
                f"This process cannot read the data of {key or 'this key'}: {cause}. If a deploy changed what "
                "the resolver takes or returns, give it a new version=.",
                key=key,
            ) from None

    def _decode_tagged(self, data: bytes) -> Any:
        loose = 0

        def tag(code: int, _: bytes) -> object:
            nonlocal loose
            loose += 1
            return _TAGS[code]

        def array(items: list[Any]) -> object:
            nonlocal loose
            if not items or type(items[0]) is not msgpack.ExtType:
                return items
            loose -= 1
            code, parts = items[0].code, items[1:]
            if code == _TUPLE:
                return tuple(parts)
            if code == _SET:
                return set(parts)
            return self._rebuild(*parts) if code == _INSTANCE else _scalars.BY_TAG[code].join(*parts)

        value = msgpack.unpackb(
            data, strict_map_key=False, unicode_errors="surrogatepass", ext_hook=tag, list_hook=array
        )
        if loose:
            raise ValueError("a tag outside an array")
        return value

    def _rebuild(self, name: str, state: object) -> object:
        known = self._by_name.get(name)
        known = _registry.BY_CLASS.get(known.cls, known) if known else _registry.BY_NAME.get(name)
        if known is None:
            raise _Unreadable(f"the class {name!r} is neither registered nor in the resolver's annotations")
        try:
            return known.decode(state) if known.decode else _classes.rebuild(known.cls, state)
        except Exception as error:
            detail = error if isinstance(error, ValueError) and not known.decode else type(error).__name__
            raise _Unreadable(f"the class {name!r} has changed ({detail})") from None


def _no_tag(code: int, data: bytes) -> object:
    raise ValueError("a tag in an untagged payload")


class _Unreadable(Exception):
    pass


class _Refusal(Exception):
    """Collects the path to what cannot be encoded as it leaves the walk."""

    def __init__(self, what: str, remedy: str) -> None:
        self.what, self.remedy = what, remedy
        self.path: list[str] = []


class _Walk:
    """Turns one value into a tree that msgpack takes."""

    def __init__(self, codec: Codec, *, canonical: bool) -> None:
        self._codec = codec
        self._canonical = canonical
        self._room = codec.max_size  # runs out no sooner than the bytes would, so a huge value fails early
        self.tagged = False

    def pack(self, value: object, where: str, depth: int = 0) -> bytes:
        try:
            data = pack(self._tree(value, depth))
            if len(data) > self._codec.max_size:
                raise self._too_large()
        except RecursionError:
            raise EncodingError(f"Cannot encode {where}: it is nested too deeply. Flatten it.") from None
        except _Refusal as refusal:
            path = "".join(reversed(refusal.path[-12:])) + "..." * (len(refusal.path) > 12)
            raise EncodingError(f"Cannot encode {where}{path}: {refusal.what}. {refusal.remedy}") from None
        return data

    def _too_large(self) -> _Refusal:
        return _Refusal(
            f"it passes the limit of {self._codec.max_size} bytes",
            "Store it elsewhere and pass a reference, or raise the broker's max_value_size=.",
        )

    def _tree(self, value: Any, depth: int) -> object:
        cls = type(value)
        self._room -= len(value) if cls is str or cls is bytes else 1
        if self._room < 0:
            raise self._too_large()
        if cls in ATOMS and (cls is not int or -(2**63) <= value < 2**64):
            return value
        if scalar := _scalars.scalar_for(cls):
            try:
                parts = scalar.split(value)
            except TypeError as error:
                raise _Refusal(f"it is {error}", "Convert it to a list or to a numeric dtype.") from None
            return self._tag(scalar.tag, [self._tree(part, 0) for part in parts])
        if depth >= MAX_NESTING:
            raise _Refusal(f"it contains itself or has more than {MAX_NESTING} levels of nesting", "Flatten it.")
        if cls is list:
            return self._items(value, depth + 1)
        if cls is tuple:
            return self._tag(_TUPLE, self._items(value, depth + 1))
        if cls is set:
            items = self._items(value, depth + 1)
            return self._tag(_SET, sorted(items, key=pack) if self._canonical else items)
        if cls is dict:
            return self._mapping(value, depth + 1, "[{!r}]")
        return self._instance(value, depth)

    def _tag(self, code: int, parts: Iterable[object]) -> tuple[object, ...]:
        self.tagged = True
        return (_TAGS[code], *parts)

    def _items(self, values: Any, depth: int) -> list[Any]:
        if len(values) > 32 and set(map(type, values)) == {float}:  # a vector
            self._room -= 9 * len(values)
            return list(values)
        items = []
        try:
            for value in values:
                items.append(self._tree(value, depth))
        except _Refusal as refusal:
            refusal.path.append(f"[{len(items)}]")
            raise
        return items

    def _mapping(self, values: dict[Any, Any], depth: int, step: str) -> object:
        pairs: list[tuple[Any, object]] = []
        for name, value in values.items():
            try:
                pairs.append((self._tree(name, depth), self._tree(value, depth)))
            except _Refusal as refusal:
                shown = type(name) in (str, int) and len(repr(name)) <= 40
                refusal.path.append(step.format(name) if shown else "[...]")
                raise
        if self._canonical:
            return self._tag(_DICT, sorted(pairs, key=lambda pair: pack(pair[0])))
        return {name if type(name) in ATOMS else _Key(name): value for name, value in pairs}

    def _instance(self, value: object, depth: int) -> object:
        cls = type(value)
        known = self._codec.registration(cls)
        if known is None:
            remedy = (
                "Name the class in the resolver's annotations, or pass it to resolvent.register_type."
                if _registry.is_structured(cls)
                else "Convert it to a supported type, or teach it to resolvent.register_type; an argument "
                "can also be left out of the key with key=."
            )
            raise _Refusal(f"its type, {full_name(cls).removeprefix('builtins.')}, cannot cross the broker", remedy)
        try:
            state = (known.encode or (_classes.identity_of if self._canonical else _classes.state_of))(value)
        except Exception as error:
            raise _Refusal(
                f"reading the state of a {known.name} raised {type(error).__name__}", "Check its encode=."
            ) from None
        if known.encode or not isinstance(state, list):
            return self._tag(_INSTANCE, [known.name, self._tree(state, depth + 1)])
        fields = self._mapping(state[0], depth + 1, ".{}")
        return self._tag(_INSTANCE, [known.name, [fields, *(self._tree(part, depth) for part in state[1:])]])


class _Key(tuple[object, ...]):
    """A tagged dict key. It hashes by identity, since its parts need not be hashable."""

    __hash__ = object.__hash__
