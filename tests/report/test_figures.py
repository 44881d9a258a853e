import re
from math import comb

import numpy as np
import pyarrow as pa
import pytest

from rollsift.data import texts
from rollsift.data.ledger import Outcome
from rollsift.report import means
from rollsift.report.lengths import bands_by_unit
from rollsift.report.passes import bands_of, pass_at, passes_of
from rollsift.report.repeats import repeat_warnings
from rollsift.report.surveys import KEPT_PROMPTS, survey_kept_prompts
from tests.report.pages import merged, page_of, placed, run_of, without_scores, words
from tests.support import scored


def varied(groups=400, sources=3):
    rng = np.random.default_rng(0)
    return [
        {
            "prompt_id": f"id{group}",
            "prompt": f"question {group % (groups - 20)}",
            "response": "x" * int(rng.integers(0, 3000)),
            "ground_truth": str(group % 7),
            "data_source": f"source {group % sources}",
            "score": float(rng.random() < group / groups),
            "rm": None if rng.random() < 0.1 else rng.normal() * 10.0 ** rng.integers(-3, 4),
        }
        for group in range(groups)
        for _ in range(rng.integers(1, 14))
    ]


@pytest.mark.parametrize("sources", [3, 333])
def test_the_page_is_the_same_however_batches_are_cut_and_merged(sources):
    pages = [page_of(varied(sources=sources), ("score", "rm"), pieces) for pieces in (1, 2, 13)]
    assert pages[0] == pages[1] == pages[2]
    assert "source 1" in pages[0]


def test_pass_at_k_is_the_unbiased_estimate_over_the_groups_that_are_large_enough():
    rows, outcomes = varied(), {}
    for row in rows:
        outcomes.setdefault((row["data_source"], row["prompt_id"]), []).append(row["score"])
    with run_of(rows, pieces=3).tables as tables:
        found = passes_of(tables).by_source["source 1"]
    groups = [(len(s), int(sum(s))) for (source, _), s in outcomes.items() if source == "source 1"]
    for k in (1, 2, 5):
        chances = [1 - comb(n - c, k) / comb(n, k) for n, c in groups if n >= k]
        assert pass_at(found)[k] == pytest.approx(np.mean(chances), abs=1e-8)
    assert 12 not in pass_at(found)
    assert bands_of(found)[::3] == [sum(not c for _, c in groups), sum(n == c for n, c in groups)]


@pytest.mark.parametrize("pieces", [1, 3])
def test_a_bonus_in_one_group_makes_no_other_fail(pieces):
    page = words(page_of(scored(a=[0, 1, 1], b=[1.5, 0, 0], c=[1, 1, 1]), pieces=pieces))
    assert "pass@1: 66.7%" in page
    assert "A pass is a score of at least 1." in page


@pytest.mark.parametrize(
    ("scores", "rate"),
    [
        ([-1, 1, 1, 1], "75.0%"),
        ([0, 0], "0%"),
        ([0, 0.1] * 4, "0%"),
        ([0.1, 0.5, 1, 0], "25.0%"),
        ([0, 10], "50.0%"),
        ([0, 2, 5] * 3, None),
        ([0.81, 0.86, 0.9], None),
        ([0, 2.5, 3.1], None),
    ],
)
def test_only_a_reward_with_full_marks_has_a_pass_rate(scores, rate):
    page = words(page_of(scored(a=scores)))
    assert (f"pass@1: {rate}" if rate else "there is no pass rate") in page


def test_a_group_of_another_size_is_never_rounded_to_none_or_all():
    page = words(page_of(scored(a=[0, 0], b=[1, 1], c=[1] + [0] * 9, d=[0] + [1] * 8)))
    assert re.findall(r"(\d) in 2 pass: (\d)", page) == [("0", "1"), ("1", "2"), ("2", "1")]


def test_a_stored_accuracy_gives_the_pass_rate_of_a_shaped_reward():
    rows = scored(a=[0.93, -0.4, 0.71, 0.8])
    page = page_of([{**row, "acc": row["score"] > 0} for row in rows])
    assert "pass@1 75.0% pass@4 100%, by acc" in words(page)


