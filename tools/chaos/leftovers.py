"""What Redis still holds once nobody calls."""

import asyncio
import time

from tools.chaos.servers import Server
from tools.chaos.settings import PREFIX, QUEUE

PATIENCE = 75  # an attempt whose caller died before enqueueing it lasts a minute
_LASTING = {f"{PREFIX}fence", "rq:queues"}
_OF_WORKERS = ("rq:worker:", "rq:workers")


async def keys_left(server: Server) -> list[str]:
    """Every key but the fence counter and the workers' registrations must go by itself."""
    give_up = time.monotonic() + PATIENCE
    while True:
        names = [
            name for name in await server("KEYS", "*") if name not in _LASTING and not name.startswith(_OF_WORKERS)
        ]
        if not names or time.monotonic() > give_up:
            return [f"the key {name}, with a ttl of {await server('PTTL', name)} ms" for name in names]
        await asyncio.sleep(0.5)


async def clients_left(server: Server) -> list[str]:
    """Once every process has exited. Killed workers may still be registered, but only until that expires."""
    give_up = time.monotonic() + PATIENCE
    while (channels := await server("PUBSUB", "CHANNELS", f"{PREFIX}*")) and time.monotonic() < give_up:
        await asyncio.sleep(0.1)
    workers = {*await server("SMEMBERS", "rq:workers"), *await server("SMEMBERS", f"rq:workers:{QUEUE}")}
    return [f"a subscription to {channel}" for channel in channels] + [
        f"the registration of {worker}" for worker in workers
    ]
