"""--set, --prompt_template and sources."""

import json

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
import yaml

import rollsift as package
from rollsift import transforms as t
from rollsift.data import sizes
from rollsift.errors import UserError
from rollsift.pipelines.cli import main
from tests.generation import openai_server
from tests.support import (
    SHARED,
    column,
    needs_sandbox,
    needs_shared,
    write_jsonl,
    write_parquet,
    write_reward,
)

SUMS = [
    {"question": "What is 2 + 3?", "answer": "Add them.\n#### 5"},
    {"question": "What is 6 * 7?", "answer": "Multiply.\n#### 42"},
]
QUIZ = [
    {
        "question": "Which is a force?",
        "choices": ["mass", "weight"],
        "answer": 1,
        "topic": "physics",
    },
    {"question": "Who wrote Emma?", "choices": ["Austen", "Eliot"], "answer": 0, "topic": "books"},
]
CODE = [{"text": "Write double(x).", "checks": ["assert double(2) == 4", "assert double(0) == 0"]}]
GOLD = "ground_truth=split_part(answer, '#### ', 2)"
BOX = "{prompt}\nPut your answer in \\boxed{}."
FUNCTIONS = """
    import os, time

    def language(prompt):
        with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
            calls.write("x")
        return "de" if "ist" in prompt else "en"

    def fragile(row):
        if row["n"] == 1:
            raise ValueError("no ones")
        time.sleep(60 * (row["n"] == 2))
        return {"half": row["n"] / 2, "said": row["prompt"]}

    def gated(prompt):
        assert prompt < "p2" or os.path.exists(os.path.join(os.path.dirname(__file__), "gate"))
        return language(prompt)

    def broken(prompt):
        raise KeyError(prompt)
"""


@pytest.fixture
def sources(tmp_path):
    return {
        "gsm8k": {
            "prompts": str(write_parquet(tmp_path / "sums.parquet", SUMS)),
            "set": dict([GOLD.split("=")]),
            "prompt_template": BOX,
        },
        "mmlu": {
            "prompts": str(write_jsonl(tmp_path / "quiz.jsonl", QUIZ)),
            "where": "topic = 'physics'",
        },
        "mbpp": {
            "prompts": str(write_jsonl(tmp_path / "code.jsonl", CODE)),
            "ground_truth_field": "checks",
        },
    }


def config(folder, **flags):
    (folder / "job.yaml").write_text(yaml.safe_dump(flags, sort_keys=False))
    return "--config", folder / "job.yaml"


def exported(run):
    rows = run.rows("export/verl")
    return [(row["data_source"], row["reward_model"]["ground_truth"]) for row in rows]


def test_each_set_sees_the_earlier_ones_and_the_bounds_see_them_all(prompts):
    rows = [{"prompt": f"p{n}", "size": f"{n} cm"} for n in range(5)]
    sets = ("size=split_part(size, ' ', 1)::int", "half=size * 0.5", "half=half + 1")
    run = prompts(rows, *(f"--set={each}" for each in sets), "--min", "size=1", "--max", "half=p75")
    assert [(row["size"], row["half"]) for row in run.data] == [(1, 1.5), (2, 2.0), (3, 2.5)]
    assert column(run.rejects, "reason") == ["score_out_of_range"] * 2


def test_set_supplies_the_prompt_gold_and_data_source_that_a_file_lacks(prompts):
    rows = [{"a": 2, "b": 3}, {"a": None, "b": 1}]
    sets = ("prompt='Add ' || a || ' and ' || b", "ground_truth=a + b", "data_source='gsm8k'")
    run = prompts(rows, *(f"--set={each}" for each in sets), "--export", "verl")
    assert (column(run.data, "prompt"), exported(run)) == (["Add 2 and 3"], [("gsm8k", "5")])
    assert column(run.rejects, "reason") == ["empty_prompt"]


