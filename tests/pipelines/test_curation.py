"""The flags that curate a set of prompts, alone and together, through the command."""

import csv
import datetime
import json
import random
from collections import Counter

import numpy as np
import pytest

from rollsift.data import sizes
from tests.generation.openai_server import serve
from tests.pipelines.test_generation import job
from tests.support import column, scored, write_jsonl, write_parquet

CHANCE = random.Random(0)
WORDS = [f"{a}{b}" for a in "bdfgklmnpr" for b in ("at", "en", "ip", "og", "ub")]
CLIPS = [
    {
        "videoID": f"v{n}",
        "url": f"u{n % 70}",
        "timestamp": f"['0:00:01.100', '0:00:{2 + n % 25:02}.100']",
        "caption": " ".join(CHANCE.choices(WORDS, k=5 + n % 40)),
        "clarity_score": CHANCE.choice([0.5, 0.75, CHANCE.random()]),
        "aesthetic_score": round(CHANCE.uniform(-1, 7), 3),
        "motion_score": n,
    }
    for n in range(401)
]


@pytest.fixture
def prompts(rollsift, tmp_path):
    def on(*flags, rows=CLIPS, **expected):
        with (file := tmp_path / "k.csv").open("w", newline="") as opened:
            writer = csv.DictWriter(opened, list(CLIPS[0]))
            writer.writeheader()
            writer.writerows(rows)
        return rollsift("prompts", "--prompts", file, *flags, **expected)

    return on


@pytest.fixture
def _in_small_pieces(monkeypatch):
    for name in ("BLOCK", "RANGE", "SMALL_BUCKET"):
        monkeypatch.setattr(sizes, name, 8000)


def ids(rows):
    return column(rows, "videoID")


@pytest.mark.slow
@pytest.mark.usefixtures("_in_small_pieces")
def test_a_percentile_is_exact_and_of_every_number_whatever_else_drops_rows(prompts):
    rows = [*CLIPS, CLIPS[0] | {"aesthetic_score": "n/a"}, CLIPS[1] | {"caption": ""}]
    flags = ["--min", "aesthetic_score=p62.5", "--max", "duration=p80", "--min_clarity", 0.6]
    run = prompts(*flags, rows=rows)
    least = np.percentile([*column(CLIPS, "aesthetic_score"), CLIPS[1]["aesthetic_score"]], 62.5)
    most = np.percentile([1 + n % 25 for n in (*range(401), 0, 1)], 80)
    found = {"--max duration=p80": most, "--min aesthetic_score=p62.5": pytest.approx(least)}
    assert run.manifest["percentiles"] == found
    assert f"--min aesthetic_score=p62.5 is {least:g}" in run.out
    assert ids(run.data) == [
        row["videoID"]
        for n, row in enumerate(CLIPS)
        if row["aesthetic_score"] >= least and 1 + n % 25 <= most and row["clarity_score"] >= 0.6
    ]


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 33.3, 100])
def test_a_percentile_of_more_numbers_than_a_histogram_has_bins(rollsift, tmp_path, share):
    numbers = np.append(np.random.default_rng(0).lognormal(0, 3, 20_000) - 1, [0.0] * 9000)
    file = write_parquet(tmp_path / "p.parquet", [{"prompt": "p", "x": x} for x in numbers])
    manifest = rollsift("prompts", "--prompts", file, "--max", f"x=p{share}").manifest
    assert list(manifest["percentiles"].values()) == [pytest.approx(np.percentile(numbers, share))]
    assert manifest["prompts"]["kept"] == (numbers <= np.percentile(numbers, share)).sum()


