"""A run's scores/ and groups/ in DuckDB, and what most figures need of them."""

import functools
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from glob import escape
from typing import Any, Self, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from rollsift import machine
from rollsift.data import columns
from rollsift.data.histogram import Histogram
from rollsift.groups import pass_scores
from rollsift.groups.pass_scores import ACCURACY
from rollsift.storage.manifest_file import Manifest
from rollsift.storage.paths import StoragePath

Of = TypeVar("Of")
T = TypeVar("T")
MOST_REWARDS, MOST_SOURCES = 12, 1000  # that are drawn, and listed
SOURCE = "coalesce(left(data_source, 300), '')"  # a data source's name
# A group that was cut off whole has no pass rate, as it may not be hard. But where checkpoints are
# compared, leaving its rollouts out would favour the one that runs on.
UNANSWERED = "(passed ISNULL AND cut_off AND reward NOTNULL AND failed IS NOT TRUE) IS TRUE"
SOLVED = f"if({UNANSWERED}, false, passed)"
_PENALTY = "overlong"
_ROWS_AT_ONCE = 1 << 18
_CONFIG = {
    "memory_limit": "350MB",  # beyond it, DuckDB works on disk
    "preserve_insertion_order": False,
    **dict.fromkeys(("autoinstall_known_extensions", "python_enable_replacements"), False),
}


def once(function: Callable[[Of], T]) -> Callable[[Of], T]:
    """Remembers a function's result in its argument, since several parts of a page may ask."""

    @functools.wraps(function)
    def remembering(owner: Of) -> T:
        known = owner.__dict__.setdefault("_known", {})
        if function not in known:
            known[function] = function(owner)
        return known[function]

    return remembering