def test_a_prompt_that_is_set_leaves_the_columns_that_it_was_made_of(prompts):
    rows = [{"instruction": "Translate.", "input": "Hallo"}, {"instruction": "Sing.", "input": ""}]
    run = prompts(rows, "--set", "prompt=trim(concat_ws(' ', instruction, input))")
    assert run.data == [rows[0] | {"prompt": "Translate. Hallo"}, rows[1] | {"prompt": "Sing."}]


def test_csv_text_is_passed_on_as_written_and_a_set_score_is_what_is_bounded(rollsift, tmp_path):
    lines = [f"p{n},{n},{'1/2' if n == 9 else n},00{n}" for n in range(10)]
    (file := tmp_path / "p.csv").write_text("\n".join(["caption,clarity_score,key,code", *lines]))
    sets = ("clarity_score=clarity_score - 7", "ground_truth=key", "name=code || '.mp4'")
    run = rollsift(
        "prompts",
        "--prompts",
        file,
        *(f"--set={s}" for s in sets),
        "--max",
        "clarity_score=2",
        "--min_clarity",
        1,
    )
    assert [(row["ground_truth"], row["name"]) for row in run.data] == [
        ("8", "008.mp4"),
        ("1/2", "009.mp4"),
    ]


def test_a_rows_reason_is_the_same_whether_or_not_the_csv_reader_skips_it(rollsift, tmp_path):
    lines = ["caption,clarity_score", *["x,0", "x,1", ",0", "a,0", "a,1"] * 50]
    (file := tmp_path / "p.csv").write_text("\n".join(lines) + "\n")
    flags = ("--prompts", file, "--set", "caption=replace(caption, 'x', '')", "--min_clarity", 1)
    for rejects in ("rows", "full"):  # the second reads every row whole
        lost = rollsift("prompts", *flags, "--rejects", rejects).manifest["prompts"]["rejected"]
        assert lost == {"empty_prompt": 50, "score_out_of_range": 150}


def test_a_gold_that_is_set_is_the_next_runs_gold_too(prompts, rollsift):
    rows = [{"prompt": "q", "reward_model": {"style": "rule", "ground_truth": "1,000"}}]
    first = prompts(
        rows, "--set", "ground_truth=replace(ground_truth, ',', '')", "--export", "verl"
    )
    again = rollsift("prompts", "--prompts", first.folder, "--export", "verl")
    assert exported(first) == exported(again) == [("unknown", "1000")]


def test_set_sees_each_response_of_a_list(run):
    rows = [{"prompt": "q", "responses": ["<think>x</think>a", "bbb"]}]
    sets = (
        "--set",
        "response=regexp_replace(response, '.*</think>', '')",
        "--set",
        "score=len(response)",
    )
    assert [(row["response"], row["reward"]) for row in run(rows, *sets, "--keep_order").data] == [
        ("a", 1),
        ("bbb", 3),
    ]


@pytest.mark.slow
def test_each_side_of_a_join_gets_the_sets_whose_columns_it_has(run, tmp_path):
    file = write_jsonl(tmp_path / "p.jsonl", SUMS[:1])
    rollouts = [{"prompt": "WHAT IS 2 + 3?", "response": f"#### {n}"} for n in (5, 66)]
    sets = (GOLD, "prompt=lower(prompt)", "size=len(response)", "asked=len(prompt)")
    flags = ["--prompts", file, "--reward", "math", "--keep_order", *(f"--set={s}" for s in sets)]
    data = run(rollouts, *flags).data
    assert [(row["reward"], row["size"], row["asked"]) for row in data] == [(1, 6, 14), (0, 7, 14)]
    assert "input_asked" not in data[0]
    assert (
        "no column 'nothing' for --set 'x=nothing'"
        in run(rollouts, *flags, "--set=x=nothing", status=2).err
    )


