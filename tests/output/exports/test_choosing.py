import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollsift.data.segments import Groups
from rollsift.errors import UserError
from rollsift.settings.output import ExportSettings
from tests.output.exports.batches import FAILS, assistant, export, scored_batch, user
from tests.support import column, scored


def answers(exported):
    return [row["messages"][-1]["content"] for row in exported.rows]


def pairs(exported):
    return [(row["chosen"][0]["content"], row["rejected"][0]["content"]) for row in exported.rows]


def labels(exported):
    return {row["completion"][0]["content"]: row["label"] for row in exported.rows}


def pass_rates(exported):
    return [row["extra_info"]["pass_rate"] for row in exported.rows]


@pytest.mark.parametrize("wrong", [0, -1])
def test_right_or_wrong_rewards_need_no_threshold(wrong):
    rows = scored(a=[wrong, 1], b=[wrong, wrong], c=[1])
    sft = export("sft", rows)
    assert sft.rows == [
        {"messages": [user("a"), assistant("a1")]},
        {"messages": [user("c"), assistant("c0")]},
    ]
    assert sft.left_out == {"below_min_reward": 1}
    assert [name for name, label in labels(export("kto", rows)).items() if label] == ["a1", "c0"]
    assert pass_rates(export("verl", rows)) == [0.5, 0, 1]


@pytest.mark.parametrize(
    ("name", "flag"), [("sft", "--sft_min_reward"), ("kto", "--kto_threshold")]
)
def test_a_reward_that_is_not_right_or_wrong_needs_the_flag(run, name, flag):
    refused = run(scored(a=[0.9, 0.1, 0.25]), "--export", name, status=2)
    assert f"needs {flag} X" in refused.err
    assert "from 0.1 to 0.9" in refused.err


def test_thresholds_and_margins_are_inclusive_despite_rounding():
    rows = scored(a=[0.7 + 0.1, 0.2], b=[0.79, 0.2], c=[0.1 + 0.2, 0.3])
    assert answers(export("sft", rows, sft_min_reward=0.8)) == ["a0"]
    assert sum(labels(export("kto", rows, kto_threshold=0.8)).values()) == 1
    dpo = export("dpo", rows, dpo_min_margin=0.6)
    assert (pairs(dpo), dpo.left_out) == ([("a0", "a1")], {"below_min_margin": 1, "tie": 1})


@pytest.mark.parametrize("stand_in", [0, -5, 1, 0.5])
def test_a_failed_rollout_is_neither_a_wrong_answer_nor_a_right_one(stand_in):
    batch = scored_batch(scored(a=[FAILS, 1], b=[0, FAILS, 1], c=[FAILS]), on_failure=stand_in)
    sft, dpo, kto, verl = (export(name, batch) for name in ("sft", "dpo", "kto", "verl"))
    assert (answers(sft), sft.left_out) == (["a1", "b2"], {"reward_failed": 1})
    assert (pairs(dpo), dpo.left_out) == ([("b2", "b0")], {"reward_failed": 1, "tie": 1})
    assert labels(kto) == {"a1": True, "b0": False, "b2": True}
    assert kto.left_out == {"reward_failed": 3}
    assert pass_rates(verl) == [1, 0.5, None]


@pytest.mark.parametrize("on_failure", ["reject", 0])
def test_the_stored_scores_of_an_earlier_run_bring_its_failures(on_failure):
    rows = scored(a=[1, 0, 0])
    for row, status in zip(rows, ("ok", "reward_timeout", "ok"), strict=True):
        row["reward_status"] = status
    assert list(labels(export("kto", scored_batch(rows, on_failure=on_failure)))) == ["a0", "a2"]


def test_the_overlong_penalty_only_chooses_between_equals():
    lengths = {"a0": 200, "a1": 5, "b0": 90, "b1": 5, "b2": 99}
    rows = [{**r, "response_length": lengths[r["response"]]} for r in scored(a=[1, 0], b=[1, 1, 1])]
    batch = scored_batch(rows, overlong_limit=100)
    assert answers(export("sft", batch)) == ["a0", "b1"]
    assert pairs(export("dpo", batch)) == [("a0", "a1")]
    assert [name for name, label in labels(export("kto", batch)).items() if not label] == ["a1"]
    assert pass_rates(export("verl", batch)) == [0.5, 1]


