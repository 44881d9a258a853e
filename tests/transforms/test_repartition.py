"""The ways of a large run and of a cluster, on the local runner."""

import random
from dataclasses import replace

import apache_beam as beam
import pytest
from apache_beam.portability.api import beam_runner_api_pb2

from rollsift.storage import partitions
from rollsift.transforms import GroupRolloutsByPrompt, ReadRollouts
from rollsift.transforms.engine.cluster import Workers
from tests.readers.reading import set_sizes
from tests.support import write_jsonl, write_parquet


def as_a_cluster(monkeypatch, is_flink):
    usual, how = Workers.of, {"have_a_shuffle": True, "hold_a_keys_values": is_flink}
    monkeypatch.setattr(Workers, "of", lambda source: replace(usual(source), **how))


@pytest.fixture
def jobs(tmp_path):
    rng = random.Random(0)
    prompts = [{"prompt_id": n, "prompt": f"{n % 70:200}"} for n in range(80)]
    rows = [
        {**rng.choice(prompts[:60] + prompts[:1] * 20), "response": f"{n:300}", "score": n % 5}
        for n in range(400)
    ]
    asked = ("--prompts", write_jsonl(tmp_path / "p.jsonl", prompts))
    stored = ("--rollouts", write_parquet(tmp_path / "r.parquet", rows, row_group_size=50))
    curating = "--max prompt_id=p95 --near_dedupe 0.9 --max_per prompt_words=60 --test_size 9"
    return {
        "join": ("run", *asked, *stored, "--global_std", "--export", "dpo", "--num_shards", 3),
        "late text": ("run", *stored, "--keep_order", "--target_groups", 30),
        "curated": ("prompts", *asked, *curating.split()),
        "prompts": ("prompts", *asked, "--dedupe", "--shuffle", "--num_prompts", 50),
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "way"),
    [
        ("join", "local"),
        ("late text", "dataflow"),
        ("prompts", "flink"),
        ("curated", "dataflow"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("join", "flink"), ("join", "dataflow"), ("late text", "local")]
        ),
    ],
)
def test_further_passes_and_the_runners_shuffle_change_no_row(
    rollsift, jobs, monkeypatch, job, way
):
    expected, again, spill = rollsift(*jobs[job]), [], partitions._spilled_again
    monkeypatch.setattr(partitions, "_spilled_again", lambda *a: again.append(1) or spill(*a))
    set_sizes(monkeypatch, CHUNKS=4, SPILL=20_000, BUCKET=1500, RANGE=30_000, SHUFFLE_BLOCK=3000)
    if way != "local":
        as_a_cluster(monkeypatch, way == "flink")
    # Unlike Flink, this runner deals the elements of a stateful step out without regard to keys.
    found = rollsift(*jobs[job], "--direct_num_workers", 1 if way == "flink" else 2)
    assert again or jobs[job][0] == "prompts"
    assert found.data
    for part in ("data", "rejects", "groups", "scores", "export/dpo"):
        assert found.rows(part) == expected.rows(part)


def test_flink_routes_one_file_in_a_bundle(tmp_path, monkeypatch):
    """In one bundle for all, 2 GB of rollouts filled a heap of 2 GB."""
    as_a_cluster(monkeypatch, is_flink=True)
    file = write_jsonl(tmp_path / "r.jsonl", [{"prompt": "p", "response": "r", "score": 1}])
    pipeline = beam.Pipeline()
    _ = pipeline | ReadRollouts(str(file)) | GroupRolloutsByPrompt()
    steps = pipeline.to_runner_api().components.transforms.values()
    routes = [step for step in steps if step.unique_name.endswith("/Route")]
    assert routes
    read = beam_runner_api_pb2.ParDoPayload.FromString
    assert all(read(step.spec.payload).state_specs for step in routes)
