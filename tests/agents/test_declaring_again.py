"""A notebook's cell, or a fixture, that runs twice on one broker."""

import pytest

from resolvent.agents import AgentCards, Embedder, MCPTools, Toolbox
from resolvent.data import ToolExecutionRequest
from resolvent.variables import Variables

CELL = """
@tools.tool(share=60)
def edition() -> int:
    return {0}

@variables.variable("edition", shared_by=[], ttl=0)
def variable(request, context):
    return {0}

def embed(texts):
    return [[{0}] for _ in texts]

def credentials(principal, target):
    return None

embedder = Embedder(broker, embed, name="model")
AgentCards(broker, credentials=credentials)
tools.add(MCPTools(broker, ["never-run"], name="server", credentials=credentials), prefix="mcp_")
"""


def call(tools, name, principal=None):
    return tools.execute(ToolExecutionRequest(name=name, arguments=""), scope="chat", principal=principal).result


@pytest.mark.parametrize("anew", [True, False])
def test_a_cell_that_is_run_again_takes_effect(broker, anew):
    names = {"__name__": "notebook", "broker": broker} | {c.__name__: c for c in (AgentCards, Embedder, MCPTools)}
    for edition in (1, 2):
        if anew or edition == 1:
            names |= {"tools": Toolbox(broker), "variables": Variables(broker)}
        exec(CELL.format(edition), names)
        assert call(names["tools"], "edition", principal=f"user {edition}") == str(edition)
        assert names["variables"].resolve("edition").value == edition
        assert names["embedder"].embed_query(f"text {edition}").to_list() == [edition]


def toolbox_of(broker, tenant, **options):
    tools = Toolbox(broker)

    @tools.tool(**options)
    def whose() -> str:
        return tenant

    return tools


def test_each_toolbox_runs_its_own_closure(broker):
    first, second = toolbox_of(broker, "ada"), toolbox_of(broker, "bob")
    assert [call(first, "whose"), call(second, "whose")] == ["ada", "bob"]


@pytest.mark.parametrize("options", [{"share": 60}, {"queue": "tools", "timeout": 5}])
def test_closures_that_could_answer_for_each_other_are_refused(broker, options):
    toolbox_of(broker, "ada", **options)
    with pytest.raises(ValueError, match="Another Toolbox named 'tools' on this broker has a different tool named"):
        toolbox_of(broker, "bob", **options)


def test_two_servers_cannot_have_one_name(broker):
    MCPTools(broker, ["one"], name="server")
    with pytest.raises(ValueError, match="name="):
        MCPTools(broker, ["another"], name="server")
