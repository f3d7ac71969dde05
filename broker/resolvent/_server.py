"""Where Redis is: a URL or a client, turned into connections that are the broker's own."""

import os
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import AbstractConnection, parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel, SentinelConnectionPool

DEFAULT_TIMEOUT = 5.0
NO_CLUSTER = "Redis Cluster is not supported, because RQ cannot run on it. Use a single server or Sentinel."
_FORMS = (
    "redis://[user:password@]host:port/db, rediss://..., unix:///path or "
    "redis+sentinel://[user:password@]host:port[,host:port]/service[/db]"
)


class Server:
    """A given client only lends its address and credentials: its decoding, retries and pool are not used."""

    def __init__(self, target: "str | redis.Redis | None") -> None:
        if target is None:
            target = os.environ.get("RESOLVENT_URL") or os.environ.get("REDIS_URL") or "redis://localhost:6379/0"
        if isinstance(target, str):
            self._pool = _pool_for(target)
        elif isinstance(target, redis.cluster.AbstractRedisCluster):
            raise TypeError(NO_CLUSTER)
        elif isinstance(target, redis.Redis):
            self._pool = target.connection_pool
        else:
            raise TypeError(
                f"A broker takes a URL or a blocking redis-py client, not {type(target).__module__}."
                f"{type(target).__name__}. One broker serves both blocking and asyncio callers."
            )
        given = self._pool.connection_kwargs
        self.timeout: float = given.get("socket_timeout") or DEFAULT_TIMEOUT
        self._options: dict[str, Any] = {
            **{name: value for name, value in given.items() if not name.startswith(("maint", "orig_", "oss_"))},
            "decode_responses": False,
            "encoding": "utf-8",
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "health_check_interval": 0,
            "socket_timeout": self.timeout,
            "socket_connect_timeout": given.get("socket_connect_timeout") or self.timeout,
        }
        self.address = str(
            getattr(self._pool, "service_name", None)
            or given.get("path")
            or f"{given.get('host', 'localhost')}:{given.get('port', 6379)}"
        )

    def connection(self) -> AbstractConnection:
        """A new connection, which connects when first used."""
        connection: AbstractConnection = self._pool.connection_class(**self._options)
        return connection

    def client(self) -> redis.Redis:
        """A client with a pool of its own, for RQ."""
        pool = redis.ConnectionPool(connection_class=self._pool.connection_class, **self._options)
        return redis.Redis.from_pool(pool)

    def explain(self, error: Exception) -> str:
        """What went wrong, without the password, which a server may quote back."""
        text = str(error) or type(error).__name__
        if password := self._options.get("password"):
            text = text.replace(password if isinstance(password, str) else password.decode(), "***")
        if isinstance(error, redis.exceptions.AskError | redis.exceptions.ClusterDownError):
            return NO_CLUSTER
        return text


def _pool_for(url: str) -> redis.ConnectionPool:
    try:
        if url.startswith(("redis+sentinel://", "rediss+sentinel://")):
            pool: redis.ConnectionPool = _sentinel_pool(url)
        else:
            parts = urlsplit(url)
            database = parts.path.strip("/") or "0"
            if not (parts.path if parts.scheme == "unix" else parts.hostname and database.isdigit()):
                raise ValueError
            pool = redis.ConnectionPool.from_url(url)
        pool.connection_class(**pool.connection_kwargs)  # refuses unknown options; does not connect
    except (TypeError, ValueError, IndexError, redis.RedisError):
        # The URL is not repeated, nor the parser's message, since either may hold a password.
        raise ValueError(
            f"The Redis URL is not valid. Use {_FORMS}, with special characters percent-encoded."
        ) from None
    return pool


def _sentinel_pool(url: str) -> SentinelConnectionPool:
    """The URL's credentials are the master's; ?sentinel_username= and ?sentinel_password= are the sentinels'."""
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    sentinels = [
        (host.hostname or "", host.port or 26379) for host in map(urlsplit, (f"//{h}" for h in hosts.split(",")))
    ]
    if not service or not all(host for host, _ in sentinels):
        raise ValueError
    options: dict[str, Any] = parse_url(f"redis://{credentials}@-/{int(database or 0)}?{parts.query}")  # type: ignore[no-untyped-call]
    del options["host"]
    if parts.scheme.startswith("rediss"):
        options["ssl"] = True
    for_sentinels: dict[str, Any] = {name: value for name, value in options.items() if name.startswith("ssl")}
    for name, value in parse_qsl(parts.query):
        if name.startswith("sentinel_"):
            del options[name]
            for_sentinels[name.removeprefix("sentinel_")] = value
    for_sentinels |= {
        "socket_timeout": 1,
        "socket_connect_timeout": 1,
    }  # a dead sentinel must not hide the next
    manager = Sentinel(sentinels, sentinel_kwargs=for_sentinels)
    return SentinelConnectionPool(unquote(service), manager, **options)  # type: ignore[no-untyped-call]
