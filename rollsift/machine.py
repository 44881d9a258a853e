"""What this machine has: cores, memory and GPUs."""

import contextlib
import ctypes
import functools
import os
import platform
import re
from pathlib import Path

import psutil

from rollsift.errors import UserError

VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with contextlib.suppress(OSError, ValueError):  # no container, or one without a limit
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(found or 1, -(-quota // period)))
    return found or 1


def memory() -> int:
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def release_memory_beyond(size: int) -> bool:
    """Gives unused memory back if the process is larger, and says so. Regaining it costs time."""
    import pyarrow as pa

    if is_larger := _resident() > size:
        pa.default_memory_pool().release_unused()
        # Python's and NumPy's. Arrow's system pool has a method for that, which does nothing.
        if library := glibc():
            library.malloc_trim(0)
    return is_larger


def glibc() -> ctypes.CDLL | None:
    """Returns the C library if it is glibc, whose allocator can be tuned."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class MemoryWatch:
    """Gives unused memory back during a long stage, in which holes in the heap add up.

    A process may be large for good reasons, so it must have grown by `slack` since the last time.
    """

    def __init__(self, size: int, slack: int) -> None:
        self._least, self._most, self._slack = size, size, slack

    def look(self) -> None:
        if release_memory_beyond(self._most):
            self._most = max(self._least, _resident() + self._slack)


def _resident() -> int:
    return psutil.Process().memory_info().rss


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    if count_gpus():
        return "cuda"
    if wanted == "cuda":
        raise UserError("--device cuda was given, but torch finds no GPU here. Use --device cpu")
    return "cpu"


@functools.cache
def count_gpus() -> int:
    """Counts the GPUs, and spares a machine without a driver the import of torch."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        if not any(map(os.path.exists, ("/dev/kfd", "/dev/dxg"))):  # ROCm's, and WSL's
            return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpus_in_turn(turn: int) -> dict[str, str]:
    """Returns the environment in which `.cuda()` means another of the visible GPUs at each turn."""
    if VISIBLE_GPUS in os.environ:  # CUDA reads up to the first that is invalid
        ids = re.split(r"(?:^|,)\s*(?:-|,|$)", os.environ[VISIBLE_GPUS])[0].split(",")
    else:
        ids = list(map(str, range(_count_nvidia_gpus())))
    first = turn % len(ids) if ids else 0
    return {VISIBLE_GPUS: ",".join(ids[first:] + ids[:first])} if ids else {}


@functools.cache
def _count_nvidia_gpus() -> int:
    """Counts GPUs by the driver's own library, which needs no torch and does not start CUDA."""
    count = ctypes.c_uint(0)
    with contextlib.suppress(OSError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() == 0:
            nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
            nvml.nvmlShutdown()
    return count.value
