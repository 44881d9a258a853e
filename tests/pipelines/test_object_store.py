"""Inputs, output and temporary files on a real S3 server, which these tests start."""

import io
import json

import pyarrow.parquet as pq
import pytest

from rollsift.data import sizes
from rollsift.pipelines.cli import main
from tests.pipelines.s3_server import serve
from tests.support import column, scored, write_parquet, write_reward

pytestmark = pytest.mark.slow


@pytest.fixture
def store(monkeypatch):
    with serve(monkeypatch) as server:
        yield server


def run(store, *flags):
    return main([*map(str, flags), "--output", f"{store.bucket}/out"])


def written(store):
    manifest = json.loads(store.fs.cat(f"{store.bucket}/out/manifest.json"))
    listed = [f["path"] for key in ("shards", "reject_files", "group_files") for f in manifest[key]]
    found = [path.partition("/out/")[2] for path in store.fs.find(f"{store.bucket}/out")]
    assert sorted(found) == sorted([*listed, "report.html", "statistics.json", "manifest.json"])
    files = (store.fs.cat(f"{store.bucket}/out/{shard['path']}") for shard in manifest["shards"])
    return [row for file in files for row in pq.read_table(io.BytesIO(file)).to_pylist()]


def test_a_glob_over_more_files_than_one_listing_holds(store):
    store.fs.pipe({f"{store.bucket}/in/{n:04}.txt": f"prompt {n}".encode() for n in range(1010)})
    assert run(store, "prompts", "--prompts", f"{store.bucket}/in/*.txt") == 0
    assert column(written(store), "prompt") == [f"prompt {n}" for n in range(1010)]


def test_a_join_reads_in_ranges_and_outlasts_failing_requests(
    store, rollsift, tmp_path, monkeypatch
):
    monkeypatch.setattr(sizes, "RANGE", 2000)
    captions = "".join(f'v{n},"line\n{n}",{n % 2}\n' for n in range(400))
    (tmp_path / "p.csv").write_text("videoID,caption,clarity_score\n" + captions)
    rows = [{"videoID": f"v{n % 400}", "response": str(n), "score": n} for n in range(1200)]
    write_parquet(tmp_path / "r.parquet", rows, row_group_size=300)
    for name in ("p.csv", "r.parquet"):
        store.fs.put(str(tmp_path / name), f"{store.bucket}/{name}")

    def job(folder):
        sources = ("--prompts", f"{folder}/p.csv", "--rollouts", f"{folder}/r.parquet")
        return ("run", *sources, "--min_clarity", 1, "--k", 1, "--global_std")

    store.failures = 10
    assert run(store, *job(store.bucket), "--num_shards", 3) == 0
    assert store.failures <= 0
    assert len({part for path, part in store.requests if path.endswith("p.csv") and part}) > 3
    assert written(store) == rollsift(*job(tmp_path)).data
    assert run(store, *job(store.bucket)) == 2
    assert run(store, *job(store.bucket), "--overwrite") == 0
    assert len(written(store)) == 400


def test_a_failed_run_is_resumed_from_the_store(store, tmp_path, capfd):
    source = f"{store.bucket}/r.jsonl"
    store.fs.pipe(source, "\n".join(map(json.dumps, scored(a=[0, 0]))).encode())
    body = (
        f"def f(solution_str): return int(open({str(tmp_path / 'key')!r}).read() + solution_str[1])"
    )
    job = ("run", "--rollouts", source, "--reward", f"{write_reward(tmp_path, body)}:f")
    assert run(store, *job) == 1
    (tmp_path / "key").write_text("1")
    assert run(store, *job) == 0
    assert "resuming" in capfd.readouterr().err
    assert column(written(store), "reward") == [10, 11]


def test_a_missing_driver_is_named(rollsift):
    assert "adlfs" in rollsift("prompts", "--prompts", "abfs://box/p.csv", status=2).err
