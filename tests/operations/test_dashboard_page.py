"""The dashboard in a real Chromium."""

import os
import shutil
import socket
import threading
from contextlib import ExitStack, suppress

import pytest
import uvicorn
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from starlette.applications import Starlette

from resolvent import AttemptCancelledError, ResolutionTimeoutError, current_attempt
from resolvent_workers import dashboard
from tests.support import PATIENCE, Gate, background, declare, eventually, warnings

MARKUP = "<img src=x onerror=alert(1)><b>"


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs Chromium and its driver (apt-get install chromium chromium-driver)")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    for flag in ("--headless=new", "--disable-gpu", "--disable-dev-shm-usage", "--no-proxy-server", only_loopback):
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


class Page:
    def __init__(self, browser, stack):
        self.browser, self.run, self._stack = browser, browser.execute_script, stack
        self.resize(1280, 800)

    def open(self, broker, place="", **options):
        app = Starlette()
        app.mount("/under/a/path", dashboard(broker, **options))
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        self.address = f"http://127.0.0.1:{listener.getsockname()[1]}/under/a/path/"
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        self.browser.get(f"{self.address}#/{place}")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector)

    def shows(self, text, selector="main"):
        eventually(lambda: any(text in each for each in self.texts(selector)))

    def click(self, selector, text=""):
        find = "return [...document.querySelectorAll(arguments[0])].find((e) => e.textContent.includes(arguments[1]))"
        eventually(lambda: self.run(find, selector, text)).click()

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def tab_to(self, text):
        for _ in range(40):
            self.press(Keys.TAB)
            if self.run("return document.activeElement.textContent") == text:
                return
        pytest.fail(f"The keyboard cannot reach {text!r}")

    def update(self):
        """As when its tab comes to the front, to save the wait."""
        self.run("document.dispatchEvent(new Event('visibilitychange'))")


@pytest.fixture
def page(browser):
    """It fails on a script's error and on any breach of the content security policy."""
    with ExitStack() as stack:
        yield Page(browser, stack)
        browser.get("about:blank")
    assert [entry["message"] for entry in browser.get_log("browser") if entry["source"] != "network"] == []


def test_the_overview_fills_by_itself_and_keeps_the_reader_s_place(real, page):
    broker = real.broker()
    page.open(broker)
    page.shows("Nothing has been counted yet")
    resolvers = [declare(lambda: 1, broker, name=f"r{n:02}")[0] for n in range(30)]
    for resolver in (*resolvers, resolvers[7], resolvers[7]):
        resolver()
    broker.close()
    page.shows("32", ".tile strong")
    assert page.texts(".tile strong")[:2] == ["32", "6.2%"]
    assert page.texts("tbody a")[0] == "r07" and page.texts(".chart rect.hits")

    page.tab_to("Resolver")
    page.press(Keys.ENTER)
    assert page.texts("tbody a")[:2] == ["r00", "r01"]
    page.tab_to("Calls")
    page.press(Keys.ENTER)
    page.tab_to("r20")
    page.run("scrollTo(0, 300)")
    resolvers[20](), broker.close()
    page.update()
    eventually(lambda: page.texts("tbody a")[:2] == ["r07", "r20"])
    assert page.run("return [document.activeElement.textContent, scrollY]") == ["r20", 300]
    page.press(Keys.ENTER)
    page.shows("r20", "h1")
    assert page.texts(".tile strong")[0] == "2"
    fetched = page.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert [name for name in fetched if not name.startswith(page.address)] == []


def test_from_a_wait_to_a_key_and_an_action_by_keyboard(real, page, caplog):
    broker, gate = real.broker(), Gate()
    real.at_the_end(gate.open)
    (leaf,) = declare(lambda: gate(), broker, name="leaf")
    (top,) = declare(lambda: leaf(), broker, name="top")
    (late,) = declare(lambda: gate(), broker, name="late", timeout=0.01)
    call = background(top)
    gate.entered()
    with pytest.raises(ResolutionTimeoutError):
        late()
    eventually(lambda: late.at().status().state == "overrun")
    page.open(broker, "flight", allow_actions=True)
    page.shows("3 attempts")
    assert page.texts("tbody .badge") == ["overrun", "running", "running"]
    assert (page.texts(".node .name"), len(page.texts(".edge"))) == (["top", "leaf"], 1)
    page.click(".node", "running")
    page.shows("top", "h1")
    gate.open()
    call.result(PATIENCE)

    page.press("/", leaf.at().key, Keys.ENTER)
    page.shows("leaf", "h1")
    assert page.texts(".node .name") == ["top", "leaf"] and page.texts(".heading .badge") == ["resolved"]
    page.tab_to("Invalidate")
    page.press(Keys.ENTER)
    page.shows(leaf.at().key, "dialog[open]")
    page.press(Keys.ENTER)  # going back is the default
    assert not page.texts("dialog[open]") and top.at().peek()
    page.press(Keys.ENTER, Keys.TAB, Keys.ENTER)
    page.shows("Invalidated", "#toast")
    page.shows("absent", ".heading .badge")
    assert top.at().peek() is None and len(warnings(caplog, "Dashboard action")) == 1