@pytest.mark.slow
def test_text_that_is_fetched_or_shown_again_is_what_was_set(rollsift, tmp_path, capfd):
    rows = [{"q": f"p{n // 3}", "output": f"r{n} " + "x" * 2000, "score": n % 3} for n in range(6)]
    sources = {"dump": {"rollouts": str(write_parquet(tmp_path / "r.parquet", rows))}}
    flags = (
        "--set=prompt=upper(q)",
        "--set=output=upper(output)",
        "--prompt_template=Do {prompt}!",
    )
    run = rollsift("run", *config(tmp_path, sources=sources), *flags, "--k", 1, "--keep_order")
    said = [(row["prompt"], row["response"][:4]) for row in run.data]
    assert said == [("Do P0!", "R0 X"), ("Do P0!", "R2 X"), ("Do P1!", "R3 X"), ("Do P1!", "R5 X")]
    assert main(["show", str(run.folder), "0-2-0"]) == 0
    shown = capfd.readouterr().out
    assert "Do P0!" in shown
    assert "R1 XXX" in shown
    assert "not shown" not in shown


@pytest.mark.slow
def test_a_function_is_called_once_and_a_later_run_reuses_its_values(prompts, tmp_path):
    rows = [{"question": text} for text in ("Was ist das?", "What is it?", "What is it?", " ")]
    flags = [
        "--set",
        f"lang={write_reward(tmp_path, FUNCTIONS)}:language",
        "--set",
        "loud=upper(lang)",
    ]
    first = prompts(rows, *flags, "--where", "lang = 'en'")
    assert column(first.data, "loud") == ["EN", "EN"]
    assert column(first.rejects, "reason") == ["filtered_out", "empty_prompt"]
    again = prompts(rows, *flags, "--max_per", "lang=1", "--reuse", first.folder)
    assert (column(again.data, "lang"), (tmp_path / "calls").read_text()) == (["de", "en"], "xx")
    assert again.manifest["reused"]["scores"] == {"set_lang": 2}
    write_reward(tmp_path, FUNCTIONS.replace('"de"', '"fr"'))
    stale = prompts(
        rows, *flags, "--where", "lang = 'en'", "--resume", output=first.folder, status=2
    )
    assert "holds a finished run from before" in stale.err


@pytest.mark.slow
def test_a_function_that_fails_or_hangs_costs_only_its_row(prompts, tmp_path):
    rows = [{"question": f"p{n}", "n": n} for n in range(5)]
    function = f"x={write_reward(tmp_path, FUNCTIONS)}:fragile"
    run = prompts(rows, "--set", function, "--timeout", 1, "--min", "x.half=1")
    assert column(run.data, "x") == [{"half": 1.5, "said": "p3"}, {"half": 2.0, "said": "p4"}]
    assert run.manifest["prompts"]["rejected"] == {"set_failed": 2, "score_out_of_range": 1}
    assert "ValueError: no ones" in run.rejects[1]["detail"]


@pytest.mark.parametrize("count", [2, 500])
def test_a_function_that_never_works_fails_the_run(prompts, tmp_path, count):
    rows = [{"prompt": f"p{n}"} for n in range(count)]
    run = prompts(rows, "--set", f"x={write_reward(tmp_path, FUNCTIONS)}:broken", status=1)
    assert "in set_x: KeyError" in run.err


SOMETIMES = """
from pathlib import Path

def unless_bad(prompt):
    with Path(__file__).with_name("calls").open("a") as calls:
        calls.write("x")
    assert not prompt.startswith("bad")
    return len(prompt)
"""


def files_of(folder, **counts):
    """Writes a file of so many prompts for each name. Bad ones are long, and so are read first."""
    for name, count in counts.items():
        rows = [{"prompt": f"{name} {n}" + " ..." * 99 * ("bad" in name)} for n in range(count)]
        write_jsonl(folder / f"{name}.jsonl", rows)
    return folder


