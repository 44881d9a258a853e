"""The transforms among a Beam user's own."""

import json
import os
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import rollsift
from rollsift import transforms as t
from rollsift.errors import RunError, UserError
from tests.generation.openai_server import serve
from tests.report.pages import sound, words
from tests.support import Run, by_response, column, scored, write_jsonl, write_parquet
from tests.transforms.beam import groups_of, run

ROWS = scored(a=[1, 0, 3], b=[2, 2], c=[0, 5])
FORMS = {
    "dicts": lambda rows, _: beam.Create(rows),
    "beam.Row": lambda rows, _: beam.Create([beam.Row(**row) for row in rows]),
    "tables": lambda rows, _: beam.Create([pa.Table.from_pylist(rows[n::2]) for n in (0, 1)]),
    "parquet": lambda rows, file: beam.io.ReadFromParquet(str(write_parquet(file, rows))),
}


def finish(scored_rows, folder):
    selected = scored_rows | t.ComputeAdvantages() | t.DropUniformGroups()
    return selected | t.SelectTopBottomK(t.SelectSettings(k=1)) | t.WriteShards(folder)


def written(build, folder):
    run(build)
    return Run(0, "", "", folder)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_beams_own_rows_go_through_every_stage(form, tmp_path):
    rows = [
        {"question": r["prompt"], "completion": r["response"], "score": r["score"]} for r in ROWS
    ]

    def build(pipeline):
        source = pipeline | FORMS[form](rows, tmp_path / "r.parquet")
        return finish(source | t.GroupRolloutsByPrompt() | t.ScoreRollouts(), tmp_path / "out")

    out = written(build, tmp_path / "out")
    assert by_response(out.data, "reward") == {"a1": 0, "a2": 3, "c0": 0, "c1": 5}
    lost = {"uniform_group": 2, "not_selected": 1}
    assert out.manifest["rollouts"] == {"read": 7, "kept": 4, "rejected": lost}


@pytest.mark.parametrize("form", FORMS)
def test_a_later_stage_puts_scattered_rows_into_their_groups(form, tmp_path):
    rows = groups_of("reward", a=[1.0, 0.0, 2.0], b=[4.0, 6.0])
    stage = t.ComputeAdvantages(t.AdvantageSettings(estimator="dr_grpo"))
    seen = run(lambda p: p | FORMS[form](rows[::2] + rows[1::2], tmp_path / "r.parquet") | stage)
    assert by_response(seen.kept, "advantage") == {"a0": 0, "a1": -1, "a2": 1, "b0": -1, "b1": 1}


def test_equal_rows_stay_apart(tmp_path):
    rows = [{"prompt": "p", "response": "r", "score": 1}] * 3 + scored(p=[0])
    stages = t.GroupRolloutsByPrompt() | t.ScoreRollouts() | t.WriteShards(tmp_path)
    out = written(lambda pipeline: pipeline | beam.Create(rows) | stages, tmp_path)
    assert len(set(column(out.data, "rollout_id"))) == 4


@pytest.mark.slow
def test_a_step_of_ones_own_adds_columns_on_both_sides_of_a_join(tmp_path):
    prompts = write_jsonl(
        tmp_path / "p.jsonl", [{"id": "A", "prompt": "one"}, {"id": "B", "prompt": "three"}]
    )
    rollouts = [{"prompt_id": i, "response": f"{i}{n}"} for i in "AB" for n in (0, 1)]

    def adding(name, make):
        return name >> beam.Map(lambda batch: batch.append_column(name, make(batch)))

    def build(pipeline):
        left = pipeline | t.ReadKoalaPrompts(prompts, t.ReadSettings(prompt_id_field="id"))
        right = pipeline | t.ReadRollouts(rollouts, joined=True)
        left = left.with_kept(left.kept | adding("size", lambda b: pc.utf8_length(b["prompt"])))
        right = right.with_kept(
            right.kept | adding("last", lambda b: pc.ends_with(b["response"], "1"))
        )
        score = t.ScoreRollouts(t.ScoreSettings(reward=["column:size", "column:last"]))
        return finish((left, right) | t.GroupRolloutsByPrompt() | score, tmp_path / "out")

    out = written(build, tmp_path / "out")
    assert by_response(out.data, "reward") == {"A0": 3, "A1": 4, "B0": 5, "B1": 6}
    assert out.manifest["prompts"] == {"read": 2, "kept": 2, "rejected": {}}


