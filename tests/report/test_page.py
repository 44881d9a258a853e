import json
import re
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollsift.data import sizes
from rollsift.data.accounts import InputFile
from rollsift.data.histogram import Histogram
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Statistic
from rollsift.report import charts
from rollsift.report.excerpts import excerpt, shorten
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import el
from rollsift.report.section import Section, sections
from tests.report.pages import page_of, rendered, run_of, sound, without_scores, words
from tests.support import SHARED, needs_shared, scored, write_jsonl


def report(run):
    return sound((run.folder / "report.html").read_text())


def test_a_run_that_read_nothing_has_a_page_that_says_so():
    page = sound(rendered(without_scores(Outcome())))
    assert b'<meta name="generator" content="rollsift">' in page.encode()[:500]
    assert "No prompt was read." in page


def test_a_run_that_kept_nothing_shows_where_the_rows_went():
    page = words(page_of(scored(a=[0, 0], b=[1, 1, 1])))
    assert "Nothing was kept." in page
    assert "no variance in its group \u22125 100% in.jsonl, row 1 reward 0, advantage 0" in page


def test_a_mixed_group_shows_its_top_and_bottom_rollouts():
    page = words(page_of(scored(a=[0.5, 3, -2, 1])))
    assert re.search(r"Top reward 3 advantage \S+ kept a1 in.jsonl, row 2 Bottom .* a2 ", page)


def test_bounds_are_drawn_with_what_they_cut_also_when_rejects_are_only_counted(rollsift, tmp_path):
    lines = [f"c{n},{n / 100},{n % 5}" for n in range(100)] + ["bad,x,1"]
    (tmp_path / "a.csv").write_text("\n".join(["caption,Motion Score,clarity_score", *lines]))
    flags = "--min", "motion_score=0.25", "--max", "motion_score=0.9", "--rejects", "counts"
    page = report(rollsift("prompts", "--prompts", tmp_path / "a.csv", *flags))
    said = words(page)
    assert "100 scores, from 0 to 0.99. Cut: 25 (25.0%) below 0.25 and 9 (9.0%) above 0.9." in said
    assert "a.csv, row 101 Motion Score is 'x'" in said
    assert "clarity_score 101 scores, from 0 to 4. No bound." in said
    assert page.count('class="bound"') == 2
    assert sum(map(int, re.findall(r'class="cut"><title>[^:]*: (\d+)', page))) == 34


def test_rounds_are_listed_and_generated_rollouts_point_to_their_prompts():
    made = run_of(scored(a=[0, 1]))
    made.accounts.inputs = {InputFile(Kind.PROMPT, 0, "/p/prompts.txt", 1)}
    made = FinishedRun(made.accounts, made.statistics, made.tables, made.texts)
    rounds = [{"number": 1, "prompts": 500, "rollouts": 4000, "kept": 310}]
    page = words(sound(rendered(made, rounds=rounds)))
    assert "Round Prompts Rollouts Groups that passed 1 500 4,000 310" in page
    assert "generated 2 100%" in page
    assert "prompts.txt, row 2, sample 0" in page


def test_text_stays_text_and_what_cannot_be_seen_is_spelled_out():
    made = el("p", "<b>&\x00\x1b\u202e\udcff\r\n", title='"><i>')
    assert made == '<p title="&quot;&gt;&lt;i&gt;">&lt;b&gt;&amp;\\x00\\x1b\\u202e\\udcff\n</p>'


def test_secrets_do_not_reach_the_page():
    url = "https://me:s3cret@host/a.png?signature=s3cret"
    made = run_of([{**r, "response": url, "data_source": url} for r in scored(a=[0, 1])])
    config = {"api_key": "s3cret", "reward_kwargs": {"x": "s3cret"}, "reward": [url]}
    page = sound(rendered(made, config))
    assert "host/a.png" in page
    assert "s3cret" not in page


def test_a_cut_through_a_url_leaves_no_part_of_its_secret():
    url = " https://me:ZZZZZZZZ@host/a?signature=ZZZZZZZZ "
    cut = [
        text for n in range(60) for text in ("a" * n + url + "b" * 9000, "a" * 9000 + url + "b" * n)
    ]
    assert not any("Z" in excerpt(pa.array(cut), row, 100) for row in range(len(cut)))
    assert not any("Z" in shorten(text, 100) for text in cut)


def test_an_excerpt_keeps_both_ends_and_reads_as_a_chat():
    assert excerpt(pa.array(["ab" + "é" * 99_999 + "yz"]), 0, 6) == "abé […] éyz"
    chat = [{"role": "user", "content": "hi", "image": b"123"}, {"role": "tool", "content": "yo"}]
    assert excerpt(pa.array([chat]), 0, 99) == "user: hi\nimage: [3 bytes]\ntool: yo"
    assert "5, [988 more], 994" in excerpt(pa.array([list(range(1000))]), 0, 99)


def test_an_excerpt_of_a_map_has_the_entries_at_its_ends():
    maps = pa.array(
        [[("a", 1)], [(f"k{n}", n) for n in range(20)], []], pa.map_(pa.string(), pa.int8())
    )
    assert excerpt(maps, 1, 999).splitlines()[5:8] == ["k5: 5", "[8 more]", "k14: 14"]
    assert (excerpt(maps, 0, 99), excerpt(maps, 2, 99)) == ("a: 1", "")


