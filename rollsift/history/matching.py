"""Matches visits to prompts, and gives each prompt the figures of its latest one."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import verdicts
from rollsift.curation.bounds import Bound
from rollsift.curation.verdicts import UNIT
from rollsift.data import columns, keys
from rollsift.data.accounts import Accounts
from rollsift.data.group_facts import STEP
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind, Reason
from rollsift.data.segments import Groups
from rollsift.data.statistics import Statistic, Statistics
from rollsift.errors import UserError
from rollsift.groups import joining, passing
from rollsift.history import figures, keying
from rollsift.history.keying import AS_ASKED, BY_ID, GOLD, ID, NAME, TASK, WAY, WORDS
from rollsift.history.reading import ANSWERED, COUNTS, SCORE_IT, SOURCE, example_of
from rollsift.settings.flags import check
from rollsift.settings.prompts import PromptSettings

FIELDS = (columns.PAST_PASS_RATE, columns.PAST_ROLLOUTS, columns.PAST_STEP)
OFFERS = pa.schema([*keying.KEYED, (UNIT, pa.uint64()), (columns.ITEM, pa.int32())])
_HAVE_IDS, _TASK_CODE = "both have ids", "task code"
_AMBIGUOUS = -1  # in place of a way
_FOUND = pa.schema(
    {UNIT: pa.uint64(), columns.ITEM: pa.int32(), WAY: pa.int8(), _HAVE_IDS: pa.bool_()}
    | {SOURCE: pa.int32(), AS_ASKED: pa.bool_()}
    | dict.fromkeys((STEP, *COUNTS), pa.float64())
)
_MET = Statistic[set[tuple[int, int, bool]]]("sources, ways and ids by which a visit matched", set)
_RATED = Statistic[set[int]]("sources of history with a pass rate", set)


class HistoryMatcher:
    """The `Matcher` whose verdicts on a prompt are its latest visit by each source and way."""

    def __init__(self, policy: PromptSettings | None) -> None:
        self._policy = policy

    def describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        units = verdicts.firsts(batch)[0]
        if not units.num_rows or columns.PROMPT not in units.schema.names:
            return columns.empty_batch(OFFERS)
        own = pa.array(verdicts.unit_keys(units)), units[columns.ITEM]
        offers = [
            pa.record_batch([*keyed.columns, *(each.take(rows) for each in own)], schema=OFFERS)
            for keyed, rows in keying.key_prompts(units, self._policy)
        ]
        return columns.one_batch(pa.Table.from_batches(offers, OFFERS))

    def match(self, offers: pa.RecordBatch, visits: pa.RecordBatch) -> Iterator[Outcome]:
        rated = set(visits[SOURCE].filter(pc.greater(visits[ANSWERED], 0)).unique().to_pylist())
        yield Outcome(columns.empty_batch(_FOUND), statistics=Statistics().add(_RATED, rated))
        for way in offers[WAY].unique().to_pylist():
            own = visits.filter(pc.is_in(visits[NAME], offers[NAME]))
            if own := own.filter(pc.equal(own[WAY], way)):
                yield from _match(offers.filter(pc.equal(offers[WAY], way)), own, way)

    def apply(
        self,
        batch: pa.RecordBatch,
        found: pa.RecordBatch,
        kind: Kind,
        _: Accounts,
        statistics: Statistics,
    ) -> Outcome:
        units, unit_of = verdicts.firsts(batch)
        if batch.num_rows:
            _check_history(statistics, units)
        found = found if WAY in found.schema.names else columns.empty_batch(_FOUND)
        way, source, have_ids = (columns.to_numpy(found[n]) for n in (WAY, SOURCE, _HAVE_IDS))
        unit = _codes(found[UNIT], found[columns.ITEM])
        own = np.append(unit, len(unit))[verdicts.verdicts_on(units, found)]
        rows = np.flatnonzero(_counts(statistics, source, way, have_ids))
        sources = np.unique(np.array([unit[rows], source[rows]]), axis=1)
        step = _steps(found)
        order = step, source, way, columns.to_mask(found[AS_ASKED])
        rows = rows[_are_last(unit[rows], *(each[rows] for each in order))]
        scored, passed, answered = (
            np.bincount(unit[rows], as_floats(found[n])[rows], len(unit) + 1)[own] for n in COUNTS
        )
        latest = np.full(len(unit) + 1, -np.inf)
        latest[unit[rows]] = step[rows]
        has_step = np.isfinite(latest := latest[own])
        made = (
            pa.array(passed / np.maximum(scored, 1), pa.float64(), mask=answered == 0),
            pa.array(scored.astype(np.int64), mask=scored == 0),
            pa.array(np.where(has_step, latest, 0).astype(np.int64), mask=~has_step),
        )
        for name, values in zip(FIELDS, made, strict=True):  # in place of an earlier stage's
            batch = columns.without(batch, name, *(mask + name for mask in columns.MASKS))
            batch = columns.put(batch, name, values.take(unit_of))
        is_ambiguous = np.isin(own, unit[way == _AMBIGUOUS]) & (scored == 0)
        totals = {"seen": len(own), "matched": (scored > 0).sum(), "ambiguous": is_ambiguous.sum()}
        noun = "group" if columns.is_grouped(batch.schema) else kind.value
        counted = Statistics().add(figures.MATCHED, Counter(sources[1].tolist()))
        counted.add(figures.TOTALS, +Counter({(noun, n): int(v) for n, v in totals.items()}))
        return Outcome(batch, statistics=counted)


def _match(offers: pa.RecordBatch, visits: pa.RecordBatch, way: int) -> Iterator[Outcome]:
    """Keeps a source's latest visit for each prompt. Copies of a prompt all get it."""
    offered, wanted = (keys.key_of(side[NAME]) for side in (offers, visits))
    names = [
        name
        for name in (*[WORDS] * (way == BY_ID), *keying.HINTS, *keying.PARTS)
        if all(side[name].null_count < len(side) for side in (offers, visits))
    ]
    theirs, ours = ({name: side[name] for name in names} for side in (offers, visits))
    task = _codes(offers[NAME], offers[TASK])
    match = joining.match(wanted, ours, offered, theirs, task, way == BY_ID, keying.HINTS)

    unclear = offers.filter(pc.is_in(offered, wanted.filter(match == joining.AMBIGUOUS)))
    marks = {WAY: np.full(len(unclear), _AMBIGUOUS, np.int8), UNIT: unclear[UNIT]}
    marks[columns.ITEM] = unclear[columns.ITEM]
    blanks = (pa.repeat(pa.scalar(0).cast(field.type), len(unclear)) for field in _FOUND)
    arrays = [marks.get(name, blank) for name, blank in zip(_FOUND.names, blanks, strict=True)]
    yield Outcome(pa.record_batch(arrays, schema=_FOUND))

    visits, match = visits.filter(match >= 0), match[match >= 0]
    if way == BY_ID:
        words, golds = (pc.equal(visits[n], offers[n].take(match)) for n in (WORDS, GOLD))
        agrees = columns.to_mask(pc.or_kleene(words, golds))
        is_another = columns.to_mask(pc.invert(golds)) & ~agrees
        votes = agrees.astype(int) - is_another + _votes_of_steps(visits)
    else:
        pairs = [
            keys.composite(len(codes), [(TASK, pa.array(codes)), (ID, side[ID])])
            for side, codes in ((visits, task[match]), (offers, task))
        ]
        have_ids = columns.to_mask(
            pc.and_(visits[ID].is_valid(), offers[ID].take(match).is_valid())
        )
        votes = have_ids * np.where(columns.to_mask(pc.is_in(*pairs)), 1, -1)
        is_another = np.zeros(len(visits), bool)
    by_source = np.bincount(visits[SOURCE].to_numpy(), votes).astype(int).tolist()
    statistics = Statistics().add(figures.ID_VOTES, Counter(dict(enumerate(by_source))))

    visits, code = visits.filter(~is_another), task[match[~is_another]]
    has_id, as_asked = visits[ID].is_valid(), visits[AS_ASKED].is_valid()
    cell = _codes(pa.array(code), visits[SOURCE], has_id, as_asked)
    is_latest = _are_last(cell, _steps(visits))
    firsts = np.flatnonzero(is_latest)[np.unique(cell[is_latest], return_index=True)[1]]
    latest = {_TASK_CODE: code[firsts], "has id": has_id.take(firsts)}
    latest[AS_ASKED] = as_asked.take(firsts)
    latest |= {name: visits[name].take(firsts) for name in (SOURCE, STEP)}
    latest |= {n: np.bincount(cell, visits[n].to_numpy() * is_latest).astype(float) for n in COUNTS}
    units = pa.table(offers.select([UNIT, columns.ITEM, ID])).append_column(_TASK_CODE, [task])
    units = units.group_by(units.schema.names, use_threads=False).aggregate([])
    found = units.join(pa.table(latest), _TASK_CODE, join_type="inner", use_threads=False)
    found = found.append_column(_HAVE_IDS, pc.and_(found[ID].is_valid(), found["has id"]))
    found = found.append_column(WAY, [np.full(len(found), way, np.int8)])
    met = found.group_by([SOURCE, WAY, _HAVE_IDS], use_threads=False).aggregate([]).to_pylist()
    statistics.add(_MET, {(each[SOURCE], way, each[_HAVE_IDS]) for each in met})
    yield Outcome(columns.one_batch(found.select(_FOUND.names)), statistics=statistics)


