"""Agent work through the broker: tool calls, agent cards, MCP servers and embeddings."""

from resolvent.agents._cards import AgentCards
from resolvent.agents._cards_model import AgentCard, AgentCardError, AgentSkill
from resolvent.agents._credentials import Credentials, CredentialsError
from resolvent.agents._embeddings import Embedder, EmbedderOptions
from resolvent.agents._mcp import MCPTools, MCPToolsError
from resolvent.agents._tool_call import ToolCall, current_call
from resolvent.agents._tool_router import ToolRouter
from resolvent.agents._tool_runner import ToolOptions
from resolvent.agents._toolbox import Toolbox, ToolSource

__all__ = [
    "AgentCard",
    "AgentCardError",
    "AgentCards",
    "AgentSkill",
    "Credentials",
    "CredentialsError",
    "Embedder",
    "EmbedderOptions",
    "MCPTools",
    "MCPToolsError",
    "ToolCall",
    "ToolOptions",
    "ToolRouter",
    "ToolSource",
    "Toolbox",
    "current_call",
]
