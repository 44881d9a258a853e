import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from rollsift.transforms import (
    GroupRolloutsByPrompt,
    ReadRollouts,
    ScoreRollouts,
    ScoreSettings,
    WriteShards,
)
from rollsift.transforms.engine.coder import RecordBatchCoder
from tests.support import Run, by_response, scored, write_jsonl
from tests.transforms.beam import groups_of, run, through


def test_a_users_own_batches_are_written_with_a_manifest(tmp_path):
    (manifest,) = through(WriteShards(tmp_path), groups_of("reward", a=[1.0, 0.0], b=[2.0])).kept
    written = Run(0, "", "", tmp_path)
    assert manifest == written.manifest
    assert manifest["rollouts"] == {"read": 3, "kept": 3, "rejected": {}}
    assert by_response(written.data, "reward") == {"a0": 1, "a1": 0, "b0": 2}
    assert {row["group_id"]: row["reward_mean"] for row in written.groups} == {"a": 0.5, "b": 2}


def with_own_step(tmp_path, step):
    file = write_jsonl(tmp_path / "r.jsonl", scored(a=[0, 0], bb=[0]))

    def build(pipeline):
        rows = pipeline | ReadRollouts(file) | GroupRolloutsByPrompt()
        rows = rows.with_kept(rows.kept | beam.Map(step))
        return (
            rows | ScoreRollouts(ScoreSettings(reward="column:n")) | WriteShards(tmp_path / "out")
        )

    run(build)
    return Run(0, "", "", tmp_path / "out")


def add_length(batch):
    return batch.append_column("n", pc.utf8_length(batch["response"]))


def test_a_users_own_step_may_add_columns(tmp_path):
    assert by_response(with_own_step(tmp_path, add_length).data, "reward") == {
        "a0": 2,
        "a1": 2,
        "bb0": 3,
    }


def test_a_step_that_loses_a_row_fails_the_run(tmp_path):
    with pytest.raises(RuntimeError, match="3 rollouts were read, 2 kept and 0 rejected"):
        with_own_step(tmp_path, lambda batch: add_length(batch)[1:])
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_slice_is_sent_without_its_parent():
    coder = beam.coders.registry.get_coder(pa.RecordBatch)
    part = pa.record_batch({"text": ["x" * 1000] * 1000})[5:6]
    assert isinstance(coder, RecordBatchCoder)
    assert len(coder.encode(part)) < 2000
    assert coder.decode(coder.encode(part)) == part