def test_rows_dropped_under_ones_own_reasons_are_counted_listed_and_shown(tmp_path):
    def build(pipeline):
        rows = pipeline | t.ReadRollouts(write_jsonl(tmp_path / "r.jsonl", ROWS))
        rows |= t.DropRows(pc.field("score") == 3, "too_good")
        rows = rows | t.GroupRolloutsByPrompt() | t.ScoreRollouts()
        return finish(
            rows | t.DropRows(lambda row: row["prompt"] == "c", "held_out"), tmp_path / "out"
        )

    out = written(build, tmp_path / "out")
    lost = {"uniform_group": 2, "held_out": 2, "too_good": 1}
    assert out.manifest["rollouts"] == {"read": 7, "kept": 2, "rejected": lost}
    assert by_response(out.data, "advantage") == pytest.approx({"a0": 1, "a1": -1}, abs=1e-3)
    own = {
        row["source_row"]: row["reason"] for row in out.rejects if row["reason"] != "uniform_group"
    }
    assert own == {3: "too_good", 6: "held_out", 7: "held_out"}
    assert sorted(str(group["reason"]) for group in out.groups) == [
        "None",
        "held_out",
        "uniform_group",
    ]
    assert "-2  own     held_out" in str(rollsift.load(out.folder))
    assert "held_out" in words(sound((out.folder / "report.html").read_text()))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:In the export verl")
def test_the_exports_and_the_report_are_those_of_the_command(tmp_path):
    file = write_jsonl(tmp_path / "r.jsonl", ROWS)
    theirs = rollsift.run(rollouts=file, k=1, export=["dpo", "verl"], output=tmp_path / "theirs")

    def build(pipeline):
        rows = pipeline | t.ReadRollouts(file) | t.GroupRolloutsByPrompt() | t.ScoreRollouts()
        rows = rows | t.ComputeAdvantages() | t.ExportRollouts(t.ExportSettings(export="dpo"))
        rows = rows | t.DropUniformGroups() | t.ExportRollouts(t.ExportSettings(export="verl"))
        return rows | t.SelectTopBottomK(t.SelectSettings(k=1)) | t.WriteShards(tmp_path / "ours")

    ours, theirs = written(build, tmp_path / "ours"), Run(0, "", "", theirs.path)
    for part in ("data", "export/dpo", "export/verl"):
        assert ours.rows(part) == theirs.rows(part) != []
    assert ours.manifest | {"config": None} == theirs.manifest | {"config": None}
    pages = [words((out.folder / "report.html").read_text()) for out in (ours, theirs)]
    before_the_flags = [page.rpartition("What was run?")[0] for page in pages]
    assert before_the_flags[0] == before_the_flags[1]
    assert "Top reward 3" in before_the_flags[0]
    figures = [json.loads((out.folder / "statistics.json").read_text()) for out in (ours, theirs)]
    assert figures[0] == figures[1]


@pytest.mark.slow
def test_dynamic_sampling_resumes_from_a_checkpoint_without_paying_again(tmp_path):
    prompts = [{"prompt": f"{'mixed' if n % 2 else 'plain'} {n}"} for n in range(40)]

    def reward(response):
        with open(tmp_path / "calls", "a") as calls:
            print(file=calls)
        return int(response[-1])

    def build(pipeline, fails):
        saved = t.Checkpoint(tmp_path / "out", resume=True)
        passing = t.FilterSettings(target_groups=4)
        how = t.GenerateSettings(generator=server.address, num_generations=2, max_rounds=3)
        generate = t.GenerateRollouts(how, checkpoint=saved)
        score = t.ScoreRollouts(t.ScoreSettings(reward=reward), checkpoint=saved)
        rows = pipeline | beam.Create(prompts) | t.SampleInRounds(generate, score, passing)
        rows = rows | t.ComputeAdvantages() | t.DropUniformGroups(passing)
        return failing_after(rows, tmp_path / "out", fails)

    with serve() as server:
        with pytest.raises(ZeroDivisionError):
            run(lambda pipeline: build(pipeline, fails=True))
        paid = (server.given.total(), (tmp_path / "calls").read_text())
        out = written(lambda pipeline: build(pipeline, fails=False), tmp_path / "out")
    assert (server.given.total(), (tmp_path / "calls").read_text()) == paid
    assert paid[0] == out.manifest["rollouts"]["read"] >= 8
    assert (out.manifest["groups"]["kept"], len(out.data)) == (4, 8)
    assert not (tmp_path / "out/_tmp").exists()