@pytest.mark.parametrize("broken", ["lengths._joined", "charts.columns", "page.sections"])
def test_a_fault_costs_only_its_part_of_the_page(monkeypatch, broken):
    def fail(*_, **__):
        raise ValueError("<odd>")

    monkeypatch.setattr(f"rollsift.report.{broken}", fail)
    made = run_of(scored(a=[0, 1]))
    page = rendered(made)
    assert "could not be made (ValueError: &lt;odd&gt;)" in page
    assert ("Where did my rows go?" in page) == (broken != "page.sections")


FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=200)
@given(
    st.lists(FLOATS, min_size=1, max_size=4),
    FLOATS,
    st.sampled_from([1, 60, 3000]),
    st.lists(st.tuples(FLOATS, st.booleans()), max_size=2),
)
def test_a_histogram_of_any_values_draws_or_counts_them_all(some, spread, count, bounds):
    with np.errstate(all="ignore"):
        values = Histogram.of(np.append(some, some[0] + np.linspace(0, 1, count) * spread))
        chart = sound(charts.histogram("", values, "rows", bounds))
    drawn = re.findall(r"([\d,]+) rows", chart) + re.findall(r"to draw: ([\d,]+)", chart)
    total = sum(int(amount.replace(",", "")) for amount in drawn)
    assert total == pytest.approx(values.total, abs=len(drawn) / 2 * bool(values.dropped_bits))
    assert all(-0.01 <= float(x) <= 100.01 for x in re.findall(r' x="([^"]*)%"', chart))


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.lists(st.none() | st.floats(), min_size=1, max_size=4), min_size=1, max_size=3))
def test_any_scores_give_a_whole_page(groups):
    rows = scored(z=[1.0], **dict(zip("abc", groups, strict=False)))
    rows = [{**row, "other": rows[-n]["score"]} for n, row in enumerate(rows)]
    assert f"read {len(rows)} 100%" in words(page_of(rows, ("score", "other"), pieces=2))


@pytest.mark.slow
def test_failures_and_slow_calls_are_traced_to_their_rows(rollsift, tmp_path):
    (tmp_path / "r.py").write_text(
        "import time\ndef f(solution_str, ground_truth):\n"
        "    time.sleep(solution_str == 'a2')\n    return 1 / int(solution_str[1])"
    )
    source = write_jsonl(tmp_path / "in.jsonl", scored(a=[0] * 8))
    page = words(report(rollsift("run", "--rollouts", source, "--reward", tmp_path / "r.py:f")))
    assert "1 (12.5%) reward_error in f first at in.jsonl, row 1 ZeroDivisionError" in page
    assert "Rollout Time in.jsonl, row 3 1." in page


@pytest.mark.slow
def test_the_page_does_not_depend_on_workers_or_on_the_size_of_ranges(
    rollsift, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    rows = [
        {"prompt": f"q{q}", "response": "r" * q, "score": rng.random(), "quality": rng.normal()}
        for q in rng.integers(0, 300, 3000).tolist()
    ]
    job = "run", "--rollouts", write_jsonl(tmp_path / "in.jsonl", rows), "--min", "quality=-1"
    first = report(rollsift(*job, "--direct_num_workers", 1))
    for name in ("BLOCK", "RANGE", "BUCKET", "SMALL_BUCKET"):
        monkeypatch.setattr(sizes, name, 50_000)
    second = report(rollsift(*job, "--direct_num_workers", 3))
    assert first.replace(str(tmp_path / "out0"), str(tmp_path / "out1")) == second


@needs_shared
def test_the_pass_rates_of_gsm8k_are_those_of_its_labels(rollsift):
    run = rollsift("run", "--rollouts", SHARED / "data/gsm8k", "--reward", "column:is_correct")
    page = report(run)
    assert re.findall(r": (\d+) groups", page) == ["219", "145", "113", "95", "88"]
    assert f"pass@1: {1008 / 2640:.1%}" in page
    assert f"pass@4: {1 - 219 / 660:.1%}" in page


def test_the_figures_are_saved_beside_the_page(run):
    out = run(scored(a=[0, 1, 1, 1], b=[0] * 4)).folder
    saved = json.loads((out / "statistics.json").read_text())
    assert saved["reward"]["reward"] == {"low": [0, 1], "high": [0, 1], "counts": [5, 3]}
    assert saved["difficulty"]["passes"]["score"]["pass_at"]["1"] == pytest.approx(3 / 8)


def test_a_section_takes_its_figures_from_sql(run, monkeypatch):
    class Letters(Section):
        question = "How much was said?"

        def draw(self, run):
            return iter(())

        def figures(self, run):
            return {"all": run.tables.rows("SELECT sum(bytes) FROM scored")[0][0]}

    monkeypatch.setattr("rollsift.report.sections.run.RunSection", Letters)
    out = run(scored(a=[0, 1, 1])).folder
    assert json.loads((out / "statistics.json").read_text())["run"] == {"all": 6}


def test_no_two_statistics_share_a_name():
    sections()  # which imports theirs
    modules = [module for name, module in sys.modules.items() if name.startswith("rollsift.")]
    found = {
        id(s): s.name for module in modules for s in vars(module).values() if type(s) is Statistic
    }
    assert len(set(found.values())) == len(found) > 30


def test_two_rewards_agree_on_a_pass_that_rounding_left_just_below_1():
    rows = [row | {"other": min(row["score"], 1 - 2**-53)} for row in scored(a=[0, 1])]
    assert "same verdict on 100% of 2 rollouts" in words(page_of(rows, ("score", "other")))
