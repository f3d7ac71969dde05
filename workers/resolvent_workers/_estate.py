"""What a dead process leaves in Redis. All of it would go by itself; a supervisor that saw it die is quicker."""

from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

from resolvent._engine import Engine
from resolvent._link import Command, Failure


def settle_estate(engine: Engine, identity: bytes, name: str, queues: Sequence[str]) -> None:
    """Declare the attempts of the holder `identity` lost, and take the worker `name` out of RQ's registry."""
    store, cursor = engine.store, b"0"
    while True:
        (page,) = _ask(engine, [(b"ZSCAN", store.attempts, cursor, b"COUNT", 1000)])
        if isinstance(page, Failure):
            return
        cursor, keys = page[0], page[1][::2]
        attempts = _ask(engine, [(b"HMGET", f"{store.prefix}a:".encode() + key, b"id", b"holder") for key in keys])
        held = [(key, attempt[0]) for key, attempt in zip(keys, attempts, strict=True) if attempt[1] == identity]
        _ask(engine, [store.script("release", key, attempt_id, 1) for key, attempt_id in held])
        if cursor == b"0":
            break
    worker = f"rq:worker:{name}"
    registries = ["rq:workers", *(f"rq:workers:{queue}" for queue in queues)]
    _ask(engine, [(b"DEL", worker), *((b"SREM", registry, worker) for registry in registries)])


def _ask(engine: Engine, commands: Sequence[Command]) -> list[Any]:
    replies: SimpleQueue[list[Any]] = SimpleQueue()
    engine.link.send(commands, replies.put)
    return replies.get()
