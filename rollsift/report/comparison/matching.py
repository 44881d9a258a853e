"""Finds which of two sides' groups have the same prompt."""

import os

import pyarrow as pa

from rollsift.data import chat, columns, identity
from rollsift.errors import UserError
from rollsift.report.comparison.sides import Side
from rollsift.report.tables import SOURCE

_GOLD = rf"regexp_replace(trim(ground_truth), '{identity.INTEGER_AS_FLOAT}', '\1')"


def match_prompts(a: Side, b: Side) -> str:
    """Makes the tables `keyed_a` and `keyed_b`, and returns what to say of how they were matched.

    Each has a group's `id`, which is the hash of its `group_id`, hashes of its data `source` and
    its `gold`, and a number for its `prompt` that is the same on both sides.
    """
    sides, rows = (a, b), a.tables.rows

    def key_by(prompt: str) -> bool:
        for side in sides:
            rows(
                f"CREATE OR REPLACE TABLE keyed_{side.letter} AS SELECT hash(group_id) AS id, "
                f"hash({prompt}) AS prompt, hash({SOURCE}) AS source, "
                f"hash({_GOLD}) AS gold FROM {side.groups} WHERE {prompt} NOTNULL"
            )
        return share_a_prompt()

    def share_a_prompt() -> bool:
        return bool(rows("FROM keyed_a SEMI JOIN keyed_b USING (prompt) LIMIT 1"))

    # Ids count only without a text, since any two sets may number their prompts from 0.
    if not all(rows(f"SELECT 1 FROM {side.groups} WHERE prompt <> '' LIMIT 1") for side in sides):
        if key_by("prompt_id"):
            return "The prompts were paired by their ids, since a side has no text for them."
    else:
        are_alike, differ = key_by("prompt_digest"), _key_by_questions(a, b)
        if not are_alike and not differ:
            _key_without_templates(a, b)
            differ = share_a_prompt()
        if differ:
            return "The sides' prompts differ in a template, and were paired by what it holds."
        if are_alike:
            return ""
    raise UserError(
        f"{a.choice.title} and {b.choice.title} have no prompt in common, so there is nothing to "
        "pair. Compare two checkpoints on one set of prompts"
    )


def _key_by_questions(a: Side, b: Side) -> bool:
    """Pairs the prompts that differ only in a --prompt_template, and returns whether any do."""
    rows, bare = a.tables.rows, columns.UNTEMPLATED_PROMPT
    if not any(rows(f"SELECT 1 FROM {s.groups} WHERE {bare} NOTNULL LIMIT 1") for s in (a, b)):
        return False
    # In tables, since a joined subquery would take `key` and `text` from the one before it.
    for side, other in ((a, b), (b, a)):
        rows(
            f"""
            CREATE TABLE unpaired_{side.letter} AS
            SELECT hash(prompt_digest) AS key, trim(min(coalesce({bare}, prompt))) AS text,
                min({_GOLD}) AS gold, count({bare}) AS templated FROM {side.groups}
            WHERE prompt <> '' AND key NOT IN (SELECT prompt FROM keyed_{other.letter})
            GROUP BY key QUALIFY count(*) OVER (PARTITION BY text) = 1
            """
        )
    ((paired,),) = rows(
        """
        UPDATE keyed_b SET prompt = ours FROM (
            SELECT a.key AS ours, b.key AS theirs FROM unpaired_a a JOIN unpaired_b b USING (text)
            WHERE a.templated + b.templated > 0 AND coalesce(a.gold = b.gold, true)
        ) WHERE prompt = theirs
        """
    )
    return bool(paired)


def _key_without_templates(a: Side, b: Side) -> None:
    """Gives B's prompts the keys of A's, where one is the other inside a template.

    A template is a chat's, --prompt_template, or the words with which all of a side's prompts
    begin and end.
    """
    rows = a.tables.rows
    for side in (a, b):
        table = f"asked_{side.letter}"
        rows(f"CREATE TABLE {table} (prompt UBIGINT, text TEXT, gold TEXT, was_templated BOOL)")
        for batch in a.tables.batches(
            f"SELECT hash(prompt_digest) AS key, any_value(prompt) AS prompt, min({_GOLD}), "
            f"any_value({columns.UNTEMPLATED_PROMPT}) AS {columns.UNTEMPLATED_PROMPT} "
            f"FROM {side.groups} WHERE prompt <> '' GROUP BY key"
        ):
            asked = identity.single_spaced(identity.questions(batch.select([1, 3])))
            was_templated = chat.is_templated(batch[1]) | columns.to_mask(batch[3].is_valid())
            found = [batch[0], asked, batch[2], was_templated]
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
                AND coalesce(a.gold = b.gold, true)
        ) WHERE prompt = theirs
        """
    )
