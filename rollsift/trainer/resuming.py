"""A dataset's position in its stream, and the state dict that holds it.

A position names the range at which reading starts again, so resuming reads no earlier one. It holds
no rows, and is the same on every rank.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import torch
import xxhash

from rollsift.errors import UserError
from rollsift.readers.plan import SourcePlan
from rollsift.settings.flags import check
from rollsift.trainer.dealing import Units, WorkerInfo

_VERSION = 1
_HEAD_BYTES, _MOST_HEADS = 1 << 16, 16
_MOST_WORKERS = 4096


class Offset(NamedTuple):
    """A point in an epoch at which the shuffle buffer is empty."""

    epoch: int
    range: int = 0  # that holds the next row, in the epoch's order
    counts: tuple[tuple[str, int], ...] = ()  # of the rows before that range
    row: int = 0  # kept rows before this point
    unit: int = 0  # prompts or groups before it


class Position(NamedTuple):
    """Where a reader's next batch is: `units` after the offset, and then `steps` further."""

    offset: Offset
    units: int = 0
    steps: int = 0
    worker: int = 0
    workers: int = 1

    def of_worker(self, worker_info: WorkerInfo) -> "Position":
        """Returns a worker's own position, given that or its whole rank's."""
        if self.workers == 1:
            steps = self.steps + worker_info.worker
            return self._replace(
                steps=steps, worker=worker_info.worker, workers=worker_info.workers
            )
        check(
            (self.worker, self.workers) == (worker_info.worker, worker_info.workers),
            f"this state is of one of {self.workers} loader workers. Give the loader's whole "
            f"state to a StatefulDataLoader with num_workers={self.workers}",
        )
        return self


class Offsets:
    """Remembers the offsets of the units that have been read and not yet dealt."""

    def __init__(self, skipped: int) -> None:
        self._count = -skipped
        self._starts: deque[tuple[int, Offset]] = deque()

    def follow(self, stream: Iterable[tuple[Offset, Units]]) -> Iterator[Units]:
        """Yields the stream's units, but for the skipped ones."""
        for offset, units in stream:
            self._starts.append((start := self._count, offset))
            self._count += len(units)
            if self._count > 0:
                yield units.part(max(-start, 0), len(units))

    def before(self, unit: int) -> tuple[Offset, int]:
        """Returns the last offset at or before a yielded unit, and the units between them."""
        while len(self._starts) > 1 and self._starts[1][0] <= unit:
            self._starts.popleft()
        start, offset = self._starts[0]
        return offset, unit - start


class Loaded:
    """A position that holds for one pass, even if copies in a loader's workers make that pass."""

    def __init__(self, position: Position) -> None:
        self._position = position
        self.taken = torch.zeros(_MOST_WORKERS, dtype=torch.bool, device="cpu").share_memory_()

    def take(self, worker_info: WorkerInfo) -> Position | None:
        if self.taken[worker_info.worker]:
            return None
        self.taken[worker_info.worker :: worker_info.workers] = True
        return self._position


def describe(plan: SourcePlan, **settings: Any) -> dict[str, str]:
    """Returns all that decides the order of the rows. Files may be moved or copied."""
    digest = xxhash.xxh3_64(repr([(p.rank, p.start, p.end, p.bytes) for p in plan.ranges]).encode())
    for file in plan.files[:: len(plan.files) // _MOST_HEADS + 1]:
        if not file.location.is_folder():
            with file.open() as opened:
                digest.update(opened.read(_HEAD_BYTES))
    size = sum(file.size or 0 for file in plan.files)
    given = {name: value for name, value in asdict(plan.settings).items() if value != {}} | settings
    return {
        "files": f"{len(plan.files):,} of {size:,} bytes (digest {digest.hexdigest()})",
        **{
            n: json.dumps(v, sort_keys=True, default=str) for n, v in given.items() if v is not None
        },
    }


def to_state(settings: dict[str, str], epoch: int, position: Position | None) -> dict[str, Any]:
    """Returns plain values, which JSON and `torch.load(weights_only=True)` take."""
    fields = position and position._asdict() | {"offset": position.offset._asdict()}
    return {"version": _VERSION, "settings": settings, "epoch": epoch, "position": fields}


def from_state(state: Mapping[str, Any], settings: dict[str, str]) -> tuple[int, Position | None]:
    """Returns a state's epoch and position, and refuses one of other data or settings."""
    try:
        check(state["version"] == _VERSION, "this state is of another version of rollsift")
        saved, epoch, fields = dict(state["settings"]), int(state["epoch"]), state["position"]
        position = fields and Position(**{**fields, "offset": Offset(**fields["offset"])})
    except (KeyError, TypeError):
        raise UserError(
            "this is not what a dataset's state_dict() returned. A loader's state goes to the "
            "loader's load_state_dict"
        ) from None
    changes = [
        f"{name} was {saved.get(name)} and is {settings.get(name)}"
        for name in saved | settings
        if saved.get(name) != settings.get(name)
    ]
    check(not changes, f"this state is of other data or settings: {'; '.join(changes)}")
    return epoch, position
