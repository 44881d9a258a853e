"""A test set stays held out: in any spelling, and through later runs, exports and datasets."""

import random
import re
import shutil
from itertools import chain

import apache_beam as beam
import pyarrow.parquet as pq
import pytest

import rollsift as rs
from rollsift import transforms as t
from rollsift.trainer import PromptDataset
from tests.generation.openai_server import serve
from tests.support import Run, column, write_jsonl
from tests.transforms.test_repartition import as_a_cluster

SPELLINGS = [
    "Why is sky{} blue?".format,
    "Why is sky{} blue?\n".format,
    " why is  SKY{}\u00a0blue".format,
    "Why is\n  sky{} blue ?".format,
    (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhy is sky{} blue?<|im_end|>\n"
        "<|im_start|>assistant\n"
    ).format,
]
ASKED = [{"prompt": SPELLINGS[0](n), "answer": "yes"} for n in range(20)]


def questions(rows):
    """The numbers of the questions that are anywhere in these rows."""
    return set(map(int, re.findall(r"(?i)sky(\d+)", str(rows))))


def on_side(run, side):
    return questions([row for row in run.data if row["split"] == side])


def exported(run, side):
    """The questions in one side's files. An export without sides is all for training."""
    files = (file for file in (run.folder / "export").rglob("*") if file.is_file())
    found = set()
    for file in files:
        if ("test" in str(file.relative_to(run.folder))) == (side == "test"):
            is_table = file.suffix == ".parquet"
            found |= questions(pq.read_table(file).to_pylist() if is_table else file.read_text())
    return found


def answered(prompts):
    return [row | {"response": f"r{n}", "score": n} for row in prompts for n in (0, 1)]


@pytest.fixture
def file(tmp_path):
    return lambda rows: write_jsonl(tmp_path / f"in{len(list(tmp_path.iterdir()))}.jsonl", rows)


@pytest.fixture
def curated(rollsift, file):
    flags = ["--test_size", 5, "--export", "flow_grpo,verl"]
    return rollsift("prompts", "--prompts", file(ASKED), *flags)


def test_every_spelling_of_a_question_is_on_one_side(rollsift, file):
    rows = [{"prompt": spell(n)} for n in range(20) for spell in SPELLINGS]
    made = rollsift("prompts", "--prompts", file(rows), "--test_size", 40, "--export", "flow_grpo")
    assert made.manifest["split"] == {"train": 60, "test": 40}
    assert len(exported(made, "test")) == 8
    assert not exported(made, "train") & exported(made, "test")


def test_questions_ids_and_values_are_linked_through_each_other(rollsift, file):
    def row(question, system, **more):
        turns = {"system": system, "user": f"sky{question}"}
        return {"prompt": [{"role": r, "content": c} for r, c in turns.items()], **more}

    whole = [row(n, "a", video=None, url=n, prompt_id=f"a{n}") for n in range(20)]
    floats = [row(100 + n, "a", url=float(n), prompt_id=f"b{n}") for n in range(20)]
    others = [row(100 + n, "b", prompt_id=f"c{n}") for n in range(20)]
    others += [row(200 + n, "b", prompt_id=f"c{n}") for n in range(20)]
    sources = ",".join(str(file(rows)) for rows in (whole, floats, others))
    made = rollsift("prompts", "--prompts", sources, "--test_size", 20, "--split_by", "url")
    assert made.manifest["split"] == {"train": 60, "test": 20}
    assert len({n % 100 for n in on_side(made, "test")}) == 5


def test_one_question_with_other_options_or_pictures_is_another(rollsift, file):
    rows = [{"prompt": "Which?", "choices": ["a", f"b{n}"]} for n in range(10)]
    rows += [{"prompt": "Which?", "images": [f"{n}.png"]} for n in range(10)]
    assert rollsift("prompts", "--prompts", file(rows), "--test_size", 7).manifest["split"] == {
        "train": 13,
        "test": 7,
    }


