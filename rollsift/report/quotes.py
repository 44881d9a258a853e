"""Chooses the few rollouts that the page quotes, and fetches their text in one go."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, positions, schemas, sizes
from rollsift.groups.score_rows import QUOTED
from rollsift.report.alarms import alarms
from rollsift.report.finished_run import FinishedRun
from rollsift.report.passes import passes_by_measure
from rollsift.report.tables import Tables, once, passes, texts

MOST_MIXED, MOST_UNIFORM, IN_A_ROW = 6, 2, 16  # groups, and the pictures or clips of each
_MOST_COMPARED, _DISAGREEMENTS = 4, 3
LEAST_FAILING, _MOST_FAILING = 3, 100_000  # rollouts in a group, and in all that are looked at


class Rollout(NamedTuple):
    """A rollout as scores/ has it."""

    id: str
    group_id: str
    source: str | None
    is_kept: bool
    reward: float
    advantage: float | None
    scores: tuple[tuple[str, float, float], ...]  # of several rewards: name, score and advantage


class SampleGroup(NamedTuple):
    """A group, and some of its rollouts, from the highest reward to the lowest."""

    is_mixed: bool
    size: int
    mean: float
    rollouts: list[Rollout]


class Disagreement(NamedTuple):
    """How two rewards compare on the rollouts that both scored."""

    rewards: tuple[str, str]
    by_verdicts: bool  # else by the signs of their advantages
    both: int
    alike: int  # on the same side of the group's mean
    opposed: int
    only_first: int  # pass by that reward alone
    only_second: int
    worst: list[Rollout]


@once
def _quotable(run: FinishedRun) -> str:
    """Returns the name of the rollouts whose text is at hand. NAME_groups sums up their groups."""
    run.tables.rows(
        f"""
        CREATE TABLE quotable_groups AS
        SELECT group_id, scored, reward_mean, reward_min < reward_max AS is_mixed, rollouts,
            low = reward_min AND high = reward_max AS has_ends, low < high AS differ,
            failing = scored AND ground_truth NOTNULL AS all_fail
        FROM groups JOIN (
            SELECT group_id, count(*) AS rollouts, min(reward) AS low, max(reward) AS high,
                count(CASE WHEN NOT passed THEN response_bytes END) AS failing
            FROM {run.quotable} GROUP BY group_id
        ) USING (group_id)
        """
    )
    return run.quotable


def _rollouts(tables: Tables, rest: str, **given: pa.Table) -> list[Rollout]:
    """Returns the rollouts of a query, which `rest` continues from its FROM."""
    each = "".join(
        f", {tables.column(column)}, {tables.column(columns.advantage_column(name))}"
        for name, column in tables.rewards.items()
    )
    found = []
    for id, group, source, is_kept, reward, advantage, *own in tables.rows(
        f"SELECT rollout_id, group_id, data_source, outcome = 'kept', reward, advantage{each} "
        f"FROM {rest}",
        **given,
    ):
        scores = zip(tables.rewards, own[::2], own[1::2], strict=True)
        known = tuple(score for score in scores if None not in score)
        found.append(Rollout(id, group, source, is_kept, reward, advantage, known))
    return found


@once
def sample_groups(run: FinishedRun) -> list[SampleGroup]:
    """Returns a few mixed groups and a few uniform ones, chosen by a hash of their ids."""
    tables, quotable = run.tables, _quotable(run)
    chosen = [
        row
        for which, most in (("differ", MOST_MIXED), ("NOT is_mixed AND NOT differ", MOST_UNIFORM))
        for row in tables.rows(
            f"SELECT group_id, differ, scored, reward_mean FROM {quotable}_groups WHERE {which} "
            f"ORDER BY has_ends DESC, hash(group_id) LIMIT {most}"
        )
    ]
    ranked = _ranked(run, [id for id, *_ in chosen])
    return [SampleGroup._make([*row[1:], own]) for row, own in zip(chosen, ranked, strict=True)]


@once
def alarm_groups(run: FinishedRun) -> list[list[Rollout]]:
    """Returns for each alarm the rollouts of its first group, as far as their text is at hand."""
    return _ranked(run, [next(iter(alarm.groups), "") for alarm in alarms(run)])


def _ranked(run: FinishedRun, ids: list[str]) -> list[list[Rollout]]:
    """Returns some rollouts of each of these groups, from the highest reward to the lowest."""
    if not ids:
        return []
    rollouts = _rollouts(
        run.tables,
        f"{run.quotable} WHERE group_id IN (FROM ids) "
        "ORDER BY reward DESC, string_split(rollout_id, '-')::BIGINT[]",
        ids=texts(ids),
    )
    groups = []
    for id in ids:
        own = [rollout for rollout in rollouts if rollout.group_id == id]
        ranks = np.linspace(0, len(own) - 1, IN_A_ROW * bool(own)).round().astype(int).tolist()
        groups.append([own[rank] for rank in dict.fromkeys(ranks)])
    return groups


@once
def disagreements(run: FinishedRun) -> list[Disagreement]:
    """Compares each pair of the first rewards."""
    tables, found = run.tables, []
    for pair in sorted(combinations(list(tables.rewards)[:_MOST_COMPARED], 2)):
        a, b = (tables.column(tables.rewards[name]) for name in pair)
        # The product of two advantages orders the rows the same whatever the rewards' scales.
        pull = " * ".join(tables.column(columns.advantage_column(name)) for name in pair)
        first, second = f"{passes(a)} > {passes(b)}", f"{passes(a)} < {passes(b)}"
        tests = (f"{a} + {b} NOTNULL", f"{pull} > 0", f"{pull} < 0", first, second)
        each = ", ".join(f"count(CASE WHEN {test} THEN 1 END)" for test in tests)
        for counts in tables.rows(f"SELECT {each} FROM scored"):
            by_verdicts = passes_by_measure(run).keys() >= set(pair)
            among, order = f"{pull} < 0", pull
            if by_verdicts and any(counts[-2:]):
                among, order = f"{first} OR {second}", f"-abs({a} - {b})"
            worst = _rollouts(
                tables,
                f"{_quotable(run)} WHERE {among} "
                f"ORDER BY {order}, hash(rollout_id) LIMIT {_DISAGREEMENTS}",
            )
            found.append(Disagreement._make([pair, by_verdicts, *counts, worst]))
    return [each for each in found if each.both]


def has_golds(run: FinishedRun) -> bool:
    return bool(run.tables.rows("SELECT 1 FROM groups WHERE ground_truth NOTNULL LIMIT 1"))


@once
def failing_groups(run: FinishedRun) -> list[tuple[str, list[str]]]:
    """Returns groups that have a gold and no pass, each with the ids of all its rollouts."""
    return run.tables.rows(
        f"""
        SELECT group_id, list(rollout_id ORDER BY string_split(rollout_id, '-')::BIGINT[])
        FROM {_quotable(run)} WHERE group_id IN (
            SELECT group_id FROM {_quotable(run)}_groups
            WHERE all_fail AND rollouts >= {LEAST_FAILING}
            QUALIFY sum(rollouts) OVER (ORDER BY hash(group_id)) <= {_MOST_FAILING}
        ) GROUP BY group_id ORDER BY group_id
        """
    )


@once
def _fetched(run: FinishedRun) -> pa.RecordBatch:
    """Returns every rollout that is quoted, and as many of the failing groups as fit in memory."""
    shown = [rollout for group in sample_groups(run) for rollout in group.rollouts]
    shown += [rollout for group in alarm_groups(run) for rollout in group]
    shown += [rollout for pair in disagreements(run) for rollout in pair.worst]
    group_of = {id: group for group, ids in failing_groups(run) for id in ids}
    group_of |= {rollout.id: rollout.group_id for rollout in shown}
    needed, batches, held = pa.array([rollout.id for rollout in shown], pa.string()), [], 0
    for batch in run.texts.rows(pa.array(group_of, pa.string())):
        batch = batch.select([name for name in QUOTED if name in batch.schema.names])
        if (held := held + batch.nbytes) > sizes.QUOTABLE // 2:
            batch = batch.filter(pc.is_in(positions.rollout_ids(batch), needed))
        batches.append(batch)
    schema = schemas.unify(batch.schema for batch in batches)
    batch = pa.concat_batches([schemas.conform(batch, schema) for batch in batches])
    batch = columns.put(batch, columns.ROLLOUT_ID, positions.rollout_ids(batch))
    # What came from --prompts is not in the rollouts' own files.
    for name, fact in ((columns.PROMPT, "prompt"), (columns.GROUND_TRUTH, "ground_truth")):
        if columns.optional(batch, name).null_count == len(batch):
            groups = [group_of[id] for id in batch[columns.ROLLOUT_ID].to_pylist()]
            sql = f"SELECT group_id, {fact} FROM groups WHERE group_id IN (FROM ids)"
            known = dict(run.tables.rows(sql, ids=texts(set(groups))))
            values = pa.array(map(known.get, groups), pa.large_string())
            batch = columns.put(columns.without(batch, name), name, values)
    return batch


def with_text(run: FinishedRun, ids: Sequence[str]) -> pa.RecordBatch:
    """Returns rollouts that were chosen here, in this order. One that did not fit is all null."""
    batch = _fetched(run)
    return batch.take(pc.index_in(pa.array(ids, pa.string()), batch[columns.ROLLOUT_ID]))
