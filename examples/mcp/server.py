#!/usr/bin/env python3
"""An ordinary MCP server, which knows nothing of sealpipe. With --http it prints its URL."""

import argparse
import os
import socket
from typing import Any

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("example", version="1.2.3", log_level="CRITICAL")


@server.tool()
def pay(account: str, amount: float) -> str:
    if amount <= 0:
        raise ValueError(f"nothing to pay to {account}")
    return f"paid {amount} to {account}"


@server.tool()
async def stall(context: Context[Any, Any]) -> None:
    await context.report_progress(0)
    await anyio.sleep_forever()


@server.tool()
def crash() -> None:
    os._exit(3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--http", action="store_true", help="serve on a free loopback port")
    if not parser.parse_args().http:
        return server.run()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
