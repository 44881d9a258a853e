"""--test_size: the units with the lowest lots are the test set."""

import math
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
import pyarrow as pa

from rollsift.curation import verdicts
from rollsift.curation.quotas import value_hashes
from rollsift.data import columns, identity, keys
from rollsift.data.ledger import Outcome
from rollsift.data.statistics import Statistic, Statistics
from rollsift.settings.curation import SplitSettings

SPLITS = TRAIN, TEST = ("train", "test")
SIZES = Statistic[Counter[str]]("prompts or groups on each side", Counter)


def lots(units: pa.RecordBatch, settings: SplitSettings) -> np.ndarray:
    """One for each value of the field. Without a value, one for each prompt's text."""
    hashes, has_one = np.zeros(units.num_rows, np.uint64), np.zeros(units.num_rows, bool)
    if settings.split_by:
        hashes, has_one = value_hashes(units, settings.split_by, "--split_by")
    if not has_one.all():
        hashes = np.where(has_one, hashes, keys.hashes_of(identity.prompt_keys(units)))
    salt = keys.mix(keys.of_seed(settings.seed))  # another than that of --sample
    return (keys.mix(hashes + salt) >> np.uint64(11)).astype(np.float64)


def last_of_the_test(size: float, count: int) -> Fraction:
    wanted = size if size >= 1 else math.ceil(Fraction(str(size)) * count)  # as scikit-learn rounds
    return Fraction(min(int(wanted), count) - 1)


def split(batch: pa.RecordBatch, last_lot: float, settings: SplitSettings) -> Outcome:
    units, unit_of = verdicts.firsts(batch)
    is_test = lots(units, settings) <= last_lot
    sides = pa.array(SPLITS).take(is_test.astype(np.int8)[unit_of])
    outcome = Outcome(columns.put(batch, columns.SPLIT, sides))
    outcome.statistics.add(SIZES, Counter({TRAIN: int((~is_test).sum()), TEST: int(is_test.sum())}))
    return outcome


def split_warnings(statistics: Statistics, size: float | None) -> Iterator[str]:
    if not size or not (sizes := statistics[SIZES]).total():
        return
    wanted = int(last_of_the_test(size, sizes.total())) + 1
    if not sizes[TRAIN]:
        yield "The test set has every row. Lower --test_size, or choose a finer --split_by."
    elif sizes[TEST] > max(2 * wanted, wanted + 10):
        yield (
            f"The test set has {sizes[TEST]:,} where {wanted:,} were asked for, because so many "
            "must stay on one side. Choose a finer --split_by."
        )
