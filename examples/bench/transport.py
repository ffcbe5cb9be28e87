#!/usr/bin/env python3
"""Measure the file source, the disk buffer and the file sink on the `redact` workload. Linux only."""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REDACT = Path(__file__).with_name("redact.toml").read_text()
BUFFERED = REDACT.replace(
    "[sinks.out]", '[sinks.out]\nbuffer = { type = "disk", max_size = "8 GB" }'
)
EVENT = b'{"event_id":"1","schema_version":"1"}\n'


@dataclass
class Bench:
    sealpipe: Path
    corpus: Path
    folder: Path

    @property
    def output(self) -> Path:
        return self.folder / "out" / "events"

    def start(self, config: str, include: Path, *flags: str) -> subprocess.Popen[bytes]:
        (self.folder / "pipeline.toml").write_text(config)
        paths = {
            "INPUT": str(include),
            "OUTPUT": str(self.output),
            "REJECTS": "rejected",
            "DATA_DIR": "data",
        }
        command = [str(self.sealpipe), "run", "pipeline.toml", *flags]
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=os.environ | paths,
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def once(self, config: str, include: Path) -> tuple[float, float]:
        """CPU seconds and peak MiB of a run to the end of the input."""
        _, status, usage = os.wait4(self.start(config, include, "--once").pid, 0)
        if status:
            raise SystemExit(f"sealpipe ended with wait status {status}")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024

    @contextmanager
    def tailing(self, config: str, files: int) -> Iterator[int]:
        """Yields the id of a process that has delivered one event from each file in `logs`."""
        (self.folder / "logs").mkdir()
        for number in range(files):
            (self.folder / "logs" / f"{number}.log").write_bytes(EVENT)
        with self.start(config, self.folder / "logs" / "*.log") as process:
            try:
                wait_for(
                    lambda: self.output.exists() and self.output.read_bytes().count(b"\n") == files
                )
                time.sleep(3)
                yield process.pid
            finally:
                process.terminate()
        self.clear()

    def clear(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()


def wait_for(holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            raise SystemExit("the events never arrived")
        time.sleep(0.0002)


def count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


def backlog(bench: Bench) -> None:
    """Fills the buffer while the sink is down, then restarts with the sink up."""
    bench.output.parent.touch()
    piped = BUFFERED.replace('"file"\ninclude = ["${INPUT}"]', '"stdin"')
    segments = bench.folder / "data" / "components" / "out" / "buffer"
    with bench.start(piped, bench.corpus) as process:
        assert process.stdin
        while (stored := sum(path.stat().st_size for path in segments.glob("*.seg"))) < 5e9:
            with bench.corpus.open("rb") as corpus:
                shutil.copyfileobj(corpus, process.stdin)
        process.terminate()
    bench.output.parent.unlink()
    (empty := bench.folder / "empty").touch()
    start = time.monotonic()
    _, peak = bench.once(BUFFERED, empty)
    seconds = time.monotonic() - start
    print(
        f"{stored / 1e9:.1f} GB, {count_lines(bench.output)} events, drained in {seconds:.0f} s and {peak:.0f} MiB"
    )


def append_once(bench: Bench) -> float:
    """Milliseconds until an appended line is in the output and an fsync of that has returned."""
    with (
        (bench.folder / "logs" / "0.log").open("ab", buffering=0) as log,
        bench.output.open("rb") as output,
    ):
        size, start = bench.output.stat().st_size, time.monotonic()
        log.write(EVENT)
        wait_for(lambda: bench.output.stat().st_size > size)
        os.fdatasync(output)
        return (time.monotonic() - start) * 1000


def latency(bench: Bench) -> None:
    for name, config in {"no buffer": REDACT, "disk buffer": BUFFERED}.items():
        with bench.tailing(config, 1):
            samples = []
            for _ in range(300):
                time.sleep(0.15)
                samples.append(append_once(bench))
        cuts = statistics.quantiles(samples, n=100, method="inclusive")
        print(f"{name}: median {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms")


def idle(bench: Bench) -> None:
    def cpu_seconds(pid: int) -> float:
        return time.clock_gettime(~pid << 3 | 2)  # The clock that clock_getcpuclockid(3) names.

    for files in (1, 5000):
        with bench.tailing(BUFFERED, files) as pid:
            before = cpu_seconds(pid)
            time.sleep(60)
            share = (cpu_seconds(pid) - before) / 60
            print(
                f"{files} files: {share:.3%} of a core; a line then takes {append_once(bench):.1f} ms"
            )


def main() -> None:
    measures = {measure.__name__: measure for measure in (backlog, latency, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("sealpipe", type=Path, help="a release build")
    parser.add_argument("corpus", type=Path, help="NDJSON events with event_id and schema_version")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measures[arguments.measure](
            Bench(arguments.sealpipe.resolve(), arguments.corpus.resolve(), Path(folder))
        )


if __name__ == "__main__":
    main()
