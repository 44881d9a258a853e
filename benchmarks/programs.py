"""How many programs a second the `code` reward grades, in its sandbox and without."""

import argparse
import time

from rollsift import machine
from rollsift.trainer import ScoringPool

_ADD = "def add(a, b):\n    return a + b\n"
_FORMS = {
    "5 assertions": (_ADD, "\n".join(f"assert add({n}, 1) == {n + 1}" for n in range(5))),
    "5 tests of standard input": (
        "print(sum(map(int, input().split())))",
        [{"input": f"{n} 1", "output": str(n + 1), "testtype": "stdin"} for n in range(5)],
    ),
    "a pytest suite of 5": (
        _ADD,
        "\n".join(f"def test_{n}():\n    assert add({n}, 1) == {n + 1}" for n in range(5)),
    ),
}


def rate(program: str, tests: object, count: int, sandboxed: bool) -> float:
    with ScoringPool("code", unsafe_no_sandbox=not sandboxed) as pool:
        for size in (machine.cores(), count):  # the first starts the processes
            began = time.perf_counter()
            rewards = pool.score([program] * size, test=[tests] * size).rewards
    if rewards != [1] * count:
        raise SystemExit("a right program did not pass")
    return count / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=200)
    count = parser.parse_args().programs
    print("| Tests | Programs a second | Without the sandbox | Ratio |\n|---|---|---|---|")
    for name, (program, tests) in _FORMS.items():
        inside, outside = (rate(program, tests, count, sandboxed) for sandboxed in (True, False))
        print(f"| {name} | {inside:.1f} | {outside:.1f} | {inside / outside:.2f} |")


if __name__ == "__main__":
    main()
