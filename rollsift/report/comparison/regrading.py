"""Follows each response from one reward to the other, and sums up what changed in its group."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rollsift.report.comparison.pairing import Pairing, signature
from rollsift.report.comparison.twins import IN_TURN

_FIGURES = ("judged", "passed", "m0")
OWN = [f"{figure}_{x}" for figure in _FIGURES for x in "ab"]  # a group's, as `paired` has them


def follow_rollouts(pairing: Pairing) -> None:
    """Makes the table `changes`, of the groups whose prompt was not graded alike on both sides."""
    graded = signature("rollout_id, response, m0, passed, outcome")
    a, b = (f"(SELECT prompt, {graded} AS {x} FROM rollouts_{x} GROUP BY prompt)" for x in "ab")
    pairing.rows(f"CREATE TABLE graded AS {a}")
    pairing.rows(
        f"CREATE TABLE regraded AS SELECT prompt FROM {b} JOIN graded USING (prompt) WHERE a <> b"
    )
    own = ", ".join(f"own_{name} {'DOUBLE' if 'm0' in name else 'INT'}" for name in OWN)
    pairing.rows(
        "CREATE TABLE changes (prompt UBIGINT, step BIGINT, gained INT, lost INT, reordered BOOL, "
        f"outcome_changed BOOL, {own})"
    )
    for sides in _in_whole_prompts(pairing):
        pairing.rows("INSERT INTO changes BY NAME FROM found", found=_by_group(*sides))


def _in_whole_prompts(pairing: Pairing) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yields the same rollouts of both sides. Sorting pairs them far faster than a join does."""
    sides = (
        pairing.a.tables.batches(
            "SELECT prompt, step, m0, passed::INT1 AS passed, hash(outcome) AS outcome "
            f"FROM rollouts_{x} SEMI JOIN regraded USING (prompt) "
            f"ORDER BY prompt, step, response, {IN_TURN}"
        )
        for x in "ab"
    )
    rest: tuple[list[pa.RecordBatch], ...] = ([], [])
    for batches in zip(*sides, strict=True):
        a, b = (pa.Table.from_batches([*old, new]) for old, new in zip(rest, batches, strict=True))
        prompts = a["prompt"].to_numpy()
        if last := prompts.searchsorted(prompts[-1]):
            yield a[:last], b[:last]
        rest = a[last:].to_batches(), b[last:].to_batches()
    if rest[0]:
        yield pa.Table.from_batches(rest[0]), pa.Table.from_batches(rest[1])


def _by_group(a: pa.Table, b: pa.Table) -> pa.Table:
    prompts, steps = a["prompt"].to_numpy(), a["step"].fill_null(np.iinfo(np.int64).min).to_numpy()
    begins = np.append(True, (prompts[1:] != prompts[:-1]) | (steps[1:] != steps[:-1]))
    group, firsts = begins.cumsum() - 1, np.flatnonzero(begins)

    def total(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.nan_to_num(values, nan=0).astype(float), firsts)

    found = {name: a[name].take(firsts) for name in ("prompt", "step")}
    rewards, passes = ([s[n].cast("double").to_numpy() for s in (a, b)] for n in ("m0", "passed"))
    has_failed = np.isnan(rewards[0] + rewards[1])  # on either side
    for x, *own in zip("ab", rewards, passes, strict=True):
        reward, passed = np.where(has_failed, np.nan, own)
        scored = total(~np.isnan(reward))
        found[f"own_m0_{x}"] = pa.array(total(reward) / np.maximum(scored, 1), mask=scored == 0)
        found[f"own_judged_{x}"], found[f"own_passed_{x}"] = total(~np.isnan(passed)), total(passed)
    found["gained"], found["lost"] = total(passes[1] > passes[0]), total(passes[1] < passes[0])
    found["outcome_changed"] = total(a["outcome"].to_numpy() != b["outcome"].to_numpy()) > 0
    # Sorted by A's reward, B's must be level where that is level, and rise where that rises.
    rows = np.flatnonzero(~has_failed)
    rows = rows[np.lexsort((rewards[0][rows], group[rows]))]
    ours, theirs = (np.sign(np.diff(each[rows])) for each in rewards)
    is_amiss = (ours != theirs) & (np.diff(group[rows]) == 0)
    found["reordered"] = np.isin(np.arange(len(firsts)), group[rows][1:][is_amiss])
    return pa.table(found)
