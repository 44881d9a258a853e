"""Times one call for each rollout from many threads, as verl makes them, beside one batch."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rollsift.trainer import ScoringPool

_REWARD = f"{Path(__file__).with_name('rewards.py')}:ten_ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=1000)
    parser.add_argument("--threads", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    flags = parser.parse_args()
    texts = list(map(str, range(flags.rollouts)))
    with ScoringPool(_REWARD) as pool, ThreadPoolExecutor(flags.threads) as threads:
        ways: dict[str, Callable[[], list[float | None]]] = {
            "one batch": lambda: pool.score(texts).rewards,
            f"a call for each, from {flags.threads} threads": lambda: list(
                threads.map(lambda text: pool.score([text]).rewards[0], texts)
            ),
        }
        pool.score(texts[:100])  # which starts the processes
        best = dict.fromkeys(ways, (float("inf"), 0.0))
        for _ in range(flags.repeats):  # in turns, so that a busy spell slows them alike
            for name, way in ways.items():
                clock, cpu = time.perf_counter(), time.process_time()
                if way() != [float(text[-1]) for text in texts]:
                    raise SystemExit(f"{name} gave wrong scores")
                took = time.perf_counter() - clock, time.process_time() - cpu
                best[name] = min(best[name], took)
    print("| Calls | Rollouts a second | Of a batch's rate | The caller's CPU, ms a rollout |")
    print("|---|---|---|---|")
    for name, (seconds, cpu) in best.items():
        rate, share = len(texts) / seconds, best["one batch"][0] / seconds
        print(f"| {name} | {rate:,.0f} | {share:.0%} | {cpu / len(texts) * 1e3:.2f} |")


if __name__ == "__main__":
    main()
