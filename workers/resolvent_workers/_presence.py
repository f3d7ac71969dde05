"""A worker as RQ's tools see it."""

import os
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import redis
import rq
from rq import worker_registration
from rq.utils import now as rq_now

from resolvent._server import Server
from resolvent._threads import join, spawn
from resolvent_workers._intake import SHOWN, Intake
from resolvent_workers._slots import Slots

_INTERVAL = 1.0


class Presence:
    """Writes the whole registration at every beat, so that it is back after Redis has lost its data."""

    def __init__(self, server: Server, name: str, queues: list[str], slots: Slots, intake: Intake) -> None:
        self._slots = slots
        self._intake = intake
        self._client = server.client()
        self._worker: Any = rq.SimpleWorker(queues, name=name, connection=server.client(), prepare_for_work=False)
        self._worker.hostname, self._worker.pid, self._worker.birth_date = (
            socket.gethostname(),
            os.getpid(),
            rq_now(),
        )
        self._stopped = threading.Event()
        self._beat()
        self._thread = spawn("presence", self._run)

    def stop(self) -> None:
        self._stopped.set()
        join(self._thread, 0.5)

    def _run(self) -> None:
        while not self._stopped.wait(_INTERVAL):
            self._beat()
        with suppress(redis.RedisError), self._client, self._client.pipeline(transaction=False) as pipeline:
            worker_registration.unregister(self._worker, pipeline)
            pipeline.delete(self._worker.key)
            pipeline.execute()

    def _beat(self) -> None:
        worker, results = self._worker, self._intake.results.copy()
        with self._slots.changed:
            running = list(self._slots.taken)
        worker.last_heartbeat = rq_now()
        fields = worker.serialize() | {
            "state": "suspended" if self._intake.suspended else "busy" if running else "idle",
            "successful_job_count": results["value"],
            "failed_job_count": results.total() - results["value"] - results[None],
            "running": len(running),
            "concurrency": self._slots.concurrency,
        }
        with suppress(redis.RedisError), self._client.pipeline(transaction=False) as pipeline:
            pipeline.hset(worker.key, mapping=fields)
            pipeline.expire(worker.key, SHOWN)
            worker_registration.register(worker, pipeline)
            for queue in worker.queues:
                pipeline.sadd(queue.redis_queues_keys, queue.key)
            for slot in running:
                pipeline.expire(f"rq:job:{slot.job_id}", SHOWN)
                entry = {f"{slot.job_id}:{worker.name}": time.time() + 2 * SHOWN}
                pipeline.zadd(f"rq:wip:{slot.queue}", entry, xx=True)
            pipeline.execute()
