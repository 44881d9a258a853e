"""What passes from one stage to the next."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.typehints.decorators import IOTypeHints

from rollsift.data.columns import empty_batch
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.output.publishing import Publisher
from rollsift.readers.external_batches import take_in
from rollsift.transforms.engine.shuffle import gather
from rollsift.transforms.engine.step import Outputs, Step, each, run_step

# Beam rebuilds the tuples that it is given, and keeps only their PCollections.
_SCHEMA = "rollsift_schema"


class Accounts(NamedTuple):
    """The records of all the stages so far.

    They are not flattened on the way, because the local runner would then hold them in memory.
    """

    rejected: tuple[beam.PCollection, ...] = ()
    groups: tuple[beam.PCollection, ...] = ()
    tallies: tuple[beam.PCollection, ...] = ()

    def plus(self, other: "Accounts") -> "Accounts":
        return Accounts(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Rows(NamedTuple):
    """The kept rows, with the account of all the others. Pass it whole to the next transform."""

    kept: beam.PCollection
    accounts: Accounts

    def rejected(self, label: str = "Rejected") -> beam.PCollection:
        """What all the stages so far rejected, as batches with the columns of rejects/."""
        tally = beam.pvalue.AsSingleton(gather(self.accounts.tallies, f"{label}/Count"))
        batches = self.accounts.rejected | f"{label}/Flatten" >> beam.Flatten()
        return batches | label >> beam.Map(lambda batch, t: Publisher(t).rejects(batch), tally)

    def with_kept(self, kept: beam.PCollection) -> "Rows":
        """Goes on after a transform of your own, which may add columns but must drop no row."""
        return Rows(kept, self.accounts)


class Stage(beam.PTransform):
    def default_type_hints(self) -> IOTypeHints:
        """Beam would read the annotations of `expand`, and warn that `Rows` is no PCollection."""
        return IOTypeHints.empty()


def planned_schema(rows: Rows) -> pa.Schema | None:
    """The columns as far as they are known before the run."""
    return getattr(rows.kept, _SCHEMA, None)


def advance(accounts: Accounts, outputs: Outputs, schema: pa.Schema | None) -> Rows:
    setattr(outputs.kept, _SCHEMA, schema)
    new = Accounts((outputs.rejected,), (outputs.groups,), (outputs.tally,))
    return Rows(outputs.kept, accounts.plus(new))


def as_rows(
    rows: Rows | beam.PCollection, given: Collection[str] = (), kind: Kind | None = Kind.ROLLOUT
) -> Rows:
    """Opens an account for a plain PCollection of batches."""
    if isinstance(rows, Rows):
        return rows
    return advance(
        Accounts(), run_step(rows, "Adopt", each(partial(take_in, kind=kind, given=given))), None
    )


def rehearse(rows: Rows, function: Callable[[pa.RecordBatch], Outcome]) -> pa.Schema | None:
    """Runs a stage on no rows, so that a missing column is an error before any work."""
    schema = planned_schema(rows)
    return None if schema is None else function(empty_batch(schema)).kept.schema


def apply(
    rows: Rows,
    label: str,
    function: Callable[[pa.RecordBatch], Outcome],
    make_step: Callable[[], Step] | None = None,
) -> Rows:
    schema = rehearse(rows, function)
    return advance(rows.accounts, run_step(rows.kept, label, make_step or each(function)), schema)
