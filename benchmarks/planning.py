"""Runs the shuffle's real planner on made-up indexes, and counts the reads that it plans."""

import argparse
import pickle
import resource
import time

import numpy as np
import pyarrow as pa

from rollsift.data import columns, sizes
from rollsift.storage.key_ranges import KeyRange, stretches
from rollsift.storage.partitions import Partition, Task, divide, is_cheap
from rollsift.storage.spill import CHUNK, FILES, SpillIndex

_ROW = 1800  # bytes
_SCHEMA = pa.schema({columns.SORT_KEY: pa.uint64()}).serialize().to_pybytes()
_RANDOM = np.random.default_rng(0)


def made_up(size: int, low: int = 0, high: int = 2**64 - 1) -> SpillIndex:
    """The index of so many bytes of rows whose keys are hashes in low..high."""
    spills, each = [], sizes.SPILL // sizes.CHUNKS
    for _ in range(-(-size // sizes.SPILL)):
        # Equal numbers of sorted random keys span gamma-distributed shares of the range.
        ends = _RANDOM.gamma(each / _ROW, size=sizes.CHUNKS).cumsum()
        ends = (ends / ends[-1] * (1 - 1e-9) * (high - low)).astype(np.uint64) + np.uint64(low)
        chunks = np.zeros(sizes.CHUNKS, CHUNK)
        chunks["first"], chunks["last"] = np.append(np.uint64(low), ends[:-1] + np.uint64(1)), ends
        chunks["file"] = _RANDOM.integers(2**63, size=FILES).repeat(sizes.CHUNKS // FILES)
        chunks["bytes"], chunks["rows"] = each, each // _ROW
        spills.append(chunks)
    return SpillIndex({"rows": spills}, {"rows": {0: _SCHEMA}})


def reads_of(partition: Partition) -> np.ndarray:
    """How many, and their bytes. Each further spill has a made-up index too."""
    (span,), keys = partition.sides, partition.keys
    if is_cheap(span, keys):
        each = span.split(keys)
        return np.sum([(len(stretches(part.chunks)), part.bytes) for part in each], axis=0)
    own = KeyRange.of(made_up(len(keys) * sizes.BUCKET, span.low, span.high), "rows")
    finer = divide(Partition([own], [Task(None, [one]) for one in keys]), True)
    return np.sum([(len(stretches(span.chunks)), span.bytes), *map(reads_of, finer)], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=int, nargs="+", default=[10, 100, 1000])
    print("| GB | Planning, s | Memory, GB | Partitions | Reads | Bytes read / input |")
    print("|---|---|---|---|---|---|")
    for size in (gb * 10**9 for gb in sorted(parser.parse_args().gb)):
        index, began = made_up(size), time.perf_counter()
        whole = KeyRange.of(index, "rows")
        whole.heaviest()
        sent = list(map(pickle.dumps, divide(Partition.in_buckets([whole], None), True)))
        seconds = time.perf_counter() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        reads, read = sum(reads_of(pickle.loads(partition)) for partition in sent)
        figures = f"{seconds:.2f} | {peak:.2f} | {len(sent)} | {reads:,} | {read / size:.1f}"
        print(f"| {size // 10**9:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
