"""--history gives each prompt the figures of its latest visit."""

import json
import random
import re
import shutil

import apache_beam as beam
import pyarrow as pa
import pytest

import rollsift as package
from rollsift import transforms as t
from tests.generation import openai_server
from tests.groups.test_templated import CHATS, TOOLS, chat, dumped, policy, training_row
from tests.support import ROOT, SHARED, column, needs_shared, write_jsonl
from tests.transforms.test_repartition import as_a_cluster

NEVER = (None, None, None)


def visit(prompt, scores, step=None, **more):
    more |= {} if step is None else {"step": step}
    return [{"input": prompt, "output": "r", "score": score, **more} for score in scores]


def past(rows):
    return [(row["past_pass_rate"], row["past_rollouts"], row["past_step"]) for row in rows]


EPOCHS = [
    *visit("learnt", [1, 1], 10),
    *visit("learnt", [0, 0, 0, 0], 9),
    *visit("forgotten", [1, 1], 1),
    *visit("forgotten", [0, 0, 0, 1], 2),
    *visit("hard", [0, 0], 3),
    *visit("stranger", [0, 1], 3),
]
QUESTIONS = ["learnt", "unseen", "forgotten", "hard"]
LATEST = [(1, 2, 10), NEVER, (0.25, 4, 2), (0, 2, 3)]


@pytest.fixture
def given(rollsift, tmp_path):
    """Runs a command on some prompts and sources of history, which are rows or paths."""

    def run(prompts, sources, *flags, command="prompts", **expected):
        rows = [each if isinstance(each, dict) else {"prompt": each} for each in prompts]
        words = ["--prompts", write_jsonl(tmp_path / "p.jsonl", rows)]
        for n, each in enumerate(sources):
            is_rows = isinstance(each, list)
            words += ["--history", write_jsonl(tmp_path / f"h{n}.jsonl", each) if is_rows else each]
        return rollsift(command, *words, *flags, **expected)

    return run


@pytest.mark.slow
def test_a_prompt_and_its_copies_get_the_latest_visit_and_the_summary_counts_them(given):
    done = given([*QUESTIONS, "hard "], [EPOCHS])
    assert past(done.data) == [*LATEST, LATEST[3]]
    assert "History    4 of 5 prompts matched" in done.out + done.err
    assert "h0.jsonl: 16 rows; steps 1 to 10; 4 matched" in done.out + done.err
    assert (done.manifest["rollouts"]["read"], done.manifest["warnings"]) == (0, [])
    again = given(done.data, [visit("unseen", [1])])
    assert past(again.data)[:2] == [NEVER, (1, 1, None)]
    assert list(again.data[0]) == list(done.data[0])


def test_the_highest_step_wins_and_then_the_source_that_is_named_last(given):
    first = [*visit("a", [1], 5), *visit("b", [1], 5), *visit("c", [1], 0), *visit("d", [1])]
    second = [*visit("a", [0], 4), *visit("b", [0, 0], 5), *visit("c", [0]), *visit("d", [0])]
    assert past(given("abcd", [first, second]).data) == [
        *[(1, 1, 5), (0, 2, 5), (1, 1, 0), (0, 1, None)]
    ]


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        (
            ["--where", "coalesce(past_pass_rate, 0) < 0.9", "--order_by", "past_pass_rate desc"],
            ["forgotten", "hard", "unseen"],
        ),
        (["--min", "past_pass_rate=0.1", "--max", "past_pass_rate=0.9"], ["unseen", "forgotten"]),
        (["--min", "past_rollouts=3"], ["forgotten"]),
        (["--max", "past_step=p50"], ["unseen", "forgotten", "hard"]),
        (["--best_by", "past_step", "--num_prompts", 2], ["learnt", "hard"]),
        (["--mix", "past_rollouts=2:1,null:1", "--best_by", "past_step"], ["learnt", "unseen"]),
    ],
)
def test_the_fields_choose_and_order_prompts(given, flags, kept):
    assert column(given(QUESTIONS, [EPOCHS], *flags).data, "prompt") == kept


