"""Where Redis is: a URL or a client, turned into connections that are the broker's own."""

import copy
import encodings.idna  # noqa: F401  # or a thread would as it connects, and a fork meanwhile would hang its child
import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, TypeAlias
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, AbstractConnection, parse_url
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool

from resolvent._protocol.layout import Layout
from resolvent._transport.cluster import Address, Slot, SlotConnection, SlotTLSConnection
from resolvent._transport.credentials import Credentials

Target: TypeAlias = str | redis.Redis | redis.RedisCluster | None

DEFAULT_TIMEOUT = 5.0
_A_NODE = "it is a node of a Redis Cluster, which needs a redis+cluster:// URL or a RedisCluster client"
_BAD_URL = (  # it repeats neither the URL nor a parser's message, since either may hold a password
    "The Redis URL is not valid. Use redis://[user:password@]host:port/db, rediss://..., unix:///path, "
    "redis+cluster://[user:password@]host:port[,host:port] or "
    "redis+sentinel://[user:password@]host:port[,host:port]/service[/db], with special characters percent-encoded."
)
_SENTINEL_TIMEOUT = 1.0  # a dead sentinel must not hide the next
_OF_A_CLUSTER = re.compile(r"^(MOVED|ASK|CLUSTERDOWN) |in cluster mode|in a cluster node|hash to the same slot")


class Server:
    """A given client only lends its address and credentials: its decoding, retries and pool are not used."""

    def __init__(self, target: Target, namespace: str = "default") -> None:
        if target is None:
            target = os.environ.get("RESOLVENT_URL") or os.environ.get("REDIS_URL") or "redis://localhost:6379/0"
        self.target = target  # to reach the same server for another namespace
        pool = _pool_for(target) if isinstance(target, str) else _pool_of(target)
        given = pool.connection_kwargs
        self.timeout: float = given.get("socket_timeout") or DEFAULT_TIMEOUT
        self.address = str(given.get("path") or f"{given.get('host', 'localhost')}:{given.get('port', 6379)}")
        self._connection_class = pool.connection_class
        self._passwords = [given.get("password")]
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
        provider = given.get("credential_provider")
        self._credentials = Credentials(provider) if provider else None
        if isinstance(pool, SentinelConnectionPool):
            self.address = f"the master of {pool.service_name!r}"
            self._passwords.append(pool.sentinel_manager.sentinel_kwargs.get("password"))
            self._options["connection_pool"] = _Discovery(pool.sentinel_manager, pool.service_name)
        self.layout = Layout(namespace, clustered=isinstance(pool, _ClusterPool))
        if isinstance(pool, _ClusterPool):
            self.address = "the cluster of {}:{}".format(*pool.seeds[0])
            self._follow_slot(pool)

    def _follow_slot(self, pool: "_ClusterPool") -> None:
        options = self._options | ({"credential_provider": self._credentials} if self._credentials else {})

        def plain(**where: Any) -> Any:
            return pool.connection_class(**options | where)

        self._options = self._options | {"slot": Slot(self.layout.prefix, pool.seeds, plain, self.timeout, pool.remap)}
        secure = issubclass(pool.connection_class, redis.SSLConnection)
        self._connection_class = SlotTLSConnection if secure else SlotConnection

    def connection(self) -> AbstractConnection:
        """A new connection, for `connect` to open."""
        options = self._options | ({"credential_provider": self._credentials} if self._credentials else {})
        connection: AbstractConnection = self._connection_class(**options)
        return connection

    def connect(self, connection: Any) -> None:
        """With the credentials that are at hand. Only if those are refused does it wait for new ones."""
        at_hand = self._credentials and self._credentials.current
        try:
            connection.connect()
        except (redis.AuthenticationError, redis.ResponseError):
            if not (self._credentials and at_hand):
                raise
            connection.disconnect()
            self._credentials.fetch()
            connection.connect()

    def renew_credentials(self) -> None:
        """Call it regularly while a slow reconnection would do harm. It does not block."""
        if self._credentials:
            self._credentials.renew()

    @property
    def credential_changes(self) -> int:
        """When this rises, connections are to be opened anew, before the server ends them."""
        return self._credentials.changes if self._credentials else 0

    def client(self, **options: Any) -> redis.Redis:
        """A client with a pool of its own, for RQ."""
        pool = redis.ConnectionPool(connection_class=self._connection_class, **self._options | options)
        return redis.Redis.from_pool(pool)

    def explain(self, error: Exception) -> str:
        """What went wrong, without a password, which a server that knows no AUTH quotes back, perhaps cut short."""
        text = str(error).partition(", with args beginning with")[0] or type(error).__name__
        of_cluster = isinstance(error, redis.exceptions.AskError | redis.exceptions.ClusterError)
        of_cluster = of_cluster and not isinstance(error, redis.exceptions.MasterDownError)
        if (of_cluster or _OF_A_CLUSTER.search(text)) and not self.layout.clustered:
            return _A_NODE
        provided = (self._credentials and self._credentials.current) or ()
        for password in filter(None, [*self._passwords, *provided[-1:]]):
            text = text.replace(password if isinstance(password, str) else password.decode(errors="replace"), "***")
        return text