@pytest.mark.parametrize(
    "counts",
    [
        {"bad": 300, "good": 5000},
        pytest.param({"bad": 300} | {f"good{n}": 125 for n in range(40)}, marks=pytest.mark.slow),
    ],
)
def test_failures_that_are_read_first_do_not_end_a_run_within_its_budget(
    rollsift, tmp_path, counts
):
    (tmp_path / "in").mkdir()
    function = f"x={write_reward(tmp_path, SOMETIMES)}:unless_bad"
    flags = ("--set", function, "--direct_num_workers", 1)
    run = rollsift("prompts", "--prompts", files_of(tmp_path / "in", **counts), *flags)
    assert run.manifest["prompts"]["rejected"] == {"set_failed": 300}
    assert [row["x"] for row in run.data] == [len(row["prompt"]) for row in run.data]
    assert len(run.data) == 5000


@pytest.mark.slow
@pytest.mark.parametrize(
    "counts", [{"bad": 20_000}, {"bad": 12_000, "good": 8000}, {f"bad{n}": 500 for n in range(40)}]
)
def test_a_function_that_fails_all_over_the_input_is_stopped_early(rollsift, tmp_path, counts):
    (tmp_path / "in").mkdir()
    flags = ("--set", f"x={write_reward(tmp_path, SOMETIMES)}:unless_bad")
    source = files_of(tmp_path / "in", **counts)
    run = rollsift("prompts", "--prompts", source, *flags, "--direct_num_workers", 1, status=1)
    assert "random rows, and --max_failure_rate is 0.25" in run.err
    assert len((tmp_path / "calls").read_text()) < 2000


