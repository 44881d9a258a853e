"""How long the viewer's pages take on a large run, and its memory."""

import argparse
import html
import re
import subprocess
import time
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measure import rollsift, scratch, seconds_of

_GROUP, _STEPS, _EPOCHS = 8, 250, 10


def write_dumps(folder: Path, rollouts: int) -> int:
    """Writes a file for each step, and returns the number of rollouts in them.

    A prompt has about 130 bytes, and a response about 330.
    """
    folder.mkdir()
    chance, groups = np.random.default_rng(0), max(1, rollouts // (_GROUP * _STEPS))
    words = pa.array(["".join(chance.choice(list("etaoinshrdlu"), 5)) for _ in range(5000)])

    def texts(count: int, length: int) -> pa.Array:
        drawn = words.take(chance.integers(0, len(words), count * length))
        return pc.binary_join(pa.ListArray.from_arrays(np.arange(count + 1) * length, drawn), " ")

    prompts = texts(groups * _STEPS // _EPOCHS, 22)
    for step in range(_STEPS):
        first = step * groups % len(prompts)
        dump = {
            "input": prompts.take(np.arange(first, first + groups).repeat(_GROUP)),
            "output": texts(groups * _GROUP, 55),
            "score": (chance.random(groups * _GROUP) < 0.3 + step / 500).astype(float),
            "step": np.full(groups * _GROUP, step + 1),
        }
        pq.write_table(pa.table(dump), folder / f"{step + 1}.parquet")
    return groups * _GROUP * _STEPS


def browse(address: str, rollouts: int) -> None:
    """Each page is timed the first time that it is asked for."""
    token, opener = address.partition("?")[2], build_opener(ProxyHandler({}))

    def page(name: str, link: str) -> str:
        began = time.perf_counter()
        text = opener.open(urljoin(address, link)).read().decode()
        print(f"| {name} | {time.perf_counter() - began:.2f} s |")
        return html.unescape(text)

    def first(pattern: str, text: str) -> str:
        if not (found := re.search(pattern, text)):
            raise SystemExit(f"a page has nothing like {pattern}")
        return found[1]

    step = page("The trends", address)
    listed = page("A step's groups", first(r'href="(\./groups\?step_min=100[^"]*)', step))
    page("All groups, sorted", f"/groups?sort=widest+spread&{token}")
    mixed = page("Filtered by pass rate and reason", f"/groups?pass_min=0.3&reason=kept&{token}")
    words = first(r"/group\?[^>]*>(\w+ \w+ \w+)", listed).replace(" ", "+")
    first(r"(/group\?)", page("Searched by three words", f"/groups?q={words}&{token}"))
    group = page("A group, with its history", first(r'href="(\./group\?[^"]*)', mixed))
    if group.count("<article") != _GROUP or "is not shown" in group:
        raise SystemExit("a group's page lacks some of its rollouts")
    first("(<article)", page("A rollout, by its id", f"/groups?q=7-3-0&{token}"))
    # About one response in 8,000 has both of two words.
    both = "+".join(first(r"((?:\w{5} ){30})", group[group.index("<article") :]).split()[:2])
    began, waited = time.perf_counter(), 0.0
    with opener.open(urljoin(address, f"/responses?q={both}&{token}")) as reply:
        found = b""
        while piece := reply.read1():
            found += piece
            waited = waited or (time.perf_counter() - began) * (b"<mark>" in found)
    if not waited or first(r"<h3>[\d,]+ of ([\d,]+) responses", found.decode()) != f"{rollouts:,}":
        raise SystemExit("the search found nothing, or left out some rollouts")
    print(f"| Responses with two words: the first matches | {waited:.2f} s |")
    print(f"| The same: the share at every step | {time.perf_counter() - began:.2f} s |")
    page("The same: one step's matches", f"/responses?q={both}&step_min=99&step_max=99&{token}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=10_000_000)
    with scratch() as folder:
        rollouts = write_dumps(dumps := folder / "dumps", parser.parse_args().rollouts)
        seconds_of(rollsift("run", "--rollouts", dumps, "--k", 2, "--output", folder / "out"))
        began, command = time.perf_counter(), rollsift("view", folder / "out")
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
            try:
                address = viewer.stdout.readline().split()[-1]
                print("| Page | Takes |\n|---|---|")
                print(f"| The start | {time.perf_counter() - began:.2f} s |")
                browse(address, rollouts)
                peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{viewer.pid}/status").read_text())
                print(f"| Peak memory | {int(peak[0]) * 1024 / 1e9:.2f} GB |")
            finally:
                viewer.terminate()


if __name__ == "__main__":
    main()
