"""A job: its command, its files, and the settings of each of its stages."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from rollsift.redaction import SECRET_NAME, redact
from rollsift.settings.flags import Flag, check, flag
from rollsift.settings.output import ExportSettings
from rollsift.transforms import (
    AdvantageSettings,
    FilterSettings,
    GenerateSettings,
    GroupSettings,
    PromptSettings,
    ReadSettings,
    ScoreSettings,
    SelectSettings,
    WriteSettings,
)

RUN, PROMPTS = "run", "prompts"
_SOURCE = "a file, folder, glob or comma list, local or any fsspec URL"


@dataclass(frozen=True, kw_only=True)
class Files:
    """What to read, and where to write."""

    rollouts: str | None = flag(None, "SRC", _SOURCE, collect=",".join, run_only=True)
    prompts: str | None = flag(None, "SRC", _SOURCE, collect=",".join)
    output: str = flag("", "DIR", "the output folder")


@dataclass(frozen=True)
class Job:
    command: str
    beam_flags: list[str]
    files: Files
    read: ReadSettings
    encode: PromptSettings
    generate: GenerateSettings
    group: GroupSettings
    score: ScoreSettings
    advantages: AdvantageSettings
    filter: FilterSettings
    select: SelectSettings
    write: WriteSettings
    export: ExportSettings

    def check_sources(self) -> None:
        files, generator = self.files, self.generate.generator
        if self.command == PROMPTS:
            check(files.prompts, "rollsift prompts needs --prompts")
        elif generator:
            check(not files.rollouts, "--generator makes the rollouts; give it or --rollouts")
            check(files.prompts, "--generator needs --prompts")
            check(not self.group.group_by, "with --generator a prompt is a group: drop --group_by")
            check(not self.encode.keep_response, "--keep_response leaves --generator no turn")
        else:
            check(files.rollouts, "rollsift run needs --rollouts, or --prompts and --generator")
            if not files.prompts:
                self._check_unset("encode", needs="--prompts")
            self._check_unset("generate", needs="--generator")
        check(files.output, f"rollsift {self.command} needs --output")

    def _check_unset(self, stage: str, needs: str) -> None:
        """Refuses the flags of a stage that does not run, unless another stage has them too."""
        flags = flags_of(self.command)
        given, usual = getattr(self, stage), STAGES[stage]()
        for name in sorted(flags.pop(stage).keys() - set().union(*flags.values())):
            check(getattr(given, name) == getattr(usual, name), f"--{name} needs {needs}")

    def config(self) -> dict[str, Any]:
        """Every setting, by its flag. Beam's flags stay out, because they may hold credentials."""
        stages = flags_of(self.command).items()
        config = {
            name: getattr(getattr(self, stage), name) for stage, flags in stages for name in flags
        }
        return {name: _without_secrets(value) for name, value in config.items()}


STAGES: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(Job)
    if dataclasses.is_dataclass(field.type)
}
_STAGES_OF = {RUN: tuple(STAGES), PROMPTS: ("files", "read", "encode", "write")}


def _without_secrets(value: Any, secret: bool = False) -> Any:
    if isinstance(value, dict):
        return {
            k: _without_secrets(v, secret or bool(SECRET_NAME.search(k))) for k, v in value.items()
        }
    if isinstance(value, tuple | list):
        return [_without_secrets(item, secret) for item in value]
    if not isinstance(value, str):
        return value
    return "***" if secret else redact(value)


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
