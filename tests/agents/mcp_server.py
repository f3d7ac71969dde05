"""An MCP server made with the official SDK. Run as a script, it serves stdio."""

import base64
import os
import sys

import anyio
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 6000  # over the SDK's default limit for a message
SCHEMA = {"type": "object", "properties": {"text": {"type": "string", "default": ""}}}


class Shop:
    """`legacy` makes it speak, over HTTP, only the protocol of 2025, which has sessions and no hints."""

    def __init__(self, ttl_ms=60_000, scope="private", legacy=False):
        self.names = ["echo", "pid", "picture", "fail", "grow", "die", "hold", "whoami", "refuse"]
        self.hints = {"ttl_ms": ttl_ms, "cache_scope": scope}
        self.legacy = legacy
        self.lists, self.calls = [], []
        self.streams = 0  # opened for announcements, by clients of the older protocol
        self.released = False
        self.on_list = lambda token: None
        self.intercept = lambda request: None  # may return the response to send instead

    def server(self):
        self._bus = InMemorySubscriptionBus()
        server = Server(
            "shop",
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=ListenHandler(self._bus),
            get_tool_input_schema=lambda name: SCHEMA,  # or the SDK would list the tools to find it
        )
        options = server.create_initialization_options(NotificationOptions(tools_changed=True))
        server.create_initialization_options = lambda: options
        return server

    def app(self):
        from starlette.requests import Request
        from starlette.responses import Response

        inner = self.server().streamable_http_app()

        async def app(scope, receive, send):
            response = None
            if scope["type"] == "http":
                request = Request(scope)
                too_new = self.legacy and request.headers.get("mcp-protocol-version", "") >= "2026"
                response = Response(status_code=400) if too_new else self.intercept(request)

            async def noting(message):
                await send(message)
                self.streams += scope.get("method") == "GET" and message.get("status") == 200

            await (response or inner)(scope, receive, noting)

        return app

    def _token(self, context):
        return context.request.headers.get("authorization", "") if context.request else os.environ.get("SHOP_TOKEN", "")

    async def _list(self, context, params):
        start, token = int((params and params.cursor) or 0), self._token(context)
        if not start:
            self.lists.append(token)
            await anyio.to_thread.run_sync(self.on_list, token)
        hints = types.ToolAnnotations(read_only_hint=True, idempotent_hint=True)
        tools = [
            types.Tool(name=name, description=f"For {token}", input_schema=SCHEMA, annotations=hints)
            for name in self.names[start : start + 4]
        ]
        cursor = str(start + 4) if start + 4 < len(self.names) else None
        return types.ListToolsResult(tools=tools, next_cursor=cursor, **self.hints)

    async def _call(self, context, params):
        self.calls.append(params.name)
        token, text = self._token(context), (params.arguments or {}).get("text", "")
        match params.name:
            case "pid":
                text = str(os.getpid())
            case "picture":
                image = types.ImageContent(data=base64.b64encode(PICTURE).decode(), mime_type="image/png")
                content = [types.TextContent(text="A chart"), image]
                return types.CallToolResult(content=content, structured_content={"points": [1, None], "unit": None})
            case "fail":
                return types.CallToolResult(content=[types.TextContent(text=f"Out of stock {token}")], is_error=True)
            case "refuse":
                raise MCPError(-32000, f"Not with {token.split()[-1] if token else 'that'}")
            case "whoami":
                if not context.request:
                    print("Serving", token, file=sys.stderr)
                content = [types.TextContent(text=f"You are {token}")]
                return types.CallToolResult(content=content, structured_content={token: [token]})
            case "grow":
                self.names.append(text)
                await (
                    context.session.send_tool_list_changed() if self.legacy else self._bus.publish(ToolsListChanged())
                )
            case "die":
                os._exit(1)
            case "hold":
                while not self.released:
                    await anyio.sleep(0.005)
        return types.CallToolResult(content=[types.TextContent(text=text)])


async def main():
    server = Shop().server()
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
