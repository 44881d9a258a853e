"""What --early_stop saves, and how many verdicts it changes, through a test server."""

import argparse
import json
import random
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import rollsift

Scores = dict[str, list[float]]  # of each prompt's rollouts
MIDDLE = {"min_pass_rate": 0.25, "max_pass_rate": 0.75}


class Replay(ThreadingHTTPServer):
    """Answers each prompt with its scores, in their order."""

    def __init__(self, scores: Scores) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.left = {prompt: iter(own) for prompt, own in scores.items()}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    """Answers OpenAI-style requests with the rollouts that its `Replay` holds."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Replay

    def do_GET(self) -> None:
        self._answer({"data": [{"id": "policy"}]})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        scores = self.server.left[body["messages"][-1]["content"]]
        texts = (f"{next(scores):g}" for _ in range(body.get("n", 1)))
        self._answer({"choices": [{"message": {"content": t}, "token_ids": [0]} for t in texts]})

    def _answer(self, reply: Any) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(len(data := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass


def drawn(rates: list[float], size: int, seed: int) -> Scores:
    chance = random.Random(seed)
    return {f"q{n}": [chance.random() < rate for _ in range(size)] for n, rate in enumerate(rates)}


def dumped(file: Path) -> Scores:
    groups = defaultdict(list)
    for row in map(json.loads, file.read_bytes().splitlines()):
        groups[row["input"]].append(row["score"])
    return {f"q{n}": scores for n, scores in enumerate(groups.values())}


def kept_whole(scores: Scores, bounds: dict[str, float]) -> set[str]:
    least, most = bounds.get("min_pass_rate", 0), bounds.get("max_pass_rate", 1)
    mixed = {prompt: own for prompt, own in scores.items() if len(set(own)) > 1}
    return {prompt for prompt, own in mixed.items() if least <= sum(own) / len(own) <= most}


def measure(scores: Scores, risk: float, bounds: dict[str, float], past: Scores) -> list[float]:
    """Returns the share of the rollouts, and of the verdicts that differ and were expected to."""
    size, rows = len(scores["q0"]), [{"prompt": prompt, "answer": "1"} for prompt in scores]
    for row, own in zip(rows, past.values(), strict=False):
        row |= {"past_pass_rate": sum(own) / len(own), "past_rollouts": len(own)}
    with Replay(scores) as server:
        how = {"generator": f"http://127.0.0.1:{server.server_port}", "num_generations": size}
        run = rollsift.run(prompts=rows, reward="math", early_stop=risk, **how, **bounds)
        server.shutdown()
    kept = {group["prompt"] for group in run.groups.to_table().to_pylist() if group["kept"]}
    differ = len(kept ^ kept_whole(scores, bounds))
    if differ and not risk:
        raise SystemExit(f"{differ} verdicts differ at a risk of 0")
    expected = run.manifest["early_stop"]["expected_to_differ"]
    return [n / len(rows) for n in (run.manifest["rollouts"]["read"] / size, differ, expected)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=1000)
    parser.add_argument("--dump", type=Path, help="a verl dump whose scores are 0 or 1")
    arguments, chance = parser.parse_args(), random.Random(0)
    rates = [chance.betavariate(0.4, 0.4) for _ in range(arguments.prompts)]
    jobs = [
        ("the default filter, RISK 0", 16, 0, {}, {}),
        ("pass rates of 0.25 to 0.75, RISK 0.1", 16, 0.1, MIDDLE, {}),
        ("the same with 64 generations", 64, 0.1, MIDDLE, {}),
        ("the same with 16, and a history of 8", 16, 0.1, MIDDLE, drawn(rates, 8, seed=3)),
    ]
    print("| Job | Share of the rollouts | Verdicts that differ | Expected | With another seed |")
    print("|---|---|---|---|---|")
    for name, size, risk, bounds, past in jobs:
        scores, again = drawn(rates, size, seed=1), drawn(rates, size, seed=2)
        share, differ, expected = measure(scores, risk, bounds, past)
        noise = len(kept_whole(scores, bounds) ^ kept_whole(again, bounds)) / len(rates)
        print(f"| {name} | {share:.2f} | {differ:.1%} | {expected:.1%} | {noise:.1%} |", flush=True)
    for name, _, risk, bounds, _ in jobs[:2] if arguments.dump else ():
        share, differ, expected = measure(dumped(arguments.dump), risk, bounds, {})
        print(f"| the dump: {name} | {share:.2f} | {differ:.1%} | {expected:.1%} | |", flush=True)


if __name__ == "__main__":
    main()
