import platform
import subprocess
import sys

import pytest

from rollsift import machine

HOLES = """
import psutil, pyarrow
from rollsift import machine
from rollsift.pipelines import own_process

own_process.tune()
blocks, pins = zip(*((b"x" * (10 << 20), b"y" * (1 << 19)) for _ in range(20)))
del blocks
before = psutil.Process().memory_info().rss
machine.release_memory_beyond(0)
print((before - psutil.Process().memory_info().rss) >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators leave no holes")
def test_the_holes_between_small_arrays_are_given_back():
    freed = subprocess.run([sys.executable, "-c", HOLES], capture_output=True, check=True).stdout
    assert int(freed) > 150


def test_a_process_that_stays_large_is_trimmed_again_only_once_it_has_grown(monkeypatch):
    watch, trimmed = machine.MemoryWatch(100, 20), []

    def release(size):
        trimmed.extend([resident] * (resident > size))
        return resident > size

    monkeypatch.setattr(machine, "_resident", lambda: resident)
    monkeypatch.setattr(machine, "release_memory_beyond", release)
    for resident in (90, 150, 160, 170, 171, 180):  # noqa: B007 (the two functions read it)
        watch.look()
    assert trimmed == [150, 171]