def test_bad_rows_are_counted_and_a_pass_is_what_it_is_in_a_run(given, tmp_path):
    rows = [
        *visit("a", [0.3, 1.1], 1, acc=True),
        *visit("a", [None], 2),
        *visit("b", [1], 1),
        *visit("b", [0, 0], 2, finish_reason="length"),
        *visit("c", [0, 1], 2, finish_reason="length"),
    ]
    file = write_jsonl(tmp_path / "dump.jsonl", rows)
    file.write_text(file.read_text() + '{"input": "a", "outp\n')
    done = given("abc", [file])
    assert past(done.data) == [(1, 2, 1), (None, 2, 2), (0.5, 2, 2)]
    (source,) = done.manifest["history"]["sources"]
    assert (source["rows"], source["rejected"]) == (9, {"malformed_row": 1, "unscored": 1})
    assert f"Malformed rows of --history: 1. The first is in {file}" in done.err


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (visit("Solve: a", [0, 1]), r"no prompt matched.*'Solve: a'.*'a'.*--prompt_template"),
        (visit("a", [1, 2, 3, 4, 5]), "has no pass rate"),
        (visit("a", [None]), "none of its 1 rows"),
        ([{"input": "a", "output": "r"}], "none of the columns .*score"),
        ([], "has no rows"),
    ],
)
def test_a_history_that_says_nothing_of_the_prompts_is_refused(given, rows, said):
    assert re.search(said, given("a", [rows], status=2).err)


@pytest.mark.slow
def test_true_ids_join_whatever_the_text_and_places_in_a_batch_never_do(given):
    prompts = [{"prompt_id": n, "prompt": text} for n, text in enumerate("abc")]
    true = [*visit("A?", [0], 1, prompt_id=0), *visit("A?", [1], 2, prompt_id=0)]
    assert past(given(prompts, [true + visit("c", [0], 2)]).data) == [(1, 1, 2), NEVER, (0, 1, 2)]
    done = given(prompts, [visit("c", [1], 1, prompt_id=0) + visit("z", [0], 1, prompt_id=1)])
    assert past(done.data) == [NEVER, NEVER, (1, 1, 1)]
    assert "may be places in a batch" in done.err
    given(prompts, [visit("y", [1], 1, prompt_id=0) + visit("z", [0], 2, prompt_id=0)], status=2)


def test_options_and_golds_tell_apart_prompts_with_the_same_words(given):
    prompts = [{"prompt": "Which?", "choices": each} for each in (["x", "y"], ["u", "v"])]
    prompts += [{"prompt": "Find x.", "answer": gold} for gold in "12"]
    prompts += [{"prompt": "Find y.", "answer": gold} for gold in "12"]
    rows = visit("user\nWhich?\nA. u\nB. v\nassistant\n", [1]) + visit("Find x.", [0], gts="2")
    done = given(prompts, [rows + visit("Find y.", [1])])
    assert column(done.data, "past_pass_rate") == [None, 1, None, 0, None, None]
    assert done.manifest["history"]["ambiguous"] == 2


def test_a_prompt_template_joins_whether_or_not_training_had_it(given):
    rows = visit("user\nSolve: a\nassistant\n", [1]) + visit("b", [0])
    done = given("abc", [rows], "--prompt_template", "Solve: {prompt}")
    assert column(done.data, "past_pass_rate") == [1, 0, None]


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_2"])
def test_the_tokenizer_joins_each_chat_through_its_template(given, tmp_path, name):
    tokenizer = policy(tmp_path / "policy", name)
    hows = [{}, {"tools": TOOLS}, {"skip_special_tokens": False}]
    rows = [
        row
        for n, turns in enumerate(CHATS[1:])
        for row in visit(dumped(tokenizer, turns, **hows[n % 3]), [1], n)
    ]
    done = given(CHATS, [rows], "--tokenizer", tmp_path / "policy")
    assert column(done.data, "past_step") == [None, *range(len(CHATS) - 1)]