def test_a_prompt_is_one_question_with_its_samples_and_with_its_options_written_out(rollsift, file):
    rows = [{"prompt": f"sky{n}", "image": f"{n}-{k}.png"} for n in range(10) for k in range(2)]
    rows += [{"prompt": f"sky{n}", "choices": ["red", "grey"]} for n in range(10, 20)]
    rows += [{"prompt": f"sky{n}\nA. red\nB. grey"} for n in range(10, 20)]
    made = rollsift("prompts", "--prompts", file(rows), "--test_size", 20)
    assert len(on_side(made, "test")) == len(on_side(made, "train")) == 10


@pytest.mark.slow
def test_a_generator_and_a_later_run_follow_the_split(rollsift, curated):
    test = on_side(curated, "test")
    with serve() as server:
        server.say = lambda _, number: ["yes", "no"][number % 2]
        how = ["--generator", server.address, "--num_generations", 2, "--reward", "exact_match"]
        first = rollsift("run", "--prompts", curated.folder, *how, "--export", "sft")
    again = rollsift(
        "run", "--rollouts", first.folder, "--reward", "exact_match", "--export", "dpo"
    )
    for made in (first, again):
        assert (exported(made, "test"), exported(made, "train")) == (test, questions(ASKED) - test)
        assert questions([row for row in made.rows("groups") if row["split"] == "test"]) == test
        assert "Split      15 groups in train, 5 in test" in made.out
        assert "input_split" not in made.data[0]


def as_in_0_2(run, folder):
    shutil.copytree(run.folder, folder)
    (shard,) = (folder / "data").iterdir()
    pq.write_table(pq.read_table(shard).drop_columns("split_by"), shard)
    return folder


