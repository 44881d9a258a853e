"""Shares a pool's places between all the Beam processes of a machine."""

import errno
import socket
import sys
import threading

_ONE_LOOK_AT_A_TIME = threading.Lock()


class Slot:
    """One of a pool's places on this machine, held until it is left or its holder dies.

    A slot is a name in Linux's abstract socket space, which needs no file and takes no
    connections. Other systems have none, so there each Beam process has all the slots.
    """

    def __init__(self, pool: str, slots: int) -> None:
        self._pool, self._slots = pool, slots
        self._held: socket.socket | None = None
        self._queue: socket.socket | None = None
        self.number = 0

    def take(self) -> bool:
        for number in range(0 if self._held else self._slots):
            if held := self._bind(str(number)):
                self._held, self.number = held, number
                self.stop_waiting()
                break
        if not self._held:
            self._queue = self._queue or self._bind("queue")
        return bool(self._held)

    def is_wanted(self) -> bool:
        """Returns whether this slot is held while someone waits for one."""
        if not self._held:
            return False
        with _ONE_LOOK_AT_A_TIME:  # or two who look would each take the other for one who waits
            if free := self._bind("queue"):
                free.close()
        return not free

    def stop_waiting(self) -> None:
        if self._queue:
            self._queue.close()
        self._queue = None

    def leave(self) -> None:
        self.stop_waiting()
        if self._held:
            self._held.close()
        self._held = None

    def _bind(self, name: str) -> socket.socket | None:
        holder = socket.socket(socket.AF_UNIX)
        try:
            if sys.platform == "linux":
                holder.bind(f"\0rollsift-{self._pool}-{name}")
        except OSError as error:
            holder.close()
            if error.errno != errno.EADDRINUSE:
                raise
            return None
        return holder
