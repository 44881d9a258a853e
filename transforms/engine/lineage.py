"""What is known about some rows before the run: where they come from, and what was done to them."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import apache_beam as beam
import pyarrow as pa

from rollsift.cache import release_0_1
from rollsift.cache.checkpoint import Checkpoint, cache_of
from rollsift.cache.folder import Cache
from rollsift.data.claims import Claim
from rollsift.data.reasons import Kind
from rollsift.generation.stopping import StoppingRule
from rollsift.media.responses import kinds_marked
from rollsift.readers.plan import SourcePlan
from rollsift.readers.reader import SourceFile
from rollsift.readers.sources import list_files
from rollsift.settings.config import config_of
from rollsift.settings.curation import CurateSettings
from rollsift.settings.flags import check
from rollsift.settings.prompts import GenerateSettings
from rollsift.transforms.engine.cluster import Workers
from rollsift.transforms.engine.repartition import TempDir, temp_folder
from rollsift.transforms.engine.step import run_of

S = TypeVar("S")


class Deferral(NamedTuple):
    """The step from which on some columns of a source are deferred, unless a stage reads them."""

    id: str
    source: SourcePlan
    offered: frozenset[str]


class Marking(NamedTuple):
    """The latest step that marked which rollouts passed."""

    id: str
    statistics: beam.PCollection
    is_stale: bool = False  # the scores may have changed since


@dataclass(frozen=True)
class Lineage:
    """What is known of some rows before the run.

    It stays in the launcher, and lets a stage learn of the earlier ones without their objects. The
    defaults are those of rows about which nothing is known.
    """

    schema: pa.Schema | None = None
    has_more_columns: bool = True  # than `schema`, perhaps, after a user's step
    is_unchecked: bool = True  # they come straight from a user's step
    met_users_code: bool = True  # so their place in the input no longer says what they hold
    kind: Kind | None = None
    kind_is_guessed: bool = False  # for each batch, by whether it has responses
    sources: tuple[SourcePlan, ...] = ()
    consulted: tuple[SourceFile, ...] = ()  # the files of --history
    settings: tuple[Any, ...] = ()  # of each stage so far
    claims: tuple[Claim, ...] = ()  # of the rewards, to decide a pass
    marking: Marking | None = None
    mix_figures: beam.PCollection | None = None  # of the latest mix, which a later one outdates
    in_rounds: bool = False
    stopping: StoppingRule | None = None  # by which groups were cut short
    exports: tuple[str, ...] = ()
    split_exports: tuple[str, ...] = ()  # those of them that came after a split
    deferral: Deferral | None = None
    caches: tuple[Cache, ...] = ()
    rewards: tuple[str, ...] = ()  # their fingerprints

    @property
    def exact_schema(self) -> pa.Schema | None:
        return None if self.has_more_columns else self.schema

    def settings_of(self, kind: type[S]) -> S | None:
        """Returns the settings of the latest stage that has this kind of them."""
        return next((each for each in reversed(self.settings) if isinstance(each, kind)), None)

    def after(self, *settings: Any, **changes: Any) -> "Lineage":
        return replace(self, settings=(*self.settings, *settings), **changes)

    def require_whole_groups(self, needed_by: str) -> None:
        """Raises if a group that will be kept may have been cut short."""
        check(
            not self.stopping or self.stopping.completes,
            f"{needed_by} needs whole groups: give SampleWithEarlyStop complete=True",
        )

    def rescored(self) -> "Lineage":
        """Returns the lineage after a step that may have changed the scores."""
        return replace(self, marking=self.marking and self.marking._replace(is_stale=True))

    def joined_to(self, prompts: "Lineage") -> "Lineage":
        return replace(
            self,
            met_users_code=self.met_users_code or prompts.met_users_code,
            mix_figures=prompts.mix_figures,
            sources=(*prompts.sources, *self.sources),
            consulted=(*prompts.consulted, *self.consulted),
            settings=(*prompts.settings, *self.settings),
            caches=(*prompts.caches, *self.caches),
            rewards=(*prompts.rewards, *self.rewards),
        )

    def versions(self) -> dict[str, Any]:
        """Returns what tells the files that are read, and the rewards, from later versions."""
        excluded = (self.settings_of(CurateSettings) or CurateSettings()).exclude
        files = [file for source in self.sources for file in source.files]
        files += [file for source in excluded for file in list_files(source, Kind.PROMPT)]
        files += self.consulted
        versions: dict[str, Any] = {"files": {str(file): file.version() for file in files}}
        if named := {name: paths for each in self.sources for name, paths in each.named.items()}:
            versions["sources"] = named
        if any(kinds_marked(source.schema) for source in self.sources):
            # A user's step may yet write the pictures that are scored.
            began = None if self.met_users_code else time.time()
            versions["media"] = {"working_folder": os.getcwd(), "time": began}
        return versions | {"rewards": [*self.rewards]}

    def starts(self) -> dict[tuple[Kind, int], tuple[str, int]]:
        """Returns the file and the start of each range that is not a whole file, by its number."""
        ranges = [(source.kind, part) for source in self.sources for part in source.ranges]
        of_file = Counter((kind, part.rank) for kind, part in ranges)
        return {
            (kind, part.number): (str(part.reader.file), part.start)
            for kind, part in ranges
            if of_file[kind, part.rank] > 1
        }

    def cache_of(
        self,
        checkpoint: Checkpoint | None,
        pipeline: beam.Pipeline,
        temp_dir: TempDir,
        code: dict[str, str] | None = None,
    ) -> Cache | None:
        """Returns the cache of the stage whose settings are the last here.

        The scoring gives its rewards' `code`.
        """
        if not checkpoint:
            return None
        cache, workers = cache_of(checkpoint, run_of(pipeline).id), Workers.of(pipeline)
        workers.check_reach(files=[("--reuse", other.root) for other in cache.others])
        scratch = temp_folder(temp_dir) if temp_dir and not workers.have_a_shuffle else None
        released = tuple(self._saved_by_0_1(cache, code))
        return replace(
            cache, scratch=scratch.path if scratch and scratch.is_local else None, released=released
        )

    def _saved_by_0_1(
        self, cache: Cache, code: dict[str, str] | None
    ) -> Iterator[release_0_1.SavedWork]:
        has_generator = self.settings_of(GenerateSettings) is not None
        # Its results are known by their rows' places, which must still say what the rows hold.
        if self.met_users_code or (has_generator and code is not None and not self.caches):
            return
        flags = config_of(reversed(self.settings))
        defaults = config_of(type(each)() for each in reversed(self.settings))
        inputs = [(str(f), f.size, f.mark) for source in self.sources for f in source.files]
        for source in (cache.own, *cache.others):
            job = release_0_1.job_in(source.root, source.whole)
            if not job or source.only_run:
                continue
            if release_0_1.is_same_job(job, flags, defaults, inputs, code):
                yield release_0_1.SavedWork(source.root, has_generator)
