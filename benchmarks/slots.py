"""How busy rollsift keeps a server that has a fixed number of slots and a fixed latency."""

import argparse
import asyncio
import json
import random
import shutil
import time
from pathlib import Path

from aiohttp import web

from benchmarks.measure import rollsift, scratch


class Server:
    """Notes when each request held a slot. A prompt with "mixed" in it gets two answers."""

    def __init__(self, slots: int, latency: float) -> None:
        self._slots, self._latency = asyncio.Semaphore(slots), latency
        self.spans: list[tuple[float, float]] = []

    async def answer(self, request: web.Request) -> web.Response:
        body = await request.json()
        async with self._slots:
            began = time.perf_counter()
            await asyncio.sleep(self._latency)
            self.spans.append((began, time.perf_counter()))
        is_mixed = "mixed" in body["messages"][-1]["content"]
        choices = [
            {"message": {"content": str(n % 2 * is_mixed)}, "token_ids": [n] * 200}
            for n in range(body.get("n", 1))
        ]
        return web.json_response({"choices": choices})

    def slots_in_use(self, start: float, end: float) -> float:
        held = (min(until, end) - max(since, start) for since, until in self.spans)
        return sum(max(0, seconds) for seconds in held) / (end - start)


async def run(
    prompts: Path, slots: int, latency: float, *flags: object
) -> tuple[Server, list[int]]:
    """The server, and how many requests each round had."""
    server, application = Server(slots, latency), web.Application()
    application.router.add_post("/v1/chat/completions", server.answer)
    await (runner := web.AppRunner(application, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2 * slots).start()
    out, address = prompts.with_name("out"), f"http://127.0.0.1:{runner.addresses[0][1]}"
    command = rollsift("run", "--prompts", prompts, "--generator", address, "--output", out)
    command += ["--reward=exact_match", f"--http_concurrency={slots}"]
    quiet = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(*command, *map(str, flags), stdout=quiet)
    if await process.wait():
        raise SystemExit("rollsift failed")
    await runner.cleanup()
    manifest = json.loads((out / "manifest.json").read_text())
    shutil.rmtree(out)
    if not manifest["early_stop"] and len(server.spans) != manifest["prompts"]["kept"]:
        raise SystemExit(f"{len(server.spans)} requests for {manifest['prompts']['kept']} prompts")
    return server, [each["prompts"] for each in manifest["rounds"]] or [len(server.spans)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, default=256)
    parser.add_argument("--latency", type=float, default=2.0, help="seconds for each request")
    arguments = parser.parse_args()
    slots, chance = arguments.slots, random.Random(0)
    print("| Job | Requests in each round | Busy while needed | Busy from first to last |")
    print("|---|---|---|---|")
    with scratch() as folder:
        kinds = chance.choices(["mixed", "flat"], [1, 3], k=40 * slots)
        rows = ({"prompt": f"{kind} {n}", "answer": "1"} for n, kind in enumerate(kinds))
        (prompts := folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for flags in (
            ("--num_prompts", 20 * slots),
            ("--target_groups", 6 * slots),
            ("--num_prompts", 4 * slots, "--early_stop", 0),
        ):
            server, rounds = asyncio.run(run(prompts, slots, arguments.latency, *flags))
            starts, ends = (sorted(each) for each in zip(*server.spans, strict=True))
            # Once the second round's last prompt is sent, it is not known that more are needed.
            needed = server.slots_in_use(starts[0], starts[sum(rounds[:2]) - 1]) / slots
            whole = server.slots_in_use(starts[0], ends[-1]) / slots
            drawn = ", ".join(f"{count:,}" for count in rounds)
            job = " ".join(map(str, flags))
            print(f"| `{job}` | {drawn} | {needed:.1%} | {whole:.1%} |", flush=True)


if __name__ == "__main__":
    main()
