"""Keeps a second run out of a live one's folder, on any file system.

A run first announces itself and then looks for others, so of two that start together, at least
one sees the other. All that is needed is in a file's name, which appears whole or not at all.
"""

import contextlib
import os
import re
import socket
import time

import psutil
import xxhash

from rollsift.errors import UserError
from rollsift.output.folder import OutputFolder
from rollsift.pipelines.runners.submission import check_ended
from rollsift.storage.paths import StoragePath

_RENEWAL, _EXPIRY = 20, 90  # seconds; they matter only between machines
_NAME = re.compile(r"lease-(?P<machine>\w+)-(?P<pid>\d+)-(?P<born>\d+)-(?P<renewed>\d+)")


class Lease:
    """A run's claim on its output folder."""

    def __init__(self, folder: OutputFolder) -> None:
        self._folder = folder
        self._file: StoragePath | None = None
        self._renewed = 0.0

    def take(self) -> None:
        try:
            self.renew()
        except (FileNotFoundError, PermissionError) as error:  # such as a mistyped bucket
            cause = error.__cause__ or error
            raise UserError(f"the output {self._folder.root} cannot be written: {cause}") from None
        self.check_no_other()

    def release(self) -> None:
        """Gives up the claim, for a process that lives on and no longer watches its job."""
        with contextlib.suppress(OSError):
            if self._file:
                self._file.remove()

    def renew(self) -> None:
        now = time.time()
        if now - self._renewed < _RENEWAL:
            return
        me = psutil.Process()
        old, name = self._file, f"lease-{_machine()}-{me.pid}-{int(me.create_time())}-{int(now)}"
        self._file, self._renewed = self._folder.work / name, now
        if not old:
            return self._file.create().close()
        with contextlib.suppress(FileNotFoundError):  # the commit has cleaned up
            self._file.create().close()
            old.remove()

    def check_no_other(self) -> None:
        for work in self._folder.work_of_others():
            with contextlib.suppress(FileNotFoundError):
                for found in (_NAME.fullmatch(file.name) for file in work.children()):
                    if found and (holder := _live_holder(found)):
                        raise UserError(f"{self._folder.root} is in use by {holder}")
            check_ended(work)


def _live_holder(lease: re.Match[str]) -> str | None:
    if lease["machine"] != _machine():
        left = int(lease["renewed"]) + _EXPIRY - time.time()
        return (
            f"a run on another machine. If that is dead, try in {left:.0f} s" if left > 0 else None
        )
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(int(lease["pid"]))
        same = abs(process.create_time() - int(lease["born"])) < 5
        if same and process.status() != psutil.STATUS_ZOMBIE:
            return f"another run, process {process.pid}"
    return None


def _machine() -> str:
    """Returns an id that is the same wherever process ids mean the same."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return xxhash.xxh3_64_hexdigest(f"{socket.gethostname()} {namespace}".encode())
