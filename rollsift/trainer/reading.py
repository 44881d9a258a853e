"""Reads several ranges of a source at once, and gives their rows in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from rollsift import machine
from rollsift.data import sizes
from rollsift.data.ledger import Outcome
from rollsift.readers.ranges import FileRange, read_range

_MOST_THREADS = 4


class _Reading:
    """One range, and what has been read of it and not yet given."""

    def __init__(self, part: FileRange) -> None:
        self.part, self.finished = part, False
        self.ready: deque[Outcome] = deque()
        self._outcomes = read_range(part)

    def fill(self) -> None:
        """Reads up to a range's usual size, as a compressed file is one range however large."""
        held = 0
        for outcome in self._outcomes:
            self.ready.append(outcome)
            held += sum(b.nbytes for b in (outcome.kept, *outcome.rejected) if b is not None)
            if held >= sizes.RANGE:
                return
        self.finished = True


def read_in_order(parts: Iterable[FileRange]) -> Iterator[tuple[FileRange, Outcome]]:
    """Yields the ranges' outcomes. No thread runs while the caller does, who may fork a loader."""
    waiting, threads = map(_Reading, parts), min(_MOST_THREADS, machine.cores())
    begun: list[_Reading] = []
    while begun := [*begun, *islice(waiting, threads - len(begun))]:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(_Reading.fill, [reading for reading in begun if not reading.ready]))
        while begun:
            while begun[0].ready:
                yield begun[0].part, begun[0].ready.popleft()
            if not begun[0].finished:
                break
            del begun[0]