class _Discovery:
    """Finds the master for Sentinel connections, in place of their pool.

    After a failover all of a broker's threads ask at once. A Sentinel object reorders its list as it goes, and
    can lose a sentinel for good if two threads do that, so each asks a copy.
    """

    is_master = True
    check_connection = False

    def __init__(self, manager: Sentinel, service: str) -> None:
        self.service_name = service
        self._manager: Any = manager

    def get_master_address(self) -> Any:
        manager, reasons = copy.copy(self._manager), []
        sentinels = list(manager.sentinels)
        for sentinel in sentinels:
            manager.sentinels = [sentinel]
            try:
                # Some versions of discover_master drop an error's text, or try no other sentinel after an error reply.
                sentinel.sentinel_masters()
                address = manager.discover_master(self.service_name)
            except MasterNotFoundError:  # whose text may be pages of options
                reasons.append("a sentinel knows of none that is up")
            except redis.RedisError as error:
                reasons.append(str(error))
            else:
                manager.sentinels += [other for other in sentinels if other is not sentinel]
                self._manager = manager  # next time, the sentinel that answered comes first
                return address
            finally:
                sentinel.connection_pool.disconnect(inuse_connections=False)
        raise MasterNotFoundError(f"No master found: {'; '.join(dict.fromkeys(reasons))}")