class Tables:
    """Answers SQL in bounded memory. Without files of scores, no query has any rows.

    The views are `scores`, `groups`, whose `place` is the order of the input, and `scored`: the
    rollouts that have an advantage or, if none has, a reward. It adds the length of each, either
    in `tokens` or in `bytes`. `fair_scores` and `scored` leave out the rollouts that were made
    or not by what came before them, and `all_scored` does not.

    Args:
        rewards: as the manifest describes them.
        scratch: a local folder for copies of remote files, and for what does not fit in memory.
        stopping: the manifest's `early_stop`.
        beside: another run's tables, whose database and memory these share, as its schema `other`.
    """

    def __init__(
        self,
        scores: Sequence[StoragePath] = (),
        groups: Sequence[StoragePath] = (),
        rewards: Mapping[str, Mapping[str, Any]] = {},
        scratch: str | None = None,
        stopping: Mapping[str, Any] | None = None,
        beside: "Tables | None" = None,
    ) -> None:
        # If groups were stopped early, how many rollouts each had before any score was known.
        self.first_wave: int = stopping["first_wave"] if stopping and stopping["groups"] else 0
        self._db: Any = None
        self.schema = "other" if beside else "main"
        self._columns: dict[str, str] = {}
        if scores:
            # DuckDB takes only paths that are UTF-8.
            usable = scratch and scratch.isprintable() and os.path.isdir(scratch)
            self._folder = tempfile.TemporaryDirectory("", "rollsift-", scratch if usable else None)
            self._connect(scores, groups, beside)
        # The rewards that judge a response: named scores stand for the reward that returned them.
        wholes = {about.get("part_of") for about in rewards.values()}
        judges = [
            n for n, about in rewards.items() if n not in wholes and about["spec"] != _PENALTY
        ]
        judges.sort(key=lambda name: "part_of" in rewards[name])
        self.rewards = {name: columns.reward_column(name) for name in judges[:MOST_REWARDS]}
        self.rewards = self.rewards or {columns.REWARD: columns.REWARD}
        self.weights: dict[str, float] = {  # in the total
            name: rewards[name]["weight"]
            * rewards.get(rewards[name].get("part_of", ""), {}).get("weight", 1)
            for name in judges[:MOST_REWARDS]
        }
        # What may tell a pass from a fail, with its column: also `acc`, returned or stored.
        accuracies = [name for name in self._columns if name.partition("_")[0] == ACCURACY]
        self.measures = {
            f"{name.partition('_')[2]} {ACCURACY}".lstrip(): name for name in accuracies
        } | self.rewards

    @classmethod
    def of_run(
        cls, folder: StoragePath, manifest: Manifest, beside: "Tables | None" = None
    ) -> "Tables":
        """Opens a finished run. One of 0.2.0 or earlier has no scores, and so no rows."""
        scores, groups = (
            [folder / file["path"] for file in manifest.get(key, ())]
            for key in ("score_files", "group_files")
        )
        return cls(scores, groups, manifest["rewards"], None, manifest.get("early_stop"), beside)

    def _connect(
        self, scores: Sequence[StoragePath], groups: Sequence[StoragePath], beside: "Tables | None"
    ) -> None:
        import duckdb  # which a run of prompts does without

        config: dict[str, Any] = {"threads": min(4, machine.cores()), **_CONFIG}
        config["temp_directory"] = self._folder.name
        self._db = beside._db.cursor() if beside else duckdb.connect(config=config)
        self._db.execute(f"CREATE SCHEMA IF NOT EXISTS {self.schema}; USE {self.schema}")
        paths = self._at_hand("scores", scores)
        self._db.execute(f"CREATE VIEW scores AS FROM {_parquet(paths)}")
        # DuckDB ignores case, and so renames one of the rewards "a" and "A".
        names = pq.read_schema(paths[0]).names, self._db.sql("FROM scores").columns
        self._columns = dict(zip(*names, strict=True))
        self._db.execute(
            "CREATE VIEW groups AS SELECT *, (file_index::BIGINT << 36) + file_row_number AS place "
            f"FROM {_parquet(self._at_hand('groups', groups))}"
        )
        has_advantages = self.rows("SELECT 1 FROM scores WHERE advantage NOTNULL LIMIT 1")
        self._db.execute(
            "CREATE VIEW all_scored AS SELECT *, response_length AS tokens, "
            "CASE WHEN response_length ISNULL THEN response_bytes END AS bytes FROM scores "
            f"WHERE reward NOTNULL {'AND advantage NOTNULL' * bool(has_advantages)}"
        )
        fair = f"WHERE split_part(rollout_id, '-', 3)::INT < {self.first_wave}"
        for view, whole in (("fair_scores", "scores"), ("scored", "all_scored")):
            self._db.execute(f"CREATE VIEW {view} AS FROM {whole} {fair * bool(self.first_wave)}")

    def _at_hand(self, table: str, files: Sequence[StoragePath]) -> list[str]:
        """Links local files, and copies remote ones, so that a store is read only once."""
        paths = [f"{self._folder.name}/{table}-{number}.parquet" for number in range(len(files))]

        def bring(file: StoragePath, path: str) -> None:
            if file.is_local:
                return os.symlink(file.path, path)
            with file.open() as source, open(path, "wb") as copy:
                shutil.copyfileobj(source, copy, 1 << 23)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(bring, files, paths))
        return paths

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._db:
            self._db.close()
            self._folder.cleanup()

    def _cursor(self) -> Any:
        cursor = self._db.cursor()
        return cursor if self.schema == "main" else cursor.execute(f"USE {self.schema}")

    def rows(self, sql: str, **given: pa.Table) -> list[tuple[Any, ...]]:
        """Runs a statement, in any thread. Users' text comes into it as the tables `given`."""
        if not self._db:
            return []
        with self._cursor() as cursor:
            for name, table in given.items():
                cursor.register(name, table)
            return cursor.execute(sql).fetchall()

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        if self._db:
            with self._cursor() as cursor:
                yield from cursor.sql(sql).to_arrow_reader(_ROWS_AT_ONCE)

    def column(self, name: str) -> str:
        """Returns SQL for a column of numbers in scores/, which is null if there is no such one."""
        found = self._columns.get(name)
        return '"{}"'.format(found.replace('"', '""')) if found else "NULL::DOUBLE"

    def histograms_of(self, table: str, *values: str) -> list[Histogram]:
        found = [Histogram()] * len(values)
        for batch in self.batches(f"SELECT {', '.join(values)} FROM {table}"):
            for at, column in enumerate(batch.columns):
                found[at] += Histogram.of(columns.to_numpy(column))
        return found

    @functools.cached_property
    def histograms(self) -> dict[str, Histogram]:
        """The histograms of the `scored` rollouts' reward, advantage and measures, by column."""
        names = list(dict.fromkeys([columns.REWARD, columns.ADVANTAGE, *self.measures.values()]))
        return dict(zip(names, self.histograms_of("scored", *map(self.column, names)), strict=True))

    def mean(self, name: str) -> str:
        """Returns SQL for a column's mean that is the same in any order of the rows.

        Sums of floats are not, so the values are added as integers.
        """
        return f"avg({self.fixed(name)}) / {double(self.scale(name))}"

    def fixed(self, name: str) -> str:
        """Returns SQL for a column times its `scale`, as integers."""
        return f"({self.column(name)} * {double(self.scale(name))})::BIGINT"

    def scale(self, name: str) -> float:
        """Returns the power of two that gives a column's largest value 62 bits."""
        return 2.0 ** min(62 - math.frexp(self._largest.get(name) or 1)[1], 1000)

    @functools.cached_property
    def _largest(self) -> dict[str, float]:
        names = [
            n
            for n in self._columns
            if n.partition("_")[0] in (columns.REWARD, ACCURACY) or n == columns.ADVANTAGE
        ]
        each = ", ".join(f"max(abs({self.column(name)}))" for name in names)
        found = self.rows(f"SELECT {each} FROM scores")
        return dict(zip(names, found[0], strict=True)) if found else {}

    @functools.cached_property
    def verdicts(self) -> dict[str, str]:
        """SQL for whether a rollout passes, by each measure that is right or wrong."""
        scores = {name: self.column(column) for name, column in self.measures.items()}
        found = [self.histograms[column] for column in self.measures.values()]
        # The number that --on_failure stands in for a score says nothing about the answer.
        if self.rows("SELECT 1 FROM scored WHERE failed LIMIT 1"):
            scores = {name: f"CASE WHEN NOT failed THEN {sql} END" for name, sql in scores.items()}
            found = self.histograms_of("scored", *scores.values())
        return {
            name: passes(sql)
            for (name, sql), values in zip(scores.items(), found, strict=True)
            if pass_scores.has_pass_rate(values)
        }

    @functools.cached_property
    def by_group(self) -> str:
        """The name of a table that sums up the `scored` rollouts of each group.

        `id` is the hash of its `group_id`, and groups with the same rewards have one `signature`.
        `judged0` and `passed0` count the run's own verdicts, and higher numbers the `verdicts`.
        """
        counts = ", ".join(
            f"count({sql})::INT AS judged{n}, count(nullif({sql}, false))::INT AS passed{n}"
            for n, sql in enumerate(["passed", *self.verdicts.values()])
        )
        self.rows(
            "CREATE TABLE by_group AS SELECT hash(group_id) AS id, count(*)::INT AS size, "
            "hash(sum(hash(reward))) AS signature, bool_and(cut_off IS TRUE) AS cut_off, "
            f"{counts} FROM scored GROUP BY id"
        )
        return "by_group"


def passes(score: str) -> str:
    """Returns SQL for whether a score is a pass."""
    return f"({score} >= {double(pass_scores.LEAST_PASS)})"


def double(value: float) -> str:
    """Returns SQL for exactly this float. A plain number would be read as a decimal."""
    return f"'{value!r}'::DOUBLE"


def texts(values: Any) -> pa.Table:
    """Returns a table for `Tables.rows`, with the one column `text`."""
    return pa.table({"text": pa.array(values, pa.string())})


def _parquet(paths: Sequence[str]) -> str:
    quoted = ("'{}'".format(escape(path).replace("'", "''")) for path in paths)
    return f"read_parquet([{', '.join(quoted)}], hive_partitioning = false)"