def read(pipeline):
    return pipeline | t.ReadRollouts(ROWS)


def after(step):
    def build(pipeline):
        rows = read(pipeline) | t.GroupRolloutsByPrompt()
        return rows.with_kept(rows.kept | beam.Map(step)) | t.ScoreRollouts()

    return build


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p | t.ScoreRollouts(), "cannot start a pipeline"),
        (lambda p: ROWS | t.GroupRolloutsByPrompt(), "takes Rows or a PCollection, and not list"),
        (lambda p: p | beam.Create(ROWS) | t.ReadRollouts(ROWS), "starts a pipeline"),
        (lambda p: read(p) | beam.Map(print), "Apply Beam's to rows.kept"),
        (lambda p: read(p) | beam.Filter(bool), "DropRows drops rows"),
        (lambda p: read(p) | t.ScoreRollouts(), "GroupRolloutsByPrompt"),
        (lambda p: read(p) | t.GroupRolloutsByPrompt() | t.ComputeAdvantages(), "ScoreRollouts"),
        (lambda p: read(p) | t.EncodePrompts(), "wants prompts here, and was given rollouts"),
        (lambda p: read(p).with_kept([]), "with_kept takes a PCollection"),
        (lambda p: t.ScoreRollouts("math"), r"takes ScoreSettings\(...\), and not str"),
        (lambda p: t.DropRows(bool, "uniform_group"), "one of rollsift's reasons"),
        (lambda p: read(p) | t.DropRows(pc.field("x") > 1, "r"), "The columns are: prompt"),
        (lambda p: p | beam.Create(["text"]) | t.GroupRolloutsByPrompt(), "take dicts, beam.Row"),
        (lambda p: p | beam.Create([{"a": 1}]) | t.ComputeAdvantages(), "group_id"),
        (
            lambda p: p | beam.Create(groups_of("advantage", a=[1, None])) | t.SelectTopBottomK(),
            "not null or NaN",
        ),
        (
            lambda p: p | beam.Create(ROWS) | t.DropRows(bool, "r") | t.EncodePrompts(),
            "took these prompts for rollouts",
        ),
        (after(lambda batch: batch.to_pylist()), "gave a list"),
        (after(lambda batch: batch.select(["prompt", "response"])), "dropped the column"),
    ],
)
def test_a_misuse_gets_our_message(build, message):
    with pytest.raises((UserError, RunError), match=message):
        run(build)


def failing_after(rows, folder, fails):
    step = beam.Map(lambda batch: 1 / 0 if fails else batch)
    return rows.with_kept(rows.kept | step) | t.WriteShards(folder)


@pytest.mark.slow
def test_a_saved_score_is_not_given_to_a_response_that_was_generated_anew(tmp_path):
    saved = t.Checkpoint(tmp_path / "out", resume=True)
    prompts = write_jsonl(tmp_path / "p.jsonl", [{"prompt": "p"}, {"prompt": "q"}])

    def build(pipeline, fails):
        generate = t.GenerateRollouts(t.GenerateSettings(generator=server.address))
        score = t.ScoreRollouts(
            t.ScoreSettings(reward=lambda response: len(response)), checkpoint=saved
        )
        rows = pipeline | t.ReadKoalaPrompts(prompts) | generate | score
        return failing_after(rows, tmp_path / "out", fails)

    with serve() as server:
        server.say = lambda _, number: "x" * number
        with pytest.raises(ZeroDivisionError):
            run(lambda pipeline: build(pipeline, fails=True))
        assert list(tmp_path.glob("out/cache/*/scores-*/*.parquet"))
        out = written(lambda pipeline: build(pipeline, fails=False), tmp_path / "out")
    assert by_response(out.data, "reward") == {"x" * n: n for n in range(8, 16)}


@pytest.mark.slow
def test_a_dicts_fields_do_not_depend_on_its_neighbours():
    rows = [
        {"question": "q", "response": "1", "answer": "1"},
        {"prompt": "q", "completion": "2", "solution": "2"},
    ]
    stages = t.DropRows(lambda row: not row["prompt"], "blank") | t.GroupRolloutsByPrompt()
    stages |= t.ScoreRollouts(t.ScoreSettings(reward="exact_match"))
    assert column(run(lambda pipeline: pipeline | beam.Create(rows) | stages).kept, "reward") == [
        1,
        1,
    ]