@pytest.mark.slow
def test_an_earlier_run_gives_all_its_groups_and_not_only_the_rows_that_it_kept(given, run):
    rows = [row | {"input": chat(row["input"], "Be brief.")} for row in EPOCHS]
    earlier = run(rows, "--k", 1).folder
    for source in (earlier, earlier / "data", earlier / "groups"):
        assert past(given([chat(q, "Be brief.") for q in QUESTIONS], [source]).data) == LATEST


def test_the_folders_of_earlier_releases(given):
    old = ROOT / "tests/releases"
    done = given(["mixed count of ants", "new"], [old / "0.2.0/finished/generated"])
    assert past(done.data) == [(0.5, 2, None), NEVER]
    assert "0.1.0" in given("a", [old / "0.1.0/finished/scored"], status=2).err
    assert "no groups" in given("a", [old / "0.2.0/finished/questions"], status=2).err


@pytest.mark.slow
def test_a_generator_is_spared_what_is_solved_and_its_run_is_the_next_history(given):
    prompts = [{"prompt": question, "answer": "1"} for question in QUESTIONS]
    with openai_server.serve() as server:
        server.say = lambda asked, number: "A: 1"
        flags = ["--generator", server.address, "--num_generations", 3, "--reward", "math"]
        flags += ["--max", "past_pass_rate=0.9", "--system_prompt", "Be brief.", "--keep_uniform"]
        done = given(prompts, [EPOCHS], *flags, command="run")
    assert set(past(done.data)) == set(LATEST[1:])
    assert past(given(prompts, [done.folder]).data) == [NEVER, *[(1, 3, None)] * 3]


@pytest.mark.slow
def test_rollouts_get_the_fields_with_or_without_prompts(given, run, tmp_path):
    rows = [r | {"output": "r" * 500} for q in QUESTIONS for r in visit(q, [0, 1])]
    flags = ("--where", "past_pass_rate < 0.9", "--order_by", "past_step desc")
    alone = run(rows, "--history", write_jsonl(tmp_path / "e.jsonl", EPOCHS), *flags)
    joined = given(QUESTIONS, [EPOCHS], "--rollouts", tmp_path / "r.jsonl", *flags, command="run")
    assert past(alone.data) == past(joined.data) == [LATEST[3]] * 2 + [LATEST[2]] * 2


def test_a_finished_run_is_not_resumed_after_its_history_has_grown(rollsift, tmp_path):
    (dumps := tmp_path / "dumps").mkdir()
    write_jsonl(dumps / "1.jsonl", EPOCHS)
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "hard"}])
    job = ("prompts", "--prompts", prompts, "--history", dumps, "--resume")
    done = rollsift(*job)
    assert "had finished" in rollsift(*job, output=done.folder).err
    shutil.copy(dumps / "1.jsonl", dumps / "2.jsonl")
    assert "2.jsonl may have changed" in rollsift(*job, output=done.folder, status=2).err


@pytest.mark.slow
def test_the_python_call_takes_frames_rows_and_results():
    prompts, earlier = pa.table({"prompt": QUESTIONS}), package.run(rollouts=EPOCHS)
    log = pa.Table.from_pylist(EPOCHS).drop_columns("output").to_pandas()
    for history in (EPOCHS, log, earlier, [earlier.groups.to_table(), log]):
        done = package.prompts(prompts=prompts, history=history)
        assert past(done.data.to_table().to_pylist()) == LATEST


def test_a_pipeline_of_ones_own_rows(tmp_path):
    with beam.Pipeline("FnApiRunner") as pipeline:
        (
            pipeline
            | beam.Create([{"question": question} for question in [*QUESTIONS, "hard"]])
            | t.AddHistory(EPOCHS, t.ReadSettings(max={"past_pass_rate": 0.9}))
            | t.WriteShards(tmp_path / "out")
        )
    rows = package.load(tmp_path / "out").data.to_table().to_pylist()
    assert sorted(past(rows), key=str) == sorted([*LATEST[1:], LATEST[3]], key=str)


