"""Searches a run's groups and looks up their scores, with DuckDB over their files."""

import glob
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from math import inf
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds

from rollsift import machine
from rollsift.data import columns, identity, ledger
from rollsift.data.group_facts import FACTS, facts_of
from rollsift.data.segments import Groups
from rollsift.output.publishing import PROMPT_DIGEST
from rollsift.storage.paths import StoragePath
from rollsift.viewer.query import Query
from rollsift.viewer.rows import each_row

Group = dict[str, Any]  # a row of groups/
KEPT = "kept"  # in place of a reason
ORDERS = {
    "lowest reward": "reward_mean",
    "highest reward": "reward_mean DESC",
    "widest spread": "reward_std DESC",
    "lowest pass rate": "pass_rate",
    "highest pass rate": "pass_rate DESC",
    "earliest step": "step",
    "latest step": "step DESC",
}
BOUNDED = {"step": "step", "pass": "pass_rate", "reward": "reward_mean"}
_MOST_SOURCES = 200
_SAME_LETTERS = (
    r"contains(prompt, ?) AND regexp_replace(prompt, '\s', '', 'g') "
    r"= regexp_replace(?, '\s', '', 'g')"
)
# No file of its own, and no extension fetched.
_CONFIG: dict[str, Any] = {
    "memory_limit": "400MB",
    "threads": min(4, machine.cores()),
    "temp_directory": "",
    "autoinstall_known_extensions": False,
}
_VISIBLE = pa.schema(map(ledger.GROUPS.field, columns.visible(ledger.GROUPS)))


@dataclass(frozen=True)
class Filters:
    """Which groups are wanted. A bound's key is one of `BOUNDED`."""

    query: Query
    source: str = ""
    reason: str = ""
    least: dict[str, float] = field(default_factory=dict)
    most: dict[str, float] = field(default_factory=dict)


class GroupTable:
    """A run's groups/ as a table, for any thread. What users type is always an SQL parameter."""

    def __init__(
        self,
        files: list[StoragePath],
        groups: ds.Dataset,
        data: ds.Dataset,
        with_own_id: Callable[[str], list[str]],
    ) -> None:
        self._with_own_id, self.has = with_own_id, cache(self._has)
        self._db = duckdb.connect(config=_CONFIG)
        if not files:
            self._db.from_arrow(_VISIBLE.empty_table()).create_view("stored")
        else:
            _relation(self._db, files, groups).create_view("stored")
        source = "SELECT * FROM stored"
        if files and columns.PROMPT not in groups.schema.names:
            self._db.from_arrow(_facts_of_kept(data)).create_view("facts")
            source = (
                "SELECT *, NULL::DOUBLE AS pass_rate FROM stored LEFT JOIN facts USING (group_id)"
            )
        self._db.execute(f"CREATE VIEW groups AS {source}")

    def find(
        self, filters: Filters, order: str, count: int, skip: int = 0
    ) -> tuple[list[Group], int]:
        """Returns some of the groups, and how many there are."""
        where, values = self._where(filters)
        # Only the ids are sorted, so that the prompts are not all held at once.
        ranked = f"SELECT group_id, count(*) OVER () AS total FROM groups WHERE {where} ORDER BY "
        found = self._rows(
            f"{ranked} {ORDERS[order]}, group_id LIMIT ? OFFSET ?", *values, count, skip
        )
        ids = [row[columns.GROUP_ID] for row in found]
        return self.with_ids(ids), found[0]["total"] if found else 0

    def with_ids(self, ids: list[str]) -> list[Group]:
        if not ids:
            return []
        rows = self._rows(f"FROM groups WHERE group_id IN ({', '.join('?' * len(ids))})", *ids)
        return sorted(rows, key=lambda row: ids.index(row[columns.GROUP_ID]))

    def history(self, group: Group, most: int) -> list[Group]:
        """Returns the groups that have its prompt and a step, from the earliest."""
        if group["step"] is None:
            return []
        gold = group["ground_truth"] and group["ground_truth"].strip(string.whitespace)

        def having(term: str, *values: Any) -> list[Group]:
            sql = (
                "SELECT group_id, prompt_id, step, reward_mean, prompt FROM groups "
                "WHERE step + reward_mean NOTNULL AND trim(ground_truth, ?) IS NOT DISTINCT FROM ? "
                f"AND {term} ORDER BY 3, 1 LIMIT ?"
            )
            return self._rows(sql, string.whitespace, gold, *values, most)

        if (digest := group.get(PROMPT_DIGEST)) and group[columns.PROMPT]:
            found = having(f"{PROMPT_DIGEST} = ?", digest)
        else:  # as in 0.2.0. The longest word finds a few candidates, whose words are compared
            prompt = group[columns.PROMPT] or ""
            longest = max(prompt.split(), key=len, default="")
            found = having(_SAME_LETTERS, longest, prompt)
            texts = [prompt, *(other[columns.PROMPT] for other in found)]
            ours, *theirs = identity.word_keys(pa.array(texts)).to_pylist()
            found = [other for other, key in zip(found, theirs, strict=True) if key == ours]
        own = [other for other in found if other["prompt_id"] == group["prompt_id"]]
        # Some trainers give ids anew at each step, or number the places in a batch.
        last = found[-1]["step"] if len(found) == most else inf
        is_named = 1 < len(own) < len(found) and not self._names_others(group, own, last)
        return own if is_named else found

    def _names_others(self, group: Group, own: list[Group], last: float) -> bool:
        """Returns whether other groups than these had its prompt's id before step `last`."""
        sql = (
            "SELECT 1 FROM groups WHERE prompt_id = ? AND data_source IS NOT DISTINCT FROM ? "
            "AND reward_mean NOTNULL AND step < ? AND group_id NOT IN (SELECT unnest(?)) LIMIT 1"
        )
        ids = [other[columns.GROUP_ID] for other in own]
        return bool(self._rows(sql, group["prompt_id"], group["data_source"], last, ids))

    def _has(self, column: str) -> bool:
        """Returns whether a group has a value in this column, whose name is no user's text."""
        return bool(self._rows(f"SELECT 1 FROM groups WHERE {column} NOTNULL LIMIT 1"))

    def sources(self) -> list[str]:
        sql = "SELECT data_source FROM groups WHERE data_source <> '' GROUP BY 1"
        rows = self._rows(f"{sql} ORDER BY count(*) DESC, 1 LIMIT {_MOST_SOURCES}")
        return sorted(row["data_source"] for row in rows)

    def outcomes(self) -> list[str]:
        """Returns what became of the groups, the commonest first."""
        sql = f"SELECT coalesce(reason, '{KEPT}') AS outcome FROM groups GROUP BY 1"
        return [row["outcome"] for row in self._rows(f"{sql} ORDER BY count(*) DESC, 1")]

    def _where(self, filters: Filters) -> tuple[str, list[Any]]:
        terms: list[tuple[str, Any]] = list(self._matching(filters.query))
        terms += [("data_source = ?", filters.source)] * bool(filters.source)
        terms += [(f"coalesce(reason, '{KEPT}') = ?", filters.reason)] * bool(filters.reason)
        for sign, bounds in ((">=", filters.least), ("<=", filters.most)):
            terms += [(f"{BOUNDED[key]} {sign} ?", limit) for key, limit in bounds.items()]
        return " AND ".join(term for term, _ in terms) or "true", [value for _, value in terms]

    def _matching(self, query: Query) -> Iterator[tuple[str, Any]]:
        by_id = ["prompt_id = ?", *["starts_with(group_id, ?)"] * query.may_be_group_id]
        for term in by_id if query else ():
            if self._rows(f"SELECT 1 FROM groups WHERE {term} LIMIT 1", query.text):
                yield term, query.text
                return
        if len(query.text.split()) == 1 and (ids := self._with_own_id(query.text)):
            yield "group_id IN (SELECT unnest(?))", ids
            return
        for pattern in query.patterns:
            yield "regexp_matches(prompt, ?, 'i')", pattern

    def _rows(self, sql: str, *values: Any) -> list[dict[str, Any]]:
        with self._db.cursor() as cursor:
            names = [column[0] for column in cursor.execute(sql, values).description]
            return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


