"""A job: its command, its files, and the settings of each of its stages."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rollsift.settings.config import as_recorded, config_of
from rollsift.settings.curation import CurateSettings, MixSettings, SplitSettings, WhereSettings
from rollsift.settings.flags import Flag, check, flag, flags_of, json_object, merged
from rollsift.settings.groups import (
    AdvantageSettings,
    FilterSettings,
    GroupSettings,
    SelectSettings,
)
from rollsift.settings.output import ExportSettings, OrderSettings, WriteSettings
from rollsift.settings.prompts import GenerateSettings, PromptSettings, SampleSettings
from rollsift.settings.read import (
    ReadSettings,
    Source,
    each_source,
    entries_of,
    is_function,
    is_paths,
)
from rollsift.settings.score import LIMITS, ScoreSettings
from rollsift.settings.sources import Sources, are_named, as_text, named_sources, recorded

RUN, PROMPTS, AUDIT = "run", "prompts", "audit"
_SOURCE = "a file, folder, glob, URL or comma list"
_HOW: dict[str, Any] = {"collect": ",".join, "takes_objects": True}


@dataclass(frozen=True, kw_only=True)
class Files:
    """What to read, and where to write."""

    rollouts: Source | None = flag(
        None, "SRC", f"responses to score: {_SOURCE}", run_only=True, **_HOW
    )
    prompts: Source | None = flag(None, "SRC", f"the prompts: {_SOURCE}", **_HOW)
    sources: Sources = flag(
        {},
        "JSON",
        "several named datasets, each with its own prompts or rollouts, column flags, set, where "
        "and prompt_template; best written in --config",
        parse=json_object,
        collect=merged,
        takes_objects=True,
    )
    history: Source | Sequence[Source] = flag(
        (),
        "SRC",
        "add past_pass_rate, past_rollouts and past_step, from each prompt's latest visit in a "
        "trainer's dumps or an earlier run; repeatable",
        collect=tuple,
        takes_objects=True,
    )
    output: str = flag("", "DIR", "the output folder")
    resume: bool = flag(
        False,
        None,
        "continue a stopped run from its cache; do nothing if the job has finished",
    )
    reuse: Sequence[str] = flag(
        (),
        "DIR",
        "use the cached rollouts, scores and --set values of an earlier run; repeatable",
        collect=tuple,
    )
    temp_dir: str | None = flag(
        None,
        "DIR",
        "a local run's temporary files (default: in the output, or TMPDIR if that is remote)",
    )

    def given(self) -> dict[str, Source | Sources]:
        """Returns the prompts and the rollouts that were given, by their flag or in `sources`."""
        flagged = {"prompts": self.prompts, "rollouts": self.rollouts}
        given: dict[str, Any] = {
            name: source
            for name, source in flagged.items()
            if source is not None and (not isinstance(source, str) or source)
        }
        named: dict[str, Any] = {}
        for name, kind, *_ in named_sources(self.sources):
            check(
                kind not in given,
                f"--{kind} cannot go with the {kind} of source {name!r}. Make it a source too",
            )
            named.setdefault(kind, {})[name] = self.sources[name]
        return dict(sorted((given | named).items()))

    def source_urls(self) -> list[tuple[str, str]]:
        """Returns each file, folder or glob that a source names, after its flag."""
        found = [(f"--{name}", source) for name, source in self.given().items()]
        found += [(f"source {each.name!r}", each.source) for each in named_sources(self.sources)]
        found += [("--history", source) for source in each_source(self.history)]
        return [(flag, url) for flag, s in found if is_paths(s) for url in entries_of(s)]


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
    order: OrderSettings
    select: SelectSettings
    write: WriteSettings
    export: ExportSettings

    def source_urls(self) -> list[tuple[str, str]]:
        excluded = (url for source in self.curate.exclude for url in entries_of(source))
        return [*self.files.source_urls(), *(("--exclude", url) for url in excluded)]

    def check_sources(self) -> None:
        given, generator = self.files.given(), self.generate.generator
        if self.command == PROMPTS:
            check("prompts" in given, "rollsift prompts needs --prompts, or sources of prompts")
            check("rollouts" not in given, "a source has rollouts, which only rollsift run takes")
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
        """Returns every setting, by its flag.

        Beam's flags stay out, because they may hold credentials.
        """
        given = self.files.given().items()
        named: Any = {name: as_text(source) for name, source in given if not are_named(source)}
        named["history"] = list(map(as_text, each_source(self.files.history)))
        job = replace(self, files=replace(self.files, **named, sources={}))
        stages = [getattr(job, stage) for stage in _STAGES_OF[self.command]]
        flags = flags_by_name(self.command).values()
        config = config_of(stages, lambda flag: flag in flags)
        return config | {"sources": as_recorded(recorded(self.files.sources))}

    @property
    def saves_work(self) -> bool:
        """Whether it may have rollouts, scores or the values of a function for its cache."""
        own = (each.settings(self.read) for each in named_sources(self.files.sources))
        sets = (pair for settings in (self.read, *own) for pair in settings.assignments())
        return self.command != PROMPTS or any(is_function(formula) for _, formula in sets)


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
        "order",
        "write",
        "export",
        "score",
    ),
    AUDIT: ("files", "read", "sample", "score", "select"),
}
_OF_AN_AUDIT = (
    *("rollouts", "prompt_field", "response_field", "response_turns", "ground_truth_field"),
    *("data_source_field", "extra_info_field", "set", "encoding", "sample", "seed", "reward"),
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
            if _has(command, stage, name, flag)
        }
        for stage in _STAGES_OF[command]
    }


def flags_by_name(command: str) -> dict[str, Flag]:
    return {name: f for flags in flags_by_stage(command).values() for name, f in flags.items()}


def _has(command: str, stage: str, name: str, flag: Flag) -> bool:
    if command == PROMPTS:
        return name in LIMITS if stage == "score" else not flag.run_only
    return command != AUDIT or name in _OF_AN_AUDIT
