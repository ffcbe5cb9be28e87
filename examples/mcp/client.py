#!/usr/bin/env python3
"""Takes server.py through a call, two errors, a subscription and a cancellation, and then ends."""

import argparse
import contextlib
import os
from collections.abc import Callable

import anyio
from mcp import Client, MCPError, StdioServerParameters

ACCOUNT = "account-4711"


async def stall(client: Client, once_running: Callable[[], None]) -> None:
    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        once_running()

    await client.call_tool("stall", progress_callback=on_progress)


async def converse(client: Client, ending: str) -> None:
    print(client.protocol_version)
    for amount in (0.5, -1):
        result = await client.call_tool("pay", {"account": ACCOUNT, "amount": amount})
        print("refused" if result.is_error else result.structured_content)
    try:
        await client.read_resource(f"ledger://{ACCOUNT}")
    except MCPError:
        print("no such resource")
    if client.mode != "legacy":
        async with client.listen(tools_list_changed=True):
            print("subscribed")
    with anyio.CancelScope() as scope:
        await stall(client, scope.cancel)
    await client.list_prompts()
    print("cancelled", flush=True)
    if ending == "disconnect":
        await stall(client, lambda: os._exit(0))
    elif ending == "crash":
        with contextlib.suppress(MCPError):
            await client.call_tool("crash")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=["auto", "legacy"], default="auto")
    parser.add_argument("--ending", choices=["close", "disconnect", "crash"], default="close")
    parser.add_argument("server", nargs=argparse.REMAINDER, help="a URL, or a command")
    arguments = parser.parse_args()
    first, *rest = arguments.server
    is_url = first.startswith(("http://", "https://"))
    server = first if is_url else StdioServerParameters(command=first, args=rest)
    async with Client(server, mode=arguments.mode, keep_open_on_network_error=is_url) as client:
        await converse(client, arguments.ending)


if __name__ == "__main__":
    anyio.run(main)
