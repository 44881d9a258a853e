"""A pass means the same on every scale, and to the filter, the report and the verl export."""

import json
import random

import apache_beam as beam
import pyarrow as pa
import pytest

import rollsift
from rollsift import transforms as t
from rollsift.data import columns
from rollsift.errors import UserError
from rollsift.groups import filtering, passing
from rollsift.groups.grouping import group_rollouts
from rollsift.groups.pass_scores import PassRule
from rollsift.rewards.column import Column, from_column
from rollsift.rewards.combining import combine
from rollsift.settings.groups import FilterSettings, GroupSettings
from rollsift.settings.score import ScoreSettings
from tests.report.pages import placed, words
from tests.support import column, scored, write_jsonl


def sift(rows, weights=None, **settings):
    """The prompts that are kept, and the warnings."""
    weights = weights or {"score": 1}
    batch = group_rollouts(placed(rows), GroupSettings(), 0).kept
    if "data_source" in batch.schema.names:
        batch = columns.put(batch, columns.DATA_SOURCE, batch["data_source"])
    rewards = [Column(name, name, weight=weight) for name, weight in weights.items()]
    batch = combine(batch, [(r, from_column(batch, r)) for r in rewards], ScoreSettings()).kept
    settings = FilterSettings(keep_uniform=True, **settings)
    marked = passing.mark_passes(batch, PassRule(settings.filter_metric))
    if settings.bounds_pass_rate:
        passing.require_passes(marked.statistics, "A bound")
    done = filtering.filter_groups(marked.kept, settings)
    reasons = {reason for part in done.rejected for reason in part["reason"].to_pylist()}
    assert reasons <= {
        "pass_rate_out_of_range" if settings.bounds_pass_rate else "mean_out_of_range"
    }
    kept = set(pa.table(done.kept)["prompt"].to_pylist())
    return kept, " ".join(filtering.filter_warnings(done.statistics))


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ([0], [1]),
        ([-1], [1]),
        ([0], [10]),
        ([False], [True]),
        ([0, 0.1], [1, 1.1]),
        ([0, 0.5], [1]),
    ],
)
def test_the_bounds_keep_the_same_groups_on_any_scale(wrong, right):
    rng = random.Random(0)
    groups = {f"g{n}": [rng.random() < 0.4 for _ in range(rng.randrange(1, 11))] for n in range(80)}
    rows = scored(
        **{g: [rng.choice(right if ok else wrong) for ok in oks] for g, oks in groups.items()}
    )
    within = {g for g, oks in groups.items() if 3 * len(oks) <= 10 * sum(oks) <= 5 * len(oks)}
    kept, warnings = sift(rows, min_pass_rate=0.3, max_pass_rate=0.5)
    assert kept == within
    assert not warnings


@pytest.mark.parametrize("scores", [[1, 2, 3, 4, 5] * 3, [-2.5, 0.3, 4.4], [0.81, 0.86, 0.9]])
def test_grades_and_a_models_scores_have_no_pass_rate_to_bound(scores):
    with pytest.raises(UserError, match="score has no pass rate"):
        sift(scored(a=scores), max_pass_rate=0.5)


def test_a_weight_makes_any_grade_the_pass_mark():
    rows = scored(a=[5, 4, 3, 1] * 4, b=[5, 3, 3, 2] * 4)
    assert sift(rows, {"score": 0.25}, filter_metric="reward", min_pass_rate=0.5)[0] == {"a"}


@pytest.mark.parametrize("weights", [(1, 1), (0.9, 0.1), (2, 1), (0.5, 0)])
def test_a_wrong_answer_in_the_right_format_is_no_pass(weights):
    rows = [row | {"format": 1} for row in scored(a=[1, 0], b=[0, 0], c=[1, 1])]
    weights = dict(zip(("score", "format"), weights, strict=True))
    assert sift(rows, weights, min_pass_rate=0.1, max_pass_rate=0.9)[0] == {"a"}


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("wrong", [0, -1])
def test_a_bound_on_the_mean_warns_of_two_scales(named, wrong):
    rows = scored(a=[0, 1], b=[wrong, 1])
    rows = [row | {"data_source": row["prompt"]} for row in rows] if named else rows
    assert ("more than one scale" in sift(rows, max_mean=0.5)[1]) == (wrong == -1)
    assert not sift(rows, max_pass_rate=0.5)[1]


@pytest.mark.parametrize(
    "bounds", [{"min_pass_rate": 20}, {"min_pass_rate": 0.6, "max_pass_rate": 0.5}]
)
def test_bounds_that_no_rate_can_meet_are_refused(bounds):
    with pytest.raises(UserError, match="--min_pass_rate is"):
        FilterSettings(**bounds)


