"""A provider on loopback for all three APIs. Its model calls one tool, and answers once it has the result."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

TOOL = "read"
ARGUMENTS = {"path": "née 語🙂.txt"}
ANSWER = "Voilà: 語🙂"
ARGUMENTS_TEXT = json.dumps(ARGUMENTS, ensure_ascii=False)
# Small and odd, so that chunks end inside characters.
CHUNK_BYTES = 7


def chat(answers: bool) -> tuple[Json, list[Json]]:
    """A whole reply, and the events of the same reply as a stream."""
    call = {"id": "call_1", "type": "function", "function": {"name": TOOL, "arguments": ARGUMENTS_TEXT}}
    deltas: list[Json]
    if answers:
        message: Json = {"content": ANSWER}
        deltas = [{"content": letter} for letter in ANSWER]
    else:
        message = {"tool_calls": [call]}
        parts = [call | {"function": {"name": TOOL, "arguments": ""}}]
        parts += [{"function": {"arguments": letter}} for letter in ARGUMENTS_TEXT]
        deltas = [{"tool_calls": [{"index": 0, **part}]} for part in parts]

    def reply(kind: str, **choice: Any) -> Json:
        return {"id": "c1", "object": kind, "created": 0, "model": "m", "choices": [{"index": 0, **choice}]}

    role, finish = {"role": "assistant"}, "stop" if answers else "tool_calls"
    usage = {"usage": {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}}
    events = [reply("chat.completion.chunk", delta=delta) for delta in [role, *deltas]]
    events.append(reply("chat.completion.chunk", delta={}, finish_reason=finish) | usage)
    return reply("chat.completion", message=role | message, finish_reason=finish) | usage, events


def responses(answers: bool) -> tuple[Json, list[Json]]:
    """As `chat`."""
    item: Json
    if answers:
        part = {"type": "output_text", "text": "", "annotations": []}
        item = {"type": "message", "role": "assistant", "content": []}
        done = item | {"content": [part | {"text": ANSWER}]}
        steps: list[Json] = [{"type": "response.content_part.added", "part": part}]
        steps += [{"type": "response.output_text.delta", "delta": it, "logprobs": []} for it in ANSWER]
    else:
        item = {"type": "function_call", "call_id": "call_1", "name": TOOL, "arguments": ""}
        done = item | {"arguments": ARGUMENTS_TEXT}
        steps = [{"type": "response.function_call_arguments.delta", "delta": it} for it in ARGUMENTS_TEXT]
    name = {"id": "item_1"}
    begun = {"id": f"resp_{int(answers)}", "object": "response", "model": "m", "output": []}
    whole = begun | {"status": "completed", "output": [done | name]}
    events: list[Json] = [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", "output_index": 0, "item": item | name},
        *(step | {"output_index": 0, "content_index": 0, "item_id": "item_1"} for step in steps),
        {"type": "response.output_item.done", "output_index": 0, "item": done | name},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def messages(answers: bool) -> tuple[Json, list[Json]]:
    """As `chat`."""
    block: Json
    if answers:
        block, stop = {"type": "text", "text": ""}, "end_turn"
        done = block | {"text": ANSWER}
        deltas = [{"type": "text_delta", "text": letter} for letter in ANSWER]
    else:
        block, stop = {"type": "tool_use", "id": "call_1", "name": TOOL, "input": {}}, "tool_use"
        done = block | {"input": ARGUMENTS}
        deltas = [{"type": "input_json_delta", "partial_json": letter} for letter in ARGUMENTS_TEXT]
    usage = {"input_tokens": 20, "output_tokens": 5}
    begun = {"id": "m1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events: list[Json] = [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]
    return begun | {"content": [done], "stop_reason": stop}, events


def reply_to(path: str, body: bytes) -> bytes:
    """The bytes of a healthy reply."""
    if path.endswith("count_tokens"):
        return b'{"input_tokens": 20}'
    api = {"completions": chat, "responses": responses, "messages": messages}[path.rsplit("/", 1)[1]]
    whole, events = api(b"call_1" in body)
    if not json.loads(body).get("stream"):
        return json.dumps(whole, ensure_ascii=False).encode()
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    named = zip(names, events, strict=True)
    lines = (f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n" for name, event in named)
    return ("".join(lines) + ("data: [DONE]\n\n" if api is chat else "")).encode()


@dataclass
class Exchange:
    """A request as it arrived, and the reply that a healthy provider gives it."""

    target: str
    headers: dict[str, str]
    body: bytes
    reply: bytes


@dataclass
class Provider:
    """`fault` is empty, `429`, `stall` or `cut`."""

    url: str = ""
    fault: str = ""
    exchanges: list[Exchange] = field(default_factory=list)


@contextmanager
def provider() -> Iterator[Provider]:
    """Serves on a port that the system picks."""
    state = Provider()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            reply, fault = reply_to(self.path.split("?")[0], body), state.fault
            headers = {name.lower(): value for name, value in self.headers.items()}
            state.exchanges.append(Exchange(self.path, headers, body, reply))
            if fault == "429":
                reply = b'{"type": "error", "error": {"type": "rate_limit_error", "message": "slow down"}}'
            self.send_response_only(429 if fault == "429" else 200)
            self.send_header("content-type", "application/json" if reply[:1] == b"{" else "text/event-stream")
            self.send_header("transfer-encoding", "chunked")
            if fault == "429":
                self.send_header("retry-after", "7")
            self.end_headers()
            self.close_connection = fault in ("stall", "cut")
            reply = reply[: len(reply) // 2] if self.close_connection else reply
            for start in range(0, len(reply), CHUNK_BYTES):
                chunk = reply[start : start + CHUNK_BYTES]
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if fault == "stall":
                self.rfile.read()
            elif fault != "cut":
                self.wfile.write(b"0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
