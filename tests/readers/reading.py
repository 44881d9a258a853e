"""Reads a source with the plain functions, without Beam."""

from typing import NamedTuple

import pyarrow as pa

from rollsift.data import as_written, columns, schemas, sizes
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistics
from rollsift.output.publishing import Publisher, survey_types
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import WARNINGS, read_range
from rollsift.readers.sources import list_files
from rollsift.settings.read import ReadSettings


class Read(NamedTuple):
    batch: pa.RecordBatch  # with its working columns
    written: pa.RecordBatch  # as in Parquet
    shown: pa.RecordBatch  # what JSON is written from
    rejects: list
    statistics: Statistics

    @property
    def rows(self):
        return as_written.to_rows(columns.without(self.shown, "rollout_id"))

    @property
    def reasons(self):
        return [(row["source_row"], row["reason"]) for row in self.rejects]

    @property
    def warnings(self):
        return "\n".join(sorted(self.statistics[WARNINGS]))

    def __getitem__(self, name):
        return as_written.values_of(
            self.shown if name in self.shown.schema.names else self.batch, name
        )


def read(source, kind=Kind.ROLLOUT, joined=False, **settings):
    plan = SourcePlan(list_files(source, kind), kind, ReadSettings(**settings), joined)
    outcomes = [plan.opening(), *(outcome for part in plan.ranges for outcome in read_range(part))]
    kept = [outcome.kept for outcome in outcomes if outcome.kept is not None]
    schema = schemas.unify(batch.schema for batch in kept)
    batch = pa.concat_batches([schemas.conform(batch, schema) for batch in kept])
    accounts, statistics = Accounts(), survey_types(batch)
    for outcome in outcomes:
        accounts.merge(outcome.accounts)
        statistics.merge(outcome.statistics)
    publisher = Publisher(accounts, statistics)
    rejects = [publisher.rejects(part) for outcome in outcomes for part in outcome.rejected]
    rejects = [row for part in rejects for row in part.to_pylist()]
    rejects.sort(key=lambda row: (row["source_file"], row["source_row"]))
    assert accounts.read[kind] == batch.num_rows + len(rejects)
    written = publisher.data(batch)
    written = written.select(columns.visible(written.schema))
    return Read(batch, written, publisher.rows(batch), rejects, statistics)


def read_prompts(source, **settings):
    return read(source, Kind.PROMPT, **settings)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def set_sizes(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setattr(sizes, name, value)


def compressed(data, codec):
    return pa.compress(data, codec, asbytes=True)
