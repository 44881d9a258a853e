"""A real HTTP server on the loopback address, which scores a text by its last digit."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.requests.append((time.monotonic(), self.headers["Authorization"], body))
            fault = server.faults.pop(0) if server.faults else None
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
        texts = body.get("query") or [body.get("input") or body["messages"][-1]["content"]]
        server.closing.wait(100 if any("hang" in text for text in texts) else server.delay)
        with server.lock:
            server.busy -= 1
        if any("refuse" in text for text in texts):
            fault = 400
        scores = [ord(text[-1]) - ord("0") for text in texts]
        reply = {"rewards": scores, "scores": scores, "extra_logs": {}}
        if self.path == "/classify":
            reply = {"data": [{"index": 0, "probs": [-1, scores[0]]}]}
        if isinstance(fault, tuple):  # ("echo", status)
            fault, reply = fault[1], {"got": [self.path, self.headers["Authorization"], body]}
        with contextlib.suppress(OSError):
            self._answer(fault, json.dumps(reply).encode())

    def _answer(self, fault, data):
        self.close_connection = fault in ("drop", "cut")
        if fault == "drop":
            return
        if fault == 401:
            data = f"bad key: {self.headers['Authorization']}".encode()
        self.send_response(fault if isinstance(fault, int) else 200)
        if fault == 429:
            self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:5] if fault == "cut" else data)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve():
    """Set `faults` for the next requests, and `delay` for all; read `requests` and `most_busy`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.lock, server.closing = threading.Lock(), threading.Event()
        server.requests, server.faults, server.retry_after = [], [], "1"
        server.delay = server.busy = server.most_busy = 0
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
