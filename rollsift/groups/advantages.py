"""Turns rewards into advantages."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, fields
from rollsift.data.ledger import Outcome
from rollsift.data.moments import Moments
from rollsift.data.numeric import as_floats
from rollsift.data.segments import Groups, Stats
from rollsift.data.statistics import Statistic
from rollsift.errors import UserError
from rollsift.settings.estimators import ESTIMATORS, Estimator
from rollsift.settings.groups import AdvantageSettings

RunMoments = dict[tuple[str, int], Moments]  # by the advantages' column, and a vector's position
RUN_MOMENTS = Statistic[RunMoments]("rewards before normalising", dict)


class Series(NamedTuple):
    """Rewards that are normalised together. A cell is one position of one group."""

    column: str  # where the advantages go
    values: np.ndarray
    cell: np.ndarray
    stats: Stats
    width: int = 1  # positions in a vector; cell % width is the position


def needs_whole_run(settings: AdvantageSettings) -> bool:
    return settings.global_std or ESTIMATORS[settings.estimator].whitened


def measure(batch: pa.RecordBatch, settings: AdvantageSettings) -> Outcome:
    """Records the rewards' moments, for an estimator that needs a std over the whole run."""
    outcome = Outcome(batch)
    for series in _all_series(batch, ESTIMATORS[settings.estimator]):
        for position in range(series.width):
            moments = series.stats.moments(slice(position, None, series.width))
            outcome.statistics.add(RUN_MOMENTS, {(series.column, position): moments})
    return outcome


def add_advantages(
    batch: pa.RecordBatch, settings: AdvantageSettings, run: RunMoments | None = None
) -> Outcome:
    estimator = ESTIMATORS[settings.estimator]
    limit = settings.clip or np.inf
    for series in _all_series(batch, estimator):
        summed = estimator.decoupled and series.column == columns.ADVANTAGE
        std = None
        if run is not None and (summed or settings.global_std):
            whole = (run.get((series.column, p), Moments()) for p in range(series.width))
            std = np.array([moments.std(estimator.ddof) for moments in whole])
        is_final = summed and not estimator.whitened
        values = series.values if is_final else estimate(series, estimator, std)
        written = np.clip(values, -limit, limit)
        if series.column == columns.ADVANTAGES:
            written = arrow_types.make_lists(
                pa.array(written), arrow_types.lengths_of(batch[columns.REWARD_VECTOR])
            )
        batch = columns.put(batch, series.column, written)
        if series.column == columns.ADVANTAGE and settings.clip:
            batch = columns.put(batch, columns.UNCLIPPED, values)
    return Outcome(batch)


def estimate(series: Series, estimator: Estimator, run_std: np.ndarray | None) -> np.ndarray:
    stats, cell = series.stats, series.cell
    distance = series.values - stats.mean[cell]
    if estimator.leave_one_out:
        return distance * (stats.size / np.maximum(stats.size - 1, 1))[cell]
    if estimator.epsilon is None:
        return distance
    std = stats.std(estimator.ddof)[cell] if run_std is None else run_std[cell % series.width]
    return distance / (std + estimator.epsilon)


def _all_series(batch: pa.RecordBatch, estimator: Estimator) -> Iterator[Series]:
    groups = Groups(batch)

    def series(column: str, values: np.ndarray) -> Series:
        return Series(column, values, groups.of_row, groups.stats(values))

    total = as_floats(
        fields.require(batch, columns.REWARD, "the advantages (ScoreRollouts adds it)")
    )
    if not np.isfinite(total).all():
        raise UserError("every reward must be a finite number; ScoreRollouts rejects the others")
    weights = columns.reward_weights(batch.schema)
    several = len(weights) > 1
    parts = {
        name: series(columns.advantage_column(name), as_floats(batch[columns.reward_column(name)]))
        for name in (weights if several or estimator.decoupled else ())
    }
    if estimator.decoupled:
        # Each part sums to 0 in every group, so the run's mean is the group's, and is 0.
        named = columns.reward_parts(batch.schema)  # which stand in for their reward
        shares = weights | {whole: 0.0 for whole, _ in named.values()}
        shares |= {name: weights[whole] * share for name, (whole, share) in named.items()}
        weighted = [(shares[name], part) for name, part in parts.items()]
        weighted = weighted or [(1.0, series(columns.ADVANTAGE, total))]
        total = np.sum([w * np.nan_to_num(estimate(p, estimator, None)) for w, p in weighted], 0)
    yield series(columns.ADVANTAGE, total)
    if several:
        yield from parts.values()
    if columns.REWARD_VECTOR in batch.schema.names:
        if estimator.decoupled:
            raise UserError("this --estimator takes one score from each reward, not a vector:")
        vectors = batch[columns.REWARD_VECTOR]
        row, position = arrow_types.places_of(arrow_types.lengths_of(vectors))
        width = int(position.max(initial=0)) + 1
        values, cell = as_floats(vectors.flatten()), groups.of_row[row] * width + position
        stats = Stats(values, cell, len(groups) * width)
        yield Series(columns.ADVANTAGES, values, cell, stats, width)
