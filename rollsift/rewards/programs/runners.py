"""The rules by which a benchmark's own runner grades pairs of input and output."""

import re
from typing import Any, NamedTuple

# Both runners begin every program with `from … import *` and `import …` for each, in this order.
PREAMBLE = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random"),
    *("statistics", "itertools", "functools", "operator", "io", "sys", "json"),
)


class Runner(NamedTuple):
    """A runner's limits, and how closely an output must match."""

    seconds: float = 10.0
    recursion: int = 600_000
    tolerance: float | None = 1e-9  # relative, beside an absolute 1e-6; None where it is exact
    skips_blank_lines: bool = False


PYTHON_SUITES = Runner(recursion=10_000)
LIVE_CODE_BENCH = Runner(seconds=6.0, recursion=50_000, tolerance=None)
VERL = Runner(tolerance=1e-5, skips_blank_lines=True)
_BY_SOURCE = {
    r"live_?code_?bench\w*|lcb(v\d+)?": LIVE_CODE_BENCH,
    r"apps|code_?contests|codeforces|taco": VERL,
}


def runner_for(source: Any) -> Runner:
    """Returns the runner that a data source's name stands for, or else the default one."""
    for pattern, runner in _BY_SOURCE.items():
        if re.search(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", str(source).lower()):
            return runner
    return Runner()
