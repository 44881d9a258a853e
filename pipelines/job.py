"""A job: its command, its files, and the settings of each of its stages."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rollsift.settings.config import config_of
from rollsift.settings.curation import CurateSettings, MixSettings, SplitSettings, WhereSettings
from rollsift.settings.flags import Flag, check, flag, flags_of
from rollsift.settings.groups import (
    AdvantageSettings,
    FilterSettings,
    GroupSettings,
    SelectSettings,
)
from rollsift.settings.output import ExportSettings, WriteSettings
from rollsift.settings.prompts import GenerateSettings, PromptSettings, SampleSettings
from rollsift.settings.read import ReadSettings, Source, entries_of, is_paths
from rollsift.settings.score import ScoreSettings

RUN, PROMPTS, AUDIT = "run", "prompts", "audit"
_SOURCE = "a file, folder, glob or comma list, local or any fsspec URL"
_HOW: dict[str, Any] = {"collect": ",".join, "takes_objects": True}


@dataclass(frozen=True, kw_only=True)
class Files:
    """What to read, and where to write."""

    rollouts: Source | None = flag(None, "SRC", _SOURCE, run_only=True, **_HOW)
    prompts: Source | None = flag(None, "SRC", _SOURCE, **_HOW)
    output: str = flag("", "DIR", "the output folder")
    resume: bool = flag(
        False,
        None,
        "take what a stopped run has saved in the output, if anything; "
        "do nothing if this job has finished there",
    )
    reuse: Sequence[str] = flag(
        (),
        "DIR",
        "take the rollouts and scores that match from this earlier output; repeatable",
        collect=tuple,
        run_only=True,
    )
    temp_dir: str | None = flag(
        None,
        "DIR",
        "where a local run's rows wait (default: in the output, or TMPDIR if that is remote)",
    )

    def sources(self) -> dict[str, Source]:
        """Those that were given, by their flags."""
        named = {"prompts": self.prompts, "rollouts": self.rollouts}
        return {
            name: source
            for name, source in named.items()
            if source is not None and (not isinstance(source, str) or source)
        }

    def source_urls(self) -> list[tuple[str, str]]:
        """Each file, folder or glob that a source names, after its flag."""
        named = self.sources().items()
        return [(f"--{name}", url) for name, s in named if is_paths(s) for url in entries_of(s)]


@dataclass(frozen=True)
class Job:
    """All that a command line, or a call of `rollsift.run`, says."""

    command: str
    beam_flags: list[str]
    beam_values: Mapping[str, Any]  # Beam's options, where they were given by name
    files: Files
    read: ReadSettings
    where: WhereSettings
    curate: CurateSettings
    encode: PromptSettings
    generate: GenerateSettings
    group: GroupSettings
    sample: SampleSettings
    score: ScoreSettings
    advantages: AdvantageSettings
    split: SplitSettings
    filter: FilterSettings
    mix: MixSettings
    select: SelectSettings
    write: WriteSettings
    export: ExportSettings

    def source_urls(self) -> list[tuple[str, str]]:
        excluded = (url for source in self.curate.exclude for url in entries_of(source))
        return [*self.files.source_urls(), *(("--exclude", url) for url in excluded)]

    def check_sources(self) -> None:
        given, generator = self.files.sources(), self.generate.generator
        if self.command == PROMPTS:
            check("prompts" in given, "rollsift prompts needs --prompts")
        elif generator:
            check("rollouts" not in given, "--generator makes the rollouts; give it or --rollouts")
            check("prompts" in given, "--generator needs --prompts")
            check(not self.group.group_by, "with --generator a prompt is a group: drop --group_by")
            check(not self.encode.keep_response, "--keep_response leaves --generator no turn")
            check(
                not (self.mix.mix and self.filter.target_groups),
                "--mix needs all the groups at once, and with --generator --target_groups has "
                "rounds. --num_prompts N generates for N prompts in those shares",
            )
        else:
            check(
                "rollouts" in given, "rollsift run needs --rollouts, or --prompts and --generator"
            )
            if "prompts" not in given:
                self._check_unset("encode", needs="--prompts")
                check(
                    self.mix.mix or not self.mix.num_prompts,
                    "--num_prompts needs --prompts or --mix",
                )
            self._check_unset("generate", needs="--generator")
        choices = (self.curate.max_per, self.curate.near_dedupe, self.encode.dedupe, self.mix.mix)
        check(
            not self.curate.best_by or any(choices) or self.encode.num_prompts,
            "--best_by needs --max_per, --dedupe, --near_dedupe, --mix or --num_prompts",
        )
        check(self.files.output, f"rollsift {self.command} needs --output")

    def _check_unset(self, stage: str, needs: str) -> None:
        """Refuses the flags of a stage that does not run, unless another stage has them too."""
        flags = flags_by_stage(self.command)
        given, usual = getattr(self, stage), STAGES[stage]()
        for name in sorted(flags.pop(stage).keys() - set().union(*flags.values())):
            check(getattr(given, name) == getattr(usual, name), f"--{name} needs {needs}")

    def config(self) -> dict[str, Any]:
        """Every setting, by its flag. Beam's flags stay out, because they may hold credentials."""
        named: Any = {name: _as_text(source) for name, source in self.files.sources().items()}
        job = replace(self, files=replace(self.files, **named))
        stages = [getattr(job, stage) for stage in _STAGES_OF[self.command]]
        return config_of(stages, lambda flag: _has(self.command, flag))


STAGES: dict[str, Any] = {
    field.name: field.type
    for field in dataclasses.fields(Job)
    if dataclasses.is_dataclass(field.type)
}
_STAGES_OF = {
    RUN: tuple(STAGES),
    PROMPTS: (
        "files",
        "read",
        "where",
        "curate",
        "encode",
        "mix",
        "sample",
        "split",
        "write",
        "export",
    ),
    AUDIT: ("files", "read", "sample", "score", "select"),
}
_OF_AN_AUDIT = (
    *("rollouts", "prompt_field", "response_field", "response_turns", "ground_truth_field"),
    *("data_source_field", "extra_info_field", "encoding", "sample", "seed", "reward"),
    *("reward_kwargs", "source_reward", "tokenizer", "format_pattern", "code_timeout"),
    *(
        "unsafe_no_sandbox",
        "http_concurrency",
        "timeout",
        "num_processes",
        "reward_memory",
        "device",
    ),
)


def flags_by_stage(command: str) -> dict[str, dict[str, Flag]]:
    return {
        stage: {
            name: flag
            for name, flag in flags_of(STAGES[stage]).items()
            if _has(command, flag) and (command != AUDIT or name in _OF_AN_AUDIT)
        }
        for stage in _STAGES_OF[command]
    }


def flags_by_name(command: str) -> dict[str, Flag]:
    return {name: f for flags in flags_by_stage(command).values() for name, f in flags.items()}


def _has(command: str, flag: Flag) -> bool:
    return command != PROMPTS or not flag.run_only


def _as_text(source: Source) -> str:
    if not is_paths(source):
        return f"<{type(source).__name__}>"
    entries = [source] if isinstance(source, str | os.PathLike) else source
    return ",".join(os.fspath(entry) for entry in entries)
