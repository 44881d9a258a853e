"""--mix, alone and where it meets the other flags."""

import json
from collections import Counter

import apache_beam as beam
import pytest

import rollsift as api
from rollsift import transforms as t
from rollsift.data import sizes
from tests.generation.openai_server import serve
from tests.support import column, write_jsonl, write_parquet

SHARES = "data_source=a:0.5,b:0.2,c:0.3"


def problems(**counts):
    return [
        {"prompt": f"one {source} {n}", "data_source": source, "quality": n}
        for source, count in counts.items()
        for n in range(count)
    ]


def rollouts(**counts):
    """Of the four rollouts of a source's n-th prompt, n % 5 pass."""
    return [
        row | {"response": f"{row['prompt']} answer {n}", "score": int(n < row["quality"] % 5)}
        for row in problems(**counts)
        for n in range(4)
    ]


def shares(rows, field="data_source"):
    return dict(Counter(column(rows, field)))


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ([SHARES], {"a": 25, "b": 10, "c": 15}),
        (["data_source=a:5, b:2, c:3"], {"a": 25, "b": 10, "c": 15}),
        (["data_source=a:2/3,b:1/3"], {"a": 20, "b": 10}),
        (["data_source"], {"a": 4, "b": 4, "c": 4, "d": 4}),
        ([SHARES, "--num_prompts", 9], {"a": 4, "b": 2, "c": 3}),
        ([SHARES, "--sample", 10], {"a": 5, "b": 2, "c": 3}),
        ([SHARES, "--test_size", 7, "--shuffle"], {"a": 25, "b": 10, "c": 15}),
    ],
)
def test_the_largest_set_with_the_shares_is_kept(prompts, flags, kept):
    done = prompts(problems(a=60, b=10, c=30, d=4), "--export", "verl", "--mix", *flags)
    assert shares(done.data) == kept
    assert done.manifest["exports"]["verl"]["rows"] == sum(kept.values())
    assert set(column(done.rejects, "reason")) == {"over_quota"}


def test_the_summary_and_the_rejects_say_what_went(prompts):
    done = prompts(problems(a=3, b=1, c=1), "--mix", "data_source=a:1,b:1")
    assert "Mix        a 1 of 3, b 1 of 1" in done.out
    assert shares(done.rejects, "detail") == {
        "data_source is a, beyond its share of --mix": 2,
        "data_source is c, which has no share of --mix": 1,
    }


def test_the_shares_hold_after_every_other_loss(prompts, tokenizer, tmp_path):
    rows = problems(a=30, b=9) + problems(b=9)
    rows += [{"prompt": f"one two three four {n}", "data_source": "b"} for n in range(9)]
    (tmp_path / "test.txt").write_text("one b 3\n")
    done = prompts(
        rows,
        *("--dedupe", "--exclude", tmp_path / "test.txt", "--mix", "data_source"),
        *("--tokenizer", tokenizer, "--max_prompt_length", 3),
    )
    assert shares(done.data) == {"a": 8, "b": 8}


@pytest.mark.slow
def test_only_the_seed_changes_the_choice(prompts, rollsift, tmp_path, monkeypatch):
    rows, flags = problems(a=300, b=40, c=90), ("--mix", SHARES)
    chosen = column(prompts(rows, *flags).data, "prompt")
    assert chosen == [row["prompt"] for row in rows if row["prompt"] in chosen]
    assert column(prompts(rows, *flags, "--seed", 1).data, "prompt") != chosen
    monkeypatch.setattr(sizes, "BUCKET", 2000)  # so that the sort does not fit in memory
    for n in range(3):
        write_jsonl(tmp_path / f"part{n}.jsonl", rows[::-1][n::3])
    apart = rollsift("prompts", "--prompts", tmp_path / "part*", *flags, "--direct_num_workers", 3)
    assert sorted(column(apart.data, "prompt")) == sorted(chosen)


def test_best_by_takes_the_best_of_each_value(prompts):
    done = prompts(problems(a=9, b=2), "--mix", "data_source", "--best_by", "quality")
    assert column(done.data, "quality") == [7, 8, 0, 1]


