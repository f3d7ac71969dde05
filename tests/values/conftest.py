import fakeredis
import pytest

from resolvent import Broker


@pytest.fixture
def solo():
    """A broker for tests in which the kind of server plays no part."""
    with Broker(fakeredis.FakeRedis(server=fakeredis.FakeServer())) as broker:
        yield broker


@pytest.fixture
def echo(solo):
    """A resolver without annotations that returns its argument."""
    return solo.resolver(ttl=60, name="echo")(lambda value: value)
