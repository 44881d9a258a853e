"""Reads prompts or rollouts, from files or from memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from rollsift.cache.checkpoint import Checkpoint
from rollsift.curation.ranks import FOUND
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.groups.trimmed import trimming_warnings
from rollsift.readers import frames
from rollsift.readers.plan import Input, SourcePlan
from rollsift.readers.ranges import (
    FileRange,
    measure_range,
    read_range,
    with_functions,
    with_percentiles,
)
from rollsift.readers.sources import list_files
from rollsift.readers.spot_check import SpotCheck
from rollsift.rewards.column_functions import FunctionCaller, FunctionPlan, Functions
from rollsift.settings.flags import check
from rollsift.settings.read import Formula, ReadSettings, Source, is_function, is_paths
from rollsift.settings.score import ScoreSettings
from rollsift.settings.sources import Sources, SourceSettings, are_named, named_sources, naming
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.lineage import Lineage
from rollsift.transforms.engine.ranking import find_ranks
from rollsift.transforms.engine.repartition import TempDir, temp_folder
from rollsift.transforms.engine.rows import Records, Rows, advance
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.engine.step import READER_TAGS, run_of, run_step
from rollsift.transforms.engine.totals import Totals, gather, spread


class _Reading:
    """Reads the ranges of one bundle, and calls the functions of --set for their rows."""

    def __init__(
        self, read: Callable[[Any], Iterable[Outcome]], caller: Callable[[], FunctionCaller] | None
    ) -> None:
        self._read, self._caller = read, caller() if caller else None

    def add(self, task: FileRange | Outcome) -> Iterator[Outcome]:
        if isinstance(task, Outcome):
            yield task
        else:
            yield from self._read(with_functions(task, self._caller) if self._caller else task)

    def flush(self) -> Iterator[Outcome]:
        self.close()
        if self._caller:
            yield Outcome(statistics=self._caller.statistics())

    def close(self) -> None:
        if self._caller:
            self._caller.close()


class _Read(Stage):
    """The base of the transforms that read a source."""

    kind: Kind

    def __init__(
        self,
        source: Source | Sources,
        settings: ReadSettings | None = None,
        *,
        joined: bool = False,
        temp_dir: TempDir = None,
        limits: ScoreSettings | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        super().__init__()
        settings, self._temp_dir = self._checked(settings, ReadSettings), temp_dir
        self._limits = self._checked(limits, ScoreSettings)
        self._checkpoint = checkpoint and self._checked(checkpoint, Checkpoint)
        self._functions: dict[tuple[str, Any], FunctionPlan] = {}
        inputs = [self._input(*each) for each in self._sources(source, settings)]
        self.plan = SourcePlan(inputs, self.kind, settings, joined)
        files = [file for each in inputs for file in each.files]
        if self.kind == Kind.ROLLOUT:  # here, since a trainer's dataset is meant for such rows
            self.plan.warnings += trimming_warnings(file.location for file in files)

    def _sources(self, source: Any, shared: ReadSettings) -> list[tuple[Source, SourceSettings]]:
        if not are_named(source):
            return [(source, SourceSettings.of(shared))]
        named = named_sources(source)
        for each in named:
            fits = each.kind == f"{self.kind}s"
            check(
                fits, f"source {each.name!r} has {each.kind}, and {self._name} reads {self.kind}s"
            )
        return [(each.source, each.settings(shared)) for each in named]

    def _input(self, source: Source, settings: SourceSettings) -> Input:
        """Lists a source's files, and loads its functions."""
        with naming(settings.name):
            if is_paths(source):
                files = list_files(source, self.kind)
            else:
                files = [frames.stage(source, self.kind, temp_folder(self._temp_dir))]
            loaded = [(name, self._loaded(name, each)) for name, each in settings.assignments()]
        return Input(files, replace(settings, set=loaded))

    def _loaded(self, name: str, formula: Any) -> Formula:
        if not is_function(formula):
            return formula
        key = name, formula if isinstance(formula, str) else id(formula)
        if key not in self._functions:
            self._functions[key] = FunctionPlan(name, formula, self._limits)
        return self._functions[key].call

    def _with_caches(self, lineage: Lineage, pipeline: beam.Pipeline) -> Functions:
        workers, functions = Workers.of(pipeline), {}
        for plan in self._functions.values():
            if workers.are_remote:
                plan.send_away(workers.have)
            cache = lineage.cache_of(self._checkpoint, pipeline, self._temp_dir, plan.code())
            functions[plan.id] = plan, cache
        return functions

    def expand(self, begin: beam.pvalue.PBegin) -> Rows:
        check(
            isinstance(begin, beam.pvalue.PBegin),
            f"{self._name} starts a pipeline, as in pipeline | {self._name}(...). "
            "A PCollection of your own goes straight to the next stage",
        )
        plan, run = self.plan, run_of(begin.pipeline)
        Workers.of(begin.pipeline).check_reach(
            [("the source", file.location) for file in plan.files]
        )
        run.expect("reading", run.expected.get("reading", 0) + sum(f.size for f in plan.files))

        lineage = Lineage(is_unchecked=False, met_users_code=False, kind=self.kind, sources=(plan,))
        functions = self._with_caches(lineage := lineage.after(plan.settings), begin.pipeline)
        lineage = lineage.after(
            caches=tuple(cache for _, cache in functions.values() if cache),
            rewards=tuple(name for each, _ in functions.values() for name in each.fingerprints()),
        )

        caller = None
        if functions:
            checks = {id: SpotCheck(plan.ranges, each.call) for id, (each, _) in functions.items()}
            caller = partial(FunctionCaller, functions, run, checks)

        def read(task: FileRange) -> Iterator[Outcome]:
            yield from read_range(task, run.demands.whole_rejects)
            run.advance("reading", task.bytes)

        # They are dealt out in turn, so in this order no worker gets all the large ones.
        ranges, opening = sorted(plan.ranges, key=lambda part: -part.bytes), plan.opening()
        ready = begin | beam.Impulse()
        if plan.percentiles:  # reading twice costs less than having every row wait
            first = spread(ready, "Ranges to measure", lambda _: ranges)
            measure = partial(_Reading, measure_range, caller if plan.measures_set else None)
            numbers = run_step(first, "Measure", measure, ["kept", "statistics"]).kept
            found = find_ranks(numbers, "Percentiles", self._temp_dir, plan.percentiles)
            ready = gather([found], "Wait")

        def tasks(ready: Totals | bytes) -> list[FileRange | Outcome]:
            if not isinstance(ready, Totals):
                return [*ranges, opening]
            limits = ready.statistics[FOUND]
            parts = (with_percentiles(part, limits) for part in ranges)
            return [*parts, opening, Outcome(statistics=ready.statistics)]

        dealt = spread(ready, "Ranges", tasks)
        outputs = run_step(dealt, "Read", partial(_Reading, read, caller), READER_TAGS)
        return advance(Rows(dealt, Records(), lineage), outputs, plan.schema)


