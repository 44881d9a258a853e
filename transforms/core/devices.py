"""Chooses between the CPU and a GPU."""

import ctypes
import functools
import os

from rollsift.errors import UserError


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
