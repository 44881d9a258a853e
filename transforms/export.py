"""Chooses the rows of the exports."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from rollsift.transforms.core.columns import empty_batch
from rollsift.transforms.core.export_settings import ExportSettings
from rollsift.transforms.exports.accounts import export_batch, export_named, export_order
from rollsift.transforms.exports.choosing import Context
from rollsift.transforms.formats.output_folder import OutputFolder
from rollsift.transforms.rows import Accounts, Rows, Stage, planned_schema
from rollsift.transforms.shuffle import park

_OFFER = "rollsift_offer"
_MODEL = re.compile(r"([\w-]+=)?model:")


class _Offer(NamedTuple):
    names: list[str]
    settings: ExportSettings
    schema: pa.Schema | None


class _Export(Stage):
    """Offers the rows at this point to the writer, which has the folder to put them in."""

    after_filter: bool

    def __init__(self, settings: ExportSettings) -> None:
        super().__init__()
        self._settings = settings

    def expand(self, rows: Rows) -> Rows:
        wanted = self._settings.export
        names = [name for name in wanted if export_named(name).after_filter == self.after_filter]
        if not names:
            return rows
        offered = rows.kept | "Offer" >> beam.Map(lambda batch: batch)
        offered.element_type = pa.RecordBatch
        setattr(offered, _OFFER, _Offer(names, self._settings, planned_schema(rows)))
        return Rows(rows.kept, rows.accounts.plus(Accounts(offered=(offered,))))


class ExportRollouts(_Export):
    """Sees every scored rollout."""

    after_filter = False


class ExportPrompts(_Export):
    """Sees the groups that passed the filter."""

    after_filter = True


def park_exports(
    rows: Rows, folder: OutputFolder, config: Mapping[str, Any], keep_order: bool
) -> Iterator[beam.PCollection]:
    """The tallies of the exports' rows. Raises for what the columns alone show to be wrong."""
    for offered in rows.accounts.offered:
        names, settings, schema = getattr(offered, _OFFER)
        context = Context(
            settings,
            tokenizer=config.get("tokenizer"),
            filter_metric=config.get("filter_metric"),
            seed=config.get("seed", 0),
            keep_order=keep_order,
            scored_by_model=any(map(_MODEL.match, config.get("reward", ()))),
            asked_as_chat=bool(config.get("generator")) and not config.get("raw_prompts"),
        )
        for name in names:
            folder.check_exportable(name)
            choose = partial(export_batch, name=name, context=context)
            if schema is not None:
                choose(empty_batch(schema))
            yield park(
                offered, f"Park {name}", folder.work, name, export_order, choose, len(names)
            )[0]
