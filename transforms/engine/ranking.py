"""Finds the values at exact ranks of a whole run's numbers."""

from collections.abc import Mapping
from functools import partial

import apache_beam as beam

from rollsift.curation import ranks
from rollsift.data.histogram import Histogram
from rollsift.storage.key_ranges import KeyRange
from rollsift.storage.partitions import Partition
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.totals import Totals, gather


def find_ranks(
    numbers: beam.PCollection, label: str, temp_dir: TempDir, wanted: Mapping[str, ranks.Rank]
) -> beam.PCollection:
    """Returns statistics with `ranks.FOUND`, for each of these float columns that has a number."""

    def plan(totals: Totals) -> list[Partition]:
        spreads = totals.statistics[ranks.SPREAD]
        return [
            ranks.plan_search(
                name, KeyRange.of(totals.spill_index, name), spreads.get(name, Histogram()), rank
            )
            for name, rank in wanted.items()
        ]

    spilled = []
    for number, name in enumerate(wanted):
        where = (f"{label}/Spill {number}", temp_dir, name)
        survey = partial(ranks.survey, name=name)
        spilled.append(spill(numbers, *where, ranks.order, survey, ["statistics"], share=8))
    totals = gather(
        [each for s in spilled for each in (s.spill_index, s.statistics)], f"{label}/Wait"
    )
    return repartition(spilled, totals, label, plan, ranks.search, ["statistics"]).statistics
