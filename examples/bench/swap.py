#!/usr/bin/env python3
"""Measure how long a swap of the redactor holds up events.

Batches go to sealpipe's stdin and come back on its stdout, one after another with no rest, so any
pause shows as one long round trip. A swap's figure is its longest round trip, from SIGHUP until a
little after the reload has ended. Windows as long, with no reload, show what the machine adds.
"""

import argparse
import itertools
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CONFIG = """
trust.modules.keys = ["cosign.pub"]
sources.app.type = "stdin"
transforms.redact = { type = "wasm", module = "BUILD.wasm", inputs = ["app"] }
sinks.out = { type = "console", inputs = ["redact"] }
"""
# An empty custom section gives the second build another digest.
BUILDS = {"a": b"", "b": b"\0\x02\x01b"}
AFTERWARDS_SECONDS = 0.05


def sign_builds(sealpipe: Path, folder: Path) -> None:
    def run(*arguments: str) -> bytes:
        environment = os.environ | {"COSIGN_PASSWORD": ""}
        command = [str(sealpipe), *arguments]
        return subprocess.run(
            command, cwd=folder, env=environment, check=True, capture_output=True
        ).stdout

    run("keygen")
    for name, suffix in BUILDS.items():
        (folder / f"{name}.wasm").write_bytes(run("module", "export", "redactor") + suffix)
        run("sign", "--key", "cosign.key", f"{name}.wasm")


def longest_trip(
    process: subprocess.Popen[bytes], batch: bytes, is_over: Callable[[], bool]
) -> float:
    assert process.stdin and process.stdout
    longest, events = 0.0, batch.count(b"\n")
    while not is_over():
        start, lines = time.perf_counter(), 0
        os.write(process.stdin.fileno(), batch)
        while lines < events:
            chunk = os.read(process.stdout.fileno(), 1 << 20)
            if not chunk:
                raise SystemExit("sealpipe ended")
            lines += chunk.count(b"\n")
        longest = max(longest, time.perf_counter() - start)
    return longest


def after(seconds: float) -> Callable[[], bool]:
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() > end


def swap(
    process: subprocess.Popen[bytes], batch: bytes, folder: Path, build: str
) -> tuple[float, float]:
    """The longest round trip, and how long the reload took."""
    (folder / "pipeline.toml").write_text(CONFIG.replace("BUILD", build))
    with (folder / "log").open() as log:
        log.seek(0, os.SEEK_END)
        start = time.perf_counter()
        process.send_signal(signal.SIGHUP)
        during = longest_trip(process, batch, lambda: "reloaded" in log.read())
        took = time.perf_counter() - start
    return max(during, longest_trip(process, batch, after(AFTERWARDS_SECONDS))), took


def show(what: str, seconds: list[float]) -> None:
    figures = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1], max(seconds)
    print(
        f"{what:32} median {figures[0] * 1e3:6.2f}   p95 {figures[1] * 1e3:6.2f}   max {figures[2] * 1e3:6.2f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sealpipe", type=Path, help="a release build")
    parser.add_argument("corpus", type=Path, help="NDJSON events; the first 16 are the batch")
    parser.add_argument("--swaps", type=int, default=100)
    arguments = parser.parse_args()
    with arguments.corpus.open("rb") as corpus:
        batch = b"".join(itertools.islice(corpus, 16))
    with tempfile.TemporaryDirectory() as scratch, (Path(scratch) / "log").open("w") as log:
        folder, sealpipe = Path(scratch), arguments.sealpipe.resolve()
        sign_builds(sealpipe, folder)
        (folder / "pipeline.toml").write_text(CONFIG.replace("BUILD", "a"))
        command, pipe = [str(sealpipe), "run", "pipeline.toml"], subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, stderr=log) as process:
            longest_trip(process, batch, after(1))
            first, first_took = swap(process, batch, folder, "b")
            swaps, controls = [], []
            for build in itertools.islice(itertools.cycle(BUILDS), arguments.swaps):
                swaps.append(swap(process, batch, folder, build))
                controls.append(
                    longest_trip(process, batch, after(swaps[-1][1] + AFTERWARDS_SECONDS))
                )
        recorded = "".join(file.read_text() for file in (folder / "data" / "audit").iterdir())
    if recorded.count('"module.swapped"') != arguments.swaps + 1:
        raise SystemExit("not every reload swapped the module")
    show("longest round trip of a swap", [trip for trip, _ in swaps])
    show("the same with no swap", controls)
    show("from SIGHUP to reloaded", [took for _, took in swaps])
    print(
        f"first swap, which compiles unless cached: {first * 1e3:.2f} ms longest trip, {first_took:.2f} s in all"
    )


if __name__ == "__main__":
    main()