def test_a_limit_is_paused_and_resumed_and_its_attempt_cancelled(real, page):
    broker = real.broker()
    limit = broker.limit("api", concurrency=1, rate=100)

    @broker.resolver(ttl=60, name="work", limits=[limit])
    def work(seconds):
        current_attempt().progress(1, total=4, message="pages")
        current_attempt().sleep(seconds)

    work(0)
    page.open(broker, "capacity", allow_actions=True)
    page.shows("admitting", "td .badge")
    page.click("td button", "Pause")
    page.click("dialog .primary")
    page.shows("paused for", "td .badge")
    assert 0 < limit.status().paused_for <= 60
    call = background(work, PATIENCE)
    eventually(lambda: limit.status().parked)
    page.click("a", "See the parked")
    page.shows("parked", "td .badge")
    page.browser.back()
    page.click("td button", "Resume")
    page.click("dialog .primary")
    page.shows("full", "td .badge")

    eventually(lambda: work.at(PATIENCE).status().attempt.progress)
    page.click("header nav a", "In flight")
    page.shows("1 of 4pages", "td")
    page.click("td .key")
    page.click("main button", "Cancel")
    page.click("dialog .primary")
    assert isinstance(call.exception(PATIENCE), AttemptCancelledError)


def test_text_stays_text_on_every_page_in_a_narrow_dark_window(real, page):
    broker, name = real.broker(), MARKUP + "long" * 20
    (failing,) = declare(lambda n: 1 / n, broker, name=name, label=lambda n: MARKUP)
    (queued,) = declare(lambda: 1, broker, name="queued", queue="<b>", timeout=60, label=lambda: MARKUP)
    (user,) = declare(lambda: broker.gather([failing.at(0)], return_exceptions=True) and 1, broker, name="user")
    user(), queued.at().submit(), broker.close()
    page.resize(360, 700)
    page.open(broker)
    page.shows(name)
    colour = "return getComputedStyle(document.body).backgroundColor"
    before = page.run(colour)
    page.click("#theme")
    assert page.run(colour) != before

    def is_sound(title):
        page.shows(title, "h1")
        assert "<b>" in page.texts("main")[0] and not page.texts("main :is(img, b)")
        assert page.run("return document.documentElement.scrollWidth") <= 360

    for title in ("In flight", "Capacity", "Overview", "Failures"):
        page.click("header nav a", title)
        is_sound(title)
    page.click("summary")
    with suppress(ZeroDivisionError):
        failing(0)
    broker.close(), page.update()
    eventually(lambda: len(page.texts("details")) == 2)
    assert page.run("return [...document.querySelectorAll('details')].map((each) => each.open)") == [False, True]

    page.press("/", MARKUP, Keys.ENTER)
    is_sound("Search")
    page.click("tbody .key")
    is_sound(name)
    assert page.texts(".heading .badge") == ["failed"] and "1 / n" in page.texts("pre")[0]
    assert not page.texts("main button")  # read-only


def test_it_asks_for_its_token_and_rides_out_an_outage(own_server, page):
    backend = own_server()
    backend.server.stop()
    page.open(backend.broker(), "capacity", token=(token := "0123456789abcdef"))
    page.shows("needs its token")
    page.press("wrong", Keys.ENTER)
    page.shows("not the token")
    page.press(Keys.BACKSPACE * 5, token, Keys.ENTER)
    page.shows("Redis is unavailable")
    page.shows("Check the server")
    backend.server.start()
    page.update()
    page.shows("No workers")
    backend.server.stop()
    page.update()
    page.shows("is unavailable", "#problem")
    assert "No workers" in page.texts("main")[0] and page.texts("#live") == ["Retrying"]


def test_a_narrow_graph_starts_at_its_key_and_actions_leave_the_keyboard_a_place(real, page):
    broker = real.broker()
    (leaf,) = declare(lambda: current_attempt().sleep(PATIENCE), broker, name="leaf")
    (top,) = declare(lambda: leaf(), broker, name="top")
    call = background(top)
    eventually(lambda: leaf.at().status().attempt)
    page.resize(360, 700)
    page.open(broker, f"key?key={leaf.at().key}", allow_actions=True)
    page.shows("top", ".node .name")
    box = page.run("return document.querySelector('.node[aria-current]').getBoundingClientRect()")
    assert box["left"] > 0 and box["right"] < 360

    page.tab_to("Release")
    page.press(Keys.ENTER, Keys.TAB, Keys.ENTER)
    page.shows("signs of life", "dialog[open]")
    assert page.texts(":focus") == ["Release the key"]
    page.press(Keys.ESCAPE)
    page.click("main button", "Cancel")
    page.press(Keys.TAB, Keys.ENTER)
    assert isinstance(call.exception(PATIENCE), AttemptCancelledError)
    eventually(lambda: "Cancel" not in page.texts("main button"))
    assert page.texts("main:focus")
