"""What this machine has: cores, memory and GPUs."""

import contextlib
import ctypes
import functools
import os
from pathlib import Path

import psutil

from rollsift.errors import UserError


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
    """Importing torch takes seconds and half a GB, which a machine without a driver is spared."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        if not any(map(os.path.exists, ("/dev/kfd", "/dev/dxg"))):  # ROCm's, and WSL's
            return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