def test_a_cut_off_response_is_never_a_positive_example():
    rows = scored(a=[1, 1, 0], b=[1, 0], c=[1, 0], d=[0, 0])
    cut = ("a0", "b0", "c1", "d0")
    rows = [r | {"finish_reason": "length" if r["response"] in cut else "stop"} for r in rows]
    for seed in range(4):
        sft, dpo, kto = (export(name, rows, seed=seed) for name in ("sft", "dpo", "kto"))
        assert (answers(sft), sft.left_out) == (["a1", "c0"], {"below_min_reward": 1, "cut_off": 1})
        assert (pairs(dpo), dpo.left_out) == (
            [("a1", "a2"), ("c0", "c1")],
            {"cut_off": 1, "tie": 1},
        )
        assert [name for name, label in labels(kto).items() if label] == ["a1", "c0"]
        assert kto.left_out == {"cut_off": 2}


def test_ties_favour_no_position_and_follow_the_seed():
    batch = scored_batch(scored(**{f"g{n}_": [1, 1, 1, 1] for n in range(400)}))
    first, other = (answers(export("sft", batch, seed=seed)) for seed in (1, 2))
    assert all(70 < sum(name[-1] == place for name in first) < 130 for place in "0123")
    assert first == answers(export("sft", batch, seed=1)) != other


def test_a_pair_answers_one_prompt_in_two_ways():
    rows = [{**row, "uid": 1} for row in scored(a=[1], b=[0])]
    rows += [{**row, "uid": 2, "response": "same"} for row in scored(c=[1, 0])]
    dpo = export("dpo", scored_batch(rows, group_by="uid"))
    assert dpo.left_out == {"different_prompts": 1, "same_response": 1}
    assert "The export dpo is empty" in dpo.warnings


def test_labels_that_are_all_alike_are_warned_of():
    assert "every label is true" in export("kto", scored(a=[1, 0]), kto_threshold=0).warnings
    assert not export("kto", scored(a=[1, 0])).warnings


@pytest.mark.slow
@settings(max_examples=30)
@given(st.lists(st.lists(st.sampled_from([-1, 0, 0.5, 2, FAILS]), min_size=1), min_size=1))
def test_the_choices_are_those_of_a_loop_wherever_the_batch_is_cut(groups):
    rows = scored(**{f"g{n}_": scores for n, scores in enumerate(groups)})
    score = {row["response"]: row["score"] for row in rows}
    real = [kept for scores in groups if (kept := [s for s in scores if s != FAILS])]
    batch = scored_batch(rows, on_failure=1)
    flags = {"sft_min_reward": 0.5, "dpo_min_margin": 1, "kto_threshold": 0}
    whole = {name: export(name, batch, **flags) for name in ("verl", "sft", "dpo", "kto")}
    assert [score[a] for a in answers(whole["sft"])] == [max(s) for s in real if max(s) >= 0.5]
    assert [(score[a], score[b]) for a, b in pairs(whole["dpo"])] == [
        (max(s), min(s)) for s in real if max(s) - min(s) >= 1
    ]
    assert column(whole["kto"].rows, "label") == [s >= 0 for scores in real for s in scores]
    cut = int(Groups(batch).starts[len(groups) // 2])
    for name in whole:
        left, right = (export(name, part, **flags).rows for part in (batch[:cut], batch[cut:]))
        assert left + right == whole[name].rows


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"export": "orpo"}, "--export is one of verl, sft, dpo, .*, not 'orpo'"),
        ({"export": "dpo", "sft_min_reward": 0}, "--sft_min_reward needs --export sft"),
        ({"export": "dpo", "dpo_min_margin": -1}, "--dpo_min_margin must be at least 0"),
    ],
)
def test_flags_that_cannot_be_meant_are_refused(flags, message):
    with pytest.raises(UserError, match=message):
        ExportSettings(**flags)
