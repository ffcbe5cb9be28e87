"""CPU per event of the opentelemetry source through the redactor, beside the file source's.

SEALPIPE names a release binary. A second sealpipe sends the spans, and is timed apart.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

SEALPIPE = os.environ.get("SEALPIPE", "sealpipe")
FILE_SOURCE = 'sources.app = {{ type = "file", include = ["{spans}"] }}'
OTLP_SOURCE = 'sources.app = { type = "opentelemetry", grpc.address = "127.0.0.1:0" }'
RECEIVER = """
transforms.redact = {{ type = "redactor", inputs = ["{output}"], profile = "{profile}" }}
sinks.out = {{ type = "file", inputs = ["redact"], path = "out.ndjson" }}
"""
SENDER = """
[sinks.out]
type = "opentelemetry"
inputs = ["app"]
endpoint = "http://{address}"
protocol = "{protocol}"
compression = "{compression}"
allow_unredacted = true
"""
WAYS = ["file", "grpc", "http/protobuf", "http/json", "grpc gzip"]
WORDS = ["order", "the", "refund", "customer", "is", "account", "please", "of", "status", "a"]


def span(rng: random.Random, index: int) -> dict[str, object]:
    def messages(role: str, words: int) -> str:
        text = " ".join(rng.choices(WORDS, k=words))
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    start = 1_783_684_800_000_000_000 + index * 1_000_000
    return {
        "schema_version": "sealpipe.otlp_span.v1",
        "trace_id": rng.randbytes(16).hex(),
        "span_id": rng.randbytes(8).hex(),
        "parent_span_id": rng.randbytes(8).hex(),
        "flags": 256,
        "name": "chat support-large",
        "kind": 3,
        "start_time_unix_nano": start,
        "end_time_unix_nano": start + rng.randrange(10**9),
        "attributes": {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "support-large",
            "gen_ai.request.temperature": 0.7,
            "gen_ai.request.max_tokens": 1024,
            "gen_ai.response.id": f"chatcmpl-{index}",
            "gen_ai.response.finish_reasons": ["stop"],
            "gen_ai.usage.input_tokens": rng.randrange(4000),
            "gen_ai.usage.output_tokens": rng.randrange(900),
            "server.address": "models.example.com",
            "server.port": 443,
            "gen_ai.input.messages": messages("user", 12),
            "gen_ai.output.messages": messages("assistant", 16),
        },
        "resource": {"attributes": {"service.name": "support", "telemetry.sdk.language": "python"}},
        "scope": {"name": "opentelemetry.instrumentation.openai_v2", "version": "2.4"},
    }


def start(folder: Path, config: str, *flags: str) -> subprocess.Popen[bytes]:
    folder.mkdir()
    (folder / "pipeline.toml").write_text(config)
    with (folder / "log").open("w") as log:
        return subprocess.Popen([SEALPIPE, "run", "pipeline.toml", *flags], cwd=folder, stderr=log)


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, "sealpipe failed"
    return usage.ru_utime + usage.ru_stime


def run(spans: Path, count: int, profile: str, way: str) -> tuple[float, float]:
    """The CPU seconds of the receiver and of the sender."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, from_file = Path(scratch, "receiver"), FILE_SOURCE.format(spans=spans)
        rest = RECEIVER.format(output="app" if way == "file" else "app.traces", profile=profile)
        if way == "file":
            times = cpu_seconds(start(folder, from_file + rest, "--once")), 0.0
        else:
            receiver = start(folder, OTLP_SOURCE + rest)
            try:
                while not (found := re.search(r"address=(\S+)\s", (folder / "log").read_text())):
                    assert receiver.poll() is None, (folder / "log").read_text()
                    time.sleep(0.02)
                protocol, compression = [*way.split(), "none"][:2]
                sink = SENDER.format(address=found[1], protocol=protocol, compression=compression)
                sent = cpu_seconds(start(Path(scratch, "sender"), from_file + sink, "--once"))
            finally:
                receiver.terminate()
            times = cpu_seconds(receiver), sent
        with (folder / "out.ndjson").open("rb") as written:
            assert sum(1 for _ in written) == count, "every span must arrive once"
    return times


def main(count: int, profile: str) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".ndjson") as spans:
        rng = random.Random(1)
        for index in range(count):
            print(json.dumps(span(rng, index), separators=(",", ":")), file=spans)
        spans.flush()
        print(f"{count} spans of {spans.tell() // count} bytes")
        rounds = [[run(Path(spans.name), count, profile, way) for way in WAYS] for _ in range(3)]
    medians = [
        [statistics.median(times) * 1e6 / count for times in zip(*runs, strict=True)]
        for runs in zip(*rounds, strict=True)
    ]
    for way, (receiver, sender) in zip(WAYS, medians, strict=True):
        ratio = receiver / medians[0][0]
        print(f"{way:14} {receiver:6.2f} µs an event   {ratio:4.2f}x   sender {sender:5.2f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--profile", choices=["default", "recursive-v2"], default="default")
    arguments = parser.parse_args()
    main(arguments.count, arguments.profile)