class ReadKoalaPrompts(_Read):
    """Reads prompts, Koala-36M's or any others, and keeps those within the quality bounds.

    Args:
        source: files, folders or globs, local or any fsspec URL; or a frame, table or dicts;
            or several by name, as `sources` has them.
        settings: the fields' columns, the columns to set, the template, and the bounds.
        joined: say True if these will be joined to rollouts that are read with the same settings.
            A field that the settings name may then be on either side.
        temp_dir: where the copy of a source in memory is kept, and the numbers for a percentile.
        limits: the timeout, processes, memory and failure rate for the functions of `set`.
        checkpoint: where their results are saved, so that a later run need not call again.

    Example:
        pipeline | ReadKoalaPrompts("koala/*.csv", ReadSettings(min_aesthetic=4.5))
    """

    kind = Kind.PROMPT


class ReadRollouts(_Read):
    """Reads rollouts. A row with a list of responses becomes one row for each.

    Args:
        source: files, folders or globs, local or any fsspec URL; or a frame, table or dicts;
            or several by name, as `sources` has them.
        settings: the fields' columns, the columns to set, the template, and the bounds.
        joined: say True if these will be joined to prompts that are read with the same settings.
            The bounds then apply to the prompts alone, and rollouts with an id need no prompt.
        temp_dir: where the copy of a source in memory is kept, and the numbers for a percentile.
        limits: the timeout, processes, memory and failure rate for the functions of `set`.
        checkpoint: where their results are saved, so that a later run need not call again.

    Example:
        pipeline | ReadRollouts("dumps/", ReadSettings(response_field="text"))
    """

    kind = Kind.ROLLOUT
