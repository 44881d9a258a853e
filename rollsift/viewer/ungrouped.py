"""Finds the rows that are in no group, in the output or else in the inputs."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from rollsift.data import columns, fields, ledger
from rollsift.data.reasons import ONLY_COUNTED, Kind, describe
from rollsift.errors import RunError, UserError
from rollsift.settings.flags import check
from rollsift.viewer.dropped import place_of
from rollsift.viewer.groups import KEPT
from rollsift.viewer.inputs import InputFile
from rollsift.viewer.query import Query, id_columns
from rollsift.viewer.rows import Row, each_row
from rollsift.viewer.run import LISTED, Run, among_source_rows, rows_where

_SCORED_STAGES = ("score", "filter", "select")  # whose dropped rows are all in scores/


class Ungrouped:
    """A search among a run's rows that reached no group."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def find(
        self, query: Query, most: int, with_counted: bool, reason: str = "", skip: int = 0
    ) -> list[Row]:
        """Returns rows dropped before any group, and the kept rows of a run without groups.

        `with_counted` says that no group matches, so that a row which nothing lists was counted.
        """
        kept = () if self._run.has_groups or reason not in ("", KEPT) else self._kept(query)
        listed = chain(kept, self._dropped(query, reason))
        if not (first := list(islice(listed, 1))):
            counted = self._only_counted(query) if query and with_counted else ()
            return list(islice(counted, skip, skip + most))
        found = list(islice(chain(first, listed), skip, skip + most))
        dropped = self._run.dropped([row for row in found if not isinstance(row, Row)])
        return [row for row in found if isinstance(row, Row)] + dropped

    def prompts_at(self, path: str, number: int) -> list[Row]:
        """Returns the prompt in this row of an input file, with what became of it."""
        check(0 < number < 1 << 63, "rows are numbered from 1")
        numbers = pa.array([number])
        if self._run.rejects.schema and (
            listed := rows_where(self._run.rejects, _lists(Kind.PROMPT, path, numbers))
        ):
            return self._run.dropped(listed)
        counted = self._counted(Kind.PROMPT)
        reason = " or ".join([KEPT, *counted]) if counted else None
        said = Kind.PROMPT, reason, "such rows are only counted", path, number
        read = self._unchanged(Kind.PROMPT, path).read(numbers.to_numpy())
        return [Row(dict(zip(LISTED, said, strict=True)), row) for b in read for row in each_row(b)]

    @cached_property
    def outcomes(self) -> list[str]:
        """What became of the rows that are listed."""
        reasons = sorted({reason for _, _, reason in self._origins})
        return [KEPT] * (not self._run.has_groups) + reasons

    def unsearched(self) -> str:
        """Returns why some dropped rows cannot be found by their words."""
        for kind, path in () if self._run.rejects_are_whole else self._files_with_ungrouped:
            try:
                self._unchanged(kind, path)
            except UserError as error:
                said = "Rows that were dropped before any group could not all be searched"
                return f"{said}: {error}. --rejects full would have kept their text."
        total = sum(count for kind in Kind for count in self._counted(kind).values())
        said = f"Dropped rows that the run only counted: {total:,}. They are sought by their words"
        return f"{said}, if nothing else matches." if total else ""

    def _counted(self, kind: Kind) -> dict[str, int]:
        everything = self._run.manifest["config"].get("rejects") == "counts"
        rejected = self._run.manifest[f"{kind}s"]["rejected"]
        scored = _SCORED_STAGES if self._run.manifest.get("score_files") else ()
        return {
            reason: count
            for reason, count in rejected.items()
            if (everything or reason in ONLY_COUNTED) and describe(reason)[0] not in scored
        }

    def _kept(self, query: Query) -> Iterator[Row]:
        return (Row({}, row) for row in self._matching(self._run.data, query, ds.scalar(True)))

    def _dropped(self, query: Query, reason: str) -> Iterator[pa.RecordBatch]:
        """Yields rows of rejects/."""
        if columns.GROUP_ID not in self._run.rejects.schema.names:
            return
        among = ds.field(columns.GROUP_ID).is_null()
        if reason:
            among &= ds.field(ledger.REASON) == reason
        if self._run.rejects_are_whole or not query:
            yield from self._matching(self._run.rejects, query, among)
            return
        for kind, path in self._files_with_ungrouped:
            for found in self._found_in(kind, path, query):
                lists = _lists(kind, path, found[columns.POSITION])
                yield from rows_where(self._run.rejects, among & lists)

    def _only_counted(self, query: Query) -> Iterator[Row]:
        for kind, path in self._run.inputs.sizes:
            counted = self._counted(kind)
            for found in self._found_in(kind, path, query) if counted else ():
                for row in each_row(found):
                    number, _ = place_of(row)
                    said = kind, " or ".join(counted), "such rows are only counted", path, number
                    yield Row(dict(zip(LISTED, said, strict=True)), row)

    def _found_in(self, kind: Kind, path: str, query: Query) -> Iterator[pa.RecordBatch]:
        with contextlib.suppress(UserError, RunError, OSError):  # which `unsearched` tells
            for batch in self._unchanged(kind, path).scan():
                if found := batch.filter(self._matches(batch, query)):
                    yield found

    def _unchanged(self, kind: Kind, path: str) -> InputFile:
        check((file := self._run.inputs.open(kind, path)).is_same, f"{path} has changed")
        return file

    def _matching(
        self, part: ds.Dataset, query: Query, among: ds.Expression
    ) -> Iterator[pa.RecordBatch]:
        for batch in part.to_batches(filter=among, batch_readahead=1, fragment_readahead=1):
            yield from each_row(batch.filter(self._matches(batch, query)) if query else batch)

    def _matches(self, batch: pa.RecordBatch, query: Query) -> np.ndarray:
        names = (
            name
            for side in self._run.manifest["fields"].values()
            for name in side.get("prompt_id", ())
        )
        ids = [values for name in set(names) if (values := fields.lookup(batch, name)) is not None]
        ids += [batch[name] for name in id_columns(batch.schema)]
        return query.matches(columns.optional(batch, columns.PROMPT), ids)

    @cached_property
    def _files_with_ungrouped(self) -> list[tuple[Kind, str]]:
        found = {(kind, path) for kind, path, _ in self._origins}
        return [file for file in self._run.inputs.sizes if file in found]

    @cached_property
    def _origins(self) -> set[tuple[str, str, str]]:
        """Each kind, file and reason that some listed row has."""
        found: set[tuple[str, str, str]] = set()
        names = [ledger.KIND, ledger.SOURCE_FILE, ledger.REASON]
        alone = ds.field(columns.GROUP_ID).is_null()
        for batch in self._run.rejects.to_batches(names, alone) if self._run.rejects.schema else ():
            distinct = pa.table(batch).group_by(names).aggregate([])
            found.update(zip(*distinct.to_pydict().values(), strict=True))
        return found


def _lists(kind: Kind, path: str, numbers: pa.Array) -> ds.Expression:
    """Returns a filter for the rows of rejects/ that list these records of an input file."""
    of_file = (ds.field(ledger.SOURCE_FILE) == path) & (ds.field(ledger.KIND) == kind.value)
    return of_file & among_source_rows(numbers.cast(pa.int64()))
