import numpy as np
import pyarrow as pa
import pytest

from rollsift.data import as_written, columns
from rollsift.errors import UserError
from rollsift.groups import joining
from tests.support import write_jsonl

ID, GOLD = columns.PROMPT_ID, columns.GROUND_TRUTH


def side(values, positions=None):
    batch = pa.record_batch(values)
    batch = columns.put(batch, columns.POSITION, pa.array(positions or range(len(batch)), "uint64"))
    return columns.put(batch, columns.ITEM, np.zeros(len(batch), np.int32))


def join(prompts, rollouts):
    outcome = joining.join(prompts, rollouts, joining.joins_by_id(prompts.schema, rollouts.schema))
    rejected = [row for batch in outcome.rejected for row in batch.to_pylist()]
    return outcome, {(row["reason"], row[columns.POSITION]) for row in rejected}


def test_the_first_prompt_in_the_input_is_joined_and_no_rollout_is_multiplied():
    prompts = side({ID: ["a", "a", "b", "b"], "prompt": ["late", "early", "x", "y"]}, [9, 1, 2, 3])
    outcome, rejected = join(prompts, side({ID: ["a", "c", "a"], "response": ["0", "1", "2"]}))
    assert outcome.kept.select(["response", "prompt"]).to_pydict() == {
        "response": ["0", "2"],
        "prompt": ["early", "early"],
    }
    duplicates = {("duplicate_prompt", 9), ("duplicate_prompt", 3)}
    assert rejected == duplicates | {("no_rollouts", 2), ("no_prompt", 1)}
    assert outcome.accounts.prompts_joined == 1


def test_the_integer_7_meets_the_text_7_and_not_007():
    outcome, _ = join(side({ID: ["007", "7"], "prompt": ["bond", "seven"]}), side({ID: [7]}))
    assert outcome.kept["prompt"].to_pylist() == ["seven"]


def test_missing_ids_meet_nothing_and_are_no_duplicates():
    prompts = side({ID: [None, None, "a"], "prompt": ["x", "y", "z"]})
    _, rejected = join(prompts, side({ID: [None, "a"]}))
    assert rejected == {("no_rollouts", 0), ("no_rollouts", 1), ("no_prompt", 0)}


def test_without_ids_on_both_sides_the_stripped_text_joins_and_the_rollouts_own_stays():
    prompts = side({ID: ["a"], "prompt": ["cat "], "url": ["u"]})
    kept = join(prompts, side({"prompt": ["\ncat", "Cat"]}))[0].kept
    assert kept.select(columns.visible(kept.schema)).to_pylist() == [
        {"prompt": "\ncat", "url": "u"}
    ]


def test_a_prompts_column_that_the_rollouts_also_have_gets_a_prefix():
    prompts = side({ID: ["a"], "prompt": ["caption"], "x": [1], "input_x": [2]})
    kept = join(prompts, side({ID: ["a"], "prompt": ["as seen"], "x": [3]}))[0].kept
    assert kept.select(columns.visible(kept.schema)).to_pylist() == [
        {"prompt": "as seen", "x": 3, "input_prompt": "caption", "input_input_x": 1, "input_x": 2}
    ]


@pytest.mark.parametrize(
    ("own", "theirs", "found"),
    [
        (["mine", None], "gold", ["mine", "gold"]),
        ([None, None], [1, 2], [[1, 2], [1, 2]]),
        ([{"a": 1}, None], {"a": 2}, [{"a": 1}, {"a": 2}]),
        ([None, None], None, [None, None]),
        ([7, None], "42", [7, "42"]),
        ([7, None], 0.5, [7, 0.5]),
        ([[7], None], "42", [[7], "42"]),
    ],
)
def test_a_prompts_ground_truth_fills_in_for_a_rollout_without_one(own, theirs, found):
    prompts = side({ID: ["a"], "prompt": ["p"], GOLD: [theirs]})
    kept = join(prompts, side({ID: ["a", "a"], GOLD: own}))[0].kept
    assert repr(as_written.values_of(kept, GOLD)) == repr(found)


@pytest.mark.parametrize("rollouts", [{ID: ["a"]}, {"prompt": [[1, 2]]}])
def test_sides_with_nothing_in_common_are_an_error(rollouts):
    with pytest.raises(UserError, match="--prompt_id_field"):
        join(side({"prompt": ["p"]}), side(rollouts))


@pytest.mark.parametrize("side", ["prompts", "rollouts"])
def test_a_text_joins_the_chat_of_that_one_turn(run, tmp_path, side):
    forms = {"prompts": "q", "rollouts": "q", side: [{"role": "user", "content": "q"}]}
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": forms["prompts"], "answer": "1"}])
    rows = [{"prompt": forms["rollouts"], "response": f"#### {n}"} for n in (1, 2)]
    done = run(rows, "--prompts", prompts, "--reward", "math", "--export", "verl")
    assert [row["extra_info"]["pass_rate"] for row in done.rows("export/verl")] == [0.5]
