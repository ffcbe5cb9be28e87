"""Asks a stub of the OpenAI API one question, in a traced exchange with a tool call.

app.py grpc|http QUESTION

The OTEL_* variables say where the telemetry goes, and whether it holds content.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from typing import Any

from openai import OpenAI
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


class Stub(BaseHTTPRequestHandler):
    """Calls a tool with the question, and then repeats the tool's result."""

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]
        message: dict[str, Any] = {"role": "assistant", "content": f"I found: {last['content']}"}
        if last["role"] == "user":
            function = {"name": "search", "arguments": json.dumps({"terms": last["content"]})}
            call = {"id": "call_1", "type": "function", "function": function}
            message = {"role": "assistant", "tool_calls": [call]}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        reply = {
            "id": "chatcmpl-1",
            "model": "stub-1",
            "choices": [{"index": 0, "finish_reason": reason, "message": message}],
            "usage": {"prompt_tokens": 41, "completion_tokens": 12, "total_tokens": 53},
        }
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def converse(client: OpenAI, question: str) -> None:
    messages: list[Any] = [
        {"role": "system", "content": f"Be ready for this: {question}"},
        {"role": "user", "content": question},
    ]
    first = client.chat.completions.create(model="stub-1", messages=messages)
    messages.append(first.choices[0].message.model_dump(exclude_none=True))
    messages.append({"role": "tool", "tool_call_id": "call_1", "content": f"Nothing on {question}"})
    client.chat.completions.create(model="stub-1", messages=messages)


def main(transport: str, question: str) -> None:
    exporters = f"opentelemetry.exporter.otlp.proto.{transport}"
    traces, logs = TracerProvider(), LoggerProvider()
    span_exporter = import_module(f"{exporters}.trace_exporter").OTLPSpanExporter()
    log_exporter = import_module(f"{exporters}._log_exporter").OTLPLogExporter()
    traces.add_span_processor(BatchSpanProcessor(span_exporter))
    logs.add_log_record_processor(BatchLogRecordProcessor(log_exporter))
    instrumentor: Any = OpenAIInstrumentor
    instrumentor().instrument(tracer_provider=traces, logger_provider=logs)

    stub = HTTPServer(("127.0.0.1", 0), Stub)
    threading.Thread(target=stub.serve_forever, daemon=True).start()
    client = OpenAI(base_url=f"http://127.0.0.1:{stub.server_port}", api_key="unused")
    with traces.get_tracer("example").start_as_current_span("answer"):
        converse(client, question)
    logs.shutdown()
    traces.shutdown()


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("grpc", "http"):
        sys.exit(__doc__)
    main(*sys.argv[1:])
