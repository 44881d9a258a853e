"""An HTTP server on the loopback address that answers as vLLM, SGLang or OpenAI, by its `kind`.

As in their sources, what a request leaves out comes from the model's generation_config, and the
tokenizer puts a BOS before any text. `sampled` holds what the model was really run with. The OpenAI
model is a reasoning model. The other attributes make faults.
"""

import contextlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BOS = "<s>"
PROMPT_TOKENS = 70
GENERATION_CONFIG = {
    "temperature": 0.6,
    "top_p": 0.8,
    "top_k": 20,
    "min_p": 0.05,
    "repetition_penalty": 1.1,
    "presence_penalty": 1.5,
    "frequency_penalty": 0.5,
}
_NOT_OPENAIS = ("top_k", "min_p", "repetition_penalty", "return_token_ids", "chat_template_kwargs")


def tokens_of(text, adds_bos):
    return [BOS] * adds_bos + re.findall(rf"{BOS}|(?:(?!{BOS})\S)+", text)


def _complaint(server, body):
    if unknown := sorted(body.keys() & server.unknown):
        return 422, f"Unexpected fields in the request: {unknown}"
    if body.get("n", 1) > server.slots:
        return 400, "n_cmpl cannot be greater than the number of slots, please increase -np"
    if body.keys() & server.unnamed:
        return 400, "Bad request"
    if server.context and (limit := body["max_tokens"]) + PROMPT_TOKENS > server.context:
        return 400, server.too_long.format(limit=limit, over=server.context - limit + 1)
    if server.kind == "vllm":
        if body.get("temperature") == 0 and body.get("n", 1) > 1:
            return 400, f"n must be 1 when using greedy sampling, got {body['n']}."
        if body.get("tools") and body.get("tool_choice", "auto") == "auto":
            return 400, "'auto' needs --enable-auto-tool-choice and --tool-call-parser"
    if server.kind == "openai":
        for name in body:
            if name in _NOT_OPENAIS:
                return 400, f"Unknown parameter: '{name}'."
            if name in ("top_p", "presence_penalty", "frequency_penalty"):
                return 400, f"Unsupported parameter: '{name}'."
            if name == "max_tokens":
                return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."
            if name == "temperature" and body[name] != 1:
                return 400, f"Unsupported value: 'temperature' does not support {body[name]}."
            if name == "logprobs":
                return 403, "You are not allowed to request logprobs from this model"
    return None


def _as_run(server, body):
    run = {name: body.get(name, usual) for name, usual in GENERATION_CONFIG.items()}
    if "messages" in body:
        limit = body.get("max_completion_tokens") or body.get("max_tokens")
        return {**run, "limit": limit, "stop": body.get("stop"), "prompt": body["messages"]}
    prompt = body["prompt"]
    prompt = tokens_of(prompt, server.adds_bos) if isinstance(prompt, str) else prompt
    return {**run, "limit": body.get("max_tokens", 16), "stop": body.get("stop"), "prompt": prompt}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/server_info":
            return self._answer(200, {"enable_deterministic_inference": self.server.deterministic})
        cards = [
            {"id": name, "owned_by": self.server.kind, "root": self.server.weights}
            for name in self.server.models
        ]
        self._answer(200, {"data": cards})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize" and server.kind in ("vllm", "sglang"):
            return self._answer(200, {"tokens": tokens_of(body["prompt"], server.adds_bos)})
        if self.path not in ("/v1/chat/completions", "/v1/completions"):
            return self._answer(404, {"detail": "Not Found"})
        asked = body["messages"][-1]["content"] if "messages" in body else str(body["prompt"])
        asked = asked if isinstance(asked, str) else json.dumps(asked)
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
        status, why = _complaint(server, body) or (400 if "refuse" in asked else status, "no")
        if status != 200:
            return self._answer(status, {"error": {"message": why}})
        with server.lock:
            first, count = server.given[asked], min(body.get("n", 1), server.most_choices)
            server.given[asked] += count
            server.sampled.append(_as_run(server, body))
        first = body["seed"] if server.counts_from_seed else first  # as vLLM seeds its choices
        texts = [server.say(asked, number) for number in range(first, first + count)]
        if server.deterministic:
            texts = [f"seed {body['seed']}"] * count
        choices = [self._choice(text, body) for text in texts]
        usage = {"completion_tokens": sum(len(text.split()) for text in texts)}
        usage["prompt_tokens"] = PROMPT_TOKENS
        self._answer(200, server.mangle(asked, {"choices": choices, "usage": usage}))

    def _choice(self, text, body):
        is_chat, words = "messages" in body, text.split()
        message = {"role": "assistant", "content": text, "refusal": None, "tool_calls": None}
        choice = {"message": message} if is_chat else {"text": text}
        if body.get("return_token_ids"):
            name = "response_token_ids" if is_chat and self.server.kind == "sglang" else "token_ids"
            choice[name] = [len(word) for word in words]
        logprobs = {"content": [{"token": w} for w in words]} if is_chat else {"tokens": words}
        choice["logprobs"] = logprobs if body.get("logprobs") else None
        return {**choice, "finish_reason": "stop"}

    def _answer(self, status, reply):
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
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
def serve(kind="vllm"):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.lock, server.closing = threading.Lock(), threading.Event()
        server.requests, server.faults, server.given = [], [], Counter()
        server.models, server.key, server.unknown = ["policy"], None, set()
        server.say, server.hold, server.most_choices = _say, lambda asked: False, 100
        server.kind, server.adds_bos, server.sampled = kind, True, []
        server.slots, server.unnamed, server.deterministic, server.context = 100, set(), False, 0
        server.weights, server.counts_from_seed = "/checkpoints/step-100", False
        server.mangle = lambda asked, reply: reply
        server.delay = server.busy = server.most_busy = 0
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
