"""Inputs and output on a real S3 server, which these tests start."""

import io
import json

import pyarrow.parquet as pq
import pytest

from rollsift import load
from rollsift.data import sizes
from rollsift.pipelines.cli import main
from tests.media import test_layouts
from tests.media.drawing import BRIGHTNESS, png, write_tar
from tests.pipelines.s3_server import serve
from tests.readers.reading import set_sizes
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
    parts = ("shards", "reject_files", "group_files", "score_files")
    listed = [file["path"] for key in parts for file in manifest[key]]
    found = [path.partition("/out/")[2] for path in store.fs.find(f"{store.bucket}/out")]
    found = [path for path in found if not path.startswith("cache/scores-")]
    assert sorted(found) == sorted([*listed, "report.html", "statistics.json", "manifest.json"])
    files = (store.fs.cat(f"{store.bucket}/out/{shard['path']}") for shard in manifest["shards"])
    return [row for file in files for row in pq.read_table(io.BytesIO(file)).to_pylist()]


@pytest.mark.parametrize("source", ["geneval", "index/index.jsonl", "tars/*.tar"])
def test_samples_are_read_scored_shown_and_paired_from_the_store(store, rollsift, tmp_path, source):
    for save in (test_layouts.geneval, test_layouts.index):
        save(tmp_path / "in" / save.__name__)
    (tmp_path / "in/tars").mkdir()
    write_tar(tmp_path / "in/tars/0.tar", test_layouts.PAIRS)
    store.fs.put(f"{tmp_path}/in/", f"{store.bucket}/in/", recursive=True)
    job = ("run", "--rollouts", f"{store.bucket}/in/{source}", "--reward", BRIGHTNESS)
    done = rollsift(*job, "--export", "diffusion_dpo")
    assert test_layouts.scores_of(done.data) == test_layouts.SAMPLES
    assert set(column(done.rows("export/diffusion_dpo"), "jpg_0")) == {png(30), png(70)}
    assert (done.folder / "report.html").read_text().count("data:image/jpeg") == 4
    assert rollsift(*job, "--reuse", done.folder).manifest["reward_calls"] == {"brightness": 0}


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


def test_requests_grow_no_faster_than_the_data(store, monkeypatch):
    set_sizes(monkeypatch, RANGE=100_000, SPILL=50_000, BUCKET=50_000, SHARD=200_000)
    counts = []
    for groups in (100, 1000):
        rows = [
            {"prompt": n % groups, "response": f"{n:300}", "score": n} for n in range(groups * 8)
        ]
        store.fs.pipe(
            source := f"{store.bucket}/r.jsonl", "\n".join(map(json.dumps, rows)).encode()
        )
        store.requests.clear()
        assert (
            run(store, "run", "--rollouts", source, "--k", "all", "--global_std", "--overwrite")
            == 0
        )
        assert not [path for path, _ in store.requests if path.endswith(".arrow")]
        counts.append(len(store.requests))
        assert len(written(store)) == len(rows)
    assert counts[1] < 12 * counts[0]


def test_a_failed_run_is_resumed_from_the_store(store, tmp_path, capfd):
    source = f"{store.bucket}/r.jsonl"
    store.fs.pipe(source, "\n".join(map(json.dumps, scored(a=[0, 0]))).encode())
    body = (
        f"def f(solution_str): return int(open({str(tmp_path / 'key')!r}).read() + solution_str[1])"
    )
    job = ("run", "--rollouts", source, "--reward", f"{write_reward(tmp_path, body)}:f")
    job += ("--reward", "format")  # whose scores are saved
    assert run(store, *job) == 1
    (tmp_path / "key").write_text("1")
    assert run(store, *job) == 0  # only a built-in's scores were saved
    assert "resuming" in capfd.readouterr().err
    assert column(written(store), "reward") == [10, 11]


def test_a_missing_driver_is_named(rollsift):
    assert "adlfs" in rollsift("prompts", "--prompts", "abfs://box/p.csv", status=2).err


def stored_job(store, folder):
    store.fs.pipe(f"{folder}/r.jsonl", "\n".join(map(json.dumps, scored(a=[0, 1]))).encode())
    return ["run", "--rollouts", f"{folder}/*.jsonl", "--export", "dpo"]


def test_access_to_one_prefix_is_enough(store, tmp_path, capfd):
    job = [*stored_job(store, f"{store.bucket}/team/in"), "--output", f"{store.bucket}/team/out"]
    body = (
        f"def f(solution_str): return int(open({str(tmp_path / 'key')!r}).read() + solution_str[1])"
    )
    job += ["--reward", f"{write_reward(tmp_path, body)}:f", "--reward", "format"]
    store.prefix = "team/"
    assert main(job) == 1
    (tmp_path / "key").write_text("1")
    assert main(job) == 0, capfd.readouterr().err
    assert "resuming" in capfd.readouterr().err
    assert main([*job, "--overwrite"]) == 0
    assert load(f"{store.bucket}/team/out").data.to_table()["reward"].to_pylist() == [10, 11]
    again = ["run", "--rollouts", f"{store.bucket}/team/out", "--output"]
    assert main([*again, f"{store.bucket}/team/again"]) == 0
    assert not [path for path in store.fs.find(f"{store.bucket}/team") if "_tmp" in path]
    capfd.readouterr()
    assert main([*again, f"{store.bucket}/others/out"]) == 2
    assert f"no access to {store.bucket}/others/out" in capfd.readouterr().err


def test_a_mistyped_bucket_is_an_error_and_is_not_created(store, capfd):
    job, buckets = stored_job(store, store.bucket), store.fs.ls("")
    assert main([*job, "--output", f"{store.bucket}x/out"]) == 2
    assert "x/out cannot be written: The specified bucket does not" in capfd.readouterr().err
    assert len(store.fs.ls("")) == len(buckets)


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
def test_an_output_whose_name_looks_like_a_glob_means_itself(store, name):
    job, output = stored_job(store, f"{store.bucket}/in[1]"), f"{store.bucket}/{name}"
    assert main([*job, "--output", f"{store.bucket}/run1", "--num_shards", "2"]) == 0
    neighbours = set(store.fs.find(store.bucket))
    assert main([*job, "--output", output, "--num_shards", "2"]) == 0
    assert main([*job, "--output", output, "--overwrite"]) == 0
    assert load(output).data.to_table()["response"].to_pylist() == ["a0", "a1"]
    found = set(store.fs.find(store.bucket))
    assert found >= neighbours
    assert sorted(path.partition(f"/{name}/")[2] for path in found - neighbours) == [
        *(f"{part}/rollsift-00000.parquet" for part in ("data", "export/dpo", "groups")),
        *("manifest.json", "rejects/rollsift-00000.parquet", "report.html"),
        *("scores/rollsift-00000.parquet", "statistics.json"),
    ]