@pytest.mark.slow
def test_failing_files_that_recur_evenly_are_not_taken_for_the_whole_input(rollsift, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(32 * 5):
        rows = [
            {"prompt": f"{'bad' if number % 5 == 2 else 'fit'} {number:3} {n:2}"} for n in range(40)
        ]
        write_jsonl(tmp_path / "in" / f"{number:03}.jsonl", rows)
    flags = (
        "--set",
        f"x={write_reward(tmp_path, SOMETIMES)}:unless_bad",
        "--direct_num_workers",
        1,
    )
    run = rollsift("prompts", "--prompts", tmp_path / "in", *flags)
    assert run.manifest["prompts"]["rejected"] == {"set_failed": 32 * 40}


@pytest.mark.slow
def test_one_records_responses_are_one_sample_of_a_functions_failures(tmp_path):
    source = write_reward(tmp_path, SOMETIMES.replace("(prompt):", "(prompt, response):"))
    lists = {"responses": [f"r{n}" for n in range(32)], "score": [n % 2 for n in range(32)]}
    small = [{"prompt": f"{'bad' if n < 10 else 'fit'} {n}", **lists} for n in range(100)]
    large = [{"prompt": f"q{n // 2}", "response": f"r{n}", "score": n % 2} for n in range(2020)]
    sources = {
        "large": {"rollouts": large},
        "small": {"rollouts": small, "set": {"x": f"{source}:unless_bad"}},
    }
    result = package.run(sources=sources, k="all", pipeline_options={"direct_num_workers": 1})
    assert result.manifest["rollouts"]["rejected"] == {"set_failed": 320}


def test_format_spells_a_csvs_cell_as_it_is_written_or_as_a_number(rollsift, tmp_path):
    (file := tmp_path / "p.csv").write_text("prompt,gold\na,12\nb,3.5\nc,1/2\n")
    flags = ("--set", "said=format('is {}', gold)", "--set", "round=format('{:.2f}', gold)")
    data = rollsift("prompts", "--prompts", file, *flags).data
    assert column(data, "said") == ["is 12", "is 3.5", "is 1/2"]
    assert column(data, "round") == ["12.00", "3.50", None]


def test_a_column_that_is_set_from_numbers_is_the_same_in_any_block(run, monkeypatch):
    monkeypatch.setattr(sizes, "BLOCK", 4000)
    monkeypatch.setattr(sizes, "SAMPLE", 4000)
    rows = [
        {"prompt": f"q{n % 10}", "response": f"{n:400}", "score": n // 10 % 2, "level": 2}
        for n in range(40)
    ]
    rows += [{"prompt": "last", "response": f"r{n}", "score": n, "level": 2.5} for n in (0, 1)]
    found = run(rows, "--set", "twice=level * 2", "--set", "prompt=prompt || ':' || (twice + 1)")
    expected = [*((f"q{n}:5", 4) for n in range(10)), ("last:6.0", 2)]
    assert [(group["prompt"], group["size"]) for group in found.groups] == expected


@pytest.mark.slow
def test_a_functions_failures_are_counted_by_rows_and_not_by_its_calls(run, tmp_path):
    rows = [{"prompt": f"bad {n}", "response": "r", "score": 0} for n in range(30)]
    rows += [{"prompt": "good", "response": f"r{n}", "score": n % 2} for n in range(200)]
    found = run(rows, "--set", f"x={write_reward(tmp_path, SOMETIMES)}:unless_bad", "--k", "all")
    assert found.manifest["rollouts"]["rejected"] == {"set_failed": 30}


@pytest.mark.slow
def test_a_stopped_run_resumes_without_calling_again(prompts, tmp_path):
    rows = [{"prompt": f"p{n}"} for n in range(10, 40)]
    flags = ("--set", f"lang={write_reward(tmp_path, FUNCTIONS)}:gated")
    folder = prompts(rows, *flags, status=1).folder
    (tmp_path / "gate").touch()
    assert "--resume" in prompts(rows, *flags, output=folder, status=2).err
    assert len(prompts(rows, *flags, "--resume", output=folder).data) == 30
    assert len((tmp_path / "calls").read_text()) == 30


@pytest.mark.slow
def test_the_python_call_takes_functions_and_frames():
    sources = {"sums": {"prompts": [{"a": 1}, {"a": 2}], "set": {"prompt": lambda a: f"{a}?"}}}
    made = package.prompts(
        sources=sources, set={"twice": "a * 2"}, prompt_template="{twice}/2={prompt}", dedupe=True
    )
    found = made.data.to_table().select(["prompt", "data_source"]).to_pydict()
    assert found == {"prompt": ["2/2=1?", "4/2=2?"], "data_source": ["sums", "sums"]}


def test_a_function_may_not_change_the_form_of_the_prompts():
    with pytest.raises(UserError, match="gave messages, and not text"):
        package.prompts(
            prompts=[{"prompt": "a"}],
            set={"prompt": lambda prompt: [{"role": "user", "content": prompt}]},
        )


@pytest.mark.slow
def test_rollouts_get_a_functions_column_and_its_run_can_be_shown(run, tmp_path, capfd):
    rows = [{"prompt": "Was ist das?", "response": f"r{n}", "score": n} for n in range(3)]
    made = run(rows, "--set", f"lang={write_reward(tmp_path, FUNCTIONS)}:language", "--k", 1)
    assert (column(made.data, "lang"), (tmp_path / "calls").read_text()) == (["de", "de"], "x")
    assert main(["show", str(made.folder), "0-2-0"]) == 0
    assert "r1" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        ("{prompt}\nGive a letter.", "Which is a force?\nA. mass\nB. weight\nGive a letter."),
        ("{choices}\n{topic}: {{ question }}", "A. mass\nB. weight\nphysics: Which is a force?"),
    ],
)
def test_a_template_has_the_options_after_the_question_or_where_it_says(prompts, template, wanted):
    (row,) = prompts(QUIZ[:1], "--prompt_template", template, "--export", "verl").rows(
        "export/verl"
    )
    assert row["prompt"] == [{"role": "user", "content": wanted}]