def test_each_band_of_lengths_has_the_mean_reward_of_its_responses():
    rows = [row for row in varied() if row["rm"] is not None]
    with run_of(rows, ["rm"], pieces=3).tables as tables:
        bands = bands_by_unit(tables)["bytes"]
    assert len(bands) > 10
    assert sum(band.rollouts for band in bands) == len(rows)
    for band in bands:
        inside = [row["rm"] for row in rows if band.least <= len(row["response"]) < band.beyond]
        assert band.rollouts == len(inside) >= 30
        assert band.reward == pytest.approx(np.mean(inside), abs=1e-6 * np.abs(inside).mean())


def test_lengths_count_the_contents_of_messages_and_the_ids_of_tokens():
    parts = [{"type": "text", "text": "abc"}, {"type": "image"}]
    turns = [[{"role": "user", "content": "é"}] * 2, None, [], [{"role": "tool"}]]
    assert texts.lengths(pa.array(turns)).tolist() == [4, 0, 0, 0]
    assert texts.lengths(pa.array([[{"role": "user", "content": parts}]])).tolist() == [3]
    assert texts.lengths(pa.array([[9], [1, 2], None])[1:]).tolist() == [2, 0]


def test_a_given_response_length_is_used_where_there_is_one():
    rows = scored(a=[0, 1, 1])
    rows = [{**row, "response_length": n} for row, n in zip(rows, (64, 64, None), strict=True)]
    page = words(page_of(rows))
    assert "64 to 79 tokens: mean reward 0.5 of 2 rollouts" in page
    assert "2 to 2 bytes: mean reward 1 of 1 rollout" in page


def test_the_page_stays_small_with_many_sources_and_huge_texts():
    count = 100_000
    names = [f"{n:06}" for n in range(count)]
    responses = ["<" * 3_000_000] * 2 + ["r"] * (count - 2)
    rows = {"prompt": ["p" * 3_000_000] * 2 + names[2:], "response": responses}
    rows |= {"data_source": ["&" * 3_000_000, *names[1:]], "score": np.arange(count) % 2}
    page = page_of(rows, pieces=2)
    assert len(page) < 100_000
    assert "all others 99,974" in words(page)


def test_two_graders_are_compared_by_their_verdicts():
    rows = scored(a=[1, 1], b=[0, 1])
    rows = [{**row, "other": n} for row, n in zip(rows, (1, 1, 1, 1), strict=True)]
    said = words(page_of(rows, ("score", "other"))).partition("score against other")[2]
    assert (
        "same verdict on 75.0% of 4 rollouts. 0 pass only with score, and 1 only with other" in said
    )
    assert "b0 in.jsonl, row 3 Are my prompts" in said


def test_other_rewards_are_compared_by_their_advantages_whatever_their_scales():
    rows = scored(a=[1, 0, 0, 0], b=[1, 0])
    rows = [{**r, "rm": n} for r, n in zip(rows, (-50, 70, 10, 20, 900.5, 3), strict=True)]
    said = words(page_of(rows, ("score", "rm"))).partition("score against rm")[2]
    assert "put 3 on the same side of the group's mean, and 3 on opposite sides" in said
    assert said.index(" a0 ") < said.index(" a1 ") < said.index(" a3 ") < said.index("Are my")


def warnings_of(rows, **config):
    with (run := run_of(rows, pieces=4)).tables:
        return " ".join(repeat_warnings(run, config))


def copies(times, ids=False, **more):
    return [
        {"prompt": f"q{n}", "response": "r", "score": k, "ground_truth": "7", **more}
        | ({"prompt_id": f"{n}.{copy}"} if ids else {})
        for n, count in enumerate(times)
        for copy in range(count)
        for k in (0, 1)
    ]


def test_a_text_under_many_ids_is_a_repeat_and_its_golds_are_compared():
    rows = copies([100] * 3 + [1], ids=True)
    assert "3 of 4 distinct, up to 100 times" in warnings_of(rows)
    assert "ground truths" not in warnings_of(rows)
    rows[0]["ground_truth"] = None
    rows[206]["ground_truth"] = rows[207]["ground_truth"] = "8"
    assert "different ground truths: 1 of 4 distinct" in warnings_of(rows)
    assert "in.jsonl, row 207" in words(page_of(rows, pieces=5)).partition("Another at")[2][:50]