@pytest.mark.parametrize("is_flink", [None, False, True])
def test_scattered_visits_add_up_however_the_work_is_cut(given, monkeypatch, is_flink):
    for name, size in (("BLOCK", 4000), ("RANGE", 9000), ("SMALL_BUCKET", 2000)):
        monkeypatch.setattr(f"rollsift.data.sizes.{name}", size)
    if is_flink is not None:
        as_a_cluster(monkeypatch, is_flink)
    rng, rows, wanted = random.Random(0), [], []
    for n in range(60):
        latest = NEVER
        for step in sorted(rng.sample(range(20), rng.randrange(4))):
            scores = rng.choices([0, 1], k=4)
            rows, latest = rows + visit(f"q{n}", scores, step), (sum(scores) / 4, 4, step)
        wanted.append(latest)
    rng.shuffle(rows)
    assert past(given([f"q{n}" for n in range(60)], [rows]).data) == wanted


@needs_shared
def test_a_real_dump_of_a_run_with_tools_needs_no_tokenizer(given):
    dump, scores = SHARED / "data/verl/2.jsonl", {}
    for row in map(json.loads, dump.read_bytes().splitlines()):
        scores.setdefault(row["input"], []).append(row["score"])
    parts = r"system\n(.*)\n\n# Tools.*\nuser\n(.*)\nassistant\n"
    chats = [chat(*re.fullmatch(parts, text, re.S).groups()[::-1]) for text in scores]
    done = given([training_row(*each) for each in enumerate(chats)], [dump])
    assert past(done.data) == [(each.count(1) / 16, 16, 2) for each in scores.values()]


@pytest.mark.slow
def test_a_group_that_was_stopped_early_gives_an_estimate_that_says_so(given):
    prompts = [{"prompt": "solved", "answer": "1"}, {"prompt": "hard", "answer": "2"}]
    with openai_server.serve() as server:
        server.say = lambda asked, number: "A: 1"
        flags = ["--generator", server.address, "--num_generations", 16, "--reward", "math"]
        earlier = given(prompts, [], *flags, "--early_stop", 0.3, command="run")
    (made,) = set(column(earlier.groups, "size"))
    done = given(prompts, [earlier.folder])
    assert made < 16
    assert column(done.data, "past_rollouts") == [made, made]
    rates = [(passes + 0.5) / (made + 1) for passes in (made, 0)]
    assert column(done.data, "past_pass_rate") == pytest.approx(rates)
    assert "2 stopped early and so estimated" in done.out + done.err
    assert "Give the folder" in given(prompts, [earlier.folder / "groups"], status=2).err


@pytest.mark.slow
@pytest.mark.parametrize("padding", ["", " and so on" * 60], ids=["carried", "deferred"])
def test_a_run_with_a_template_is_history_for_its_prompts_in_any_wording(given, run, padding):
    tasks = [
        {"prompt": f"Which is true?{padding}", "choices": [f"{n}", "none"], "answer": "A"}
        for n in range(3)
    ]
    rows = [
        task | {"response": f"{at}", "score": int(at <= n)}
        for n, task in enumerate(tasks[:2])
        for at in range(4)
    ]
    earlier = run(rows, "--prompt_template", "Think. {prompt}")
    expected = [(0.25, 4, None), (0.5, 4, None), NEVER]
    for template in ("", "Think. {prompt}", "{prompt} Be brief."):
        flags = ("--prompt_template", template) if template else ()
        assert past(given(tasks, [earlier.folder], *flags).data) == expected
    worded = sorted(column(earlier.groups, "prompt"))
    assert past(given(worded, [earlier.folder]).data) == expected[:2]
