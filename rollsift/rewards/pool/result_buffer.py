"""Where a reward process leaves each result at once, so that a kill loses none and wakes nobody."""

import contextlib
import io
import marshal
import mmap
import os
import tempfile
from itertools import repeat

from rollsift.rewards.results import CallResult

MOST_SINGLE_CALLS = 2048  # in one chunk
_DOUBLE = 8
_HEAD = (1 + 2 * MOST_SINGLE_CALLS) * _DOUBLE


class ResultBuffer:
    """A file that both processes have open.

    Its head is shared memory: the number of results, then each one's score and seconds. A result
    that is more than a score follows the head, and costs a system call.
    """

    def __init__(self, fd: int | None = None) -> None:
        self.fd = _new_file() if fd is None else fd
        self._memory = mmap.mmap(self.fd, _HEAD)
        self._slots = memoryview(self._memory).cast("d")

    def put_score(self, index: int, score: float, seconds: float) -> None:
        slots = self._slots
        slots[2 * index + 1], slots[2 * index + 2] = score, seconds
        slots[0] = index + 1

    def put(self, index: int, results: list[CallResult], seconds: float) -> None:
        record = marshal.dumps((index, [result.pack(seconds) for result in results]))
        # As bytes, since `marshal.load` reads a file anew for each value.
        os.write(self.fd, marshal.dumps(record))

    def take_all(self) -> list[CallResult]:
        """Returns the results and empties the buffer. The process must be idle or dead."""
        values = self._slots[1 : 1 + 2 * int(self._slots[0])].tolist()
        rows = zip(values[::2], repeat(None), repeat(None), values[1::2], strict=False)
        results = list(map(tuple.__new__, repeat(CallResult), rows))
        others = io.BytesIO(os.pread(self.fd, os.fstat(self.fd).st_size - _HEAD, _HEAD))
        with contextlib.suppress(EOFError):
            while True:
                index, packed = marshal.loads(marshal.load(others))
                results[index : index + len(packed)] = map(CallResult.unpack, packed)
        self._slots[0] = 0
        _cut_to_head(self.fd)
        return results

    def close(self) -> None:
        self._slots.release()
        self._memory.close()
        os.close(self.fd)


def _new_file() -> int:
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("rollsift-results")
    else:
        with tempfile.TemporaryFile() as file:
            fd = os.dup(file.fileno())
    _cut_to_head(fd)
    return fd


def _cut_to_head(fd: int) -> None:
    os.ftruncate(fd, _HEAD)
    os.lseek(fd, _HEAD, os.SEEK_SET)
