"""What a dead process leaves in Redis. All of it would go by itself; a supervisor that saw it die is quicker."""

from collections.abc import Sequence
from contextlib import suppress

from resolvent import BrokerUnavailableError
from resolvent._drive import drive, exchange
from resolvent._engine import Engine
from resolvent._threads import log


def settle_estate(engine: Engine, identity: bytes, name: str, queues: Sequence[str]) -> None:
    """Declare the attempts of the holder `identity` lost, and take the worker `name` out of RQ's registry."""
    worker = f"rq:worker:{name}"
    registries = ["rq:workers", *(f"rq:workers:{queue}" for queue in queues)]
    with suppress(BrokerUnavailableError):
        drive(exchange, engine, [(b"DEL", worker), *((b"SREM", registry, worker) for registry in registries)])
        cursor = b""
        while cursor != b"0":
            ((cursor, page),) = drive(
                exchange, engine, [(b"ZSCAN", engine.store.attempts, cursor or b"0", b"COUNT", b"1000")]
            )
            if page:
                _release_held(engine, identity, [key.decode(errors="replace") for key in page[::2]])


def _release_held(engine: Engine, identity: bytes, keys: Sequence[str]) -> None:
    store = engine.store
    attempts = drive(exchange, engine, [(b"HMGET", f"{store.prefix}a:{key}", b"id", b"holder") for key in keys])
    held = {key: attempt_id for key, (attempt_id, holder) in zip(keys, attempts, strict=True) if holder == identity}
    if held:
        drive(exchange, engine, [store.script("release", key, attempt_id, 1) for key, attempt_id in held.items()])
        log.warning("These keys are free again, now that their holder is dead: %s", ", ".join(held))
