"""Duplicates, the join and the groups agree on when two prompts are the same."""

import random

import pytest

import rollsift as api
from rollsift.data import sizes
from rollsift.trainer import PromptTracker
from tests.generation.openai_server import serve
from tests.support import by_response, column, scored, write_jsonl, write_parquet


def test_dedupe_keeps_a_question_with_other_options(rollsift, tmp_path):
    rows = [
        {"question": f"Which is true?{end}", "choices": choices, "n": n}
        for n, (end, choices) in enumerate([("", ["a", "b"]), ("", ["c", "d"]), ("\n", ["a", "b"])])
    ]
    done = rollsift("prompts", "--prompts", write_jsonl(tmp_path / "p.jsonl", rows), "--dedupe")
    assert column(done.data, "n") == [0, 1]


def test_ids_and_golds_that_pandas_wrote_as_floats_meet_their_integers(rollsift, tmp_path):
    (tmp_path / "p.csv").write_text("prompt_id,prompt\n7.0,Seven?\n7.00,Other?\n")
    (folder := tmp_path / "r").mkdir()
    (folder / "a.csv").write_text("prompt_id,response,answer,score\n7.0,wrong,2.0,0\n")
    write_jsonl(folder / "b.jsonl", [{"prompt_id": 7, "response": "2", "answer": 2, "score": 1}])
    done = rollsift("run", "--prompts", tmp_path / "p.csv", "--rollouts", folder)
    assert column(done.groups, "size") == [2]
    assert column(done.data, "prompt") == ["Seven?"] * 2


@pytest.mark.parametrize("write", [write_jsonl, write_parquet])
def test_white_space_parts_no_group_and_each_row_keeps_its_text(rollsift, tmp_path, write):
    rows = [row | {"response": row["response"] * 200} for row in scored(**{"q": [1], "q\n": [0]})]
    file = write(tmp_path / f"r.{write.__name__.partition('_')[2]}", rows)
    done = rollsift("run", "--rollouts", file)
    assert (len(done.groups), column(done.data, "prompt")) == (1, ["q", "q\n"])
    assert not done.manifest["warnings"]


def test_each_gold_has_a_group_and_a_missing_gold_parts_none(run):
    golds = ["3", "3 ", "7", "7", "5", None]
    rows = zip(scored(a=[1, 1, 0, 0], b=[1, 0]), golds, strict=True)
    done = run([row | {"gts": gold} for row, gold in rows])
    groups = sorted((g["prompt"], g["ground_truth"], g["size"], g["kept"]) for g in done.groups)
    assert groups == [("a", "3", 2, False), ("a", "7", 2, False), ("b", "5", 2, True)]


FIND_X = [
    {"prompt": "<image>Find x.", "images": [image], "answer": gold}
    for image, gold in (("a.png", "3"), ("b.png", "7"))
]


def answers(*rows):
    return [{"prompt": "<image>Find x. ", "response": f"{n}", **row} for n, row in enumerate(rows)]


def test_a_rollout_joins_the_prompt_that_has_its_media_or_its_gold(run, tmp_path):
    rows = answers(
        {"images": ["b.png"]}, {"images": ["a.png"]}, {"gts": "7"}, {"images": ["c.png"]}, {}
    )
    prompts = write_jsonl(tmp_path / "p.jsonl", FIND_X)
    done = run([row | {"score": 1} for row in rows], "--prompts", prompts, "--keep_uniform")
    assert by_response(done.data, "answer") == {"0": "7", "1": "3", "2": "7"}
    assert column(done.rejects, "reason") == ["no_prompt", "ambiguous_prompt"]
    assert "several prompts fit them: 1" in done.err


def test_rollouts_that_name_media_join_a_prompt_that_names_none(run, tmp_path):
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "<image>Find x.", "answer": "3"}])
    done = run(answers({"images": ["a.png"], "score": 1}), "--prompts", prompts)
    assert column(done.data, "answer") == ["3"]


def test_an_id_that_two_sets_use_joins_by_the_words_too(run, tmp_path):
    prompts = [{"prompt_id": 0, "prompt": text, "answer": text.upper()} for text in "ab"]
    rows = [row | {"prompt_id": 0} for row in scored(b=[1, 0], a=[0, 1])]
    done = run(rows, "--prompts", write_jsonl(tmp_path / "p.jsonl", prompts))
    assert by_response(done.data, "answer") == {"a0": "A", "a1": "A", "b0": "B", "b1": "B"}
    assert len(done.groups) == 2


def test_rows_without_an_id_join_by_their_words_beside_rows_that_have_one(run, tmp_path):
    ids = {"a": {"prompt_id": "b"}, "b": {}}
    prompts = [{"prompt": text, "answer": text.upper()} | ids[text] for text in "ab"]
    rows = [row | ids[row["prompt"]] for row in scored(a=[1, 0], b=[0, 1])]
    done = run(rows, "--prompts", write_jsonl(tmp_path / "p.jsonl", prompts))
    assert by_response(done.data, "answer") == {"a0": "A", "a1": "A", "b0": "B", "b1": "B"}


