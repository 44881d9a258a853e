"""--mix: the largest set of prompts or groups in which a field's values have given shares."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.curation import measures, sampling, splits, trial, verdicts
from rollsift.curation.units import as_table, in_order, in_tables, units_of
from rollsift.data import arrow_types, columns, fields, identity, keys, sizes, texts
from rollsift.data.accounts import Accounts
from rollsift.data.conversion import as_text
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind, Reason
from rollsift.data.statistics import Statistic, Statistics
from rollsift.errors import RunError, UserError
from rollsift.groups.grouping import group_hashes
from rollsift.settings.curation import MixSettings
from rollsift.settings.flags import check, number
from rollsift.settings.shares import parse_mix, spelled
from rollsift.storage.key_ranges import KeyRange

K = TypeVar("K")
Value = str | None
Cell = tuple[bool, Value]  # whether it is in the test set, and a value
OFFERED = Statistic[Counter[Value]]("prompts or groups that reached the mix, by value", Counter)
TAKEN = Statistic[Counter[Value]]("those of them that it kept", Counter)
WARNINGS = Statistic[set[str]]("where the mix falls short", set)
_SHOWN = 200  # characters of a value
_IN_TURN = ("cell", verdicts.RANK, "draw", *verdicts.PLACE)


class Mixer:
    """The `Sorter` that keeps the first of each value, in the order of a draw."""

    reason = Reason.OVER_QUOTA

    def __init__(self, settings: MixSettings, is_trial: bool = False) -> None:
        """Reads the shares.

        A trial has only a sample of the rows, so it may fall short and may lack a value.
        """
        self.settings, self._is_trial = settings, is_trial
        self.field, self.weights = parse_mix(str(settings.mix))
        self.names = [self.field, *filter(None, [settings.best_by])]

    def describe(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        units = units_of(batch, self.names, "--mix")
        values, codes = self._values_of(units)
        added = {
            "value": pa.array(values, pa.string()).take(codes),
            "listed": self._have_shares(values)[codes],
            "is_test": splits.is_held_out(units),
        }
        described = verdicts.described(units, self.settings.best_by)
        for name, array in (added | {"draw": _draws(units, self.settings.seed)}).items():
            described = described.append_column(name, pa.array(array))
        return described

    def decide_all(self, described: KeyRange) -> Iterator[Outcome]:
        counts = self._counts(described)
        quotas = self.quotas(counts)
        yield Outcome(statistics=self.figures(counts, quotas))
        # Only the cells that lose rows are sorted, and by their numbers, which is much the quicker.
        over = [cell for cell in counts if quotas[cell] < counts[cell]]
        ends = np.cumsum([counts[cell] for cell in over], dtype=np.int64)
        cuts, done = ends - [counts[cell] - quotas[cell] for cell in over], 0
        for some in in_order(described, partial(_in_cells, cells=over), _IN_TURN):
            places = np.arange(done, done := done + len(some))
            goes = places >= cuts[ends.searchsorted(places, "right")]
            yield Outcome(some.select(verdicts.NONE.names).filter(goes))

    def apply(
        self, batch: pa.RecordBatch, found: pa.RecordBatch, kind: Kind, _: Accounts, __: Statistics
    ) -> Outcome:
        def details(firsts: pa.RecordBatch) -> pa.Array:
            values, codes = self._values_of(units_of(batch, [self.field], "--mix"))
            goes = ~self._have_shares(values)[codes] | (verdicts.verdicts_on(firsts, found) >= 0)
            going, which = np.unique(codes[goes], return_inverse=True)
            said = pa.array([self._why(values[code]) for code in going.tolist()], pa.string())
            return said.take(which).take(pa.array(goes.cumsum() - 1, mask=~goes))

        return verdicts.rejecting(batch, kind, self.reason, details)

    def has_share(self, value: Value) -> bool:
        return value in self.weights if self.weights else value is not None

    def _have_shares(self, values: Sequence[Value]) -> np.ndarray:
        return np.array(list(map(self.has_share, values)), bool)

    def _why(self, value: Value) -> str:
        why = "beyond its share of" if self.has_share(value) else "which has no share of"
        return f"{self.field} is {value[:_SHOWN] if value else spelled(None)}, {why} --mix"

    def _values_of(self, units: pa.RecordBatch) -> tuple[list[Value], np.ndarray]:
        """Returns the values, spelled as --mix lists them, and which of them each unit has."""
        values = measures.require(units, self.field, "--mix")
        check(
            not pa.types.is_nested(values.type),
            f"--mix needs one value in each row, and {self.field!r} holds "
            f"{arrow_types.describe(values.type)}",
        )
        path = fields.find(units.schema, self.field)
        is_typed = not arrow_types.is_text(values.type) or bool(
            path and columns.marked(units.schema.field(path[0]), columns.SEEMS)
        )
        is_short = values.type == pa.float32()  # whose digits say 0.1, and not 0.10000000149
        spelt = (values if is_short else as_text(values)).cast(pa.string()).fill_null("")
        encoded = pc.dictionary_encode(spelt)
        seen: list[Value] = [text or None for text in encoded.dictionary.to_pylist()]
        if not self.weights:
            self._check_count(len(seen))
        elif is_typed:
            alike = {_meaning(value): value for value in self.weights}
            seen = [v if v in self.weights else alike.get(_meaning(v), v) for v in seen]
        return seen, encoded.indices.to_numpy()

    def quotas(self, counts: Mapping[Cell, int]) -> dict[Cell, int]:
        """Returns how many to keep of each value, on each side of a split."""
        sides = self._sides(counts)
        most = {side: largest(*each) for side, each in sides.items()}
        wanted = self.settings.num_prompts or self.settings.target_groups or sum(most.values())
        if self._is_trial or not self.settings.num_prompts:
            wanted = min(wanted, sum(most.values()))
        quotas = {
            (side, value): quota
            for side, size in apportion(most, wanted).items()
            for value, quota in apportion(sides[side][0], size).items()
        }
        short = next((cell for cell in counts if quotas[cell] > counts[cell]), None)
        if short or sum(quotas.values()) < wanted:
            why = (
                f": {spelled(short[1])} has {counts[short]:,} of {quotas[short]:,}" if short else ""
            )
            raise RunError(
                f"--num_prompts is {wanted:,}, but the largest set with the shares of --mix has "
                f"{sum(most.values()):,}{why}. Lower --num_prompts, or leave it out"
            )
        return quotas

    def figures(self, counts: Mapping[Cell, int], quotas: Mapping[Cell, int]) -> Statistics:
        statistics = Statistics()
        for cell, count in counts.items():
            statistics.add(OFFERED, Counter({cell[1]: count}))
            statistics.add(TAKEN, Counter({cell[1]: quotas[cell]}))
        for value in self.weights.keys() - statistics[OFFERED].keys():
            lacks = f"--mix gives {spelled(value)} a share, but the sample has no such row left."
            statistics.add(WARNINGS, {lacks})
        kept, target = sum(quotas.values()), self.settings.target_groups or 0
        if kept < target and not self._is_trial:
            short = f"--target_groups is {target:,}, but the shares of --mix allow only {kept:,}."
            statistics.add(WARNINGS, {short})
        return statistics

    def _sides(
        self, counts: Mapping[Cell, int]
    ) -> dict[bool, tuple[dict[Value, Fraction], dict[Value, int]]]:
        """Returns the weights and the counts of the values that each side has."""
        sides: dict[bool, tuple[dict[Value, Fraction], dict[Value, int]]] = {}
        for (side, value), count in counts.items():
            weights, own = sides.setdefault(side, ({}, {}))
            weights[value], own[value] = self.weights.get(value, Fraction(1)), count
        return sides

    def _counts(self, described: KeyRange) -> dict[Cell, int]:
        """Returns the count of each cell, in the order of the sides and then of the values."""
        found = Counter[Cell]()
        for some in in_tables(described):
            for side in (False, True):
                values = some["value"].filter(
                    pc.and_(some["listed"], pc.equal(some["is_test"], side))
                )
                for value, count in map(dict.values, pc.value_counts(values).to_pylist()):
                    found[side, value] += count
            self._check_count(len({value for _, value in found}))
        order = sorted(found, key=lambda cell: (cell[0], cell[1] is None, cell[1]))
        counts = {cell: found[cell] for cell in order}
        if self._is_trial:
            return counts
        side = bool(counts) and all(is_test for is_test, _ in counts)
        for value in (value for value in self.weights if (side, value) not in counts):
            if (True, value) in counts:
                raise UserError(f"in --mix, {spelled(value)} has rows only in the test set")
            query = "SELECT value FROM units GROUP BY ALL ORDER BY count(*) DESC, value LIMIT 10"
            with as_table(described) as database:
                others = [spelled(other)[:_SHOWN] for (other,) in database.sql(query).fetchall()]
            raise UserError(
                f"--mix gives {spelled(value)} a share, but no row with that {self.field} is left "
                f"after the filters. The commonest values there: {', '.join(others) or 'none'}"
            )
        return counts

    def _check_count(self, values: int) -> None:
        check(
            values <= sizes.MOST_VALUES,
            f"--mix takes a field with up to {sizes.MOST_VALUES:,} values, and {self.field!r} has "
            "more. --max_per limits each value of any field",
        )


class MixSampler(Mixer):
    """Takes --sample from prompts that have been mixed, so that the trial has their shares."""

    reason = Reason.NOT_NEEDED

    def __init__(self, mixed: MixSettings, size: int, seed: int) -> None:
        super().__init__(MixSettings(mix=mixed.mix, seed=seed))
        self._size, self.weights = size, {}

    def has_share(self, value: Value) -> bool:
        return True

    def quotas(self, counts: Mapping[Cell, int]) -> dict[Cell, int]:
        return apportion(counts, min(self._size, sum(counts.values())))

    def figures(self, counts: Mapping[Cell, int], quotas: Mapping[Cell, int]) -> Statistics:
        sampled = {trial.OFFERED: sum(counts.values()), trial.CHOSEN: sum(quotas.values())}
        return Statistics().add(trial.SAMPLED, Counter(sampled))


def _in_cells(units: pa.Table, cells: Sequence[Cell]) -> pa.Table:
    """Keeps the units of these cells, each with its cell's number in place of its value."""
    values = list(dict.fromkeys(value for _, value in cells))
    numbers = {cell: number for number, cell in enumerate(cells)}
    places = pc.index_in(units["value"], pa.array(values, pa.string()))
    sides = ([numbers.get((side, value)) for value in values] for side in (True, False))
    cell = pc.if_else(units["is_test"], *(pa.array(own, pa.int16()).take(places) for own in sides))
    narrow = units.select([verdicts.UNIT, *_IN_TURN[1:]]).append_column("cell", cell)
    return narrow.filter(pc.and_(units["listed"], cell.is_valid()))