@pytest.mark.parametrize("hide_type", [False, True])
def test_record_batches_keep_their_groups_whatever_their_types(hide_type):
    tags = pa.array(["x"] * 4).dictionary_encode()
    batches = [
        pa.record_batch({"group_id": [n, n + 1] * 2, "reward": rewards, "tag": tags})
        for n, rewards in ((0, [1.0, 4, 0, 0]), (2, [16.0, 20, 10, 10]))
    ]

    def build(pipeline):
        source = pipeline | beam.Create(batches)
        source = (
            source | beam.Map(lambda batch: batch).with_output_types(Any) if hide_type else source
        )
        return source | t.ComputeAdvantages(t.AdvantageSettings(estimator="dr_grpo"))

    assert sorted(column(run(build).kept, "advantage")) == [-5, -3, -2, -0.5, 0.5, 2, 3, 5]


def test_a_step_may_sort_and_rescale_a_batch_and_the_figures_follow(tmp_path):
    def step(batch):
        index = batch.schema.get_field_index("reward")
        return batch.set_column(index, "reward", pc.multiply(batch["reward"], 7)).sort_by("score")

    def build(pipeline):
        rows = read(pipeline) | t.GroupRolloutsByPrompt() | t.ScoreRollouts()
        rows = rows.with_kept(rows.kept | beam.Map(step))
        return (
            rows
            | t.ComputeAdvantages(t.AdvantageSettings(estimator="dr_grpo"))
            | t.WriteShards(tmp_path)
        )

    out = written(build, tmp_path)
    assert (out.manifest["groups"]["total"], out.manifest["reward"]["mean"]) == (3, 13)
    assert by_response(out.data, "advantage")["c1"] == 17.5


@pytest.mark.parametrize("writes", [False, True])
def test_a_step_that_cuts_a_group_in_two_fails_the_run_however_it_ends(tmp_path, writes):
    def build(pipeline):
        rows = pipeline | t.ReadRollouts(scored(a=[0, 1])) | t.GroupRolloutsByPrompt()
        pieces = rows.kept | beam.FlatMap(lambda batch: [batch[:1], batch[1:]])
        rows = rows.with_kept(pieces) | t.ScoreRollouts()
        return finish(rows, tmp_path) if writes else rows | t.ComputeAdvantages()

    with pytest.raises(UserError, match="is in more than one batch"):
        run(build)
    assert not (tmp_path / "manifest.json").exists()


def test_rewards_that_no_stage_scored_have_their_mean_in_the_manifest(tmp_path):
    rows = groups_of("reward", a=[1.0, 0.0], b=[2.0, 5.0])
    out = written(lambda pipeline: finish(pipeline | beam.Create(rows), tmp_path), tmp_path)
    assert out.manifest["reward"]["mean"] == 2


def test_a_score_that_ones_own_step_gives_to_generated_rollouts_is_the_default_reward():
    def build(pipeline):
        generate = t.GenerateRollouts(
            t.GenerateSettings(generator=server.address, num_generations=2)
        )
        rows = pipeline | t.ReadKoalaPrompts([{"prompt": "p", "data_source": "gsm8k"}]) | generate
        step = beam.Map(lambda batch: batch.append_column("score", pa.repeat(7, len(batch))))
        return rows.with_kept(rows.kept | step) | t.ScoreRollouts()

    with serve() as server:
        assert column(run(build).kept, "reward") == [7, 7]


@pytest.mark.slow
def test_a_checkpoint_takes_a_stopped_pipelines_scores_only_on_request(tmp_path, monkeypatch):
    out = tmp_path / "out"

    def build(pipeline, saved, scale, fails=True):
        monkeypatch.setenv("SCALE", scale)
        reward = t.ScoreSettings(reward=lambda response: int(os.environ["SCALE"]))
        rows = read(pipeline) | t.GroupRolloutsByPrompt()
        return failing_after(rows | t.ScoreRollouts(reward, checkpoint=saved), out, fails)

    plain = t.Checkpoint(out)
    with pytest.raises(ZeroDivisionError):
        run(lambda pipeline: build(pipeline, plain, "1"))
    for saved, choice in ((plain, "resume=True"), (None, "--overwrite to remove")):
        with pytest.raises(UserError, match=choice):
            build(beam.Pipeline(), saved, "2")
    with pytest.raises(ZeroDivisionError):
        run(lambda pipeline: build(pipeline, t.Checkpoint(out, overwrite=True), "2"))
    resumed = written(lambda p: build(p, t.Checkpoint(out, resume=True), "3", fails=False), out)
    assert 2 in {row["reward"] for row in resumed.data} <= {2, 3}