def test_rollouts_that_give_a_path_join_prompts_that_hold_the_bytes(run, tmp_path):
    pictures = [("<image>Find x.", "a.png", "3"), ("<image>Find x.", "b.png", "7")]
    prompts = [
        {"prompt": text, "images": [{"bytes": gold.encode(), "path": path}], "answer": gold}
        for text, path, gold in [*pictures, ("<image>Find y.", None, "9")]
    ]
    rows = answers(
        {"images": ["b.png"]},
        {"images": ["a.png"]},
        {"images": ["y.png"], "prompt": "<image>Find y."},
    )
    file = write_parquet(tmp_path / "p.parquet", prompts)
    done = run([row | {"score": 1} for row in rows], "--prompts", file)
    assert by_response(done.data, "answer") == {"0": "7", "1": "3", "2": "9"}


def test_the_rollouts_of_one_prompt_are_one_group_though_only_some_name_its_picture(run, tmp_path):
    rows = answers({"images": ["a.png"], "score": 1}, {"score": 0})
    done = run(rows, "--prompts", write_jsonl(tmp_path / "p.jsonl", FIND_X[:1]))
    assert column(done.groups, "size") == [2]


@pytest.mark.slow
def test_each_gold_gets_generated_rollouts_of_its_own(rollsift, tmp_path):
    sets = [("mixed a", "it is 1"), ("mixed a", "it is 0"), ("mixed  a", "it is 1")]
    rows = [{"prompt": text, "answer": gold} for text, gold in sets]
    with serve() as server:
        done = rollsift(
            *("run", "--prompts", write_jsonl(tmp_path / "p.jsonl", rows), "--keep_uniform"),
            *("--generator", server.address, "--num_generations", 2, "--reward", "exact_match"),
        )
    assert sorted((g["ground_truth"], g["size"]) for g in done.groups) == [
        ("it is 0", 2),
        ("it is 1", 2),
    ]
    assert done.manifest["prompts"]["rejected"] == {"duplicate_prompt": 1}


def test_the_python_call_and_the_tracker_go_by_the_same_words():
    rows = scored(**{"a b": [1], " a  b\n": [0], "ab": [1]})
    assert api.run(rollouts=rows).manifest["groups"]["total"] == 2
    prompts = [*column(rows, "prompt"), [{"role": "user", "content": "a b "}]]
    assert PromptTracker("dr_grpo").update(prompts, [1, 0, 1, 2]).tolist() == [0, -1, 0, 1]


def test_a_copy_with_other_white_space_is_a_repeat(rollsift, tmp_path):
    rows = [{"prompt": "What is 1 + 1?", "answer": 2}, {"prompt": "What is  1 + 1?\n", "answer": 3}]
    done = rollsift("prompts", "--prompts", write_jsonl(tmp_path / "p.jsonl", rows))
    assert "different ground truths: 1 of 1 distinct" in done.err


def padded(text, rng):
    """Adds white space around the text and between its words, and indents no line."""
    gaps = [" ", " ", "  ", "\n", " \r\n\n", "\t"]
    inner = "".join(word + rng.choice(gaps) for word in text.split()).strip()
    return rng.choice(["", *gaps]) + inner + rng.choice(["", *gaps])


def random_rollouts(rng, ties):
    rows = []
    for number in range(24):
        shared = {
            "prompt": f"Which of these is number {number % 4}?",
            "choices": ["a", f"{number // 4 % 2}"],
            "answer": f"{number // 8 % 2}",
            "step": number // 16,
        }
        for style in rng.sample(range(64), rng.randint(1, 6)):
            scores = {
                "correctness": rng.randrange(2),
                "style": 0 if ties else style / 128,
                "tidy": rng.randrange(2),
            }
            rows.append(shared | scores | {"response": f"r{len(rows)}"})
    rng.shuffle(rows)
    return rows


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3))])
def test_white_space_the_order_of_rewards_and_file_names_change_no_group_pass_rate_or_pair(
    rollsift, tmp_path, monkeypatch, seed
):
    rng = random.Random(seed)
    ties, write = seed % 3 == 1, [write_jsonl, write_parquet][seed // 2 % 2]
    rows = random_rollouts(rng, ties)
    form = [str, lambda text: [{"role": "user", "content": text}]][seed % 2]

    def outcome(rows, names, rewards):
        folder = tmp_path / names
        folder.mkdir()
        for number, name in enumerate(names):
            some = [row | {"prompt": form(row["prompt"])} for row in rows[number :: len(names)]]
            write(folder / f"{name}.{write.__name__.partition('_')[2]}", some)
        flags = [part for name in rewards for part in ("--reward", f"column:{name}")]
        flags += ["--reward_weights", ",".join("0.5" if n == "style" else "1" for n in rewards)]
        done = rollsift("run", "--rollouts", folder, *flags, "--k", "all", "--export", "dpo")
        figures = ("size", "reward_mean", "pass_rate", "reason")
        return (
            {g["group_id"]: [g[name] for name in figures] for g in done.groups},
            by_response(done.data, "group_id"),
            sorted(repr((pair["chosen"], pair["rejected"])) for pair in done.rows("export/dpo")),
        )

    groups, members, pairs = plain = outcome(rows, "abc", ["correctness", "style", "tidy"])
    assert len(groups) == 24
    assert members
    assert pairs
    assert any(rate for _, _, rate, _ in groups.values())
    for row in rows:
        row |= {name: padded(row[name], rng) for name in ("prompt", "answer")}
        row["choices"] = [padded(option, rng) for option in row["choices"]]
    for name, size in {"RANGE": 2000, "BLOCK": 1000, "SPILL": 8000, "BUCKET": 20_000}.items():
        monkeypatch.setattr(sizes, name, size)
    order = rng.choice([["tidy", "style", "correctness"], ["style", "tidy", "correctness"]])
    assert outcome(rows, "zmd", order) == plain