@pytest.mark.parametrize(
    ("values", "mix"),
    [
        (["org/set:main", "law, tort"], 'v=org/set:main:1,"law, tort":1'),
        ([1, 2.5], "v=1.0:1,2.50:1"),
        (["3.1", "3.10"], "v=3.1:1,3.10:1"),
        ([True, False], "v=True:1,false:1"),
        ([None, "null"], 'v=null:1,"null":1'),
        (["a=b", 7], "v=a=b:1,7:1"),
    ],
)
def test_any_value_can_be_named(prompts, values, mix):
    rows = [{"prompt": f"p{n}", "v": values[n > 1]} for n in range(7)]
    assert [n["kept"] for n in prompts(rows, "--mix", mix).manifest["mix"]] == [2, 2]


def test_rows_without_a_value_get_no_equal_share(rollsift, tmp_path):
    (file := tmp_path / "p.csv").write_text("prompt,level\na,1\nb,1\nc,2\nd,2\ne,\n")
    done = rollsift("prompts", "--prompts", file, "--mix", "level")
    assert column(done.data, "prompt") == list("abcd")


@pytest.mark.parametrize(
    ("mix", "said"),
    [
        ("data_source=a:x", "the share of a is a number above 0, not 'x'"),
        ("data_source=a:-1,b:2", "above 0"),
        ("data_source=a:0", "above 0"),
        ("data_source=a:1e999999999", "above 0"),
        ("data_source=a,b:1", "VALUE:SHARE, not 'a'"),
        ("data_source=", "VALUE:SHARE"),
        ("data_source=a:1,a:2", "lists a twice"),
        ("data_sauce", "data_sauce"),
        ("data_source=a:1,z:1", "gives z a share, but no row"),
    ],
)
def test_a_bad_mix_is_refused(prompts, mix, said):
    assert said in prompts(problems(a=2, b=2), "--mix", mix, status=2).err


def test_more_than_the_shares_allow_is_an_error(prompts):
    done = prompts(problems(a=9, b=2), "--mix", "data_source", "--num_prompts", 6, status=1)
    assert "has 4: b has 2 of 3" in done.err


@pytest.mark.slow
def test_each_side_of_an_earlier_split_gets_the_shares(prompts, rollsift, tmp_path):
    split = prompts(problems(a=40), "--test_size", 10)
    more = write_jsonl(tmp_path / "more.jsonl", problems(a=40, b=90))
    done = rollsift("prompts", "--prompts", f"{split.folder},{more}", "--mix", "data_source")
    assert Counter((row["split"], row["data_source"]) for row in done.data) == {
        ("train", "a"): 60,
        ("train", "b"): 60,
        ("test", "a"): 20,
    }
    assert done.manifest["split"] == {"train": 120, "test": 20}


def test_a_run_mixes_the_whole_groups_that_pass(run):
    done = run(rollouts(a=20, b=5), "--mix", "data_source", "--k", "all", "--export", "verl")
    assert shares(done.data) == {"a": 12, "b": 12}
    assert shares(done.rows("export/verl")) == {"a": 3, "b": 3}
    assert shares(done.groups, "reason") == {None: 6, "over_quota": 9, "uniform_group": 10}
    assert shares(done.scores, "outcome")["over_quota"] == 36


@pytest.mark.slow
@pytest.mark.parametrize("size", ["--num_prompts", "--target_groups"])
def test_a_run_mixes_so_many_groups_by_their_figures(run, size):
    rows, flags = rollouts(a=20, b=20), (size, 4, "--mix")
    by_rate = run(rows, *flags, "pass_rate=0.25:3,0.5:1").groups
    assert shares([g for g in by_rate if g["kept"]], "pass_rate") == {0.25: 3, 0.5: 1}
    best = run(rows, *flags, "data_source", "--best_by", "pass_rate").groups
    kept = [(g["data_source"], g["pass_rate"]) for g in best if g["kept"]]
    assert kept == [("a", 0.75)] * 2 + [("b", 0.75)] * 2


def test_a_trial_may_lack_a_value(run):
    done = run(rollouts(a=20), "--mix", "data_source=a:1,b:1", "--sample", 10, "--num_prompts", 50)
    assert done.data
    assert "the sample has no such row" in done.manifest["warnings"][0]


