"""The prompts behind a difference: those that moved beyond chance, or that a new reward changed."""

from typing import Any, NamedTuple

import pyarrow as pa

from rollsift.report import chance
from rollsift.report.comparison.metrics import difference
from rollsift.report.comparison.pairing import Pairing
from rollsift.report.comparison.regrading import OWN, follow_rollouts
from rollsift.report.comparison.twins import SAME_ROLLOUT, numbered_copies

GAINED, LOST, REORDERED, OUTCOME_CHANGED = "gained", "lost", "reordered", "outcome_changed"
HIGHER, LOWER, EVERY = "higher", "lower", "all"
_LISTS = {
    GAINED: ("gained > 0", "change DESC"),
    LOST: ("lost > 0", "change"),
    REORDERED: ("reordered", "abs(change) DESC"),
    OUTCOME_CHANGED: ("outcome_changed", "abs(change) DESC"),
    HIGHER: ("change > 0", "change DESC"),
    LOWER: ("change < 0", "change"),
    EVERY: ("true", "abs(change) DESC"),
}
_CHANGE = "judged_a, passed_a, judged_b, passed_b"


class Listed(NamedTuple):
    """A prompt, or a prompt at one step, with what it has on each side."""

    key: int
    step: int | None  # only if the sides have several
    groups: tuple[list[dict[str, Any]], ...]  # its rows in each side's groups/
    means: tuple[float, float]  # of its pass rate, or without one of its reward
    judged: tuple[int, int]
    way: int  # 1 if only rollouts were gained, or it rose beyond chance; -1 for the opposite