def test_numbers_in_a_csv_file_are_numbers_and_each_column_of_them_is_drawn(prompts):
    rows = [*CLIPS[:30], CLIPS[30] | {"motion_score": "?"}, CLIPS[31] | {"url": ""}]
    conditions = ["motion_score > 9 and url is not null", "duration between 3 and 20"]
    run = prompts(*(word for text in conditions for word in ("--where", text)), rows=rows)
    assert column(run.data, "motion_score") == [*range(10, 20), 27, 28, 29]
    assert Counter(column(run.rejects, "detail")) == dict(zip(conditions, (12, 7), strict=True))
    drawn = json.loads((run.folder / "statistics.json").read_text())["bounds"]
    assert drawn.keys() == {"clarity_score", "aesthetic_score", "motion_score"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--where", "motion > 1"], "no column 'motion' for --where"),
        (["--where", "response_words > 1"], "worked out from a response"),
        (["--max", "repetition=2"], "needs responses"),
        (["--min", "motion_score=p101"], "from p0 to p100"),
        (["--min", "motion_score=p9", "--max", "motion_score=p1"], "--min is above --max"),
        (["--max_per", "ur=1"], "Did you mean 'url'"),
        (["--max_per", "url=0"], "at least 1"),
        (["--max_per", "url=1", "--best_by", "url"], "--best_by needs numbers"),
        (["--num_prompts", 1, "--best_by", "size"], "no column 'size' for --best_by"),
        (["--best_by", "motion_score"], "--best_by needs --max_per"),
        (["--near_dedupe", 80], "at most 1"),
        (["--exclude", "absent.txt"], "--exclude"),
        (["--test_size", 1.5], "a whole number, or a share"),
        (["--test_size", 1, "--split_by", "video"], "no column 'video' for --split_by"),
        (["--split_by", "url"], "needs --test_size"),
        (["--export", "dpo"], "needs rollouts"),
    ],
)
def test_a_bad_flag_is_refused_before_any_work(prompts, monkeypatch, flags, cause):
    monkeypatch.setattr("rollsift.pipelines.launch.follow", None)
    assert cause in prompts(*flags, rows=CLIPS[:3], status=2).err


@pytest.mark.slow
@pytest.mark.usefixtures("_in_small_pieces")
def test_quotas_and_a_count_take_the_best_and_keep_the_order_of_the_input(prompts):
    flags = ["--max_per", "url=2", "--best_by", "clarity_score", "--num_prompts", 60]
    run = prompts(*flags, "--direct_num_workers", 3)
    seen, within = Counter(), []
    for row in sorted(CLIPS, key=lambda row: -row["clarity_score"]):
        seen[row["url"]] += 1
        within += [row] * (seen[row["url"]] <= 2)
    assert ids(run.data) == [row["videoID"] for row in CLIPS if row in within[:60]]
    assert run.manifest["prompts"]["rejected"] == {"over_quota": 261, "not_needed": 80}
    assert run.rejects[0]["detail"].startswith("url is u")


def test_a_duplicate_uses_up_no_quota_and_a_row_without_a_value_is_under_none(prompts):
    each = [
        ("same", "u", 1),
        ("same", "u", 3),
        ("b", "u", 2),
        ("c", "u", ""),
        *[(c, "", 0) for c in "def"],
    ]
    rows = [
        CLIPS[n] | {"caption": caption, "url": url, "motion_score": score}
        for n, (caption, url, score) in enumerate(each)
    ]
    run = prompts("--dedupe", "--max_per", "url=2", "--best_by", "motion_score", rows=rows)
    assert ids(run.data) == ["v1", "v2", "v4", "v5", "v6"]
    assert column(run.rejects, "reason") == ["duplicate_prompt", "over_quota"]


def test_the_report_shows_what_was_dropped_beside_what_it_is_like(prompts, tmp_path):
    item = [{"role": "user", "content": CLIPS[20]["caption"].title()}]
    benchmark = write_jsonl(tmp_path / "b.jsonl", [{"messages": item}])
    rows = [*CLIPS[10:40], CLIPS[39] | {"caption": f"<i>{CLIPS[39]['caption']}"}]
    run = prompts("--exclude", benchmark, "--near_dedupe", 0.8, rows=rows)
    held, alike = column(run.rejects, "detail")
    assert held == f"row 1 of {benchmark}: {item[0]['content']}"
    assert alike.endswith(f"% like row 30 of {tmp_path}/k.csv")
    part = (
        (run.folder / "report.html")
        .read_text()
        .partition('id="dropped"')[2]
        .partition("</section")[0]
    )
    assert [part.count(CLIPS[n]["caption"]) for n in (20, 39)] == [1, 2]
    assert item[0]["content"] in part
    assert "<i>" not in part


