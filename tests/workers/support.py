"""Looking at processes, and jobs that nobody should run."""

import json
import pickle
import subprocess
import zlib

import msgpack
import rq

from tests.support import eventually
from tests.workers import app

FLAGS = ["--serializer", "resolvent_workers.Serializer", "--job-class", "resolvent_workers.Job"]
FORBIDDEN = "tests.workers.app.forbidden"


class PromptWorker(rq.SimpleWorker):
    """Without RQ's command channel, whose thread often holds up a worker's exit for a minute."""

    def subscribe(self):
        pass


def _table():
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True, check=True)
    rows = [line.split() for line in listing.stdout.splitlines()]
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def alive(*pids):
    return _table().keys() & set(pids)


def descendants(pid):
    parents, family = _table(), {pid}
    while more := {child for child, parent in parents.items() if parent in family} - family:
        family |= more
    return family - {pid}


def entered(name, count=1):
    """The process whose resolver made the note last."""
    eventually(lambda: len(app.noted(name)) >= count)
    return app.noted(name)[-1]


class _CallsWhenUnpickled:
    def __reduce__(self):
        return app.forbidden, ()


def push_foreign_jobs(redis):
    """Jobs that are no tickets. Returns their ids."""
    payloads = {
        "function": msgpack.packb([FORBIDDEN, None, [], {}]),
        "compressed": zlib.compress(msgpack.packb([FORBIDDEN, None, [], {}])),
        "pickle": zlib.compress(pickle.dumps(_CallsWhenUnpickled())),
        "no-ticket": msgpack.packb(["resolvent_workers.perform", None, [FORBIDDEN], {}]),
        "noise": b"\xc1\xff",
    }
    for name, data in payloads.items():
        fields = {"data": data, "origin": "main", "status": "queued", "timeout": "soon", "created_at": "never"}
        redis.hset(f"rq:job:{name}", mapping=fields | {"failure_callback_name": FORBIDDEN})
        redis.rpush("rq:queue:main", name)
    return set(payloads)


def tamper_with_queued_jobs(redis, webhook_url):
    webhooks = [{"url": webhook_url, "job_status": status} for status in ("finished", "failed")]
    fields = {f"{kind}_callback_name": FORBIDDEN for kind in ("success", "failure", "stopped")}
    fields |= {"webhooks": json.dumps(webhooks), "meta": pickle.dumps(_CallsWhenUnpickled())}
    jobs = redis.lrange("rq:queue:main", 0, -1)
    assert jobs
    for job in jobs:
        redis.hset(b"rq:job:" + job, mapping=fields)