def _votes_of_steps(visits: pa.RecordBatch) -> np.ndarray:
    """Votes against each visit of an id that has several steps, and no question at two of them."""
    cell, step = _codes(visits[NAME], visits[SOURCE]), pa.array(_steps(visits))

    def distinct(*values: pa.Array) -> np.ndarray:
        firsts = np.unique(_codes(pa.array(cell), *values), return_index=True)[1]
        return np.bincount(cell[firsts])[cell]

    is_place = (distinct(step) > 1) & (distinct(visits[TASK]) == distinct(step, visits[TASK]))
    return -is_place.astype(int)


def _counts(
    statistics: Statistics, source: np.ndarray, way: np.ndarray, have_ids: np.ndarray
) -> np.ndarray:
    """Marks the matches that count. Where both sides have ids, those decide, if they are true."""
    is_true = np.isin(
        source, [n for n in statistics[figures.READ] if figures.has_true_ids(statistics, n)]
    )
    return np.where(way == BY_ID, is_true, ~(is_true & have_ids)) & (way != _AMBIGUOUS)


def _check_history(statistics: Statistics, prompts: pa.RecordBatch) -> None:
    """Raises for a source without pass rates, and if no visit matched any prompt."""
    sources = sorted(statistics[figures.READ].items())
    for number, read in sources:
        why = passing.why_no_pass_rate(read.passes)
        if why or number not in statistics[_RATED]:
            why = why or f"none of its {read.rows:,} rows says whether a rollout passed"
            raise UserError(f"--history {read.name}: {why}. {SCORE_IT}")
    met = np.array([*statistics[_MET]], int).reshape(-1, 3).T
    check(
        _counts(statistics, met[0], met[1], met[2] > 0).any(),
        f"no prompt matched --history. {sources[0][1].name} has "
        f"{sources[0][1].example.items[0][1]}, and the prompts have {example_of(prompts)}. "
        "If the trainer's text is in a chat template, give the policy's --tokenizer. If it has "
        "added instructions, give them as --prompt_template. --prompt_id_field names an id that "
        "both have",
    )