def largest(weights: Mapping[K, Fraction], counts: Mapping[K, int]) -> int:
    """Returns the size of the largest set with these weights that the counts allow."""
    total = sum(weights.values())
    return min((counts.get(k, 0) * total // weight for k, weight in weights.items()), default=0)


def apportion(weights: Mapping[K, Fraction | int], size: int) -> dict[K, int]:
    """Divides a whole number by largest remainder, so that no part is off by as much as 1."""
    total = sum(weights.values())
    exact = {key: Fraction(weight * size, total) for key, weight in weights.items()}
    parts = {key: math.floor(part) for key, part in exact.items()}
    for key in sorted(exact, key=lambda key: parts[key] - exact[key])[: size - sum(parts.values())]:
        parts[key] += 1
    return parts


def describe_mix(statistics: Statistics) -> list[dict[str, Any]] | None:
    """Returns the manifest's `mix`."""
    offered, taken = statistics[OFFERED], statistics[TAKEN]
    values = sorted(offered, key=lambda value: (-taken[value], value or ""))
    return [{"value": v, "available": offered[v], "kept": taken[v]} for v in values] or None


def _draws(units: pa.RecordBatch, seed: int) -> np.ndarray:
    """Draws by content, so that the files' order changes nothing, and not as --sample does."""
    if columns.is_grouped(units.schema):
        hashes = group_hashes(units)
    else:
        own = [(n, columns.optional(units, n)) for n in (columns.PROMPT_ID, columns.GROUND_TRUTH)]
        others = keys.composite(len(units), [*own, *identity.parts_of(units)])
        hashes = keys.mix(_text_hashes(units)) + keys.hashes_of(others)
    return keys.mix(hashes + ~keys.of_seed(seed))


def _text_hashes(prompts: pa.RecordBatch) -> np.ndarray:
    """Hashes a text as it is written, or only a few of its bytes if an id tells it from others.

    A prompt's identity would cost more than all the rest of the mix.
    """
    written = identity.untemplated(prompts)
    hashes = texts.fingerprints(identity.prompts_of(written))
    has_no_id = columns.to_mask(columns.optional(prompts, columns.PROMPT_ID).is_null())
    if has_no_id.any():
        hashes[has_no_id] = sampling.text_hashes(written.filter(has_no_id))
    return hashes


def _meaning(value: Value) -> object:
    """Returns what all spellings of one number, or of true or false, have in common."""
    if value is None or value.lower() in ("true", "false"):
        return value and value.lower()
    try:
        return int(value) if value.isdecimal() else number(value)
    except ValueError:
        return value
