"""The prompts that a run solved or lost beyond chance, between their first step and their last."""

from typing import Any

import pyarrow as pa

from rollsift.report.chance import moved
from rollsift.report.excerpts import SHORT, shorten
from rollsift.report.steps import groups_by_step
from rollsift.report.tables import Tables, once

LISTED = 50  # prompts, each way
WAYS = {"solved": 1, "regressed": -1}
_CHANGE = "first.judged, first.passes, last.judged, last.passes"


@once
def progress(tables: Tables) -> dict[str, Any]:
    """Follows the prompts by their content, as ids may be given anew at each step."""
    tables.rows(
        f"""
        CREATE TABLE seen_again AS
        SELECT arg_min(seen, step) AS first, arg_max(seen, step) AS last FROM (
            SELECT hash(prompt_digest) AS prompt, b.step AS step, {{
                step: b.step, id: min(id), judged: sum(judged)::INT, passes: sum(passes)::INT
            }} AS seen
            FROM {groups_by_step(tables)} b JOIN groups ON id = hash(group_id)
            WHERE judged > 0 AND prompt_digest NOTNULL GROUP BY 1, 2
        ) GROUP BY prompt HAVING count(*) > 1
        """
    )
    tally = tables.rows(f"SELECT {_CHANGE}, count(*) FROM seen_again GROUP BY ALL ORDER BY ALL")
    counts = {row[:4]: row[4] for row in tally}
    ways, figures = moved(counts), dict[str, Any](seen_again=sum(counts.values()))
    for label, way in WAYS.items():
        changes = [change for change in ways if ways[change] == way]
        figures[label] = sum(map(counts.__getitem__, changes))
        figures[f"most_{label}"] = _listed(tables, changes) if changes else []
    return figures | {"is_sample": False}


def _listed(tables: Tables, changes: list[tuple[int, int, int, int]]) -> list[dict[str, Any]]:
    """Returns the prompts that moved furthest, each with its last group."""
    rows = tables.rows(
        f"""
        SELECT group_id, prompt, first, last FROM groups JOIN (
            SELECT first, last, abs(last.passes / last.judged - first.passes / first.judged) AS gap
            FROM seen_again WHERE ({_CHANGE}) IN (SELECT (a, b, c, d) FROM changes)
            ORDER BY gap DESC, last.id LIMIT {LISTED}
        ) ON hash(group_id) = last.id ORDER BY gap DESC, last.id
        """,
        changes=pa.table(list(map(list, zip(*changes, strict=True))), list("abcd")),
    )
    return [
        {"group_id": id, "prompt": shorten(prompt or "", SHORT)}
        | {
            end: {key: seen[key] for key in ("step", "judged", "passes")}
            for end, seen in (("first", first), ("last", last))
        }
        for id, prompt, first, last in rows
    ]
