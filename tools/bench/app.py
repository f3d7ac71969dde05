"""What `resolvent worker` serves during the benchmark."""

from resolvent import Broker
from tools.bench.work import work

broker = Broker()
broker.resolver(ttl=3600, name="work", queue="bench", timeout=None)(work)