def test_without_ids_repeats_show_in_the_size_of_groups():
    assert "up to 200 rollouts have the same prompt" in warnings_of(copies([100] * 3))
    assert "have 2 rollouts, and 1 a multiple of that" in warnings_of(copies([1] * 9 + [3]))
    assert not warnings_of(copies([100] * 3), group_size=200)
    assert not warnings_of(copies([4] * 9))


def test_a_prompt_at_another_step_is_no_repeat():
    assert not warnings_of(copies([1, 1], step=1) + copies([1, 1], step=2))


@pytest.mark.parametrize(
    "form",
    [
        lambda n: f"the {n}th caption",
        lambda n: f"{n:04} has one length and the same middle",
        lambda n: [{"role": "user", "content": f"question {n} of many"}],
        lambda n: [n, 1, 2],
    ],
)
def test_repeats_in_a_large_prompt_file_are_found_in_a_sample(form):
    batch = placed([{"prompt": form(n % 500)} for n in range(5000)])
    found = []
    for size in (5000, 130):
        parts = (survey_kept_prompts(batch[n : n + size]) for n in range(0, 5000, size))
        total = merged(Outcome(statistics=part) for part in parts)
        found.append(
            [np.asarray(part).tolist() for part in vars(total.statistics[KEPT_PROMPTS]).values()]
        )
        assert "128 of a sample of 128 distinct, up to 10 times" in next(
            repeat_warnings(without_scores(total), {})
        )
    assert found[0] == found[1]


def test_every_prompt_of_a_training_set_is_checked_for_two_golds():
    rows = [{"prompt": f"question {n % 2000}", "answer": n % 2000} for n in range(2001)]
    rows[-1]["answer"] = 5
    run = without_scores(Outcome(statistics=survey_kept_prompts(placed(rows))))
    said = list(repeat_warnings(run, {}))
    assert said[1] == "Prompts whose copies have different ground truths: 1 of 2,000 distinct."


def test_every_group_is_checked_for_a_repeat():
    count = 40_000
    prompts = [f"q{n % (count - 1)}" for n in range(count)]
    rows = {"prompt_id": range(count), "prompt": prompts, "response": prompts, "score": [1] * count}
    assert "more than one group: 1 of 39,999 distinct, up to 2 times" in warnings_of(rows)


def test_the_largest_thousand_sources_are_listed_and_the_mean_is_of_all():
    numbers = [*range(1200), 1199]
    rows = [
        {"prompt": n // 4, "response": "", "data_source": f"{n:04}", "score": n} for n in numbers
    ]
    with run_of(rows, pieces=2).tables as tables:
        about = means.describe_each(tables, ["score"])["score"]
    listed = {f"{n:04}": {"scored": 1, "mean": n} for n in range(999)}
    assert about["by_data_source"] == listed | {"1199": {"scored": 2, "mean": 1199}}
    assert (about["mean"], about["scored_in_unlisted_sources"]) == (np.mean(numbers), 200)


def test_the_manifests_means_have_the_same_bits_in_any_order():
    found = []
    for pieces in (1, 7):
        with run_of(varied(), ["rm"], pieces).tables as tables:
            found.append((means.describe_total(tables), means.describe_each(tables, ["rm"])))
    assert found[0] == found[1]
    scores = [row["rm"] for row in varied() if row["rm"] is not None]
    assert found[0][0]["std"] == pytest.approx(np.std(scores), rel=1e-12)


def test_a_rewards_name_is_no_sql():
    names = ("x", "X", "a\"; DROP VIEW scores; --'")
    rows = [row | dict(zip(names, (row["score"], 5, 7), strict=True)) for row in scored(a=[0, 1])]
    with run_of(rows, names).tables as tables:
        assert [of["mean"] for of in means.describe_each(tables, names).values()] == [0.5, 5, 7]
    page_of(rows, names)


def test_top_means_count_each_group_once_wherever_the_batches_are_cut(monkeypatch):
    monkeypatch.setattr("rollsift.report.tables._ROWS_AT_ONCE", 3)
    rows = scored(a=[0, 1, 2, 3, 4, 5, 6, 7], b=[1, 0], c=[0, 1], d=[9])
    with run_of(rows).tables as tables:
        found = means.describe_total(tables)["top_means"]
    assert found == {"10": 18 / 4, "25": 17.5 / 4, "50": 16.5 / 4, "100": 13.5 / 4}