def test_a_benchmark_with_a_broken_row_is_refused(prompts, tmp_path):
    (file := tmp_path / "b.jsonl").write_text('{"problem": "a"}\n{"problem": \n{"problem": "b"}\n')
    assert f"row 2 of {file} cannot be read" in prompts("--exclude", file, status=2).err


@pytest.mark.slow
@pytest.mark.usefixtures("_in_small_pieces")
def test_a_split_has_its_size_follows_the_seed_and_parts_no_value(prompts):
    def in_test(*flags, rows=CLIPS):
        data = prompts("--test_size", *flags, rows=rows).data
        assert ids(data) == ids(rows)
        return [row for row in data if row["split"] == "test"]

    first = set(ids(in_test(40)))
    assert len(first) == 40
    assert set(ids(in_test(40, "--direct_num_workers", 3, rows=CLIPS[::-1]))) == first
    assert set(ids(in_test(40, "--seed", 1))) != first
    assert first < set(ids(tenth := in_test(0.1)))
    assert len(tenth) == 41
    by_url = in_test(40, "--split_by", "url")
    assert 40 <= len(by_url) < 46
    assert ids(by_url) == ids(row for row in CLIPS if row["url"] in column(by_url, "url"))


@pytest.mark.slow
def test_every_flag_at_once_on_no_rows_writes_empty_files(prompts, tmp_path):
    (tmp_path / "b.txt").write_text("a cat")
    flags = "--min aesthetic_score=p90 --where duration>3 --max_per url=1 --best_by clarity_score "
    flags += "--near_dedupe 0.8 --test_size 9 --export flow_grpo,verl --exclude"
    run = prompts(*flags.split(), tmp_path / "b.txt", rows=[])
    assert (run.data, (run.folder / "export/flow_grpo/train.txt").read_text()) == ([], "")


@pytest.mark.slow
def test_on_rollouts_alone_a_prompt_is_judged_with_its_whole_group(run, tmp_path):
    texts = [
        CLIPS[30]["caption"],
        f"{CLIPS[30]['caption']} too",
        "is it in the benchmark",
        "b",
        "c",
    ]
    rows = [
        {"prompt": text, "response": "word " * n, "score": n, "step": 5 * (text != "c")}
        for text in texts
        for n in range(1, 5)
    ]
    (tmp_path / "b.txt").write_text(texts[2])
    flags = ["--where", "step > 1", "--max", "response_words=3", "--max_per", "prompt=2"]
    flags += ["--near_dedupe", 0.8, "--exclude", tmp_path / "b.txt", "--best_by", "score"]
    made = run(rows, *flags, "--test_size", 1, "--export", "dpo")
    assert sorted((row["prompt"], row["score"]) for row in made.data) == sorted(
        (text, n) for text in (texts[0], "b") for n in (2, 3)
    )
    lost = {"score_out_of_range": 5, "filtered_out": 3, "over_quota": 4}
    assert made.manifest["rollouts"]["rejected"] == lost | {"contaminated": 2, "near_duplicate": 2}
    sides = {row["split"]: row["prompt"] for row in made.data}
    assert {side: column(made.rows(f"export/dpo/{side}"), "prompt") for side in sides} == {
        side: [[{"role": "user", "content": sides[side]}]] for side in ("train", "test")
    }