FORMS = {
    "data": lambda run, _: run.folder / "data",
    "copied shard": lambda run, to: shutil.copy(next(run.folder.glob("data/*")), f"{to}.parquet"),
    "0.2.0": as_in_0_2,
    "verl": lambda run, _: run.folder / "export/verl",
    "flow_grpo": lambda run, _: run.folder / "export/flow_grpo",
    "lines": lambda run, _: run.folder / "export/flow_grpo/*.txt",
    "result": lambda run, _: rs.load(run.folder),
    "pandas": lambda run, _: rs.load(run.folder).data.to_table().to_pandas(),
    "dicts": lambda run, _: run.data,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:In the export verl")
@pytest.mark.parametrize("form", FORMS)
def test_a_split_is_known_in_every_form(curated, tmp_path, form):
    source = FORMS[form](curated, tmp_path / "copy")
    rs.prompts(prompts=source, export="verl", output=tmp_path / "next")
    made, test = Run(0, "", "", tmp_path / "next"), on_side(curated, "test")
    assert len(made.data) == len(ASKED)
    assert (exported(made, "test"), exported(made, "train")) == (test, questions(ASKED) - test)


def test_a_users_own_sides_are_only_data(rollsift, file, tmp_path):
    (lines := tmp_path / "test.txt").write_text("sky99\n")
    own = file([row | {"split": "test"} for row in ASKED])
    made = rollsift("prompts", "--prompts", f"{own},{lines}", "--export", "verl")
    assert (made.manifest["split"], len(made.rows("export/verl"))) == (None, 21)


def test_copies_are_held_out_even_if_the_test_rows_themselves_are_dropped(rollsift, file, curated):
    raw = file([{"prompt": SPELLINGS[1](n), "split": "mine", "level": 1} for n in range(30)])
    sources, test = f"{raw},{curated.folder}", on_side(curated, "test")
    made = rollsift("prompts", "--prompts", sources, "--dedupe", "--export", "verl")
    assert (exported(made, "test"), exported(made, "train")) == (test, set(range(30)) - test)
    assert set(column(made.data, "input_split")) == {"mine"}
    longer = file([{"prompt": f"W h y is sky{n} blue"} for n in range(30)])
    bound = ["--min", "prompt_words=5", "--export", "verl"]
    made = rollsift("prompts", "--prompts", f"{longer},{curated.folder}", *bound)
    assert (len(made.data), exported(made, "test")) == (30, test)
    yielded = chain.from_iterable(PromptDataset(sources, batch_size=4))
    assert questions(list(yielded)) == set(range(30)) - test


@pytest.mark.slow
@pytest.mark.parametrize("is_flink", [False, True])
def test_a_cluster_chooses_the_same_test_set(rollsift, file, curated, monkeypatch, is_flink):
    copies = file([{"prompt": spell(n)} for n in range(30) for spell in SPELLINGS])
    job = ["prompts", "--prompts", f"{copies},{curated.folder}", "--test_size", 50]
    local = on_side(rollsift(*job), "test")
    as_a_cluster(monkeypatch, is_flink)
    assert on_side(rollsift(*job), "test") == local > on_side(curated, "test")


@pytest.mark.slow
def test_test_wins_in_a_join_and_in_a_group(rollsift, run, file, curated):
    rollouts = run(answered(ASKED), "--test_size", 5, "--seed", 1)
    test = on_side(curated, "test") | on_side(rollouts, "test")
    assert len(test) > 5
    both = ["--prompts", curated.folder, "--rollouts", rollouts.folder, "--export", "sft"]
    assert exported(joined := rollsift("run", *both), "train") == questions(ASKED) - test
    assert "input_split" not in joined.data[0]
    one = rollsift("run", "--rollouts", rollouts.folder, "--group_by", "answer")
    assert set(column(one.data, "split")) == {"test"}


@pytest.mark.slow
def test_a_new_size_adds_to_the_test_set_and_never_takes_from_it(rollsift, curated):
    for size, count in ((2, 5), (9, 9)):
        made = rollsift("prompts", "--prompts", curated.folder, "--test_size", size, "--seed", 3)
        assert len(test := on_side(made, "test")) == count
        assert test >= on_side(curated, "test")


@pytest.mark.parametrize("from_files", [True, False])
def test_a_users_pipeline_follows_a_split_unasked(curated, tmp_path, from_files):
    with beam.Pipeline("BundleBasedDirectRunner") as pipeline:
        read = t.ReadKoalaPrompts(curated.folder) if from_files else beam.Create(curated.data)
        export = t.ExportPrompts(t.ExportSettings(export="verl"))
        pipeline | read | t.EncodePrompts() | export | t.WriteShards(tmp_path / "own")
    made, test = Run(0, "", "", tmp_path / "own"), on_side(curated, "test")
    assert (exported(made, "test"), exported(made, "train")) == (test, questions(ASKED) - test)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_whatever_follows_a_split_no_training_file_holds_a_test_prompt(rollsift, file, seed):
    rng = random.Random(seed)

    def fresh():
        return [{"prompt": rng.choice(SPELLINGS)(n)} for n in rng.choices(range(30), k=100)]

    def options():
        some = [
            ["--test_size", rng.choice([3, 0.3]), "--seed", rng.randrange(99)],
            ["--output_format", "jsonl"],
            ["--num_shards", 3],
            ["--max", "prompt_words=5"],
        ]
        return chain.from_iterable(each for each in some if rng.random() < 0.3)

    last, has_rollouts = rollsift("prompts", "--prompts", file(fresh()), "--test_size", 12), False
    for _ in range(4):
        test, source = on_side(last, "test"), rng.choice([last.folder, last.folder / "data"])
        step = rng.choice(["prompts", "join", *["rollouts"] * 2 * has_rollouts])
        more = file(fresh() if step == "prompts" else answered(fresh()))
        mixed = ",".join(map(str, rng.choice([[source], [source, more], [more, source]])))
        command = {
            "prompts": ["prompts", "--prompts", mixed, *["--dedupe"] * rng.randrange(2)],
            "join": ["run", "--prompts", source, "--rollouts", more],
            "rollouts": ["run", "--rollouts", mixed],
        }[step]
        has_rollouts = step != "prompts"
        exports = "flow_grpo,verl" + ",sft,kto,dpo" * has_rollouts
        scoring = ["--reward", "column:score", "--keep_uniform"] * has_rollouts
        last = rollsift(*command, *scoring, "--export", exports, *options())
        assert exported(last, "train")
        assert not exported(last, "train") & (test | exported(last, "test"))
        assert not on_side(last, "train") & test
