"""A canary token goes to servers that send it back in every way they can. It must show up nowhere else."""

import asyncio
import base64
import logging
import sys
import traceback
from contextlib import nullcontext

import pytest
from starlette.responses import Response

from resolvent.agents import AgentCardError, AgentCards, CredentialsError, MCPTools, MCPToolsError, Toolbox
from resolvent.data import ToolExecutionRequest
from resolvent.testing import in_process_worker
from tests.agents import mcp_server
from tests.agents.loopback import CARD, THREAD, Served, Site
from tests.agents.mcp_server import Shop
from tests.support import Gate, background, eventually

MARK = "canary7f3a9c"
CANARY = f"{MARK}/+{MARK}="  # it changes under URL encoding


class Watch:
    """Collects every byte to and from Redis, every log record, and whatever the test was given or saw raised."""

    def __init__(self, real):
        self.real, self.proxy = real, real.proxy()
        self.traffic, self.seen = bytearray(), []
        self.proxy.on_request = self.proxy.on_reply = lambda data: self.traffic.extend(data) or data

    def broker(self):
        broker = self.real.broker(self.proxy.url)
        broker.on_event(lambda event: self.seen.append(repr(event)))
        return broker

    def raises(self, kind, match, function, *args, **kwargs):
        with pytest.raises(kind, match=match) as caught:
            function(*args, **kwargs)
        pending = [caught.value]
        while pending:  # also the context that `from None` merely hides
            error = pending.pop()
            self.seen += [*traceback.format_exception(error), repr(error), repr(vars(error))]
            pending += filter(None, (error.__cause__, error.__context__))


@pytest.fixture
def watch(real, caplog):
    caplog.set_level(logging.DEBUG)
    watch = Watch(real)
    yield watch
    records = [record for record in caplog.get_records("call") if record.threadName != THREAD]
    texts = [watch.traffic.decode("latin-1"), *map(str, watch.seen), *map(logging.Formatter().format, records)]
    assert not "\n".join(text[max(0, text.find(MARK) - 300) :][:400] for text in texts if MARK in text)


def bearer(principal, target):
    return {"Authorization": f"Bearer {CANARY}"}


def run(tools, name):
    return tools.execute(ToolExecutionRequest(id="1", name=name, arguments="{}"), scope="chat", principal="ada")


@pytest.mark.parametrize("queue", [None, "cards"])
def test_a_token_that_an_agent_sends_back_gets_no_further(watch, caplog, queue):
    broker, worker = watch.broker(), watch.broker()
    cards = AgentCards(broker, credentials=None if queue else bearer, queue=queue)
    AgentCards(worker, credentials=bearer, queue=queue)
    with Site() as site, in_process_worker(worker):
        for reply in (
            (401, {"WWW-Authenticate": CANARY}, {"error": CANARY}),
            (200, {}, {"error": f"{'x' * 95} {CANARY}"}),
            (200, {}, f"<p>{CANARY}".encode()),
            (302, {"Location": f"/next?token={CANARY}"}, b""),
            (302, {"Location": f"http://127.0.0.1:{CANARY}"}, b""),
            f"{CANARY} is no HTTP\r\n\r\n".encode(),
            f"HTTP/1.1 500 {CANARY}\r\n\r\n".encode(),
        ):
            site.reply = lambda request, reply=reply: reply
            watch.raises(AgentCardError, "Cannot get the card", cards.get, site.url, principal="ada")
        site.answer(headers={"ETag": f'"{CANARY}"', "Cache-Control": CANARY}, body=CARD | {"description": CANARY})
        watch.seen.append(cards.get(site.url, principal="ada").raw)
    assert watch.seen[-1]["description"] == "[redacted]"
    assert {request.headers["Authorization"] for request in site.requests} == {f"Bearer {CANARY}"}
    assert b"Cannot get the card" in watch.traffic and b"Traceback" in watch.traffic and "[redacted]" in caplog.text


@pytest.mark.parametrize("queue", [None, "mcp"])
def test_a_token_that_an_mcp_server_sends_back_gets_no_further(watch, queue):
    shop, broker = Shop(), watch.broker()
    options = {"queue": queue, "timeout": 60}
    with (
        Served(shop.app) as server,
        MCPTools(broker, server.url + "/mcp", name="shop", credentials=bearer, **options) as source,
    ):
        tools = Toolbox(broker)
        tools.add(source, **options)
        with in_process_worker(broker) if queue else nullcontext():
            for response, cause in (
                (Response(CANARY, 401), "HTTP 401"),
                (Response(CANARY, media_type="application/json"), "parse"),
                (Response(f"{'x' * 10} {CANARY} {'x' * 99} {CANARY} xxx", media_type="application/json"), "parse"),
                (Response(f"event: message\ndata: {CANARY}\n\n", media_type="text/event-stream"), "parse"),
                (Response(media_type=CANARY), "content type"),
            ):
                shop.intercept = lambda request, response=response: response
                watch.raises(MCPToolsError, cause, tools.specifications, principal="ada")
            shop.intercept = lambda request: None
            watch.seen += tools.specifications(principal="ada")
            results = [run(tools, name) for name in ("whoami", "fail", "refuse")]
    watch.seen += results
    assert all("[redacted]" in result.result for result in results)
    assert shop.lists == [f"Bearer {CANARY}"]
    assert b"You are [redacted]" in watch.traffic


