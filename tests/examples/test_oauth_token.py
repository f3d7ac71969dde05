"""Every client here is a real process, and the token server is the example's own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from examples import oauth_token
from examples.oauth_token import MARGIN, TokenServer
from tests.support import PATIENCE, Gate, eventually

CLIENT = """
    import sys
    from unittest import mock
    sys.path.insert(0, sys.argv[1])
    from oauth_token import access_token, sign_in, token

    url = sys.argv[2]
    print("ready")
    for line in sys.stdin:
        try:
            print(eval(line))
        except Exception as error:
            print(type(error).__name__)
"""
GET, STALE, IDLE = "access_token(url)", "token.at(url).status().stale", "token.at(url).status().attempt is None"


@pytest.fixture
def clients(real):
    def start(server, count):
        children = [real.child(CLIENT, Path(oauth_token.__file__).parent, server.url) for _ in range(count)]
        assert [child.line() for child in children] == ["ready"] * count
        assert ask(children[:1], GET) == ["SignInRequiredError"]
        assert ask(children[:1], f"sign_in(url, {server.grant()!r})") == ["None"]
        return children

    return start


def ask(children, expression):
    for child in children:
        child.tell(expression)
    return [child.line() for child in children]


def until(child, expression, answer):
    eventually(lambda: ask([child], expression) == [answer])


def test_seven_processes_refresh_once_before_expiry_and_none_waits_for_it(clients):
    with TokenServer([MARGIN + 1]) as server:
        seven = clients(server, 7)
        server.before_reply = gate = Gate()
        until(seven[0], STALE, "expired")
        assert ask(seven, GET) == server.issued[:1] * 7
        gate.entered()
        assert ask(seven, GET) == server.issued[:1] * 7
        gate.open()
        until(seven[0], STALE, "None")
        assert ask(seven, GET) == server.issued[1:] * 7
        assert ask(seven, "token.at(url).refresh().access") == server.issued[1:] * 7
        assert len(set(server.received)) == len(server.received) == 2
        (expires_in,) = ask(seven[:1], "token.at(url).status().expires_in")
        assert 3600 - MARGIN - PATIENCE < float(expires_in) <= 3600 - MARGIN


def test_a_refresh_whose_holder_dies_half_way_is_never_replayed(clients):
    with TokenServer([MARGIN + 1]) as server:
        holder, *others = clients(server, 3)
        server.before_reply = gate = Gate()
        until(holder, STALE, "expired")
        ask([holder], GET)
        gate.entered()  # the server has spent the refresh token, and the holder has not heard
        holder.kill()
        gate.open()
        assert ask(others, "token.at(url).refresh()") == ["AttemptLostError"] * 2
        assert ask(others, GET) == server.issued[:1] * 2  # still good, until it expires
        assert ask(others, IDLE) == ["True"] * 2

        ask(others, "mock.patch('time.time', lambda: 1e12).start()")
        assert ask(others, GET) == ["AttemptLostError"] * 2
        assert len(server.received) == 2

        assert ask(others[:1], f"sign_in(url, {server.grant()!r})") == ["None"]
        assert ask(others, "token(url).access") == server.issued[2:] * 2
        assert len(set(server.received)) == len(server.received) == 3


def test_a_refresh_whose_reply_is_lost_is_never_replayed(clients):
    def hang_up():
        raise ConnectionResetError

    with TokenServer([0]) as server:
        client = clients(server, 1)
        server.before_reply = hang_up
        for _ in range(3):
            assert ask(client, GET) == ["SignInRequiredError"]
        assert len(set(server.received)) == len(server.received) == 2
        assert ask(client, "sign_in(url, 'never granted')") == ["SignInRequiredError"]


def test_a_refresh_token_that_could_not_be_sent_is_used_later(clients):
    with TokenServer([0]) as server:
        client = clients(server, 1)
        refused = "mock.patch('http.client.HTTPConnection.connect', side_effect=ConnectionRefusedError)"
        assert ask(client, f"{refused}(lambda _: {GET})()") == ["ConnectionRefusedError"]
        assert ask(client, GET) == server.issued[1:]
        assert len(server.received) == 2


def test_the_demonstration(real):
    environment = {**os.environ, "RESOLVENT_URL": real.url}
    output = subprocess.check_output([sys.executable, oauth_token.__file__], env=environment, text=True)
    assert output.splitlines() == [
        "Processes with the new token: 7",
        "Refreshes after the sign-in: 1",
        "Refresh tokens sent twice: 0",
    ]
