"""Agent work through the broker: tool calls, agent cards, MCP servers and embeddings."""

from resolvent.agents._tool_call import ToolCall, current_call
from resolvent.agents._tool_router import ToolRouter
from resolvent.agents._tool_runner import ToolOptions
from resolvent.agents._toolbox import Toolbox, ToolSource

__all__ = [
    "ToolCall",
    "ToolOptions",
    "ToolRouter",
    "ToolSource",
    "Toolbox",
    "current_call",
]
