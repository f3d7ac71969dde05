"""resolvent.testing, as an application's tests use it."""

import subprocess
import sys

from resolvent import Broker
from resolvent.testing import fake_broker

app = Broker("redis://unused.invalid", namespace="shop")
calls = []
app.on_startup(lambda: calls.append("startup"))


@app.on_shutdown
async def shutdown():
    calls.append("shutdown")


@app.resolver(ttl=60, queue="agents", timeout=30)
def price(sku):
    calls.append(sku)
    return 9.5


def test_an_applications_broker_is_pointed_at_an_empty_fakeredis_for_a_while():
    for _ in range(2):
        calls.clear()
        with fake_broker(app):
            assert price("A-1") == price("A-1") == 9.5
        assert calls == ["startup", "A-1", "shutdown"]
    assert "unused.invalid" in repr(app)


def test_the_fixtures_need_no_setup(tmp_path):
    (tmp_path / "test_app.py").write_text("""
from resolvent import Broker

app = Broker("redis://unused.invalid")
double = app.resolver(ttl=60, queue="q", timeout=30)(lambda n: 2 * n)

def test_new(resolvent_broker):
    assert resolvent_broker.resolver(ttl=60, queue="q", timeout=30)(lambda: 1)() == 1

def test_existing(use_fake_broker):
    use_fake_broker(app)
    assert double(2) == 4
""")
    run = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 passed" in run.stdout
