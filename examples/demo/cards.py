"""The app: what the orchestrators and the workers both import."""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import Any

from resolvent import Broker

broker = Broker(namespace="demo")


class AgentError(Exception):
    """An agent answered, but not with its card."""


@broker.resolver(ttl=300, timeout=60, queue="agents")
def agent_card(address: str, agent: str) -> dict[str, Any]:
    with closing(HTTPConnection(address, timeout=90)) as connection:
        connection.request("GET", f"/{agent}/.well-known/agent-card.json")
        response = connection.getresponse()
        if response.status != 200:
            raise AgentError(f"{agent} answered {response.status}")
        card: dict[str, Any] = json.load(response)
        return card
