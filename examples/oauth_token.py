"""Seven processes share an OAuth token whose refresh token works once.

    RESOLVENT_URL=redis://... python examples/oauth_token.py

An authorization server takes a second use of a refresh token for theft, and revokes the whole grant. So one
process refreshes, shortly before expiry, while the others go on with the old access token; and when nobody can
know whether a refresh token was spent, it is never sent again. The tokens are stored in Redis: protect it.
"""

import http.client
import json
import logging
import multiprocessing
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.queues import Queue
from urllib.parse import parse_qs, urlencode, urlsplit

from resolvent import Broker, current_attempt

MARGIN = 60  # seconds before its expiry from which a token is refreshed

broker = Broker(namespace="oauth-example")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Token:
    access: str = field(repr=False)
    refresh: str | None = field(repr=False)  # None once it may have been spent
    expires_at: float

    @property
    def due_in(self) -> float:
        return self.expires_at - MARGIN - time.time()


class SignInRequiredError(Exception):
    pass


@broker.resolver(
    once=True,  # if the holder dies, its mark stops every later attempt
    ttl=3600,  # set_ttl replaces it with what the server says
    stale=MARGIN,  # callers keep the old token while one attempt refreshes it
    stale_if_error=timedelta(days=30),  # keeps `previous`, and so the refresh token, through idle times
    timeout=10,
    key=lambda url, first=None: url,
)
def token(url: str, first: Token | None = None) -> Token:
    attempt = current_attempt()
    old: Token | None = first or attempt.previous
    if old is None or old.refresh is None:
        raise SignInRequiredError("There is no refresh token that is safe to use. Sign in again.")
    if (due_in := old.due_in) > 0:  # a refresh() has arrived just after another one ended
        attempt.set_ttl(max(due_in, 1))
        return old

    address = urlsplit(url)
    connect = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
    with closing(connect(address.netloc, timeout=10)) as connection:
        connection.connect()  # nothing has been sent if this fails, so a later call may try again
        try:
            new = exchange(connection, address.path, old.refresh)
        except Exception as error:  # raising would clear the mark, and the next call would send the token again
            log.warning("The refresh failed with %s, and may have spent its token", type(error).__name__)
            return replace(old, refresh=None)
    attempt.set_ttl(max(new.due_in, 1))  # never 0, which would drop the new refresh token
    return new


def exchange(connection: http.client.HTTPConnection, path: str, refresh: str) -> Token:
    sent = time.time()
    form = urlencode({"grant_type": "refresh_token", "refresh_token": refresh})
    connection.request("POST", path, form, {"Content-Type": "application/x-www-form-urlencoded"})
    response = connection.getresponse()
    if response.status != 200:
        raise http.client.HTTPException(response.status)
    reply = json.load(response)
    return Token(reply["access_token"], reply["refresh_token"], sent + float(reply["expires_in"]))


def access_token(url: str) -> str:
    """What every process calls before each request. After AttemptLostError or SignInRequiredError, sign in."""
    current = token(url)
    if current.expires_at <= time.time():  # the last good value is good no more: get a new one, or the reason why not
        current = token.at(url).refresh()
    if current.expires_at <= time.time():
        raise SignInRequiredError("The access token has expired, and its refresh failed. Sign in again.")
    return current.access


def sign_in(url: str, refresh_token: str) -> None:
    """Start from the refresh token of a new sign-in. Invalidating also clears the mark of a lost attempt."""
    resolution = token.at(url, Token("", refresh_token, expires_at=0))
    resolution.invalidate()
    new = None
    while new is None:
        with suppress(SignInRequiredError):  # this call joined the attempt of a caller that has no token
            new = resolution.get()
    if new.refresh is None:
        raise SignInRequiredError("The server did not accept the refresh token. Sign in again.")


# The rest is the demonstration: an authorization server on the loopback interface, and seven clients.


class TokenServer(ThreadingHTTPServer):
    """Its access tokens last for `lifetimes`, one after the other, and then for an hour each."""

    def __init__(self, lifetimes: Sequence[float] = ()) -> None:
        super().__init__(("127.0.0.1", 0), TokenHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.received: list[str] = []  # refresh tokens
        self.issued: list[str] = []  # access tokens
        self.before_reply: Callable[[], object] = lambda: None
        self._lifetimes = iter(lifetimes)
        self._valid: str | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def grant(self) -> str:
        """The only refresh token that works from now on."""
        self._valid = secrets.token_hex()
        return self._valid

    def redeem(self, refresh_token: str) -> tuple[int, dict[str, object]]:
        with self._lock:
            self.received.append(refresh_token)
            if refresh_token != self._valid:
                self._valid = None
                return 400, {"error": "invalid_grant"}
            self.issued.append(secrets.token_hex())
            lifetime = next(self._lifetimes, 3600)
            return 200, {"access_token": self.issued[-1], "refresh_token": self.grant(), "expires_in": lifetime}


class TokenHandler(BaseHTTPRequestHandler):
    server: TokenServer

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, reply = self.server.redeem(form["refresh_token"][0])
        with suppress(ConnectionError):
            self.server.before_reply()
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())


def work_until_refreshed(url: str, old: str, results: "Queue[str]") -> None:
    with broker:
        while (current := access_token(url)) == old:
            time.sleep(0.02)
    results.put(current)


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    results: Queue[str] = spawn.Queue()
    with TokenServer(lifetimes=[MARGIN + 2]) as server:
        sign_in(server.url, server.grant())
        for _ in range(7):
            spawn.Process(
                target=work_until_refreshed, args=(server.url, server.issued[0], results), daemon=True
            ).start()
        tokens = [results.get(timeout=MARGIN) for _ in range(7)]
        token.at(server.url).invalidate()
    print(f"Processes with the new token: {tokens.count(server.issued[-1])}")
    print(f"Refreshes after the sign-in: {len(server.received) - 1}")
    print(f"Refresh tokens sent twice: {len(server.received) - len(set(server.received))}")


if __name__ == "__main__":
    main()
