"""Tells that training went wrong, at which step, and in which groups to see it."""

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

import numpy as np

from rollsift.data import columns
from rollsift.groups.pass_scores import has_pass_rate
from rollsift.report import steps
from rollsift.report.changes import Series, Span, enough, falls, surge
from rollsift.report.finished_run import FinishedRun
from rollsift.report.lengths import UNITS
from rollsift.report.markup import name, share
from rollsift.report.near_copies import near_copies, shares_by_step
from rollsift.report.steps import BySteps, by_steps
from rollsift.report.tables import Tables, once

_GROWTH, _LEAST_FALL = 1.5, 0.05  # of the earlier level
_MATTERS = 0.25  # the least change of a reward that counts, in its std over the rollouts
_NEARLY_ALL, _FEWEST_CONFLICTS, _MEANT = 0.9, 30, 3  # the last is a ratio of weights
_MOST_WEIGHED, _EXAMPLES, _ID = 6, 3, 12


class Alarm(NamedTuple):
    """A warning, its first and last step if the run has steps, and the groups that show it best."""

    kind: str
    step: int | None
    last_step: int | None
    text: str
    groups: list[str]


class _Raised(NamedTuple):
    """An alarm, before its groups are looked up."""

    kind: str
    step: int | None
    last_step: int | None
    text: str
    showing: str  # SQL over a group's rollouts, which is highest where it shows the fault best


@once
def alarms(run: FinishedRun) -> list[Alarm]:
    tables, raised = run.tables, list[_Raised]()
    if not tables.histograms[columns.REWARD].total:
        return []
    with np.errstate(all="ignore"):
        copies = list(_near_copies(run))
        if (found := by_steps(tables)).firsts:
            raised += [
                *_collapse(tables, found),
                *_divergence(tables, found),
                *_growth(tables, found),
            ]
            copies = [*_repeats(found), *copies]
        # Exact copies are near-copies too.
        raised += [*sorted(copies, key=lambda each: each.step or 0)[:1], *_dominance(tables)]
    return [_with_examples(run, each) for each in raised]


def _with_examples(run: FinishedRun, raised: _Raised) -> Alarm:
    kind, step, last, text, showing = raised
    during = "true" if step is None else f"step BETWEEN {step} AND {last}"
    # Of the groups that show it well, those that the report can quote come first.
    found = run.tables.rows(
        f"""
        SELECT group_id FROM (
            SELECT group_id, round({showing}, 6) AS how FROM scored WHERE {during} GROUP BY group_id
            QUALIFY how >= quantile_disc(how, 0.9) OVER ()
                OR row_number() OVER (ORDER BY how DESC, hash(group_id)) <= {_EXAMPLES}
        ) ORDER BY group_id IN (SELECT group_id FROM {run.quotable}) DESC, how DESC, hash(group_id)
        LIMIT {_EXAMPLES}
        """
    )
    groups = [id for (id,) in found]
    return Alarm(
        kind, step, last, text + "".join(f" See group {id[:_ID]}." for id in groups[:1]), groups
    )


def _series(found: BySteps, of: str, reach: float, sign: float = 1) -> Series:
    means, squares = (found.means[of + part] for part in (steps.OF_GROUPS, steps.SQUARED))
    return Series(found.sizes[of + steps.OF_GROUPS], sign * means, squares, reach)


def _score(tables: Tables, found: BySteps, column: str, sign: float = 1) -> tuple[Series, float]:
    """Returns a score's series, and its std over the rollouts."""
    values = tables.histograms[column]
    levels = values.ends()[0]
    std = np.sqrt(
        np.average((levels - np.average(levels, weights=values.counts)) ** 2, weights=values.counts)
    )
    reach = values.quantile(0.995) - values.quantile(0.005) or values.max - values.min
    return _series(found, column, reach, sign), float(std)


def _rollout_mean(found: BySteps, of: str, span: Span) -> float:
    """Returns the mean over a span's rollouts, as the charts have it."""
    sizes, means = found.sizes[of][slice(*span)], found.means[of][slice(*span)]
    return float(np.nansum(sizes * means) / sizes.sum())


def _named(found: BySteps, span: Span) -> str:
    first, last = found.firsts[span[0]], found.lasts[span[1] - 1]
    return f"step {first}" if first == last else f"steps {first} to {last}"


def _collapse(tables: Tables, found: BySteps) -> Iterator[_Raised]:
    """Yields an alarm if the reward loses half its height above the lowest rewards."""
    reward, _ = _score(tables, found, columns.REWARD)
    floor = tables.histograms[columns.REWARD].quantile(0.02)
    for some in falls(reward):
        high, low = reward.mean(some.before), reward.mean(some.after)
        least = np.maximum(np.maximum((high - floor) / 2, _LEAST_FALL * abs(high)), 1e-9)
        for index in np.flatnonzero(high - low > least)[:1]:
            before, (_, end) = some.at(index)
            at = reward.onset((before[1], end), high[index] - least[index])
            was, now = (_rollout_mean(found, columns.REWARD, s) for s in (before, (at, end)))
            said = f"The reward collapses at step {found.firsts[at]}: its mean falls from "
            said += f"{was:.3g} to {now:.3g}."
            if end < reward.steps:
                last = found.means[columns.REWARD][-1]
                said += f" At the last step, {found.lasts[-1]}, it is {last:.3g}."
            yield _Raised("collapse", found.firsts[at], found.lasts[end - 1], said, "-avg(reward)")
            return