def test_text_that_waited_in_its_file_comes_back(rollsift, tmp_path):
    rows = [row | {"response": row["response"] * 200} for row in rollouts(a=20, b=5)]
    file = write_parquet(tmp_path / "r.parquet", rows)
    done = rollsift("run", "--rollouts", file, "--mix", "data_source", "--k", "all")
    assert shares(done.data) == {"a": 12, "b": 12}
    assert all(row["response"].startswith(row["prompt"]) for row in done.data)


@pytest.mark.slow
def test_the_call_a_config_file_and_a_pipeline_agree(prompts, tmp_path):
    rows, mix = problems(a=20, b=4), {"data_source": {"a": 3, "b": 1}}
    (config := tmp_path / "job.yaml").write_text("mix: {data_source: {a: 3, b: 1}}")
    wanted = sorted(column(prompts(rows, "--config", config).data, "prompt"))
    with beam.Pipeline("FnApiRunner") as pipeline:
        mixed = pipeline | beam.Create(rows) | t.MixRows(t.MixSettings(mix=mix))
        mixed | t.WriteShards(tmp_path / "own")
    for result in (api.prompts(prompts=rows, mix=mix), api.load(tmp_path / "own")):
        assert sorted(result.data.to_table()["prompt"].to_pylist()) == wanted
    assert len(wanted) == 16


@pytest.mark.slow
def test_a_generator_is_given_only_so_many_prompts_in_the_shares(rollsift, tmp_path):
    rows = [
        {"prompt": f"{word} {source} {n}", "answer": "it is 1", "data_source": source}
        for source, word, count in (("a", "mixed", 9), ("b", "mixed", 1), ("b", "flat", 1))
        for n in range(count)
    ]
    with serve() as server:
        job = (
            "run",
            "--prompts",
            write_jsonl(tmp_path / "p.jsonl", rows * 2),
            "--mix",
            "data_source",
        )
        job += ("--generator", server.address, "--num_generations", 2, "--reward", "exact_match")
        assert "has rounds" in rollsift(*job, "--target_groups", 2, status=2).err
        done = rollsift(
            *job, "--num_prompts", 4, "--best_by", "pass_rate", "--order_by", "data_source desc"
        )
    assert Counter(prompt.split()[1] for prompt in server.given) == {"a": 2, "b": 2}
    assert column(done.data, "data_source") == list("bbaa")
    assert [(each["available"], each["kept"]) for each in done.manifest["mix"]] == [(2, 1), (1, 1)]


def test_named_sources_are_mixed_by_their_names(tmp_path):
    files = {
        name: {
            "prompts": write_jsonl(
                tmp_path / f"{name}.jsonl", [{"prompt": f"{name}{n}"} for n in range(count)]
            )
        }
        for name, count in (("a", 9), ("b", 2))
    }
    result = api.prompts(sources=files, mix="data_source=a:2,b:1", order_by="data_source desc")
    assert [prompt[0] for prompt in result.data.to_table()["prompt"].to_pylist()] == list("bbaaaa")


@pytest.mark.slow
def test_the_exports_that_come_before_the_mix_are_named_and_a_second_run_mixes_them(run, rollsift):
    rows = [
        {"prompt": f"q{n}", "response": f"r{score}", "score": score, "data_source": source}
        for n, source in enumerate("aaaab")
        for score in (0, 1)
    ]
    exports = ("--export", "verl", "--export", "sft", "--export", "dpo")
    first = run(rows, "--mix", "data_source", "--k", "all", *exports)
    assert "do not have the shares of --mix: sft, dpo." in first.err
    second = rollsift("run", "--rollouts", first.folder, "--mix", "data_source", *exports)
    assert [len(each.rows("export/sft")) for each in (first, second)] == [5, 2]
    assert "--mix" not in second.err


def test_a_benchmark_is_found_in_the_prompts_of_sources(rollsift, tmp_path):
    asked = [{"prompt": f"How many legs do the {n} spiders in the shed have?"} for n in (2, 3)]
    prompts, bench = (write_jsonl(tmp_path / f"{n}.jsonl", asked[:n]) for n in (2, 1))
    rows = [asked[1] | {"response": f"{score}", "score": score} for score in (0, 1)]
    sources = {"a": {"prompts": str(prompts)}}
    flags = ("--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), "--exclude", bench)
    assert "found in 1 prompt" in rollsift("run", "--sources", json.dumps(sources), *flags).out
