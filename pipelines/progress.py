"""How far a run is: a bar on a terminal or in a notebook, and in a log one line a minute."""

import threading
from time import monotonic
from typing import Self, TextIO

from tqdm import tqdm

from rollsift.run_state import RunState

_BETWEEN_LINES = 60  # seconds
_BAR = "{desc:10} {percentage:3.0f}%|{bar:24}| {elapsed}<{remaining}{postfix}"
_LINE = "rollsift: {desc} {percentage:.0f}%, {elapsed} so far, {remaining} left{postfix}"
_NO_TOTAL = "rollsift: {desc}, {elapsed} so far"


class _Bar(tqdm):
    """A tqdm bar with no monitor thread, and no lock that fixes multiprocessing's start method."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())


class Progress:
    """Shows the activity in which the run last advanced."""

    def __init__(self, run: RunState, stream: TextIO) -> None:
        self._run, self._stream = run, stream
        self._began: dict[str, float] = {}
        self._last_line = self._last_look = monotonic()
        is_watched = stream.isatty() or type(stream).__module__.startswith("ipykernel")
        self._bar = _Bar(file=stream, leave=False, bar_format="{desc}", disable=not is_watched)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self) -> None:
        activity, now = self._run.activity or "running", monotonic()
        done, total = self._run.done.get(activity, 0), self._run.expected.get(activity)
        self._began.setdefault(activity, self._last_look)
        self._last_look = now
        line = tqdm.format_meter(
            min(done, total or done),
            total or 0,
            now - self._began[activity],
            prefix=activity,
            bar_format=_NO_TOTAL if not total else _LINE if self._bar.disable else _BAR,
            postfix=f"{int(done):,} rollouts" if activity == "scoring" else None,
            ascii=" #",
        )
        if not self._bar.disable:
            self._bar.set_description_str(line)
        elif now - self._last_line >= _BETWEEN_LINES:
            self._last_line = now
            print(line, file=self._stream, flush=True)