def test_the_filter_the_report_and_the_export_agree_over_two_scales(run):
    rows = scored(
        **{f"{w}:{n}": [1] * n + [w] * (4 - n) for w in (0, -1) for n in range(5)},
    )
    done = run(rows, "--min_pass_rate", 0.2, "--max_pass_rate", 0.5, "--export", "verl")
    rates = {
        row["prompt"][0]["content"]: row["extra_info"]["pass_rate"]
        for row in done.rows("export/verl")
    }
    assert rates == {"0:1": 0.25, "0:2": 0.5, "-1:1": 0.25, "-1:2": 0.5}
    assert column(done.rejects, "reason").count("pass_rate_out_of_range") == 8
    assert "pass@1 50.0% pass@4 80.0%" in words((done.folder / "report.html").read_text())


def test_the_export_has_the_rate_that_was_bounded_when_a_bonus_makes_up_the_total(run):
    rows = [row | {"bonus": 1} for row in scored(a=[1, 0, 0, 0], b=[1, 1, 1, 0])]
    rewards = ("--reward", "column:score", "--reward", "column:bonus", "--reward_weights", "2,1")
    done = run(rows, *rewards, "--max_pass_rate", 0.5, "--export", "verl")
    assert [row["extra_info"]["pass_rate"] for row in done.rows("export/verl")] == [0.25]


def rates_of(done):
    return {group["prompt"]: group["pass_rate"] for group in done.rows("groups")}


def two_scores(right, other, values=(0, 0.1)):
    """Two steps of groups of which a quarter, and then three quarters, are right."""
    return [
        {"prompt": f"q{step}", "response": f"r{n}", "step": step}
        | {right: int(n < 2 * step - 1), other: values[n % 2]}
        for step in (1, 2)
        for n in range(4)
    ]


@pytest.mark.parametrize(
    ("right", "other", "values", "flags"),
    [
        ("correctness_reward", "format_reward", (0, 0.1), ()),
        ("tests", "format_reward", (1, 1), ("--reward_weights", "1,0.1")),
        ("isCorrect", "b", (1, 0), ()),
        ("a", "b", (0, 0.1), ()),
        ("a", "b", (2.5, 7.25), ("--reward_weights", "2,1")),
        ("a", "b", (1, 0.5), ()),
        ("a", "b", (1, 0), ("--filter_metric", "a")),
    ],
)
def test_one_score_decides_a_pass_everywhere(run, right, other, values, flags):
    rewards = ("--reward", f"column:{other}", "--reward", f"column:{right}")
    exports = ("--export", "verl", "--export", "kto")
    done = run(two_scores(right, other, values), *rewards, *flags, *exports, "--max_pass_rate", 0.5)
    assert done.manifest["pass_metric"] == right
    assert f"Pass       {right} >= 1" in done.out
    assert rates_of(done) == {"q1": 0.25, "q2": 0.75}
    assert [row["extra_info"]["pass_rate"] for row in done.rows("export/verl")] == [0.25]
    assert sum(column(done.rows("export/kto"), "label")) == 1  # of the group within the bound
    figures = json.loads((done.folder / "statistics.json").read_text())
    assert figures["steps"]["means"]["pass_rate"] == [0.25, 0.75]
    assert f"pass@1 50.0% pass@4 100%, by {right}" in words(
        (done.folder / "report.html").read_text()
    )


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["1,1", "1,0.1", "1,0"])
def test_a_grader_decides_whatever_its_place_and_weight(run, weights):
    rows = [
        {"prompt": "q", "response": f"<think>so</think><answer>{n}</answer>", "ground_truth": "1"}
        | {"acc": 1}  # of an earlier grader
        for n in range(4)
    ]
    rewards = ("--reward", "format", "--reward", "math", "--reward_weights", weights)
    done = run(rows, *rewards)
    assert (done.manifest["pass_metric"], rates_of(done)) == ("math", {"q": 0.25})


def test_a_stored_accuracy_decides_beside_a_shaped_score(run):
    rows = scored(a=[0.7, -1, -1.3, 0.9], b=[1, 0])
    accuracies = [True, False, False, True, 0.5, 0.5]  # the second group has only its mean
    done = run([row | {"acc": float(acc)} for row, acc in zip(rows, accuracies, strict=True)])
    assert rates_of(done) == {"a": 0.5, "b": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["is_correct", "accuracy"])
