"""What the command and the worker processes do to their process, and a Python call may not."""

import atexit
import contextlib
import gc
import importlib
import os
import re
import sys
from collections.abc import Iterator
from typing import NoReturn

from rollsift.data.sizes import MB
from rollsift.machine import glibc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Beam imports these if it can, for frames and for connectors that rollsift does not use.
_UNUSED = ("pandas", "bson", "apache_beam.io.gcp.bigquery", "apache_beam.io.aws.s3filesystem")
# Read once, as the libraries load.
_SETTINGS = {
    # NumPy would start a thread on every core, each spinning, for matrices that never come.
    "OPENBLAS_NUM_THREADS": "1",
    # Milliseconds. Arrow's allocator gives memory back too soon, as glibc does.
    "MIMALLOC_PURGE_DELAY": "10000",
}
# On AMD's Zen 4, NumPy sorts five times as slowly with AVX-512 as without.
_WITHOUT_AVX_512 = {"NPY_DISABLE_CPU_FEATURES": "X86_V4"}


def tune() -> None:
    """Sets the interpreter and the allocator up for threads that pass large batches to Arrow."""
    # A thread that comes back from Arrow would wait 5 ms for its turn.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(10_000, 20, 20)  # by default it searches a bucket's results over and over
    # glibc would give each block's memory back, and the kernel clear it again for the next.
    if library := glibc():
        mallopt = library.mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * MB)
        mallopt(_M_TRIM_THRESHOLD, 128 * MB)
        mallopt(_M_ARENA_MAX, 1)  # each stage has other threads, whose heaps would add up


def import_lightly() -> None:
    """Imports the pipeline in half the time. What is left out can still be imported later."""
    gc.disable()
    with _without_unused(), _with_settings():
        importlib.import_module("rollsift.pipelines.launch")
        # Arrow looks for pandas once, when it first makes an array.
        importlib.import_module("pyarrow").array([])
    gc.freeze()  # modules are no garbage, and need never be searched
    gc.enable()


class _Refusal:
    """A finder of modules, to which the unused ones are not installed."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextlib.contextmanager
def _without_unused() -> Iterator[None]:
    sys.meta_path.insert(0, refusal := _Refusal())
    try:
        yield
    finally:
        sys.meta_path.remove(refusal)


@contextlib.contextmanager
def _with_settings() -> Iterator[None]:
    wanted = _SETTINGS | (_WITHOUT_AVX_512 if _numpy_has_a_choice() else {})
    unset = {name: value for name, value in wanted.items() if name not in os.environ}
    os.environ.update(unset)
    try:
        yield
    finally:
        for name in unset:  # the rewards' processes would inherit them
            del os.environ[name]


def _numpy_has_a_choice() -> bool:
    """Returns whether NumPy can be told to do without AVX-512, as its wheels can from 2.4 on.

    It would refuse to load if it was built for this processor, or if the user has listed features.
    """
    from importlib.metadata import distributions

    numpy = next(iter(distributions(name="numpy")), None)
    if not numpy or "NPY_ENABLE_CPU_FEATURES" in os.environ:
        return False
    is_wheel = re.search(r"manylinux\w+x86_64", numpy.read_text("WHEEL") or "")
    return bool(is_wheel) and [*map(int, re.findall(r"\d+", numpy.version))] >= [2, 4]


def leave(status: int) -> NoReturn:
    """Exits at once, after running the exit handlers.

    Unloading Beam and torch takes a second, and a cancelled worker thread could hold it up.
    """
    atexit._run_exitfuncs()
    os._exit(status)
