"""Measures the http_server source on loopback. SEALPIPE names a release binary.

bench.py verdicts          the time to an inline verdict on a 20-turn chain
bench.py cpu EVENTS.ndjson CPU per event through the redactor, beside the file source's
"""

import argparse
import gzip
import json
import resource
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from harness import SEALPIPE, TOKEN, example, serving
from producer import Conversation, Json, Key

CHAINS, TURNS, CLIENTS = 1000, 20, 16
FILE_SOURCE = 'type = "file"\ninclude = ["in.ndjson"]'
HTTP_SOURCE = """type = "http_server"
address = "${SEALPIPE_ADDRESS}"
auth.tokens = { bench = "${GATEWAY_TOKEN}" }"""
PIPELINE = """transforms.redact = { type = "redactor", inputs = ["app"] }
sinks.out = { type = "file", inputs = ["redact"], path = "out.ndjson" }
[sources.app]
"""


def post(address: str, bodies: list[bytes]) -> list[tuple[float, Json]]:
    """Each body's milliseconds and answer, in turn on one connection."""
    results = []
    with closing(HTTPConnection(address, timeout=60)) as connection:
        for body in bodies:
            start = time.perf_counter()
            connection.request("POST", "/", body, {"Authorization": f"Bearer {TOKEN}"})
            text = connection.getresponse().read()
            results.append(((time.perf_counter() - start) * 1000, json.loads(text)))
    return results


def verdicts() -> None:
    with example() as folder, serving(folder / "pipeline.toml") as address:
        app, assembler = (Key(folder / f"data/keys/{name}.pem") for name in ("app", "assembler"))
        for label, new in (("all 20 turns in the request", TURNS), ("only the 20th turn", 1)):
            earlier, timed = [], []
            for _ in range(CHAINS):
                chain = Conversation()
                turns = [chain.add(app, "user", "word " * 100, "r") for _ in range(TURNS)]
                earlier.append(json.dumps(turns[:-new]).encode())
                timed.append(json.dumps([*turns[-new:], chain.manifest(assembler, new)]).encode())
            post(address, earlier)
            results = post(address, timed)
            for _, answer in results:
                assert answer["verdicts"]["chain.findings"][0]["status"] == "NO_FINDING", answer
            cuts = statistics.quantiles((millis for millis, _ in results), n=100)
            print(f"{label:28} p50 {cuts[49]:5.2f} ms   p99 {cuts[98]:5.2f} ms")


def cpu_seconds(events: Path, count: int, bodies: list[bytes] | None) -> float:
    """Of one whole run of sealpipe, which reads the file if there are no bodies."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "pipeline.toml")
        config.write_text(PIPELINE + (HTTP_SOURCE if bodies else FILE_SOURCE))
        Path(folder, "in.ndjson").symlink_to(events.resolve())
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        if bodies:
            with serving(config) as address, ThreadPoolExecutor(CLIENTS) as clients:
                shares = [bodies[first::CLIENTS] for first in range(CLIENTS)]
                list(clients.map(partial(post, address), shares))
        else:
            subprocess.run([SEALPIPE, "run", config, "--once"], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        with Path(folder, "out.ndjson").open("rb") as written:
            assert sum(1 for _ in written) == count, "every line must be a valid event"
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def cpu(events: Path) -> None:
    lines = events.read_bytes().splitlines()

    def batches(size: int) -> list[list[bytes]]:
        return [lines[start : start + size] for start in range(0, len(lines), size)]

    loads = {
        "file source": None,
        "NDJSON, 200 a request": [b"\n".join(batch) for batch in batches(200)],
        "array, 200 a request": [b"[%b]" % b",".join(batch) for batch in batches(200)],
        "gzip, 200 a request": [gzip.compress(b"\n".join(batch), 6) for batch in batches(200)],
        "NDJSON, 20 a request": [b"\n".join(batch) for batch in batches(20)],
    }
    rounds = [[cpu_seconds(events, len(lines), load) for load in loads.values()] for _ in range(3)]
    medians = [statistics.median(runs) for runs in zip(*rounds, strict=True)]
    for label, seconds in zip(loads, medians, strict=True):
        micros = seconds * 1e6 / len(lines)
        print(f"{label:24} {micros:6.2f} µs an event   {seconds / medians[0]:4.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    modes = parser.add_subparsers(dest="mode", required=True)
    modes.add_parser("verdicts")
    modes.add_parser("cpu").add_argument("events", type=Path)
    arguments = parser.parse_args()
    if arguments.mode == "cpu":
        cpu(arguments.events)
    else:
        verdicts()
