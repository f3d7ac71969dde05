"""A real Redis Cluster on loopback, and what an operator does to one, for tests, chaos runs and benchmarks."""

import random
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeAlias

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from resolvent_workers._commands.private_server import PrivateServer

_PATIENCE = 60
_OPTIONS = {
    "cluster-enabled": "yes",
    "cluster-replica-no-failover": "yes",  # only when told to: on a busy machine it would otherwise do so unseen
    "cluster-replica-validity-factor": "0",
    "cluster-allow-replica-migration": "no",
    "repl-diskless-sync-delay": "0",
}


def slot_of(namespace: str) -> int:
    return key_slot(namespace.encode())


def _until(condition: Callable[[], object], what: str) -> None:
    give_up = time.monotonic() + _PATIENCE
    while time.monotonic() < give_up:
        with suppress(redis.BusyLoadingError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError(f"Waited {_PATIENCE} s for {what}")


class Node(PrivateServer):
    """It also listens 10,000 ports up, which Redis 6.2 has no option to change. Both are below the ephemeral ports."""

    def __init__(self, program: str, options: Sequence[str] = ()) -> None:
        super().__init__(program, [*(word for name in _OPTIONS for word in (f"--{name}", _OPTIONS[name])), *options])
        while True:
            self.port = random.SystemRandom().randrange(12_000, 22_000)
            with suppress(OSError), socket.create_server(("127.0.0.1", self.port)):
                socket.create_server(("127.0.0.1", self.port + 10_000)).close()
                break
        self.redis: Any = redis.Redis.from_url(self.url, protocol=2, decode_responses=True)

    def __call__(self, *command: str | bytes | int) -> Any:
        return self.redis.execute_command(*command)

    def __exit__(self, *_: object) -> None:
        self.redis.close()
        super().__exit__()

    @property
    def id(self) -> str:
        return str(self("CLUSTER", "MYID"))

    @property
    def is_master(self) -> bool:
        return bool(self.redis.info("replication")["role"] == "master")

    @property
    def is_up(self) -> bool:
        return "cluster_state:ok" in self("CLUSTER", "INFO")

    def masters(self) -> list[tuple[int, int, int]]:
        """The first and last slot of each range and its master's port, as this node sees them."""
        return sorted((first, last, master[1]) for first, last, master, *_ in self("CLUSTER", "SLOTS"))


Shard: TypeAlias = list[Node]  # its master first


def _is_replicated(shard: Shard) -> bool:
    master, *replicas = (node.redis.info("replication") for node in shard)
    return all(
        replica.get("master_link_status") == "up" and replica["slave_repl_offset"] >= master["master_repl_offset"]
        for replica in replicas
    )


@contextmanager
def _configured(nodes: Sequence[Node], option: str, value: str) -> Iterator[None]:
    before = nodes[0].redis.config_get(option)[option]
    for node in nodes:
        node.redis.config_set(option, value)
    try:
        yield
    finally:
        for node in nodes:
            node.redis.config_set(option, before)


class Cluster(ExitStack):
    def __init__(self, program: str, *, shards: int = 3, replicas: int = 1, options: Sequence[str] = ()) -> None:
        super().__init__()
        try:
            self.shards: list[Shard] = [
                [self.enter_context(Node(program, options)) for _ in range(1 + replicas)] for _ in range(shards)
            ]
            self._form()
        except BaseException:
            self.close()
            raise

    def _form(self) -> None:
        bounds = [n * REDIS_CLUSTER_HASH_SLOTS // len(self.shards) for n in range(len(self.shards) + 1)]
        for number, (master, *_) in enumerate(self.shards):
            master("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            master("CLUSTER", "ADDSLOTS", *range(bounds[number], bounds[number + 1]))
        for number, node in enumerate(self.nodes):
            for other in self.nodes[:number]:
                node("CLUSTER", "MEET", "127.0.0.1", other.port)
        _until(lambda: all(len(node.masters()) == len(self.shards) for node in self.nodes), "the nodes to meet")
        for master, *replicas in self.shards:
            for replica in replicas:
                replica("CLUSTER", "REPLICATE", master.id)
        self.settle()

    @property
    def nodes(self) -> list[Node]:
        return [node for shard in self.shards for node in shard]

    @property
    def url(self) -> str:
        return "redis+cluster://" + ",".join(f"127.0.0.1:{master.port}" for master, *_ in self.shards)

    def settle(self) -> None:
        """Until all nodes agree, and every replica has what its master had a moment before."""

        def agreed() -> bool:
            return len({tuple(node.masters()) for node in self.nodes}) == 1 and all(node.is_up for node in self.nodes)

        _until(lambda: agreed() and all(map(_is_replicated, self.shards)), "the cluster to settle")

    def shard_of(self, namespace: str) -> Shard:
        (port,) = (port for first, last, port in self.shards[0][0].masters() if first <= slot_of(namespace) <= last)
        return next(shard for shard in self.shards if shard[0].port == port)

    def switch_over(self, namespace: str) -> None:
        """The replica and the master swap roles, with no loss of data. No connection is closed.

        These are the steps of CLUSTER FAILOVER without its election, which a node can stand for only once a minute.
        """
        master, _ = shard = self.shard_of(namespace)
        master("CLIENT", "PAUSE", 2 * _PATIENCE * 1000, "WRITE")
        _until(lambda: _is_replicated(shard), "the replica to catch up")
        self.promote(shard)
        _until(lambda: not master.is_master, "the master to hand over")
        master("CLIENT", "UNPAUSE")
        self.settle()

    @contextmanager
    def master_dead(self, namespace: str) -> Iterator[None]:
        """No write is lost. In the block, its replica has taken over, and no node still names the dead one."""
        shard = self.shard_of(namespace)
        _until(lambda: _is_replicated(shard), "the replica to catch up")
        shard[0].stop()
        self.promote(shard)
        try:
            living = [node for node in self.nodes if node is not shard[1]]
            _until(lambda: all(row[2] != shard[1].port for node in living for row in node.masters()), "all to hear")
            yield
        finally:
            self.rejoin(shard[1])

    def promote(self, shard: Shard) -> None:
        """Its replica, as would happen by itself once the master had been dead for the node timeout."""
        shard[1]("CLUSTER", "FAILOVER", "TAKEOVER")
        shard.reverse()

    @contextmanager
    def electing(self, namespace: str) -> Iterator[None]:
        """In the block its master is dead, and the cluster down for that. Then the others elect the replica."""
        master, replica = shard = self.shard_of(namespace)
        others = [node for node in self.nodes if node is not master]
        _until(lambda: _is_replicated(shard), "the replica to catch up")
        master.stop()
        with _configured(others, "cluster-node-timeout", "500"):
            _until(lambda: not any(node.is_up for node in others), "the others to miss the master")
            try:
                yield
            finally:
                with _configured([replica], "cluster-replica-no-failover", "no"):
                    _until(lambda: replica.is_master, "the election")
                shard.reverse()
                self.rejoin(master)

    def rejoin(self, node: Node) -> None:
        node.start()
        _until(lambda: not node.is_master, "the old master to become a replica")
        self.settle()

    @contextmanager
    def moving(self, namespace: str) -> Iterator[tuple[Node, Node]]:
        """A resharding, by redis-cli's steps. In the block, every other key of the slot has gone to the second node."""
        slot, source = slot_of(namespace), self.shard_of(namespace)[0]
        target, *others = (master for master, *_ in self.shards if master is not source)

        def migrate(step: int) -> None:
            if keys := sorted(source("CLUSTER", "GETKEYSINSLOT", slot, 1_000_000))[::step]:
                source("MIGRATE", "127.0.0.1", target.port, "", 0, _PATIENCE * 1000, "KEYS", *keys)

        target("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        try:
            migrate(2)
            yield source, target
        finally:
            migrate(1)
            for master in (target, source, *others):
                master("CLUSTER", "SETSLOT", slot, "NODE", target.id)
            self.settle()

    def move(self, namespace: str) -> None:
        with self.moving(namespace):
            pass
