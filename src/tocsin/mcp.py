"""A caller's verbs as MCP tools, over standard input and output or over HTTP."""

import json
from importlib.metadata import version
from typing import Any

from tocsin._util.aio import in_thread
from tocsin._util.extras import needs_extra
from tocsin.errors import StoreError
from tocsin.guard import tools
from tocsin.guard.caller import Caller, max_request_size
from tocsin.guard.refusals import Refused

with needs_extra("mcp", "Serving MCP"):
    import mcp_types as types
    from mcp import MCPError
    from mcp.server import Server
    from mcp.server.stdio import stdio_server
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from starlette.types import Receive, Scope, Send

_VERSION = version("tocsin")
# The store's own words may name a host or a path, which are not the caller's to know.
_UNAVAILABLE = "the scheduler's store cannot be reached: try again later, and give create_job the same key"


def server(caller: Caller) -> Server[Any]:
    async def list_tools(_context: object, _params: object) -> types.ListToolsResult:
        try:
            listed = await in_thread(lambda: tools.describe(caller))
        except StoreError:
            raise MCPError(types.INTERNAL_ERROR, _UNAVAILABLE) from None
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in listed])

    async def call_tool(_context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            return _result(await in_thread(lambda: tools.call(caller, params.name, params.arguments or {})))
        except Refused as refusal:
            return _result({"code": refusal.code, "message": refusal.message}, is_error=True)
        except StoreError:
            return _result({"code": "unavailable", "message": _UNAVAILABLE}, is_error=True)

    return Server(
        "tocsin", version=_VERSION, instructions=tools.INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


async def serve_stdio(caller: Caller) -> None:
    """Serve until the client closes standard input."""
    serving = server(caller)
    async with stdio_server() as (reader, writer):
        await serving.run(reader, writer, serving.create_initialization_options())


async def serve_http(caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer one ASGI request. Nothing outlives it, so any process can take the next, and no lifespan is needed."""
    manager = StreamableHTTPSessionManager(
        server(caller), json_response=True, stateless=True, max_request_body_size=max_request_size(caller)
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _result(content: dict[str, Any], *, is_error: bool = False) -> types.CallToolResult:
    text = types.TextContent(type="text", text=json.dumps(content, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=content, is_error=is_error)