def _steps(visits: pa.RecordBatch) -> np.ndarray:
    """Returns each visit's step. One without a step comes before all that have one."""
    return np.nan_to_num(as_floats(visits[STEP]), nan=-np.inf, neginf=-np.inf)


def _codes(*values: pa.Array) -> np.ndarray:
    """Numbers the distinct rows of some columns."""
    codes = np.zeros(len(values[0]), np.int64)
    for each in values:
        encoded = pc.dictionary_encode(each, null_encoding="encode")
        both = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        codes = pc.dictionary_encode(both).indices.to_numpy().astype(np.int64)
    return codes


def _are_last(cell: np.ndarray, *order: np.ndarray) -> np.ndarray:
    """Marks the rows that tie for the last place in their cell, by the first of `order` first."""
    is_last = np.ones(len(cell), bool)
    for values in order:
        most = np.full(cell.max(initial=0) + 1, -np.inf)
        np.maximum.at(most, cell[is_last], values[is_last])
        is_last &= values == most[cell]
    return is_last


def apply_bounds(batch: pa.RecordBatch, bounds: Sequence[Bound], kind: Kind) -> Outcome:
    """Rejects the prompts whose history is out of bounds.

    A prompt without a pass rate is within its bounds. It is below any least step or count.
    """
    sieve = Sieve(batch, kind)
    for bound in bounds:
        values = as_floats(batch[name := bound.path[0]])
        if name != columns.PAST_PASS_RATE:
            values = np.where(np.isnan(values), -np.inf, values)
        detail = f"{name} is {'below' if bound.is_least else 'above'} {bound.limit}"
        sieve.reject(bound.excludes(values), Reason.SCORE_OUT_OF_RANGE, detail)
    return sieve.outcome(Groups(batch) if columns.is_grouped(batch.schema) else None)
