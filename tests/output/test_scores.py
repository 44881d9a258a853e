"""scores/: a row for every scored rollout."""

import gzip

import apache_beam as beam
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import rollsift as library
from rollsift import transforms as t
from rollsift.data import sizes
from rollsift.output.finishing import Finisher
from rollsift.report import means
from rollsift.report.tables import Tables
from rollsift.storage.paths import StoragePath
from tests.support import column, scored, write_jsonl, write_parquet, write_reward

ROWS = [
    row | {"step": 3, "data_source": "sums", "prompt_id": row["prompt"].upper()}
    for row in scored(a=[0, 1, 0.5, None], b=[1, 1])
]


@pytest.mark.parametrize("rejects", ["counts", "full"])
def test_every_scored_rollout_has_a_row_whatever_became_of_it(run, tmp_path, rejects):
    done = run([*ROWS, {"prompt": "c"}], "--k", 1, "--rejects", rejects)
    assert column(done.scores, "outcome") == [
        *("kept", "kept", "not_selected", "reward_invalid", "uniform_group", "uniform_group")
    ]
    best = next(row for row in done.data if row["response"] == "a1")
    assert done.scores[1] == {
        **{name: best[name] for name in ("rollout_id", "group_id", "advantage")},
        **{"source_file": str(tmp_path / "r.jsonl"), "source_row": 2, "outcome": "kept"},
        **{"prompt_id": "A", "step": 3, "data_source": "sums", "reward": 1, "reward_score": 1},
        **{"passed": True, "failed": False, "cut_off": None, "response_length": None},
        **{"response_bytes": 2, "response_digest": done.scores[1]["response_digest"]},
        **dict.fromkeys(("response_sketch", "media_version", "pred")),
    }
    assert column(done.scores, "failed") == [False] * 3 + [True] + [False] * 2
    assert column(done.scores, "passed") == [False, True, False, None, True, True]
    assert sum(file["rows"] for file in done.manifest["score_files"]) == 6
    assert library.load(done.folder).scores.count_rows() == 6


@pytest.mark.slow
def test_digests_owe_nothing_to_the_format_of_the_file(rollsift, tmp_path):
    rows = [row | {"response": "é" * 400 + "xxy"[n % 3]} for n, row in enumerate(ROWS)]
    plain = write_jsonl(tmp_path / "r.jsonl", rows)
    (packed := tmp_path / "r.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    sources = plain, packed, write_parquet(tmp_path / "r.parquet", rows)
    runs = [rollsift("run", "--rollouts", source) for source in sources]
    first, *others = (
        (column(done.scores, "response_digest"), column(done.groups, "prompt_digest"))
        for done in runs
    )
    assert others == [first, first]
    assert [first[0].index(digest) for digest in first[0]] == [0, 0, 2, 0, 0, 2]
    assert len(set(first[1])) == 2
    assert {size for done in runs for size in column(done.scores, "response_bytes")} == {801}


def test_token_ids_have_a_length_and_a_digest(run):
    said = [[1, 2], [1, 2], [1, 2, 0], []]
    done = run([{"prompt": "p", "response": ids, "score": n} for n, ids in enumerate(said)])
    digests = column(done.scores, "response_digest")
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3]
    assert column(done.scores, "response_length") == [2, 2, 3, 0]


@pytest.fixture(params=["one file", "several"])
def _however_many_files(request, monkeypatch):
    if request.param == "several":
        monkeypatch.setattr("rollsift.output.scores._SMALL", 0)


@pytest.mark.usefixtures("_however_many_files")
def test_grades_are_no_passes(run):
    assert set(column(run(scored(a=[0.3, 1.7, 4.2, 9])).scores, "passed")) == {None}