def _divergence(tables: Tables, found: BySteps) -> Iterator[_Raised]:
    """Yields an alarm if another score falls while the reward rises, or stays high."""
    reward, spread = _score(tables, found, columns.REWARD)
    told = set()
    for label, column in tables.measures.items():
        if column not in found.sizes or column == columns.REWARD:
            continue
        sign = -1 if tables.weights.get(label, 0) < 0 else 1  # of a cost, less is better
        other, std = _score(tables, found, column, sign)
        best: tuple[float, Span, Span] | None = None
        for some in falls(other):
            before, after = some.before, some.after
            start = 0 * before[0], before[1] - before[0]
            fits = other.mean(before) - other.mean(after) >= _MATTERS * std
            fits &= reward.mean(after) >= reward.mean(before) - 2 * reward.noise(before, after)
            fits &= np.logical_or(*(_rises(reward, spread, s, after) for s in (start, before)))
            surely = other.mean(before) - other.mean(after) - 4 * other.noise(before, after)
            index = int(np.where(fits, surely, -np.inf).argmax())
            if fits[index] and (not best or surely[index] > best[0]):
                best = surely[index], *some.at(index)
        # A reward and its `acc` may be one series.
        if not best or (key := found.means[column].tobytes()) in told:
            continue
        told.add(key)
        _, before, after = best
        at = other.onset(
            (before[0] + 1, after[1]), (3 * other.mean(before) + other.mean(after)) / 4
        )
        if not _rises(reward, spread, before, after):
            rose = f"The reward is then {_rollout_mean(found, columns.REWARD, after):.3g}, up from "
            rose += (
                f"{_rollout_mean(found, columns.REWARD, (0, before[1] - before[0])):.3g} at first."
            )
        else:
            ends = (_rollout_mean(found, columns.REWARD, span) for span in (before, after))
            rose = "The reward goes from {:.3g} to {:.3g}.".format(*ends)
        was, now = (_rollout_mean(found, column, span) for span in (before, after))
        said = (
            f"From step {found.firsts[at]} on, the reward rises while {name(label)} "
            f"{'falls' if sign > 0 else 'grows'}: from {was:.3g} at {_named(found, before)} to "
            f"{now:.3g} at {_named(found, after)}. {rose} It may be hacked."
        )
        showing = f"avg(reward) / {spread!r} - {sign} * avg({tables.column(column)}) / {std!r}"
        yield _Raised("divergence", found.firsts[at], found.lasts[after[1] - 1], said, showing)


def _rises(reward: Series, std: float, before: Span, after: Span) -> np.ndarray:
    gain = reward.mean(after) - reward.mean(before)
    return gain > np.maximum(0.4 * _MATTERS * std, 3 * reward.noise(before, after))