@pytest.mark.slow
def test_in_a_join_each_condition_goes_to_the_first_rows_that_have_its_columns(run, tmp_path):
    file = write_jsonl(
        tmp_path / "p.jsonl", [{"prompt": p, "level": n} for n, p in enumerate("abc")]
    )
    rows = scored(a=[0, 1, 2, 3], b=[0, 1, 2, 3], c=[0, 1, 2, 3])
    rows[-1]["response"] = "far too many words"
    flags = ["--where", "level > 0", "--where", "score > 0", "--where", "score != level"]
    made = run(rows, "--prompts", file, *flags, "--max", "response_words=p90", "--keep_uniform")
    assert sorted(column(made.data, "response")) == ["b2", "b3", "c1"]
    assert made.manifest["prompts"]["rejected"] == {"filtered_out": 1}


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--target_groups", 2], marks=pytest.mark.slow)]
)
def test_generated_rollouts_are_filtered_before_they_are_scored(rollsift, tmp_path, flags):
    with serve() as server:
        server.say = lambda asked, n: ["it is 0", "it is 1", "skip", "much too long a reply"][n]
        given = [*job(tmp_path, server, ["a", "b", "not this"]), "--num_generations", 4, *flags]
        conditions = [
            "--where",
            "prompt_words = 1",
            "--where",
            "finish_reason = 'stop' and response != 'skip'",
        ]
        made = rollsift(*given, *conditions, "--max", "response_words=3")
    assert server.given == {"a": 4, "b": 4}
    assert made.manifest["rollouts"]["rejected"] == {"score_out_of_range": 2, "filtered_out": 2}
    assert made.manifest["reward_calls"] == {"exact_match": 4}


@pytest.mark.parametrize(
    ("cells", "condition", "kept"),
    [
        (["007", "7", "n/a", "8"], "motion_score = '007'", [0]),
        (["007", "7", "n/a", "8"], "motion_score = 7 or motion_score like 'n/%'", [0, 1, 2]),
        ([10**19, 10**19 + 1, "?"], f"motion_score = {10**19 + 1}", [1]),
        ([2, 3, "true", "not true", 5], "motion_score > 2", [1, 4]),
        (["true", "False", "?"], "motion_score", [0]),
        ([""] * 300 + [10, 2], "motion_score > 9", [300]),
    ],
)
def test_a_csv_column_is_what_the_condition_takes_it_for(prompts, cells, condition, kept):
    rows = [clip | {"motion_score": cell} for clip, cell in zip(CLIPS, cells, strict=False)]
    assert ids(prompts("--where", condition, rows=rows).data) == [f"v{n}" for n in kept]


def test_the_best_day_is_the_latest(rollsift, tmp_path):
    rows = [{"prompt": "a", "day": datetime.date(2025, 1, day)} for day in (2, 9, 4)]
    file = write_parquet(tmp_path / "p.parquet", rows)
    run = rollsift("prompts", "--prompts", file, "--dedupe", "--best_by", "day")
    assert column(run.data, "day") == [rows[1]["day"]]


def test_the_summary_says_what_each_benchmark_held_and_a_test_set_far_too_large(prompts, tmp_path):
    file = write_jsonl(tmp_path / "b.jsonl", [{"prompt_en": t} for t in (CLIPS[9]["caption"], "z")])
    rows = [clip | {"url": n % 2} for n, clip in enumerate(CLIPS)]
    run = prompts("--exclude", file, "--test_size", 5, "--split_by", "url", rows=rows)
    assert f"Benchmark  {file}: 2 items in prompt_en, found in 1 prompt\n" in run.out
    assert f"has {run.manifest['split']['test']} where 5 were" in str(run.manifest["warnings"])


def test_of_a_prompts_steps_the_earliest_is_no_near_duplicate(run):
    rows = [
        {"prompt": "what is the sum", "response": "r", "score": score, "step": step}
        for step in (10, 11, 9)
        for score in (0, 1)
    ]
    assert column(run(rows, "--near_dedupe", 0.8).data, "step") == [9, 9]


def test_a_benchmark_is_found_in_prompts_where_they_are_joined(run, tmp_path):
    asked = ["how many legs do all the spiders in the shed have", "name the capital of Peru"]
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": text} for text in asked])
    benchmark = write_jsonl(tmp_path / "b.jsonl", [{"prompt": asked[0]}])
    rows = [{"prompt": text, "response": "r", "score": n} for text in asked for n in (0, 1)]
    assert "found in 1 prompt\n" in run(rows, "--prompts", prompts, "--exclude", benchmark).out
