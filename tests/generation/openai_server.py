"""An HTTP server on the loopback address that answers as OpenAI's API does, and as a test wants."""

import contextlib
import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._answer(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = body["messages"][-1]["content"] if "messages" in body else str(body["prompt"])
        with server.lock:
            server.requests.append({**body, "path": self.path})
            server.busy += 1
            server.most_busy = max(server.most_busy, server.busy)
            status = server.faults.pop(0) if server.faults else 200
        while server.hold(asked) and not server.closing.wait(0.01):
            pass
        server.closing.wait(server.delay)
        with server.lock:
            server.busy -= 1
        if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
            return self._answer(401, {"error": f"bad key {self.headers['Authorization']}"})
        if "refuse" in asked or body.keys() & server.unknown:
            status = 400
        if status != 200:
            return self._answer(status, {"error": "no"})
        with server.lock:
            first, count = server.given[asked], min(body.get("n", 1), server.most_choices)
            server.given[asked] += count
        texts = [server.say(asked, number) for number in range(first, first + count)]
        choices = [self._choice(text, body) for text in texts]
        used = sum(len(text.split()) for text in texts)
        self._answer(200, {"choices": choices, "usage": {"completion_tokens": used}})

    def _choice(self, text, body):
        choice = {"message": {"content": text}} if "messages" in body else {"text": text}
        if body.get("return_token_ids"):
            choice["token_ids"] = [len(word) for word in text.split()]
        if body.get("logprobs"):
            choice["logprobs"] = {"content": [{"token": word} for word in text.split()]}
        return {**choice, "finish_reason": "stop"}

    def _answer(self, status, reply):
        data = json.dumps(reply).encode()
        with contextlib.suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def _say(asked, number):
    """To a prompt with "mixed" in it, the answers are 0, 1, 0, ...; to any other, 0."""
    return f"it is {number % 2 if 'mixed' in asked else 0}"


@contextlib.contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.lock, server.closing = threading.Lock(), threading.Event()
        server.requests, server.faults, server.given = [], [], Counter()
        server.models, server.key, server.unknown = ["policy"], None, set()
        server.say, server.hold, server.most_choices = _say, lambda asked: False, 100
        server.delay = server.busy = server.most_busy = 0
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