def test_a_token_in_a_stdio_server_s_environment_gets_no_further(watch, capsys):
    async def credentials(principal, target):
        return {"SHOP_TOKEN": CANARY} if (principal, target) == ("ada", "shop") else None

    broker, command = watch.broker(), [sys.executable, mcp_server.__file__]
    with MCPTools(broker, command, name="shop", credentials=credentials, timeout=100) as source:
        tools = Toolbox(broker)
        tools.add(source)
        assert run(tools, "whoami").structured == {"[redacted]": ["[redacted]"]}
        eventually(lambda: watch.seen.append(capsys.readouterr().err) or "Serving [redacted]" in watch.seen[-1])


def test_secrets_in_an_mcp_server_s_url_get_no_further(watch):
    shop, broker, login = Shop(), watch.broker(), base64.b64encode(f"ada:{MARK}".encode()).decode()
    with Served(shop.app) as server:
        for index, url in enumerate([f"{server.url}/{MARK}{MARK}/mcp", f"{server.url}/gone?key={MARK}"]):
            with MCPTools(broker, url, name=f"wrong{index}") as source:
                watch.raises(MCPToolsError, "Not Found", source.specifications)
        with MCPTools(broker, server.url.replace("//", f"//ada:{MARK}@") + "/mcp", name="shop") as source:
            assert asyncio.run(source.call("whoami", {})).result == "You are [redacted]"
            watch.seen += [source, *source.specifications()]
    assert shop.lists == [f"Basic {login}"] and login.encode() not in watch.traffic
    watch.raises(ValueError, "valid http", MCPTools, broker, f"http://ada:{MARK}", name="shop")


@pytest.mark.parametrize("url", ["http://ada:{}@a.example", "http://a.example/?key={}", "http://ada:{}", "ftp://{}@a"])
def test_an_agent_s_url_with_a_secret_is_refused_without_repeating_it(watch, url):
    watch.raises(ValueError, "base_url", AgentCards(watch.broker()).get, url.format(MARK))


@pytest.mark.parametrize(
    ("credentials", "cause"),
    [
        (lambda *_: {}[CANARY], "raised KeyError at .*test_credentials.py"),
        (lambda *_: CANARY, "must return a mapping or None, not str"),
        (lambda *_: {"Authorization": CANARY + "\n"}, "Authorization with a line end"),
        (lambda *_: {"Authorization": CANARY.encode()}, "a str for Authorization, not bytes"),
        (lambda *_: {f"Bearer {CANARY}": ""}, "no valid name"),
    ],
)
def test_a_faulty_lookup_names_its_fault_but_no_secret(watch, credentials, cause):
    with Site() as site:
        watch.raises(CredentialsError, cause, AgentCards(watch.broker(), credentials=credentials).get, site.url)
    assert site.requests == []


def test_two_principals_never_share_a_flight_for_a_card(broker):
    gate = Gate()
    cards = AgentCards(broker, credentials=lambda principal, url: principal and {"X-User": principal}, timeout=None)
    with Site(lambda request: gate() and (200, {}, CARD | {"name": request.headers.get("X-User", "nobody")})) as site:
        calls = [background(cards.get, site.url, principal=principal) for principal in ("ada", "bob", None)]
        gate.entered(3)
        gate.open()
        assert [call.result().name for call in calls] == ["ada", "bob", "nobody"]
        assert cards.get(site.url, principal="bob").name == "bob"


def test_two_principals_never_share_a_flight_or_a_connection_to_an_mcp_server(real):
    shop, gate, broker = Shop(scope="public"), Gate(), real.broker()
    shop.on_list = lambda token: gate()
    credentials = lambda principal, target: {"Authorization": principal}  # noqa: E731
    with Served(shop.app) as server, MCPTools(broker, server.url + "/mcp", name="s", credentials=credentials) as source:
        tools = Toolbox(broker)
        tools.add(source, share=60)
        request = ToolExecutionRequest(id="1", name="whoami", arguments="")
        calls = [background(tools.execute, request, scope="chat", principal=name) for name in ("ada", "bob")]
        gate.entered(2)
        gate.open()
        assert [call.result().result for call in calls] == ["You are ada", "You are bob"]
