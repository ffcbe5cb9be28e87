#!/usr/bin/env python3
"""Measure the kafka source and sink against the file ones, on the `redact` workload. Linux only.

The broker is librdkafka's mock cluster, in this process, so its CPU time is not counted.
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path

from confluent_kafka import Producer
from transport import REDACT, Bench, count_lines

# The mock drops what a partition holds beyond 5 MiB.
PARTITION_BYTES = 3_000_000
PARTITIONS_PER_TOPIC = 4
RUNS = 5


def fill(producer: Producer, corpus: Path) -> None:
    """Spreads the events over as many topics as it takes, and over the partitions of each."""
    topics = math.ceil(corpus.stat().st_size / PARTITION_BYTES / PARTITIONS_PER_TOPIC)
    with corpus.open("rb") as lines:
        for number, line in enumerate(lines):
            topic, partition = divmod(number, PARTITIONS_PER_TOPIC)
            producer.produce(f"in-{topic % topics}", line.rstrip(b"\n"), partition=partition)
            if number % 20_000 == 0:
                producer.flush()
    producer.flush()


def configs(servers: str, group: str) -> dict[str, str]:
    kafka = f'"kafka"\nbootstrap_servers = "{servers}"\n'
    source = f'{kafka}group_id = "{group}"\ntopics = ["^in-.*"]'
    sink = f'{kafka}inputs = ["redact"]\ntopic = "out"\nkey_field = "event_id"'
    return {
        "file to file": REDACT,
        "kafka to file": REDACT.replace('"file"\ninclude = ["${INPUT}"]', source),
        "file to kafka": REDACT.replace('"file"\ninputs = ["redact"]\npath = "${OUTPUT}"', sink),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sealpipe", type=Path, help="a release build")
    parser.add_argument("corpus", type=Path, help="NDJSON events with event_id and schema_version")
    arguments = parser.parse_args()
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = producer.list_topics().brokers.values()
    fill(producer, arguments.corpus)

    runs: dict[str, list[float]] = {}
    written = set()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(arguments.sealpipe.resolve(), arguments.corpus.resolve(), Path(folder))
        for run in range(RUNS):
            for name, config in configs(f"{broker.host}:{broker.port}", f"run-{run}").items():
                runs.setdefault(name, []).append(bench.once(config, bench.corpus)[0])
                if name.endswith("file"):
                    written.add(count_lines(bench.output))
                bench.clear()
    if len(written) != 1:
        raise SystemExit(f"the runs wrote different numbers of events: {written}")

    events = count_lines(arguments.corpus)
    costs = {name: statistics.median(each) for name, each in runs.items()}
    for name, seconds in costs.items():
        ratio = seconds / costs["file to file"]
        print(f"{name}: {seconds / events * 1e6:.2f} CPU microseconds an event, {ratio:.2f} times")


if __name__ == "__main__":
    main()
