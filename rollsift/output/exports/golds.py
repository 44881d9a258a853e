"""What a grader needs of an exported row. verl gives it only the gold and `extra_info`."""

import contextlib
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns, fields, gold_forms, identity, schemas
from rollsift.data.conversion import from_python, text_of, to_python
from rollsift.data.options import first_in
from rollsift.output.exports.export import Context
from rollsift.rewards import choice
from rollsift.rewards.auto import built_in_for
from rollsift.rewards.inputs import Inputs
from rollsift.rewards.programs import live_code_bench, suites
from rollsift.rewards.programs.reward import TEST_COLUMNS, tests_of

PROMPT_IN_INFO = "prompt_messages"  # the key in `extra_info`, since verl gives a reward no prompt
_OF_PROGRAMS = ("test", "test_list", "tests", "public_test_cases", "entry_point", "starter_code")
_LIKE_TESTS = re.compile(r"\bassert\b|[({]")  # a column `test` may also name an exam


def golds_and_info(rows: pa.RecordBatch, context: Context) -> tuple[pa.Array, dict[str, pa.Array]]:
    """Returns the golds, and the entries of `extra_info` that their grader reads beside them.

    A program's gold is its tests, and that of multiple choice is its letters.
    """
    golds, info = columns.optional(rows, columns.GROUND_TRUTH), {}
    inputs = Inputs(rows, np.arange(rows.num_rows), None)
    has_tests = fields.find_any(rows.schema, _OF_PROGRAMS)
    options, stored = identity.options_of(rows), inputs.all_of(TEST_COLUMNS if has_tests else ())
    if stored or options.null_count < len(options):
        made = inputs["ground_truth"]
        functions: list[str | None] = [None] * len(made)
        unclear = dict(gold_forms.complaints(rows.schema))
        choices = inputs.all_of(choice.OPTIONS).values()
        for row, source in enumerate(inputs["data_source"]):
            listed = first_in(values[row] for values in choices)
            if listed.texts and (text_of(source) or "") in unclear:  # a letter would be a guess
                continue
            if listed.texts and _may_grade("choice", source, context):
                with contextlib.suppress(ValueError):  # the reward failed on it, and will again
                    letters = choice.gold_letters(made[row], listed, inputs["gold_forms"][row])
                    made[row] = "".join(sorted(letters))
            elif stored and (not made[row] or _may_grade("code", source, context)):
                own = {name: values[row] for name, values in stored.items()}
                with contextlib.suppress(ValueError):
                    made[row], functions[row] = _tests(own, made[row])
        golds, info = from_python(made), {"choices": options, "entry_point": from_python(functions)}
    # verl's graders compare text, so 42 must be "42". Lists and objects are theirs to read.
    if _are_of_several_kinds(rows):  # a column of JSON would put "42" in quotes
        golds = pa.array(map(text_of, to_python(golds)), pa.string())
    elif arrow_types.is_json(golds.type):
        values = to_python(golds)
        golds = from_python([v if isinstance(v, list | dict) else text_of(v) for v in values])
    if not pa.types.is_nested(golds.type) and not arrow_types.is_json(golds.type):
        golds = schemas.widen(golds, pa.string())
    return golds, {name: values for name, values in info.items() if values.null_count < len(values)}


def _are_of_several_kinds(rows: pa.RecordBatch) -> bool:
    """Tells whether the data sources differ in the type of their golds, in any batch."""
    if not arrow_types.is_json(columns.optional(rows, columns.GROUND_TRUTH).type):
        return False
    named = (field for field in rows.schema if field.name == columns.DATA_SOURCE)
    return any(len(columns.sampled_values(field)) > 1 for field in named)


def _may_grade(grader: str, source: Any, context: Context) -> bool:
    """Tells whether a built-in graded the rows of this source, or nothing else has."""
    if "auto" in context.graders or not context.graders:
        with contextlib.suppress(ValueError):
            return built_in_for(source, context.source_reward) == grader
    return grader in context.graders or not context.graders


def _tests(row: dict[str, Any], gold: Any) -> tuple[Any, str | None]:
    """Returns the tests as one text, or else the gold, and the function that they call."""
    tests, function = tests_of(row | {"ground_truth": gold})
    function = function if isinstance(function, str) else None
    if not tests or not isinstance(tests, str | list | dict):
        return gold, function
    if live_code_bench.is_a_list_of_cases(tests):
        tests = suites.as_pairs(list(tests), function)
    elif isinstance(tests, list) and all(isinstance(line, str) for line in tests):
        tests = "\n".join(line.strip() for line in tests)
    text = tests if isinstance(tests, str) else json.dumps(tests, default=str)
    return text if _LIKE_TESTS.search(text) else gold, function
