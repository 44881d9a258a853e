"""Tells whether two sides scored the same rollouts, and finds each one's twin on the other side.

A response is known by its digest. A prompt's equal responses are paired `IN_TURN`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from rollsift.groups.trimmed import is_of_trimmed_groups
from rollsift.report.comparison.sides import Side

Rows = Callable[[str], list[tuple[Any, ...]]]
SAME_ROLLOUT = "prompt, response, copy"
IN_TURN = "turn, rollout_id"
_PROMPTS_TRIED = 100  # before all are searched for a response that the other side lacks


def are_the_same(a: Side, b: Side) -> bool:
    """Returns whether the sides have the same responses, though either may lack some."""
    rows = a.tables.rows
    if len({a.choice.step, b.choice.step} - {None}) > 1:
        return False  # though two checkpoints may give the same short answers
    differs = "(responses_a = responses_b) IS NOT TRUE"
    ((prompts, differing, may_fit),) = rows(
        f"SELECT count(*), count(*) FILTER ({differs}), "
        f"bool_and(size_a <> size_b AND responses_a + responses_b NOTNULL) FILTER ({differs}) "
        "FROM paired"
    )
    if not may_fit:
        return not differing

    def lacking(ours: str, theirs: str, limit: str = "") -> list[str]:
        """Returns SQL for each side's responses to the prompts of which `ours` has fewer."""
        fewer = f"SELECT prompt FROM paired WHERE size_{ours} < size_{theirs} ORDER BY 1 {limit}"
        own = "(SELECT prompt, response FROM rollouts_{} SEMI JOIN ({}) USING (prompt))"
        return [own.format(x, fewer) for x in (ours, theirs)]

    for limit in (f"LIMIT {_PROMPTS_TRIED}", ""):
        for ours, theirs in ("ab", "ba"):
            if rows(f"FROM ({' EXCEPT ALL '.join(lacking(ours, theirs, limit))}) LIMIT 1"):
                return False
    if 2 * differing < prompts or any(is_of_trimmed_groups(s.choice.manifest) for s in (a, b)):
        return True
    # Any model's "yes" is among sixteen answers of yes or no, which says nothing of its origin.
    found = " UNION ALL ".join(
        f"SELECT copies FROM {part} JOIN (SELECT *, count(*) AS copies FROM {whole} GROUP BY ALL) "
        "USING (prompt, response)"
        for part, whole in (lacking("a", "b"), lacking("b", "a"))
    )
    return rows(f"SELECT avg((copies = 1)::INT) > 0.5 FROM ({found})") == [(True,)]


def shared(rows: Rows, a: str, b: str) -> Iterator[str]:
    """Yields SQL for each side's rollouts that have a twin, with their `turn`.

    Where a prompt's rollouts lie in other places on the two sides, copies that agree in their gold
    and their reward are paired first, and then those that agree in their gold.
    """
    moved = "SELECT prompt FROM paired WHERE places_a <> places_b"
    # A prompt with no lost row and no equal responses pairs by its digests alone.
    rows(
        f"CREATE TABLE rearranged AS {moved} AND size_a <> size_b UNION SELECT prompt "
        f"FROM ({a}) SEMI JOIN ({moved}) USING (prompt) "
        "GROUP BY prompt, response HAVING count(*) > 1"
    )
    left = {
        x: f"(FROM ({sql}) SEMI JOIN rearranged USING (prompt))" for x, sql in (("a", a), ("b", b))
    }
    rows("CREATE TABLE turns (a TEXT, b TEXT, turn UBIGINT)")
    for alike in ("hash(gold, m0)", "gold", "0"):
        ours, theirs = (
            f"(SELECT rollout_id, hash(prompt, response, {alike}) AS kind, "
            "row_number() OVER (PARTITION BY kind ORDER BY rollout_id) AS copy "
            f"FROM {left[x]} ANTI JOIN turns ON rollout_id = turns.{x}) {x}"
            for x in "ab"
        )
        rows(
            "INSERT INTO turns SELECT a.rollout_id, b.rollout_id, hash(a.rollout_id) "
            f"FROM {ours} JOIN {theirs} USING (kind, copy)"
        )
    for x, sql in (("a", a), ("b", b)):
        yield (
            f"SELECT own.*, turn FROM ({sql}) own LEFT JOIN turns ON rollout_id = turns.{x} "
            "WHERE turn NOTNULL OR prompt NOT IN (FROM rearranged)"
        )


def without_failures(rows: Rows, figures: list[str]) -> Iterator[str]:
    """Yields SQL for each side's rollouts, without these figures where either twin failed."""
    rows("CREATE TABLE with_failures AS SELECT prompt FROM paired WHERE failed_a + failed_b > 0")
    blanked = ", ".join(f"if(failed OR twin_failed, NULL, {name}) AS {name}" for name in figures)
    for ours, theirs in ("ab", "ba"):
        own, others = (
            numbered_copies(f"(FROM rollouts_{x} SEMI JOIN with_failures USING (prompt))")
            for x in (ours, theirs)
        )
        yield (
            f"(SELECT * REPLACE ({blanked}) FROM {own} JOIN (SELECT {SAME_ROLLOUT}, "
            f"failed AS twin_failed FROM {others}) USING ({SAME_ROLLOUT}) UNION ALL BY NAME "
            f"FROM rollouts_{ours} ANTI JOIN with_failures USING (prompt))"
        )


def numbered_copies(rollouts: str) -> str:
    """Returns SQL that adds `copy`, by which a prompt's equal responses are paired."""
    return (
        "(SELECT *, row_number() OVER (PARTITION BY prompt, response "
        f"ORDER BY {IN_TURN}) AS copy FROM {rollouts})"
    )