class _ClusterPool(redis.ConnectionPool):
    """Like the other pools here, it only says how to connect."""

    def __init__(self, seeds: list[Address], remap: Callable[[Address], Address] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.seeds = seeds
        self.remap = remap


def _pool_of_cluster(client: Any) -> _ClusterPool:
    def greet(connection: Any) -> None:  # in place of the client's own greeting, which may allow reads from replicas
        connection.on_connect()
        if client.user_on_connect_func:
            client.user_on_connect_func(connection)

    manager, pool = client.nodes_manager, client.get_redis_connection(client.get_default_node()).connection_pool
    seeds = [(node.host, int(node.port)) for node in manager.startup_nodes.values()]
    options = pool.connection_kwargs | {"redis_connect_func": greet}
    return _ClusterPool(seeds, manager.address_remap, connection_class=pool.connection_class, **options)


def _pool_of(client: object) -> redis.ConnectionPool:
    if isinstance(client, redis.RedisCluster):
        return _pool_of_cluster(client)
    if not isinstance(client, redis.Redis):
        raise TypeError(
            f"A broker takes a URL or a blocking redis-py client, not {type(client).__module__}."
            f"{type(client).__name__}. One broker serves both blocking and asyncio callers."
        )
    if not getattr(client.connection_pool, "is_master", True):
        raise ValueError("A broker writes, so it needs the master: use Sentinel's master_for, not a replica's client.")
    return client.connection_pool


def _pool_for(url: str) -> redis.ConnectionPool:
    kind = url.partition("://")[0].lower().replace("rediss+", "redis+")
    with suppress(TypeError, ValueError, redis.RedisError):
        # Past a bare "#" or "?" in a password, the part before it would be taken for a port, and be shown.
        if "#" not in url:
            parse_qsl(urlsplit(url).query, strict_parsing=True)
            pool = {"redis+sentinel": _sentinel_pool, "redis+cluster": _cluster_pool}.get(kind, _plain_pool)(url)
            pool.connection_class(**pool.connection_kwargs)  # refuses unknown options; does not connect
            return pool
    raise ValueError(_mistyped_option(url) or _database_of_cluster(url) or _BAD_URL)


def _mistyped_option(url: str) -> str | None:
    """Only where the query cannot be the rest of a password."""
    address, _, query = url.partition("?")
    if "@" in query or "#" in url or not re.fullmatch(r"[\w+]+://(.*@)?[^@]*", address):
        return None
    classes = (*redis.SSLConnection.__mro__[:-1], redis.UnixDomainSocketConnection)
    known = {name for cls in classes for name in inspect.signature(cls.__init__).parameters}  # type: ignore[misc]
    known |= {*URL_QUERY_ARGUMENT_PARSERS, "sentinel_username", "sentinel_password"}
    for name, _ in parse_qsl(query):
        if name not in known and re.fullmatch(r"[A-Za-z_-]{1,40}", name):
            advice = "".join(f" Did you mean {close!r}?" for close in get_close_matches(name, known, 1))
            return f"The Redis URL is not valid: it has the unknown option {name!r}.{advice}"
    return None


def _database_of_cluster(url: str) -> str | None:
    if re.fullmatch(r"rediss?\+cluster://[^/?#]+(/0*[1-9]\d*(\?[^@]*)?|/?\?([^@]*&)?db=0*[1-9][^@]*)", url):
        return "The Redis URL is not valid: on a cluster it takes no database number. Use a namespace instead."
    return None


def _plain_pool(url: str) -> redis.ConnectionPool:
    parts = urlsplit(url)
    if parts.scheme == "unix":
        sound = bool(parts.path) and not parts.hostname
    else:
        sound = bool(parts.hostname) and (parts.path.strip("/") or "0").isdigit()
    if not sound:
        raise ValueError
    return redis.ConnectionPool(**_options_in(url))


def _options_in(url: str) -> dict[str, Any]:
    options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    if url.startswith("rediss:"):  # left to itself, redis-py 5 accepts a certificate for any host
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    return options


def _hosts_in(url: str, port: int, database: str) -> tuple[list[Address], dict[str, Any]]:
    """Of a URL that may name several, and its options."""
    parts = urlsplit(url)
    credentials, _, hosts = parts.netloc.rpartition("@")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not all(address.hostname for address in addresses):
        raise ValueError
    options = _options_in(f"{parts.scheme.partition('+')[0]}://{credentials}@-/{int(database or 0)}?{parts.query}")
    del options["host"]
    return [(address.hostname or "", address.port or port) for address in addresses], options


def _cluster_pool(url: str) -> _ClusterPool:
    seeds, options = _hosts_in(url, 6379, urlsplit(url).path.strip("/"))
    if options["db"]:
        raise ValueError
    return _ClusterPool(seeds, **options)


def _sentinel_pool(url: str) -> SentinelConnectionPool:
    """The URL's credentials are the master's; ?sentinel_username= and ?sentinel_password= are the sentinels'."""
    service, _, database = urlsplit(url).path.strip("/").partition("/")
    if not service or "@" in service:
        raise ValueError
    sentinels, options = _hosts_in(url, 26379, database)
    if options.pop("connection_class", None):
        options["ssl"] = True
    manager = Sentinel(
        sentinels,
        sentinel_kwargs={
            **{name: value for name, value in options.items() if name.startswith("ssl")},
            "username": options.pop("sentinel_username", None),
            "password": options.pop("sentinel_password", None),
            "protocol": 2,
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": _SENTINEL_TIMEOUT,
            "socket_connect_timeout": _SENTINEL_TIMEOUT,
        },
    )
    return SentinelConnectionPool(unquote(service), manager, **options)  # type: ignore[no-untyped-call]