def test_a_template_rewrites_only_the_words_of_the_users_last_turn(prompts):
    def chat(last):
        said = {"system": "Be brief.", "user": "Hi", "assistant": "Hello"}
        return [
            *({"role": r, "content": c} for r, c in said.items()),
            {"role": "user", "content": last},
        ]

    def text(last):
        return f"<|im_start|>user\n{last}<|im_end|>\n<|im_start|>assistant\n"

    def shown(last):
        return [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": last}]}]

    for form in (chat, text, shown):
        flags = ("--prompt_template", "Q: {prompt}", "--output_format", "jsonl")
        (row,) = prompts([{"prompt": form("{why}?")}], *flags).data
        assert row == {"prompt": form("Q: {why}?"), "untemplated_prompt": form("{why}?")}


@pytest.mark.slow
@pytest.mark.parametrize("part", ["data", "export/verl"])
def test_later_runs_judge_duplicates_benchmarks_and_the_test_set_without_the_template(
    prompts, rollsift, tmp_path, part
):
    rows = [{"prompt": f"How many legs do {n} spiders and {n + 7} beetles have?"} for n in range(4)]
    template = "You are a careful tutor of arithmetic. Think first.\n{prompt}\nBox the answer."
    first = prompts(rows, "--prompt_template", template, "--test_size", 1, "--export", "verl")
    (test,) = (row["untemplated_prompt"] for row in first.data if row["split"] == "test")
    sources = {
        "old": {"prompts": str(first.folder / part)},
        "new": {"prompts": str(tmp_path / "p.jsonl"), "prompt_template": "Solve: {prompt}"},
    }
    both = config(tmp_path, sources=sources)
    for flags, reason in (
        (["--dedupe"], "duplicate_prompt"),
        (["--near_dedupe", 0.9], "near_duplicate"),
    ):
        assert rollsift("prompts", *both, *flags).manifest["prompts"]["rejected"] == {reason: 4}
    held_out = [row for row in rollsift("prompts", *both).data if row["split"] == "test"]
    assert [test in json.dumps(row["prompt"]) for row in held_out] == [True, True]
    clean = prompts(rows, "--exclude", first.folder / part if part == "data" else first.folder)
    assert clean.manifest["prompts"]["rejected"] == {"contaminated": 4}


@pytest.mark.slow
def test_a_prompt_that_is_set_later_is_what_is_compared(prompts, rollsift):
    rows = [{"prompt": "q", "answer": gold} for gold in "12"]
    first = prompts(rows, "--prompt_template", BOX, "--export", "verl")
    for part in ("data", "export/verl"):
        flags = ("--prompts", first.folder / part, "--dedupe")
        assert len(rollsift("prompts", *flags).data) == 1
        assert len(rollsift("prompts", *flags, "--set", "prompt='q' || ground_truth").data) == 2


def test_a_template_does_not_make_prompts_alike_or_contaminated(prompts, tmp_path):
    example = "As an example, a farmer has seventeen sheep and all but nine of them run away."
    benchmark = write_jsonl(tmp_path / "b.jsonl", [{"prompt": example}])
    flags = ("--prompt_template", f"{example * 9} {{prompt}}", "--near_dedupe", 0.5)
    assert (
        len(
            prompts(
                [{"prompt": "Name a bird."}, {"prompt": "Sing."}], *flags, "--exclude", benchmark
            ).data
        )
        == 2
    )


def test_the_summary_says_which_source_used_which_column(sources):
    lines = repr(package.prompts(sources=sources)).splitlines()
    said = dict(line.strip().split(": ") for line in lines if line.startswith("  columns"))
    assert list(said) == ["columns of gsm8k", "columns of mbpp", "columns of mmlu"]
    assert said["columns of mbpp"].endswith("ground_truth = checks, prompt = text")
    assert said["columns of mmlu"].endswith("ground_truth = answer, prompt = question")


def test_sources_come_out_as_one_set_with_each_gold_also_in_the_next_run(
    rollsift, tmp_path, sources
):
    run = rollsift("prompts", *config(tmp_path, sources=sources, export="verl"))
    tests = json.dumps(CODE[0]["checks"], separators=(",", ":"))
    wanted = [("gsm8k", "5"), ("gsm8k", "42"), ("mmlu", "B"), ("mbpp", tests)]
    assert exported(run) == wanted
    assert run.manifest["prompts"]["rejected"] == {"filtered_out": 1}
    assert exported(rollsift("prompts", "--prompts", run.folder, "--export", "verl")) == wanted


@pytest.mark.slow
@needs_sandbox
def test_a_generator_is_asked_the_templated_prompts_and_auto_grades_each_source(
    rollsift, tmp_path, sources
):
    right = {
        "2 + 3": "\\boxed{5}",
        "6 * 7": "\\boxed{42}",
        "force": "Answer: B",
        "double": "```python\ndef double(x):\n    return 2 * x\n```",
    }
    seen = []

    def say(asked, number):
        seen.append(text := json.dumps(asked))
        return next(said for words, said in right.items() if words in text)

    with openai_server.serve() as server:
        server.say = say
        flags = ("--generator", server.address, "--num_generations", 2, "--keep_uniform")
        run = rollsift("run", *config(tmp_path, sources=sources, export="verl"), *flags)
        again = rollsift("run", "--prompts", run.folder / "export/verl", *flags)
    assert column(run.groups, "reward_mean") == column(again.groups, "reward_mean") == [1] * 4
    assert {"Put your answer" in text for text in seen if "What is" in text} == {True}


@pytest.mark.slow
@needs_sandbox
def test_a_template_does_not_hide_the_code_that_is_to_be_completed(run):
    stub = 'def two():\n    return 2\n\ndef double(x):\n    """Doubles."""\n'
    row = {"prompt": stub, "test": "assert double(1) == two()", "entry_point": "double"}
    rows = [row | {"response": f"    return {n} * x"} for n in (2, 3)]
    made = run(rows, "--reward", "code", "--prompt_template", BOX, "--keep_order")
    assert column(made.data, "reward") == [1, 0]


def test_shared_flags_apply_to_every_source_after_its_own(rollsift, tmp_path, sources):
    del sources["mbpp"]
    flags = (
        "--prompt_template",
        "Q: {prompt}",
        "--set",
        "label=data_source || ':' || ground_truth",
    )
    data = rollsift("prompts", *config(tmp_path, sources=sources), *flags).data
    assert column(data, "label") == ["gsm8k:5", "gsm8k:42", "mmlu:1"]
    assert [row["prompt"][:7] for row in data] == ["What is", "What is", "Q: Whic"]


def test_one_file_may_be_two_sources(rollsift, tmp_path, sources):
    books = sources["mmlu"] | {"where": "topic = 'books'", "prompt_template": "Books: {prompt}"}
    run = rollsift("prompts", *config(tmp_path, sources={"a": sources["mmlu"], "b": books}))
    assert [(r["data_source"], r["prompt"][:5]) for r in run.data] == [
        ("a", "Which"),
        ("b", "Books"),
    ]
    assert column(run.rejects, "source_row") == [2, 1]


@pytest.mark.slow
def test_sources_of_prompts_join_rollouts_that_saw_their_templates(run, tmp_path, sources):
    asked = BOX.replace("{prompt}", SUMS[0]["question"])
    rollouts = [{"prompt": asked, "response": f"\\boxed{{{n}}}"} for n in (5, 6)]
    made = run(rollouts, *config(tmp_path, sources=sources), "--keep_order", "--export", "verl")
    assert (column(made.data, "reward"), exported(made)) == ([1, 0], [("gsm8k", "5")])


def test_a_row_keeps_its_own_data_source_and_texts_become_chats_beside_chats(rollsift, tmp_path):
    chat = [{"role": "user", "content": "a"}]
    files = {
        "chats": [{"prompt": chat, "data_source": s} for s in ("aime", None)],
        "texts": [{"problem": "a"}],
    }
    sources = {
        n: {"prompts": str(write_jsonl(tmp_path / f"{n}.jsonl", rows))} for n, rows in files.items()
    }
    data = rollsift("prompts", *config(tmp_path, sources=sources)).data
    assert data == [{"prompt": chat, "data_source": name} for name in ("aime", "chats", "texts")]


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ({"set": {"x": "topic +"}}, "--set 'x=topic +' cannot be used: syntax error"),
        (
            {"set": {"x": "topics"}},
            "no column 'topics' for --set 'x=topics'. Did you mean 'topic'?",
        ),
        ({"set": {"x": "topic::int"}}, "Could not convert string 'physics'"),
        ({"set": {"x": "max(answer)"}}, "--set 'x=max(answer)' cannot be used"),
        ({"set": {"x": "random()"}}, "other rows each time"),
        ({"set": {"prompt": "{'a': 1}"}}, "a prompt is text, chat messages or token ids"),
        ({"set": {"x": "gone.py:f"}}, "--set x: the file gone.py does not exist"),
        ({"set": {"x": "os.path:basename"}}, "no column 'p' for --set"),
        ({"set": ["x"]}, "--set takes NAME=SQL"),
        ({"where": "topc = 'a'"}, "no column 'topc' for --where"),
        ({"prompt_template": "{promt}"}, "no column 'promt' for --prompt_template"),
        ({"prompt_template": "Solve it."}, "names no column"),
        ({"ground_truth_field": "gold"}, "no column 'gold' for --ground_truth_field"),
        ({"template": "{prompt}"}, "it has no setting template. Did you mean prompt_template?"),
        ({"prompts": "gone.jsonl"}, "gone.jsonl does not exist"),
        ({"prompts": None}, "it needs either prompts or rollouts"),
    ],
)
def test_a_bad_source_is_refused_by_name_before_any_work(rollsift, tmp_path, sources, own, said):
    sources["mmlu"] |= own
    run = rollsift("prompts", *config(tmp_path, sources=sources), status=2)
    assert "error: source 'mmlu': " in run.err
    assert said in run.err
    assert not run.folder.exists()


