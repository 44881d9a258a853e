"""The few rows that the page shows. Their places in the input choose them, and nothing else."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, ledger
from rollsift.data.numeric import as_floats
from rollsift.data.tally import Earliest, Tally
from rollsift.report.scored import Scored, lots, smallest
from rollsift.report.texts import excerpt

REJECTED, MIXED, UNIFORM, GOLDS, PROMPTS = "rejected", "mixed", "uniform", "golds", "prompts"
OPPOSED, SPLIT, AGREEMENT = "opposed", "split verdicts", "agreement"
_TEXTS = "texts that were fetched"
_LONG, _SHORT = 1400, 200  # characters
_MOST_COMPARED = 4


class Rejected(NamedTuple):
    position: int
    item: int  # -1 if the row was never split into rollouts
    detail: str
    reward: tuple[float, ...]  # and the advantage; as far as they were known


class Rollout(NamedTuple):
    position: int
    item: int
    response: str
    gold: str
    reward: float
    advantage: float
    scores: tuple[tuple[str, float, float], ...]  # of several rewards: name, score and advantage


class Sample(NamedTuple):
    """Rollouts of one group."""

    prompt: str
    source: str
    size: int
    mean: float
    rollouts: tuple[Rollout, ...]


def record_rejected(tally: Tally, batch: pa.RecordBatch) -> None:
    positions, items = batch[columns.POSITION].to_numpy(), batch[columns.ITEM]
    rows = smallest(positions, 3)
    places = items.take(rows).fill_null(-1).to_numpy()
    found = []
    for at in np.lexsort((places, positions[rows]))[:3].tolist():
        row = int(rows[at])
        known = (batch[name][row].as_py() for name in (columns.REWARD, columns.ADVANTAGE))
        detail = excerpt(batch[ledger.DETAIL], row, 2 * _SHORT)
        figures = tuple(figure for figure in known if figure is not None)
        found.append(Rejected(int(positions[row]), int(places[at]), detail, figures))
    kind, reason = (batch[name][0].as_py() for name in (ledger.KIND, ledger.REASON))
    tally.figures[REJECTED, kind, reason] = Earliest(3, list(found))


def record_prompts(tally: Tally, batch: pa.RecordBatch) -> None:
    positions = batch[columns.POSITION].to_numpy()
    rows = smallest(positions, 3)[:3]
    found = [(int(positions[r]), excerpt(batch[columns.PROMPT], r, _LONG // 2)) for r in rows]
    tally.figures[PROMPTS] = Earliest(3, sorted(found))


def record_groups(tally: Tally, scored: Scored) -> None:
    groups, (low, high) = scored.groups, scored.ends
    drawn = lots(*groups.firsts())
    for name, among, count in ((MIXED, low < high, 4), (UNIFORM, low == high, 2)):
        found = []
        for group in np.flatnonzero(among)[smallest(drawn[among], count)[:count]]:
            start = groups.starts[group]
            rewards = scored.reward[start : start + groups.sizes[group]]
            rows = dict.fromkeys([start + rewards.argmax(), start + rewards.argmin()])
            found.append((int(drawn[group]), _sample(scored, *rows)))
        tally.figures[name] = Earliest(count, sorted(found))


def record_golds(tally: Tally, scored: Scored) -> None:
    """Examples of groups with two golds. The grouping counts them, nested ones too."""
    golds = columns.optional(scored.batch, columns.GROUND_TRUTH)
    if golds.null_count == len(golds) or pa.types.is_nested(golds.type):
        return
    changes = np.append(False, columns.to_mask(pc.not_equal(golds[1:], golds[:-1])))
    changes[scored.groups.starts] = False
    rows = np.flatnonzero(changes)
    groups, first = np.unique(scored.groups.of_row[rows], return_index=True)
    drawn = lots(*(part[groups] for part in scored.groups.firsts()))
    chosen = smallest(drawn, 3)[:3]
    found = [
        (int(drawn[at]), _sample(scored, row - 1, row))
        for at, row in zip(chosen, rows[first[chosen]].tolist(), strict=True)
    ]
    tally.figures[GOLDS] = Earliest(3, sorted(found))


def record_disagreements(tally: Tally, scored: Scored) -> None:
    for pair in combinations(list(scored.rewards)[:_MOST_COMPARED], 2):
        a, b = (scored.rewards[name] for name in pair)
        both = ~np.isnan(a + b)
        # The product of two advantages orders the rows the same whatever the rewards' scales.
        pull = np.multiply(*(as_floats(scored.batch[columns.advantage_column(n)]) for n in pair))
        first, second = both & (a >= 1), both & (b >= 1)
        masks = (both, pull > 0, pull < 0, first & ~second, second & ~first)
        tally.figures[AGREEMENT, *pair] = np.array([np.count_nonzero(mask) for mask in masks])
        tally.figures[OPPOSED, *pair] = _lowest(scored, pull, pull < 0)
        tally.figures[SPLIT, *pair] = _lowest(scored, -np.abs(a - b), first != second)


def _lowest(scored: Scored, values: np.ndarray, among: np.ndarray) -> Earliest:
    rows = np.flatnonzero(among)
    rows = rows[smallest(values[rows], 3)]
    drawn = lots(*(scored.batch[n].to_numpy()[rows] for n in (columns.POSITION, columns.ITEM)))
    found = [
        (float(values[rows[at]]), int(drawn[at]), _sample(scored, rows[at]))
        for at in np.lexsort((drawn, values[rows]))[:3]
    ]
    return Earliest(3, list(found))


def _sample(scored: Scored, *rows: int) -> Sample:
    batch, groups = scored.batch, scored.groups
    names = batch.schema.names

    def text(name: str, row: int, most: int) -> str:
        return excerpt(batch[name], row, most) if name in names else ""

    def rollout(row: int) -> Rollout:
        scores = [
            (name, float(values[row]), batch[columns.advantage_column(name)][row].as_py())
            for name, values in scored.rewards.items()
            if columns.is_ours(batch.schema, columns.advantage_column(name))
            and not np.isnan(values[row])
        ]
        return Rollout(
            batch[columns.POSITION][row].as_py(),
            batch[columns.ITEM][row].as_py(),
            text(columns.RESPONSE, row, _LONG),
            text(columns.GROUND_TRUTH, row, _SHORT),
            float(scored.reward[row]),
            float(scored.advantage[row]),
            tuple(scores),
        )

    group = groups.of_row[rows[0]]
    start, size = groups.starts[group], int(groups.sizes[group])
    return Sample(
        text(columns.PROMPT, rows[0], _LONG),
        text(columns.DATA_SOURCE, rows[0], _SHORT),
        size,
        float(scored.reward[start : start + size].mean()),
        tuple(rollout(int(row)) for row in rows),
    )


def positions_shown(tally: Tally) -> np.ndarray:
    """Of the rollouts in the samples so far."""
    lists = (figure.items for figure in tally.figures.values() if isinstance(figure, Earliest))
    found = (item[-1] for items in lists for item in items if isinstance(item[-1], Sample))
    return np.array([each.position for sample in found for each in sample.rollouts], np.uint64)


def record_texts(batch: pa.RecordBatch, shown: np.ndarray) -> Tally:
    """For samples that were taken from rows without their text."""
    tally = Tally()
    for row in np.flatnonzero(np.isin(batch[columns.POSITION].to_numpy(), shown)).tolist():
        place = tuple(batch[name][row].as_py() for name in (columns.POSITION, columns.ITEM))
        texts = (excerpt(batch[name], row, _LONG) for name in (columns.PROMPT, columns.RESPONSE))
        tally.facts.add((_TEXTS, (place, tuple(texts))))
    return tally


def with_texts(sample: Sample, tally: Tally) -> Sample:
    if not (fetched := dict(tally.all_of(_TEXTS))):
        return sample
    texts = [fetched[each.position, each.item] for each in sample.rollouts]
    pairs = zip(sample.rollouts, texts, strict=True)
    rollouts = tuple(each._replace(response=response) for each, (_, response) in pairs)
    return sample._replace(prompt=texts[0][0], rollouts=rollouts)