def test_a_verdict_of_another_name_decides_beside_a_lone_shaped_score(run, tmp_path, name):
    rows = [row | {name: row["score"] > 0.5} for row in scored(a=[0.8, 0, 0.1, 0] * 3)]
    assert rates_of(run(rows)) == {"a": 0.25}
    rows = [{"prompt": "a", "response": str(score)} for score in [0.8, 0, 0.1, 0] * 3]
    code = f"def f(response): return dict(score=float(response), {name}=float(response) > 0.5)"
    (tmp_path / "shaped.py").write_text(code)
    done = run(rows, "--reward", f"{tmp_path}/shaped.py:f", "--overwrite")
    assert (done.manifest["pass_metric"], rates_of(done)) == (name, {"a": 0.25})


@pytest.mark.slow
def test_a_pass_stays_the_same_through_a_chain_of_runs(tmp_path):
    rows = [
        {"prompt": "q", "response": f"<think>so</think><answer>{n}</answer>", "ground_truth": "1"}
        | {"acc": 1}  # of an earlier grader
        for n in range(4)
    ]
    source, flags = write_jsonl(tmp_path / "in.jsonl", rows), {"reward": ["format", "math"]}
    for name, metric in [("first", "math"), ("second", "reward_math"), ("third", "reward_math")]:
        output = tmp_path / name
        done = rollsift.run(rollouts=source, k="all", max_pass_rate=0.5, output=output, **flags)
        assert done.manifest["pass_metric"] == metric
        assert done.groups.to_table()["pass_rate"].to_pylist() == [0.25]
        source, flags = output, {}


def test_an_accuracy_that_came_with_the_prompts_decides_nothing(run, tmp_path):
    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": "a", "acc": 1}])
    assert rates_of(run(scored(a=[1, 0]), "--prompts", prompts)) == {"a": 0.5}


@pytest.mark.slow
def test_rewards_with_the_same_claim_give_no_pass_rate_to_bound(run):
    rows, rewards = two_scores("a", "b", (1, 0)), ("--reward", "column:a", "--reward", "column:b")
    refused = run(rows, *rewards, "--max_pass_rate", 0.5, status=2)
    assert "a and b have the same claim" in refused.err
    assert "--filter_metric" in refused.err
    done = run(rows, *rewards, "--export", "verl", "--overwrite")
    assert done.manifest["pass_metric"] is None
    assert set(rates_of(done).values()) == {None}


def test_rewards_that_share_out_the_rows_each_decide_their_own(run):
    rows = [row | {row["prompt"]: row["score"]} for row in scored(a=[1, 0], b=[1, 0, 0, 0])]
    done = run(rows, "--reward", "column:a", "--reward", "column:b", "--max_pass_rate", 0.9)
    assert (done.manifest["pass_metric"], rates_of(done)) == ("a or b", {"a": 0.5, "b": 0.25})


def test_an_export_has_no_pass_rate_where_the_run_has_none(run):
    done = run(scored(a=[-2.5, 0.3, 4.4]), "--export", "verl")
    assert [row["extra_info"]["pass_rate"] for row in done.rows("export/verl")] == [None]


@pytest.mark.parametrize("flags", [(), ("--keep_uniform", "--max_pass_rate", 0.5)])
def test_a_group_that_was_cut_off_whole_is_not_too_hard(run, flags):
    rows = scored(cut=[0, 0], hard=[0, 0], mixed=[1, 0])
    endings = ["length", "length", "length", "stop", "stop", "length"]
    done = run([row | {"finish_reason": e} for row, e in zip(rows, endings, strict=True)], *flags)
    assert rates_of(done) == {"cut": None, "hard": 0, "mixed": 0.5}
    assert done.manifest["rollouts"]["rejected"]["cut_off"] == 2
    assert "pass@1 25.0%" in words((done.folder / "report.html").read_text())


def test_the_filters_metric_decides_for_the_earlier_stages_of_a_users_pipeline(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", two_scores("checked", "score", (1, 1)))
    with beam.Pipeline("FnApiRunner") as pipeline:
        (
            pipeline
            | t.ReadRollouts(source)
            | t.GroupRolloutsByPrompt()
            | t.ScoreRollouts()
            | t.ComputeAdvantages()
            | t.DropUniformGroups(t.FilterSettings(filter_metric="checked"))
            | t.WriteShards(tmp_path / "out")
        )
    figures = json.loads((tmp_path / "out/statistics.json").read_text())
    assert figures["steps"]["means"]["pass_rate"] == [0.25, 0.75]
