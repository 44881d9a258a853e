"""Finds which of two sides' groups have the same prompt."""

import os

import pyarrow as pa

from rollsift.data import chat, columns, identity
from rollsift.errors import UserError
from rollsift.report.comparison.sides import Side
from rollsift.report.tables import SOURCE


def match_prompts(a: Side, b: Side) -> str:
    """Makes the tables `keyed_a` and `keyed_b`, and returns what to say of how they were matched.

    Each has a group's `id`, which is the hash of its `group_id`, a hash of its data `source`, and
    a number for its `prompt` that is the same on both sides.
    """
    sides, rows = (a, b), a.tables.rows

    def key_by(prompt: str) -> bool:
        for side in sides:
            rows(
                f"CREATE OR REPLACE TABLE keyed_{side.letter} AS SELECT hash(group_id) AS id, "
                f"hash({prompt}) AS prompt, hash({SOURCE}) AS source FROM {side.groups} "
                f"WHERE {prompt} NOTNULL"
            )
        return share_a_prompt()

    def share_a_prompt() -> bool:
        return bool(rows("FROM keyed_a SEMI JOIN keyed_b USING (prompt) LIMIT 1"))

    # Ids count only without a text, since any two sets may number their prompts from 0.
    if not all(rows(f"SELECT 1 FROM {side.groups} WHERE prompt <> '' LIMIT 1") for side in sides):
        if key_by("prompt_id"):
            return "The prompts were paired by their ids, since a side has no text for them."
    elif key_by("prompt_digest"):
        return ""
    else:
        _key_without_templates(a, b)
        if share_a_prompt():
            return "The sides' prompts differ in a template, and were paired by what it holds."
    raise UserError(
        f"{a.choice.title} and {b.choice.title} have no prompt in common, so there is nothing to "
        "pair. Compare two checkpoints on one set of prompts"
    )


def _key_without_templates(a: Side, b: Side) -> None:
    """Gives B's prompts the keys of A's, where one is the other inside a template.

    A template is a chat's, or the words with which all of a side's prompts begin and end.
    """
    rows = a.tables.rows
    for side in (a, b):
        table = f"asked_{side.letter}"
        rows(f"CREATE TABLE {table} (prompt UBIGINT, text TEXT, gold TEXT, was_templated BOOL)")
        for batch in a.tables.batches(
            "SELECT hash(prompt_digest) AS key, any_value(prompt) AS prompt, min(ground_truth) "
            f"FROM {side.groups} WHERE prompt <> '' GROUP BY key"
        ):
            asked = identity.questions(batch.select([columns.PROMPT]))
            found = [batch[0], identity.single_spaced(asked), batch[2], chat.is_templated(batch[1])]
            given = pa.table(found, ["prompt", "text", "gold", "was_templated"])
            rows(f"INSERT INTO {table} FROM given", given=given)
        (ends,) = rows(
            f"SELECT min(text), max(text), min(reverse(text)), max(reverse(text)) FROM {table}"
        )
        head, tail = (len(os.path.commonprefix(pair)) for pair in (ends[:2], ends[2:]))  # noqa: RUF071
        # Prompts with the same words differ in their pictures or tools, which are not seen here.
        rows(
            f"CREATE VIEW core_{side.letter} AS SELECT *, text[{head + 1}:-{tail + 1}] AS core "
            f"FROM {table} QUALIFY count(*) OVER (PARTITION BY core) = 1"
        )
    rows(
        """
        UPDATE keyed_b SET prompt = ours FROM (
            SELECT a.prompt AS ours, b.prompt AS theirs FROM core_a a JOIN core_b b USING (core)
            WHERE (contains(a.text, b.text) OR contains(b.text, a.text))
                AND (a.text <> b.text OR a.was_templated OR b.was_templated)
                AND coalesce(trim(a.gold) = trim(b.gold), true)
        ) WHERE prompt = theirs
        """
    )
