"""CPU per event of the fluent source, through the redactor, beside the file source's.

forward.py SEALPIPE EVENTS.ndjson REDACTOR_PROFILE

A second sealpipe sends, and only the receiver's CPU counts. The last loads replay that sender's
messages with no chunk and a write for each, as a logger in an application does.
"""

import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

SEALPIPE, EVENTS, PROFILE = sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3]
FILE_SOURCE = f'sources.app = {{ type = "file", include = ["{EVENTS}"] }}\n'
FLUENT_SOURCE = 'sources.app = { type = "fluent", address = "127.0.0.1:0" }\n'
REDACTED = f"""transforms.redact = {{ type = "redactor", inputs = ["app"], profile = "{PROFILE}" }}
sinks.out = {{ type = "file", inputs = ["redact"], path = "out.ndjson" }}
"""
SINK = '[sinks.out]\ntype = "fluent"\ninputs = ["app"]\nallow_unredacted = true\n'
# The options that end each message of the sink.
OPTIONS = re.compile(rb"\x82\xa4size\x01\xa5chunk(\xb8[A-Za-z0-9+/]{22}==)")
COUNT = EVENTS.read_bytes().count(b"\n")

Sender = Callable[[int], None]


def start(folder: str, config: str, *flags: str) -> subprocess.Popen[str]:
    path = Path(folder, "pipeline.toml")
    path.write_text(config)
    return subprocess.Popen([SEALPIPE, "run", path, *flags], stderr=subprocess.PIPE, text=True)


def forward(options: str, port: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        sink = f'{SINK}address = "127.0.0.1:{port}"\n{options}'
        start(folder, FILE_SOURCE + sink, "--once").communicate()


def record_messages() -> list[bytes]:
    messages: list[bytes] = []
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryDirectory() as folder:
        options = 'mode = "message"\nrequest.concurrency = 1'
        sink = f'{SINK}address = "127.0.0.1:{server.getsockname()[1]}"\n{options}'
        sender = start(folder, FILE_SOURCE + sink, "--once")
        connection, rest = server.accept()[0], b""
        while received := connection.recv(1 << 20):
            *parts, rest = OPTIONS.split(rest + received)
            messages += [message + b"\x80" for message in parts[::2]]
            connection.sendall(b"".join(b"\x81\xa3ack" + chunk for chunk in parts[1::2]))
        sender.communicate()
    return messages


def write_each(messages: list[bytes], per_second: float, port: int) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        due = time.perf_counter()
        for message in messages:
            due += 1 / per_second
            while time.perf_counter() < due:
                pass
            connection.sendall(message)
        # The source closes once it has delivered everything.
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)


def micros(send: Sender | None) -> float:
    with tempfile.TemporaryDirectory() as folder:
        if send:
            receiver = start(folder, FLUENT_SOURCE + REDACTED)
            lines = (re.search(r"address=\S+:(\d+)", line) for line in receiver.stderr or [])
            send(int(next(filter(None, lines))[1]))
            receiver.terminate()
        else:
            receiver = start(folder, FILE_SOURCE + REDACTED, "--once")
        usage = os.wait4(receiver.pid, 0)[2]
        assert Path(folder, "out.ndjson").read_bytes().count(b"\n") == COUNT
    return (usage.ru_utime + usage.ru_stime) * 1e6 / COUNT


def main() -> None:
    messages = record_messages()
    loads: dict[str, Sender | None] = {
        "file source": None,
        "Forward": partial(forward, 'mode = "forward"'),
        "PackedForward": partial(forward, 'mode = "packed_forward"'),
        "CompressedPackedForward": partial(forward, 'compression = "gzip"'),
        "Message, each acknowledged": partial(forward, 'mode = "message"'),
        "Message, a write for each": partial(write_each, messages, float("inf")),
        "The same, 20,000 a second": partial(write_each, messages, 20_000),
    }
    rounds = [[micros(load) for load in loads.values()] for _ in range(3)]
    medians = [statistics.median(runs) for runs in zip(*rounds, strict=True)]
    for label, cost in zip(loads, medians, strict=True):
        print(f"{label:28} {cost:6.2f} µs an event   {cost / medians[0]:4.2f}x")


if __name__ == "__main__":
    main()
