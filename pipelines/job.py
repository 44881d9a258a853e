"""A job: its command, its files, and the settings of each of its stages."""

import dataclasses
import re
from dataclasses import dataclass
from typing import Any

from rollsift.transforms import (
    AdvantageSettings,
    FilterSettings,
    GroupSettings,
    ReadSettings,
    ScoreSettings,
    SelectSettings,
    WriteSettings,
)
from rollsift.transforms.core.options import Flag, flag
from rollsift.transforms.core.redaction import redact

_SECRET_NAME = re.compile(r"key|token$|secret|passw|auth|credential", re.I)
RUN, PROMPTS = "run", "prompts"
_SOURCE = "a file, folder, glob or comma list, local or any fsspec URL"


@dataclass(frozen=True, kw_only=True)
class Files:
    """What to read, and where to write."""

    rollouts: str | None = flag(None, "SRC", _SOURCE, collect=",".join, run_only=True)
    prompts: str | None = flag(None, "SRC", _SOURCE, collect=",".join)
    output: str = flag("", "DIR", "the output folder")


STAGES: dict[str, type] = {
    "files": Files,
    "read": ReadSettings,
    "group": GroupSettings,
    "score": ScoreSettings,
    "advantages": AdvantageSettings,
    "filter": FilterSettings,
    "select": SelectSettings,
    "write": WriteSettings,
}
_STAGES_OF = {RUN: tuple(STAGES), PROMPTS: ("files", "read", "write")}


@dataclass(frozen=True)
class Job:
    command: str
    beam_flags: list[str]
    files: Files
    read: ReadSettings
    group: GroupSettings
    score: ScoreSettings
    advantages: AdvantageSettings
    filter: FilterSettings
    select: SelectSettings
    write: WriteSettings

    def config(self) -> dict[str, Any]:
        """Every setting, by its flag. Beam's flags stay out, because they may hold credentials."""
        stages = flags_of(self.command).items()
        config = {
            name: getattr(getattr(self, stage), name) for stage, flags in stages for name in flags
        }
        return {name: _without_secrets(value) for name, value in config.items()}


def _without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item, key) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_without_secrets(item, name) for item in value]
    if not isinstance(value, str):
        return value
    return "***" if _SECRET_NAME.search(name) else redact(value)


def flags_of(command: str) -> dict[str, dict[str, Flag]]:
    """By stage, and by name."""
    return {
        stage: {
            field.name: field.metadata["flag"]
            for field in dataclasses.fields(STAGES[stage])
            if command == RUN or not field.metadata["flag"].run_only
        }
        for stage in _STAGES_OF[command]
    }
