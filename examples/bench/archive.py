#!/usr/bin/env python3
"""Measure the CPU cost of writing and verifying an archive, against zstd and sha256sum."""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

REDACT = Path(__file__).with_name("redact.toml").read_text()
FILE_SINK = 'type = "file"\ninputs = ["redact"]\npath = "${OUTPUT}"'
ARCHIVE_SINK = 'type = "archive"\ninputs = ["redact"]\npath = "${OUTPUT}"'


def cpu_seconds(script: str, folder: Path, variables: dict[str, str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = ["bash", "-o", "pipefail", "-c", script]
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def one_round(sealpipe: Path, corpus: Path, folder: Path) -> dict[str, float]:
    """CPU microseconds for each event that is delivered, and sizes in bytes for each."""
    (folder / "file.toml").write_text(REDACT)
    (folder / "archive.toml").write_text(REDACT.replace(FILE_SINK, ARCHIVE_SINK))
    variables = {"SEALPIPE": str(sealpipe), "INPUT": str(corpus), "REJECTS": "rejected"}
    scripts = {
        "redact, to a file": 'DATA_DIR=a OUTPUT=events "$SEALPIPE" run file.toml --once',
        "redact, to an archive": 'DATA_DIR=b OUTPUT=archive "$SEALPIPE" run archive.toml --once',
        "zstd -3": "zstd -3 -c < events > events.zst",
        "archive verify": '"$SEALPIPE" archive verify archive --key b/keys/archive.pub',
        "zstd -dc | sha256sum": "zstd -dc archive/*.zst | sha256sum",
    }
    figures = {
        name: cpu_seconds(script, folder, variables) * 1e6 for name, script in scripts.items()
    }
    figures["bytes, plain"] = (folder / "events").stat().st_size
    figures["bytes, zstd -3"] = (folder / "events.zst").stat().st_size
    figures["bytes, archive"] = sum(path.stat().st_size for path in (folder / "archive").iterdir())
    with (folder / "events").open("rb") as lines:
        events = sum(1 for _ in lines)
    return {name: figure / events for name, figure in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sealpipe", type=Path, help="a release build")
    parser.add_argument("corpus", type=Path, help="an NDJSON file")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rounds = defaultdict(list)
    for _ in range(arguments.rounds):
        folder = Path(tempfile.mkdtemp())
        try:
            for name, figure in one_round(
                arguments.sealpipe.resolve(), arguments.corpus.resolve(), folder
            ).items():
                rounds[name].append(figure)
        finally:
            shutil.rmtree(folder)
    median = {name: statistics.median(figures) for name, figures in rounds.items()}
    for name, figure in median.items():
        print(f"{name:24}{figure:9.2f}")
    added = median["redact, to an archive"] - median["redact, to a file"]
    print(
        f"writing adds {added:.2f} µs, of {median['zstd -3'] + median['redact, to a file'] / 2:.2f} allowed"
    )
    print(
        f"verifying takes {median['archive verify'] / median['zstd -dc | sha256sum']:.2f} times as much, of 1.5"
    )


if __name__ == "__main__":
    main()