@pytest.mark.slow
@pytest.mark.usefixtures("_however_many_files")
def test_all_files_have_the_columns_that_only_some_rollouts_got(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "SMALL_BUCKET", 100)
    source = """
        def f(solution_str):
            return {"score": solution_str[1] == "1"} | ({"acc": 1} if solution_str == "a0" else {})
    """
    rows = scored(**dict.fromkeys("abcdefgh", (0, 0)))
    done = run(rows, "--reward", f"{write_reward(tmp_path, source)}:f")
    assert len({pq.read_schema(file) for file in (done.folder / "scores").iterdir()}) == 1
    assert column(done.scores, "acc_f") == [1] + [None] * 15


@pytest.mark.slow
def test_a_small_run_has_one_file_in_the_order_of_the_input(run):
    done = run(scored(**dict.fromkeys("abcdef", (0, 1, 0.5))), "--k", 1)
    assert done.manifest["score_files"] == [{"path": "scores/rollsift-00000.parquet", "rows": 18}]
    assert column(done.rows("scores"), "source_row") == list(range(1, 19))


def test_a_finished_run_gives_the_manifests_figures_again_wherever_it_lies(run, tmp_path):
    done = run(ROWS, output=tmp_path / "step=9" / "it's [1]")
    with Tables.of_run(StoragePath.of(done.folder), done.manifest) as tables:
        assert means.describe_total(tables) == done.manifest["reward"]
        assert tables.rows("SELECT DISTINCT step FROM scores") == [(3,)]
    assert done.manifest["reward"]["mean"] == 0.7


@pytest.mark.slow
def test_an_output_as_a_source_gives_only_its_data(run, rollsift):
    first = run(ROWS, "--k", 1)
    assert rollsift("run", "--rollouts", first.folder).manifest["rollouts"]["read"] == 2


def test_a_commit_that_is_tried_again_finds_the_scores_that_it_moved(run, monkeypatch):
    move, finish = StoragePath.move_to, Finisher.finish

    def fail_at_the_manifest(place, target):
        if target.name == "manifest.json":
            monkeypatch.setattr(StoragePath, "move_to", move)
            raise ConnectionError
        move(place, target)

    def twice(*arguments):
        with pytest.raises(ConnectionError):
            finish(*arguments)
        return finish(*arguments)

    monkeypatch.setattr("rollsift.output.scores._SMALL", 0)
    monkeypatch.setattr(StoragePath, "move_to", fail_at_the_manifest)
    monkeypatch.setattr(Finisher, "finish", twice)
    done = run(ROWS)
    assert (len(done.scores), done.manifest["reward"]["mean"]) == (6, 0.7)


def test_overwriting_leaves_none_of_the_old_scores(run, tmp_path):
    out = run(ROWS, "--k", 1).folder
    assert len(run(scored(z=[0, 1]), "--overwrite", output=out).scores) == 2


def test_a_run_without_a_score_has_an_empty_table_and_one_of_prompts_none(run, rollsift, tmp_path):
    result = library.load(run(scored(a=[0, 1]), "--group_size", 3).folder)
    assert (result.scores.count_rows(), result.scores.schema.names[0]) == (0, "rollout_id")
    assert not (rollsift("prompts", "--prompts", tmp_path / "r.jsonl").folder / "scores").exists()


def test_a_users_pipeline_lists_what_its_own_steps_dropped(tmp_path):
    source = write_jsonl(tmp_path / "r.jsonl", scored(a=[9, 0, 1, 2]))
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | t.ReadRollouts(source) | t.GroupRolloutsByPrompt() | t.ScoreRollouts()
        rows = rows | t.DropRows(pc.field("reward") == 9, "outlier") | t.ComputeAdvantages()
        rows | t.DropRows(pc.field("reward") == 2, "late") | t.WriteShards(tmp_path / "out")
    result = library.load(tmp_path / "out")
    found = result.scores.to_table().sort_by("source_row")
    assert found["outcome"].to_pylist() == ["outlier", "kept", "kept", "late"]
    assert found["advantage"].is_null().to_pylist() == [True, False, False, False]
    assert result.manifest["reward"]["mean"] == 1
