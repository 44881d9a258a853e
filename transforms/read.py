"""Reads prompts or rollouts, from files or from memory."""

from collections.abc import Iterator

import apache_beam as beam

from rollsift.curation.ranks import FOUND
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.groups.trimmed import trimming_warnings
from rollsift.readers import frames
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import FileRange, measure_range, read_range, with_percentiles
from rollsift.readers.sources import list_files
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings, Source, is_paths
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.lineage import Lineage
from rollsift.transforms.engine.ranking import find_ranks
from rollsift.transforms.engine.repartition import TempDir, temp_folder
from rollsift.transforms.engine.rows import Records, Rows, advance
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.engine.step import READS, each, run_of, run_step
from rollsift.transforms.engine.totals import Totals, gather, spread


class _Read(Stage):
    kind: Kind

    def __init__(
        self,
        source: Source,
        settings: ReadSettings | None = None,
        *,
        joined: bool = False,
        temp_dir: TempDir = None,
    ) -> None:
        super().__init__()
        settings = self._checked(settings, ReadSettings)
        if is_paths(source):
            files = list_files(source, self.kind)
        else:
            files = [frames.stage(source, self.kind, temp_folder(temp_dir))]
        self.plan, self._temp_dir = SourcePlan(files, self.kind, settings, joined), temp_dir
        if self.kind == Kind.ROLLOUT:  # here, since a trainer's dataset is meant for such rows
            self.plan.warnings += trimming_warnings(file.location for file in files)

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

        def read(task: FileRange | Outcome) -> Iterator[Outcome]:
            if isinstance(task, Outcome):
                yield task
                return
            yield from read_range(task, run.keeps_rejected_rows)
            run.advance("reading", task.bytes)

        # They are dealt out in turn, so in this order no worker gets all the large ones.
        ranges, opening = sorted(plan.ranges, key=lambda part: -part.bytes), plan.opening()
        ready = begin | beam.Impulse()
        if plan.percentiles:  # reading twice costs less than having every row wait
            first = spread(ready, "Ranges to measure", lambda _: ranges)
            numbers = run_step(first, "Measure", each(measure_range), ["kept"]).kept
            found = find_ranks(numbers, "Percentiles", self._temp_dir, plan.percentiles)
            ready = gather([found], "Wait")

        def tasks(ready: Totals | bytes) -> list[FileRange | Outcome]:
            if not isinstance(ready, Totals):
                return [*ranges, opening]
            limits = ready.statistics[FOUND]
            parts = (with_percentiles(part, limits) for part in ranges)
            return [*parts, opening, Outcome(statistics=ready.statistics)]

        dealt = spread(ready, "Ranges", tasks)
        lineage = Lineage(is_unchecked=False, met_users_code=False, kind=self.kind, sources=(plan,))
        start = Rows(dealt, Records(), lineage.after(plan.settings))
        return advance(start, run_step(dealt, "Read", each(read), READS), plan.schema)


class ReadKoalaPrompts(_Read):
    """Reads prompts, Koala-36M's or any others, and keeps those within the quality bounds.

    Args:
        source: files, folders or globs, local or any fsspec URL; or a frame, table or dicts.
        settings: the fields' columns, and the bounds.
        joined: say True if these will be joined to rollouts that are read with the same settings.
            A field that the settings name may then be on either side.
        temp_dir: where the copy of a source in memory is kept, and the numbers for a percentile.

    Example:
        pipeline | ReadKoalaPrompts("koala/*.csv", ReadSettings(min_aesthetic=4.5))
    """

    kind = Kind.PROMPT


class ReadRollouts(_Read):
    """Reads rollouts. A row with a list of responses becomes one row for each.

    Args:
        source: files, folders or globs, local or any fsspec URL; or a frame, table or dicts.
        settings: the fields' columns, and the bounds.
        joined: say True if these will be joined to prompts that are read with the same settings.
            The bounds then apply to the prompts alone, and rollouts with an id need no prompt.
        temp_dir: where the copy of a source in memory is kept, and the numbers for a percentile.

    Example:
        pipeline | ReadRollouts("dumps/", ReadSettings(response_field="text"))
    """

    kind = Kind.ROLLOUT