def _growth(tables: Tables, found: BySteps) -> Iterator[_Raised]:
    """Yields an alarm if the responses grow by half, and the reward surely has not gained."""
    if not (units := [unit for unit in UNITS if unit in found.sizes]):
        return
    unit = max(units, key=lambda each: found.sizes[each].sum())
    length = _series(found, unit, float(np.nanmax(found.means[unit])))
    (reward, std), count = _score(tables, found, columns.REWARD), length.steps
    for width in sorted({max(1, count // 4), max(1, min(3, count // 4))}, reverse=True):
        starts, end = np.arange(count - 2 * width + 1), (count - width, count)
        levels = length.mean(spans := (starts, starts + width))
        grew = length.mean(end) > _GROWTH * levels
        if not (grew := grew & (length.evidence(spans, end) >= enough(count / width))).any():
            continue
        # From where the growth began, or else over its last part, where the reward must be flat.
        began = starts[grew & (levels <= 1.1 * levels[grew].min())][-1]
        for start, errors, most in (
            (began, 1, 1.2 * _MATTERS),
            (starts[grew][-1], 2, 0.4 * _MATTERS),
        ):
            before = (start, start + width)
            at = (
                1
                + np.flatnonzero(
                    length.mean((np.arange(count - 1), np.arange(1, count))) <= 1.2 * levels[start]
                )[-1]
            )
            # The reward is judged on more steps than the length, since it is noisier.
            wide = max(width, (count - before[1]) // 2)
            early, late = (max(0, before[1] - wide), before[1]), (count - wide, count)
            gain, noise = reward.mean(late) - reward.mean(early), reward.noise(early, late)
            if gain > 2 * noise or (std and gain + errors * noise > most * std):
                continue
            after = (max(at, end[0]), count)  # the figures are of that step on
            a, b, c, d = (
                _rollout_mean(found, of, s)
                for of in (unit, columns.REWARD)
                for s in (before, after)
            )
            said = (
                f"From step {found.firsts[at]} on, responses grow and the reward does not: their "
                f"mean goes from {a:,.0f} to {b:,.0f} {unit}, "
                f"and the reward's from {c:.3g} to {d:.3g}."
            )
            yield _Raised("growth", found.firsts[at], found.lasts[-1], said, f"avg({unit})")
            return


def _repeats(found: BySteps) -> Iterator[_Raised]:
    """Yields an alarm if half of the responses are exact copies, which few were before."""
    if steps.NEEDLESS not in found.means:
        return
    groups = found.sizes[columns.REWARD + steps.OF_GROUPS] * (found.sizes[steps.NEEDLESS] > 0)
    high = surge(groups, groups * np.nan_to_num(found.means[steps.NEEDLESS]), 0.5)
    if high and high.before is not None and high.before <= high.share / 2:
        spans = (high.first, high.last + 1), (0, high.first)
        now, was = (share(_rollout_mean(found, steps.REPEATED, span)) for span in spans)
        step, last = found.firsts[high.first], found.lasts[high.last]
        said = f"The responses collapse at step {step}: {now} are the same as another of their "
        said += f"group, against {was} before."
        yield _Raised("copies", step, last, said, "1 - count(DISTINCT response_digest) / count(*)")


def _near_copies(run: FinishedRun) -> Iterator[_Raised]:
    """Yields an alarm if most groups become near-copies.

    Texts that were so from the start may follow a form.
    """
    (at, compared, alike), found = shares_by_step(run), near_copies(run)
    if not (high := surge(compared, alike, 0.5)):
        return
    if not found.are_media and (high.before is None or high.before > high.share / 2):
        return
    part, step = slice(high.first, high.last + 1), at[high.first]
    said = f"The {found.noun} of a group are near-copies of each other"
    said += "" if step is None else f" from step {step} on"
    said += (
        f": in {alike[part].sum():,.0f} of {compared[part].sum():,.0f} groups that were compared"
    )
    said += "." if high.before is None else f", against {share(high.before)} before."
    showing = f"(group_id IN (SELECT group_id FROM {found.table} WHERE alike))::INT"
    yield _Raised("copies", step, at[high.last], said, showing)


def _dominance(tables: Tables) -> Iterator[_Raised]:
    """Yields an alarm if one reward nearly always wins a disagreement, and not by its weight."""
    weights = dict([(n, w) for n, w in tables.weights.items() if w][:_MOST_WEIGHED])

    def pull(reward: str) -> str:
        own = tables.column(columns.advantage_column(reward))
        return f"(round({own}, 9) * {int(np.sign(weights[reward]))})"

    def is_meant(reward: str) -> bool:
        """Returns whether a reward is meant to win: it is heavy, or grades right and wrong."""
        values = tables.histograms[tables.rewards[reward]]
        is_heavy = all(
            abs(weights[reward]) >= _MEANT * abs(w) for n, w in weights.items() if n != reward
        )
        return is_heavy or has_pass_rate(values)

    suspects = [reward for reward in weights if not is_meant(reward)]
    if not (pairs := [pair for pair in permutations(weights, 2) if pair[0] in suspects]):
        return
    conflicts = [f"{pull(a)} * {pull(b)} < 0" for a, b in pairs]
    each = "".join(
        f", count(CASE WHEN {test} THEN 1 END), "
        f"count(CASE WHEN {test} AND {pull(a)} * advantage > 0 THEN 1 END)"
        for (a, _), test in zip(pairs, conflicts, strict=True)
    )
    rows = tables.rows(f"SELECT step{each} FROM scored GROUP BY step ORDER BY step NULLS FIRST")
    counts = np.array([row[1:] for row in rows], float).T.reshape(len(pairs), 2, -1)
    for reward in suspects:
        own = [n for n, pair in enumerate(pairs) if pair[0] == reward and counts[n, 0].any()]
        # The steps from which it holds until the end, against each of the others.
        met, won = counts[own][..., ::-1].cumsum(axis=2)[..., ::-1].transpose(1, 0, 2)
        at = int((won - _NEARLY_ALL * met).sum(axis=0).argmax())
        if own and (won[:, 0] >= _NEARLY_ALL * met[:, 0]).all() and at < len(rows) // 4:
            at = 0
        total, wins = met[:, at].sum(), won[:, at].sum()
        # Chosen among many steps, a short stretch must be longer to count.
        if total < _FEWEST_CONFLICTS * (1 + 3 * (at > 0)) or (won < _NEARLY_ALL * met)[:, at].any():
            continue
        step, others = rows[at][0], " or ".join(name(pairs[n][1]) for n in own)
        said = f"The spread of {name(reward)} decides nearly every choice"
        said += "" if step is None else f" from step {step} on"
        said += (
            f": in {share(wins, total)} of {total:,.0f} disagreements with {others}, the advantage "
            "follows it. --estimator gdpo gives each reward the same spread."
        )
        showing = f"avg(({' OR '.join(conflicts[n] for n in own)})::INT)"
        yield _Raised("dominance", step, rows[-1][0], said, showing)
