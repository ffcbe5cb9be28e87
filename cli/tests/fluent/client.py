"""Sends 200 numbered events with Python's Fluent logger, which asks for no acknowledgement."""

import sys

from fluent.sender import FluentSender  # type: ignore[import-untyped]

with FluentSender("python", "127.0.0.1", int(sys.argv[1]), nanosecond_precision=True) as sender:
    for n in range(200):
        record = {"n": n, "password": "made-up", "raw": b"text", "by_code": {404: 0.5}}
        if not sender.emit_with_time("app", 1767225600.25, record):
            sys.exit(str(sender.last_error))