class ScoreTable:
    """A run's scores/, for any thread. A run that wrote none has no rows here."""

    def __init__(self, files: list[StoragePath], scores: ds.Dataset) -> None:
        self._db = duckdb.connect(config=_CONFIG) if files else None
        if self._db:
            _relation(self._db, files, scores).create_view("scores")

    def having(self, column: str, id: str) -> list[pa.RecordBatch]:
        """Returns the rows that have this group id or rollout id."""
        if not self._db:
            return []
        sql, values = "FROM scores WHERE group_id = ?", [id]
        if column == columns.ROLLOUT_ID:  # numbers are compared far faster than ids
            sql = "FROM scores WHERE rollout_id = ? AND source_row = TRY_CAST(? AS BIGINT)"
            values.append(id.split("-")[1])
        with self._db.cursor() as cursor:
            found = cursor.sql(sql, params=values).to_arrow_table()
        return list(each_row(columns.one_batch(found)))

    def of_rollouts(self, ids: list[str]) -> dict[str, dict[str, Any]]:
        """Returns the group, the reward and the outcome of each of these that was scored."""
        if not (self._db and ids):
            return {}
        rows = [int(id.split("-")[1]) for id in ids]
        sql = (
            "SELECT rollout_id, group_id, reward, outcome FROM scores WHERE source_row BETWEEN ? "
            "AND ? AND source_row IN (SELECT unnest(?)) AND rollout_id IN (SELECT unnest(?))"
        )
        with self._db.cursor() as cursor:
            found = cursor.sql(sql, params=[min(rows), max(rows), rows, ids]).to_arrow_table()
        return {row[columns.ROLLOUT_ID]: row for row in pa.table(found).to_pylist()}


def _relation(
    db: duckdb.DuckDBPyConnection, files: list[StoragePath], opened: ds.Dataset
) -> duckdb.DuckDBPyRelation:
    if not files[0].is_local:
        return db.from_arrow(opened)
    return db.read_parquet([glob.escape(file.path) for file in files], hive_partitioning=False)


def _facts_of_kept(data: ds.Dataset) -> pa.Table:
    """Returns the kept groups' facts from their rows, as 0.1.0 left them out of groups/."""
    schema = pa.schema([(columns.GROUP_ID, pa.string()), *FACTS])
    tables, last = [schema.empty_table()], None
    own = {columns.RESPONSE, columns.RESPONSE_IDS}
    for batch in data.to_batches([name for name in data.schema.names if name not in own]):
        if batch.num_rows:
            ids = batch[columns.GROUP_ID]
            starts = Groups(columns.mark(batch, columns.GROUP_ID, {columns.OURS: b""})).starts
            starts, last = starts[int(ids[0] == last) :], ids[-1]  # a group may span two batches
            tables.append(pa.table([ids.take(starts), *facts_of(batch, starts)], schema=schema))
    return pa.concat_tables(tables)
