"""What the public transforms have in common: they check what they are given, and take it in."""

from collections.abc import Collection
from typing import Any, TypeVar

import apache_beam as beam
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.deferred import NO_TEXT
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.settings.flags import check
from rollsift.transforms.engine.intake import take_back, take_in
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Rows
from rollsift.transforms.engine.workarounds import UnhintedTransform

S = TypeVar("S")
GROUPED = (columns.GROUP_ID,)
SCORED = (*GROUPED, columns.REWARD)
ESTIMATED = (*SCORED, columns.ADVANTAGE)


class Stage(UnhintedTransform):
    """The base of rollsift's transforms, which checks their arguments and takes in their input."""

    def reads(self, schema: pa.Schema) -> frozenset[str]:
        """Returns which of the prompt and the response it looks at. The others may be deferred."""
        return NO_TEXT

    def __ror__(self, value: Any, label: str | None = None) -> Any:
        if isinstance(value, beam.Pipeline):
            return value.apply(self, value, label)
        first = value[0] if isinstance(value, tuple | list) and value else value
        check(
            isinstance(first, beam.pvalue.PValue),
            f"{self._name} takes Rows or a PCollection, and not {type(value).__name__}. "
            "pipeline | beam.Create(...) makes one, and rollsift.run needs no pipeline",
        )
        sides = value if isinstance(value, tuple | list) else ()
        check(
            all(isinstance(side, Rows | beam.PCollection) for side in sides),
            f"each side that {self._name} is given must be Rows or a PCollection",
        )
        return first.pipeline.apply(self, tuple(sides) or value, label)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _checked(self, given: Any, kind: type[S], default: bool = True) -> S:
        """Returns an argument, or raises unless it is of this class.

        With `default`, None gives a new object.
        """
        if given is None and default:
            return kind()
        check(
            isinstance(given, kind),
            f"{self._name} takes {kind.__name__}(...), and not {type(given).__name__}",
        )
        return given

    def _take(
        self,
        value: Any,
        kind: Kind | None,
        given: Collection[str] = (),
        temp_dir: TempDir = None,
        find_fields: bool = False,
    ) -> Rows:
        """Returns a stage's input as checked `Rows`.

        `given` names the columns that a plain PCollection has in place of earlier stages'.
        """
        if isinstance(value, beam.pvalue.PBegin):
            raise UserError(
                f"{self._name} cannot start a pipeline. ReadRollouts or beam.Create can"
            )
        if not isinstance(value, Rows):
            check(
                isinstance(value, beam.PCollection), f"{self._name} takes one input, and no tuple"
            )
            return take_in(value, kind, given, temp_dir, find_fields)
        lineage = value.lineage
        check(
            None in (kind, lineage.kind) or kind == lineage.kind,
            f"{self._name} wants {kind}s here, and was given {lineage.kind}s",
        )
        if lineage.deferral:
            value.require(self.reads(value.schema or lineage.deferral.source.schema))
        return take_back(value, kind)