class Changes:
    """What changed, by prompt, in the table `changes`.

    Attributes:
        counts: of what was `gained` and `lost`. For other responses, those are the prompts that
            moved beyond chance. For the same responses they are rollouts, and it also counts the
            groups that were `reordered`, and those with a rollout's `outcome_changed`.
        ways: how many prompts are `higher` and `lower` in B, by any amount.
        can_move: false if no prompt has enough rollouts to move beyond chance.
    """

    def __init__(self, pairing: Pairing) -> None:
        self.pairing, rows = pairing, pairing.rows
        self.can_move = True
        if pairing.same_responses:
            follow_rollouts(pairing)
        else:
            self._test_prompts()
        of_groups = [REORDERED, *[OUTCOME_CHANGED] * pairing.has_outcomes]
        kinds = [GAINED, LOST, *of_groups * pairing.same_responses]
        (sums,) = rows(f"SELECT {', '.join(f'sum({kind}::INT)' for kind in kinds)} FROM changes")
        self.counts = {kind: total or 0 for kind, total in zip(kinds, sums, strict=True)}
        # A group of one step has figures of its own, and any other has those of its prompt.
        each = ", ".join(f"coalesce(own_{c}, {c}) AS {c}" for c in OWN) * pairing.same_responses
        mean = ("passed_{0} / nullif(judged_{0}, 0)" if pairing.has_passes else "m0_{0}").format
        rows(
            f"CREATE VIEW listed AS SELECT *, {mean('a')} AS a, {mean('b')} AS b, "
            f"{difference('a', 'b')} AS change FROM (SELECT * {f'REPLACE ({each})' * bool(each)} "
            "FROM paired LEFT JOIN changes USING (prompt))"
        )
        ways = "count(*) FILTER (change > 0), count(*) FILTER (change < 0)"
        self.ways = dict(zip((HIGHER, LOWER), rows(f"SELECT {ways} FROM listed")[0], strict=True))

    def _test_prompts(self) -> None:
        rows, counted = self.pairing.rows, "paired"
        if not self.pairing.has_passes:
            # Here a rollout "passes" above its prompt's mean on both sides, as in the median test.
            middle = "(m0_a * size_a + m0_b * size_b) / (size_a + size_b)"
            rows(f"CREATE TABLE middles AS SELECT prompt, {middle} AS middle FROM paired")
            for x in "ab":
                rows(
                    f"CREATE TABLE above_{x} AS SELECT prompt, count(m0)::INT AS judged_{x}, "
                    f"count(nullif({difference('middle', 'm0')} > 0, false))::INT AS passed_{x} "
                    f"FROM rollouts_{x} JOIN middles USING (prompt) GROUP BY prompt"
                )
            counted = "above_a JOIN above_b USING (prompt)"
        seen = rows(f"SELECT {_CHANGE}, count(*) FROM {counted} GROUP BY ALL")
        self.can_move = any(chance.can_move(change[0], change[2]) for change in seen)
        moved = chance.moved({(a, b, c, d): prompts for a, b, c, d, prompts in seen})
        names = [*_CHANGE.split(", "), "way"]
        found = [dict(zip(names, (*change, way), strict=True)) for change, way in moved.items()]
        rows(
            "CREATE TABLE changes AS SELECT prompt, NULL::BIGINT AS step, false AS reordered, "
            "false AS outcome_changed, (way > 0)::INT AS gained, (way < 0)::INT AS lost "
            f"FROM {counted} JOIN moved USING ({_CHANGE})",
            moved=pa.Table.from_pylist(found, pa.schema(dict.fromkeys(names, pa.int32()))),
        )

    def find(self, kind: str, most: int, skip: int = 0) -> tuple[list[Listed], int]:
        """Returns some of the prompts of one list, the largest changes first, and their number."""
        condition, order = _LISTS[kind]
        ((total,),) = self.pairing.rows(f"SELECT count(*) FROM listed WHERE {condition}")
        ranked = f"{condition} ORDER BY {order}, prompt, step LIMIT {most} OFFSET {skip}"
        return self._listed(ranked) if total else [], total

    def one(self, key: int, step: int | None) -> Listed | None:
        at = "" if step is None else f"AND step = {step}"
        return next(iter(self._listed(f"prompt = {key} {at} LIMIT 1")), None)

    def twins(self, listed: list[Listed]) -> list[dict[str, Any]]:
        """Returns these prompts' rollouts, with their ids, rewards, passes and outcomes.

        Those that changed come first.
        """
        names = ["prompt", "step", "a", "b"]
        names += [f"{each}_{x}" for each in ("rollout_id", "passed", "outcome") for x in "ab"]
        found = self.pairing.rows(
            f"SELECT {', '.join(names)} FROM {_twins()} "
            "ORDER BY passed_a = passed_b, a = b, outcome_a = outcome_b, "
            "a DESC, b DESC, rollout_id_a",
            wanted=_prompts([each.key for each in listed]),
        )
        places = {(each.key, each.step or 0) for each in listed}
        return [
            dict(zip(names, row, strict=True)) for row in found if (row[0], row[1] or 0) in places
        ]

    def _listed(self, condition: str) -> list[Listed]:
        pairing = self.pairing
        found = pairing.rows(
            "SELECT prompt, step, a, b, judged_a, judged_b, "
            f"coalesce((gained > 0)::INT - (lost > 0)::INT, 0) FROM listed WHERE {condition}"
        )
        if not found:
            return []
        names = ["group_id", "prompt", "data_source", "step"]
        groups = [
            pairing.rows(
                f"SELECT k.prompt, {', '.join(f'g.{n}' for n in names)} FROM {side.groups} g JOIN "
                f"(FROM keyed_{side.letter} SEMI JOIN wanted USING (prompt)) k "
                "ON id = hash(group_id) ORDER BY step, group_id",
                wanted=_prompts([key for key, *_ in found]),
            )
            for side in pairing.sides
        ]

        def listed(key: int, step: int | None, *figures: Any) -> Listed:
            step = step if pairing.has_steps else None
            own = (
                [dict(zip(names, rest, strict=True)) for k, *rest in each if k == key]
                for each in groups
            )
            at_step = ([g for g in each if g["step"] == step] or each for each in own)
            return Listed(key, step, tuple(at_step), figures[:2], figures[2:4], figures[4])

        return [listed(*row) for row in found]


def _prompts(keys: list[int]) -> pa.Table:
    return pa.table({"prompt": pa.array(keys, pa.uint64())})


def _twins() -> str:
    """Returns SQL for the `wanted` prompts' rollouts, each beside itself on the other side."""
    a, b = (
        numbered_copies(
            f"(SELECT prompt, step, response, turn, rollout_id, m0 AS {x}, passed AS passed_{x}, "
            f"outcome AS outcome_{x}, rollout_id AS rollout_id_{x} "
            f"FROM rollouts_{x} SEMI JOIN wanted USING (prompt))"
        )
        for x in "ab"
    )
    return f"{a} JOIN (SELECT * EXCLUDE (step) FROM {b}) USING ({SAME_ROLLOUT})"
