"""What an unfinished run leaves for its next attempt: what the job was, and its scores."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from rollsift.transforms.formats.storage import Place

_JOB, _GAVE_UP, _SCORES = "job.json", "gave-up.json", ".scores.parquet"


@dataclass(frozen=True)
class SavedWork:
    folder: Place
    max_failure_rate: float = 0.0  # of this attempt

    def job(self) -> dict[str, Any] | None:
        return self._read(_JOB)

    def begin(self, job: dict[str, Any]) -> None:
        self.discard()
        self._write(_JOB, json.dumps(job).encode())

    def discard(self) -> None:
        # Scores without their job are never used, so a kill in between mixes nothing.
        for place in (self.folder / _JOB, self.folder):
            if place.exists():
                place.remove()

    def saved_files(self) -> list[Callable[[], IO[bytes]]]:
        return [file.open for file in self.folder.children() if file.name.endswith(_SCORES)]

    def save(self, name: str, content: bytes) -> None:
        self._write(name + _SCORES, content)

    def give_up(self) -> None:
        """Notes that the failure budget ended this attempt."""
        self._write(_GAVE_UP, json.dumps(self.max_failure_rate).encode())

    def retries_failures(self) -> bool:
        """Failures that broke this budget before would break it again, even with the cause gone."""
        broken = self._read(_GAVE_UP)
        return broken is not None and self.max_failure_rate <= broken

    def _read(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def _write(self, name: str, content: bytes) -> None:
        with (self.folder / name).create() as file:
            file.write(content)