def test_sources_that_would_be_lost_are_refused(rollsift, tmp_path, sources):
    flags = config(tmp_path, sources=sources)
    assert "Make it a source too" in rollsift("prompts", *flags, "--prompts", "x.csv", status=2).err
    flags[1].write_text("sources:\n  a: {prompts: a.csv}\n  a: {prompts: b.csv}\n")
    assert "has a twice" in rollsift("prompts", *flags, status=2).err


@pytest.mark.slow
def test_a_pipeline_of_ones_own_reads_sources(tmp_path, sources):
    settings = t.ReadSettings(set={"size": lambda prompt: len(prompt)})
    with beam.Pipeline() as pipeline:
        pipeline | t.ReadKoalaPrompts(sources, settings) | t.WriteShards(tmp_path / "out")
    assert pq.read_table(tmp_path / "out/data")["size"].to_pylist() == [14, 14, 17, 16]
    with pytest.raises(UserError, match="source 'gsm8k' has prompts"):
        t.ReadRollouts(sources)


@needs_shared
def test_real_sources_keep_their_golds(rollsift, tmp_path):
    files = {
        "gsm8k": "gsm8k/rollouts-0.jsonl",
        "humaneval": "code/humaneval_gpt4.jsonl",
        "verl": "verl/test.parquet",
    }
    sources = {name: {"prompts": str(SHARED / "data" / file)} for name, file in files.items()}
    run = rollsift(
        "prompts", *config(tmp_path, sources=sources, export="verl", prompt_template=BOX)
    )
    golds = exported(run)
    sums = map(json.loads, (SHARED / "data" / files["gsm8k"]).read_text().splitlines())
    assert {gold for source, gold in golds if source == "gsm8k"} == {row["answer"] for row in sums}
    assert ["def check(" in gold for source, gold in golds if source == "humaneval"] == [True] * 164
    stored = pq.read_table(SHARED / "data" / files["verl"]).to_pylist()
    assert set(golds) >= {
        (row["data_source"], row["reward_model"]["ground_truth"]) for row in stored
    }
