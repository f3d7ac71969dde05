"""A routed run equals the plain run. With redelivery, side effects still happen once.

RESOLVENT_CONVERSATIONS sets the number of seeds for each kind of agent.
"""

import asyncio
import os
import random
import threading
from functools import partial
from itertools import product

import pytest

from resolvent.integrations._langgraph_hooks import Hooks
from tests.integrations import frameworks
from tests.integrations.conversations import Call, Outage, Script, Shop, Transcript, conversation
from tests.support import PATIENCE

SEEDS = range(int(os.environ.get("RESOLVENT_CONVERSATIONS", "3")))
AGENTS = {
    "ToolNode": partial(frameworks.tool_node, blocking=True, one_task=True),
    "async ToolNode": partial(frameworks.tool_node, blocking=False, one_task=True),
    "async ToolNode with Send": partial(frameworks.tool_node, blocking=False),
    "create_agent": partial(frameworks.langchain_agent, blocking=True, retries_outside=True),
    "async create_agent": partial(frameworks.langchain_agent, blocking=False, retries_outside=False),
    "OpenAI Agents": frameworks.openai_agent,
    "Pydantic AI": frameworks.pydantic_agent,
}
WITH_TIMEOUTS = {"async ToolNode", "async ToolNode with Send", "OpenAI Agents", "Pydantic AI"}
HARD = [
    ("ToolNode", 31),  # one call's question hides another's exception
    ("OpenAI Agents", 14),  # a session drops the earlier calls that have one id
    ("OpenAI Agents", 32),
]


def talk(agent, broker, shop, runs, outage_at=None):
    transcript = Transcript()
    try:
        asyncio.run(AGENTS[agent](broker, shop, Script(runs, shop, outage_at), transcript))
    except Exception as error:
        if not any(cause in repr(error) for cause in ("Outage", "the till is broken")):
            raise
        transcript.error = type(error)
    return transcript


@pytest.mark.parametrize(("agent", "seed"), dict.fromkeys([*product(AGENTS, SEEDS), *HARD]))
def test_a_routed_conversation_equals_the_plain_one(real, agent, seed):
    runs = conversation(seed, hangs=agent in WITH_TIMEOUTS, reuse_within_run=agent != "OpenAI Agents")
    plain_shop = Shop()
    plain = talk(agent, None, plain_shop, runs)

    shop = Shop()
    routed = talk(agent, real.broker(namespace="once"), shop, runs)
    assert vars(routed) == vars(plain)
    assert shop.effects == plain_shop.effects

    # One process gets part of the way. Another begins anew, and a third delivers everything again.
    shop, outage_at = Shop(), random.Random(seed).randrange(1, sum(len(run) + 1 for run in runs) - 1)
    assert talk(agent, real.broker(), shop, runs, outage_at).error is Outage
    for _ in range(2):
        again = talk(agent, real.broker(), shop, runs)
        assert shop.effects == plain_shop.effects
        assert again.asked <= plain.asked
        for told, expected in zip(again.told[: len(plain.told)], plain.told, strict=True):
            assert told == expected or ("timed out" in expected[2] and "outcome is unknown" in told[2])
    assert again.error is None  # a crash ends only the run in which the tool ran


def test_a_question_hides_the_exception_of_a_call_that_ended_before_its_own_began(real, monkeypatch):
    wrap, failed = Hooks.wrap, threading.Event()

    def late_refund(hooks, request, execute):
        assert request.tool_call["name"] != "refund" or failed.wait(PATIENCE)
        try:
            return wrap(hooks, request, execute)
        except ConnectionError:
            failed.set()
            raise

    monkeypatch.setattr(Hooks, "wrap", late_refund)
    runs, shop, plain_shop = [[[Call("call_0", "refund", "c"), Call("call_1", "flaky", "b")]]], Shop(), Shop()
    assert vars(talk("ToolNode", real.broker(), shop, runs)) == vars(talk("ToolNode", None, plain_shop, runs))
    assert shop.effects == plain_shop.effects
