"""One line on a terminal that says how far the run is. Piped, it says nothing."""

import time
from typing import TextIO

from rollsift.run_state import MONITOR

_CLEAR = "\r\x1b[K"
_WIDTH = 24


class Progress:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._began = time.monotonic()

    def __enter__(self) -> None:
        self.show()

    def __exit__(self, *_: object) -> None:
        self._write("")

    def show(self) -> None:
        activity = MONITOR.activity
        done, total = MONITOR.done[activity], MONITOR.expected.get(activity)
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        line = f"{minutes}:{seconds:02d} {activity or 'running':8}"
        if total:
            share = min(1.0, done / total)
            line += f" [{'#' * int(share * _WIDTH):.<{_WIDTH}}] {share:4.0%}"
            if activity == "scoring":
                line += f"  {int(done):,} rollouts"
        self._write(line)

    def _write(self, line: str) -> None:
        if self._stream.isatty():
            print(_CLEAR + line, end="", file=self._stream, flush=True)
