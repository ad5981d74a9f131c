"""Load generators that cost little: prepared HTTP/2 frames or HTTP requests on plain sockets, to loopback only.

A gRPC client in Python would cost more than the server does, and h2load sends one request over and over.
Every run is bounded in time, and every answer's status is checked.
"""

import re
import select
import socket
import struct
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import cycle

import hpack

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW = 0, 1, 3, 4, 6, 7, 8
_END_STREAM, _END_HEADERS, _LARGEST_WINDOW = 1, 4, 2**31 - 1


@dataclass
class Outcome:
    seconds: float
    statuses: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)  # Of the calls that succeeded, from when each was due.
    answers: list[bytes] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def percentile(self, share: float) -> float:
        return sorted(self.latencies)[int(share * (len(self.latencies) - 1))]


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def run_load(
    port: int,
    method: str,
    requests: Sequence[bytes],
    seconds: float,
    *,
    concurrency: int = 1,
    rate: float | None = None,
    deadline_ms: int = 10_000,
) -> Outcome:
    """Keeps `concurrency` calls open or, given a `rate`, starts calls on schedule whatever the server does."""
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost", "te": "trailers"}
    fields |= {"content-type": "application/grpc", "grpc-timeout": f"{deadline_ms}m"}
    encoder, decoder = hpack.Encoder(), hpack.Decoder()
    first_headers, later_headers = encoder.encode(fields.items()), encoder.encode(fields.items())
    bodies = [struct.pack(">BI", 0, len(request)) + request for request in requests]
    outcome, started, received = Outcome(seconds), 0, b""
    open_calls: dict[int, float] = {}
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outgoing = [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
            _frame(_SETTINGS, 0, 0, struct.pack(">HI", 4, _LARGEST_WINDOW)),
            _frame(_WINDOW, 0, 0, struct.pack(">I", _LARGEST_WINDOW - 65_535)),
        ]
        start = time.perf_counter()
        while (now := time.perf_counter()) < start + seconds or (open_calls and now < start + seconds + 5):
            due = int((now - start) * rate) + 1 - started if rate else concurrency - len(open_calls)
            for _ in range(due if now < start + seconds else 0):
                stream = 2 * started + 1
                open_calls[stream] = start + started / rate if rate else now
                outgoing.append(_frame(_HEADERS, _END_HEADERS, stream, later_headers if started else first_headers))
                outgoing.append(_frame(_DATA, _END_STREAM, stream, bodies[started % len(bodies)]))
                started += 1
            if outgoing:
                connection.sendall(b"".join(outgoing))
                outgoing.clear()
            wait = max(start + started / rate - time.perf_counter(), 0) if rate and now < start + seconds else 1
            if not select.select([connection], [], [], wait)[0]:
                continue
            received, at = received + connection.recv(2**20), 0
            while len(received) >= at + 9:
                head, flags, stream = struct.unpack_from(">IBI", received, at)
                kind, end = head & 255, at + 9 + (head >> 8)
                if end > len(received):
                    break
                payload, at, status = received[at + 9 : end], end, None
                if kind in (_SETTINGS, _PING) and not flags & 1:
                    outgoing.append(_frame(kind, 1, 0, payload if kind == _PING else b""))
                elif kind == _GO_AWAY:
                    raise ConnectionError(f"the server went away: {payload[8:]!r}")
                elif kind == _DATA and stream % 100 == 1:
                    outcome.answers.append(payload[5:])
                elif kind == _RESET:
                    status = "reset"
                elif kind == _HEADERS:
                    status = dict(decoder.decode(payload, raw=True)).get(b"grpc-status", b"").decode()
                if status and stream in open_calls:
                    outcome.statuses[status] += 1
                    latency = time.perf_counter() - open_calls.pop(stream)
                    outcome.latencies += [latency] if status == "0" else []
            received = received[at:]
    outcome.statuses.update(["unanswered"] * len(open_calls))
    return outcome


def run_http_load(port: int, path: str, requests: Sequence[bytes], seconds: float, concurrency: int = 1) -> Outcome:
    """Keeps one call open on each of `concurrency` connections."""
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: ".encode()
    calls = cycle([b"%s%d\r\n\r\n%s" % (head, len(request), request) for request in requests])
    outcome = Outcome(seconds)
    open_calls: dict[socket.socket, tuple[float, bytes]] = {}
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(concurrency)]
        start = time.perf_counter()
        while (now := time.perf_counter()) < start + seconds or (open_calls and now < start + seconds + 5):
            while free and now < start + seconds:
                (connection := free.pop()).sendall(next(calls))
                open_calls[connection] = (now, b"")
            for connection in select.select(list(open_calls), [], [], 1)[0]:
                sent, received = open_calls.pop(connection)
                headers, _, body = (received := received + connection.recv(2**20)).partition(b"\r\n\r\n")
                if not (length := re.search(rb"Content-Length: (\d+)\r", headers)) or len(body) < int(length[1]):
                    open_calls[connection] = (sent, received)
                    continue
                outcome.statuses[status := headers[9:12].decode()] += 1
                outcome.latencies += [time.perf_counter() - sent] if status == "200" else []
                outcome.answers += [body] if len(outcome.latencies) % 50 == 1 else []
                free.append(connection)
    outcome.statuses.update(["unanswered"] * len(open_calls))
    return outcome
