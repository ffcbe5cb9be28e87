#!/usr/bin/env python3
"""Measure what `sealpipe mcp-proxy` adds to one tool call, on each transport.

The server is a stub that answers at once. Calls go to it directly and through the proxy in turn, so
both meet the same machine. Other arguments, such as --audit-before-effect, go to the proxy.
"""

import argparse
import contextlib
import http.client
import http.server
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

Call = Callable[[bytes], bytes]
STUB = [sys.executable, __file__, "--stub"]


def answer(request: bytes) -> bytes:
    result = {"content": [{"type": "text", "text": "x" * 1000}]}
    reply = {"jsonrpc": "2.0", "id": json.loads(request)["id"], "result": result}
    return json.dumps(reply).encode() + b"\n"


class Stub(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = b"data: " + answer(self.rfile.read(int(self.headers["content-length"]))) + b"\n"
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked"
        self.wfile.write(b"%s\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (head, len(body), body))
        self.close_connection = False


def serve(transport: str) -> None:
    if transport == "http":
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stub)
        print(f"127.0.0.1:{server.server_port}", file=sys.stderr, flush=True)
        server.serve_forever()
    for line in sys.stdin.buffer:
        sys.stdout.buffer.write(answer(line))
        sys.stdout.buffer.flush()


def start(stack: contextlib.ExitStack, command: list[str]) -> subprocess.Popen[bytes]:
    pipe = subprocess.PIPE
    process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe))
    stack.callback(process.terminate)
    return process


def port_of(process: subprocess.Popen[bytes]) -> int:
    assert process.stderr
    found = re.search(rb"127\.0\.0\.1:(\d+)", process.stderr.readline())
    assert found, "it did not start"
    return int(found[1])


def over_stdio(process: subprocess.Popen[bytes]) -> Call:
    def call(request: bytes) -> bytes:
        assert process.stdin and process.stdout
        process.stdin.write(request + b"\n")
        process.stdin.flush()
        return process.stdout.readline()

    return call


def over_http(port: int) -> Call:
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def call(request: bytes) -> bytes:
        connection.request("POST", "/mcp", request, {"content-type": "application/json"})
        return connection.getresponse().read()

    return call


def compare(name: str, calls: int, direct: Call, proxied: Call, proxy_id: int) -> None:
    times: dict[Call, list[float]] = {direct: [], proxied: []}
    parameters = {"name": "search", "arguments": {"query": "q" * 1000, "threshold": 0.5}}
    for number in range(calls):
        message = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": parameters}
        request = json.dumps(message).encode()
        for call, taken in times.items():
            started = time.perf_counter()
            reply = call(request)
            taken.append((time.perf_counter() - started) * 1e6)
            assert answer(request) in reply
    without, through = (statistics.quantiles(taken, n=100) for taken in times.values())
    process = Path(f"/proc/{proxy_id}")
    cpu = sum(int(task.read_text().split()[0]) for task in process.glob("task/*/schedstat"))
    peak = (process / "status").read_text().split("VmHWM:")[1].split()[0]
    print(
        f"{name}: p50 {without[49]:.0f} µs direct, {through[49] - without[49]:+.0f} µs proxied; "
        f"p99 {through[98] - without[98]:+.0f} µs; the proxy's CPU {cpu / calls / 1e3:.0f} µs a "
        f"call, peak memory {int(peak) / 1024:.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sealpipe", default="target/release/sealpipe")
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--dir", default=".", help="on the disk that is to be measured")
    parser.add_argument("--stub", help=argparse.SUPPRESS)
    arguments, options = parser.parse_known_args()
    if arguments.stub:
        return serve(arguments.stub)
    with tempfile.TemporaryDirectory(dir=arguments.dir) as log, contextlib.ExitStack() as stack:
        command = [arguments.sealpipe, "mcp-proxy", "--log-dir", log, *options]
        proxy = start(stack, [*command, "--", *STUB, "stdio"])
        direct = over_stdio(start(stack, [*STUB, "stdio"]))
        compare("stdio", arguments.calls, direct, over_stdio(proxy), proxy.pid)

        port = port_of(start(stack, [*STUB, "http"]))
        upstream = f"http://127.0.0.1:{port}/mcp"
        proxy = start(stack, [*command, "--listen", "127.0.0.1:0", "--upstream", upstream])
        compare("http", arguments.calls, over_http(port), over_http(port_of(proxy)), proxy.pid)


if __name__ == "__main__":
    main()
