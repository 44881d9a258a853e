"""What the terminal and the pages both say of a group."""

import os
from itertools import pairwise

from rollsift.data import columns, ledger, reasons
from rollsift.report.excerpts import shorten
from rollsift.report.markup import number, share
from rollsift.viewer.groups import KEPT, Group
from rollsift.viewer.rows import Row
from rollsift.viewer.turns import Turn

LONGEST_VALUE = 200  # characters


def details_of(group: Group) -> dict[str, str]:
    """Returns a label and a text for each value that the group has, but for its prompt."""
    rate, reason = group[ledger.PASS_RATE], group[ledger.REASON]
    is_short = group.get(columns.STOPPED_EARLY)
    details = {
        "step": group["step"],
        "prompt id": group["prompt_id"],
        "source": group["data_source"],
        "gold": group["ground_truth"],
        "stopped early": f"after {group[ledger.SIZE]:,} rollouts" if is_short else None,
        "mean reward": None if is_short else number(group["reward_mean"]),
        "pass rate": None if rate is None else share(rate),
        "outcome": f"{reason}: {reasons.describe(reason)[1]}" if reason else KEPT,
    }
    return {k: shorten(str(v), LONGEST_VALUE) for k, v in details.items() if v is not None}


def prompt_of(group: Group, rows: list[Row]) -> list[Turn]:
    """Returns the prompt's turns from the first rollout with any, or else its text in groups/."""
    known = (row.transcript[0] for row in rows if row.transcript[0])
    return next(known, [Turn("", group[columns.PROMPT] or "")])


def gists(groups: list[Group], most: int) -> list[str]:
    """Returns each prompt in a line.

    A long one is shown from where it parts from the others' template.
    """
    prompts = [" ".join((group[columns.PROMPT] or "").split()) for group in groups]
    shared: dict[str, int] = {}
    for pair in pairwise(sorted(set(prompts))):
        length = os.path.commonprefix(pair).rfind(" ") + 1  # noqa: RUF071 (these are no paths)
        shared |= {text: max(length, shared.get(text, 0)) for text in pair}

    def gist(text: str) -> str:
        if (start := min(shared.get(text, 0), len(text) - most)) < most // 4:
            return shorten(text, most)
        start = max(0, text.rfind(" ", 0, start - 20) + 1)  # with the few words before
        return f"[…] {text[start : start + most]}{' […]' * (start + most < len(text))}"

    return list(map(gist, prompts))
