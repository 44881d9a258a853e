"""Prompts that differ only in the white space around them are two groups, and a warning."""

import pyarrow as pa
import pytest

from rollsift.data.accounts import InputFile
from rollsift.data.reasons import Kind
from rollsift.data.segments import Groups
from rollsift.groups.grouping import group_rollouts
from rollsift.groups.text_digests import Digester
from rollsift.report.repeats import record_repeats, repeat_warnings
from rollsift.settings.groups import GroupSettings
from tests.report.pages import placed

FORMS = {
    "text": str,
    "messages": lambda text: [
        {"role": "system", "content": "s"},
        {"role": "user", "content": text},
    ],
}


def warnings(prompts, defer_text=False, **more):
    """Each group comes in a batch of its own."""
    batch = placed({"prompt": prompts, "response": pa.repeat("r", len(prompts)), **more})
    batch = Digester(GroupSettings())(batch).kept if defer_text else batch
    done = group_rollouts(batch, GroupSettings(), 0)
    done.accounts.inputs = {InputFile(Kind.ROLLOUT, 0, "/in.jsonl", 1)}
    done.accounts.read[Kind.ROLLOUT] = len(prompts)
    groups = Groups(done.kept)
    for group in range(len(groups)):
        record_repeats(done.statistics, done.kept, Kind.ROLLOUT, groups.starts[group : group + 1])
    return len(groups), list(repeat_warnings(done.accounts, done.statistics, {}))


@pytest.mark.parametrize("defer_text", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_they_are_counted_and_one_is_named(form, defer_text):
    prompts = ["c\n", "a", "a\n", " b", "b\u00a0", "c\n", "d e", "d  e"]
    groups, (said,) = warnings([*map(FORMS[form], prompts)], defer_text)
    assert groups == 7
    assert "white space around them: 2 of 5 distinct, such as that at row 2 of /in.jsonl" in said


def test_at_another_step_they_are_other_prompts_anyway():
    assert warnings(["a", "a\n"], step=[1, 2]) == (2, [])
