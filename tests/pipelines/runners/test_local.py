"""A local run's workers: how many, threads or processes, and what the processes tell."""

from types import SimpleNamespace

import psutil
import pyarrow.parquet as pq
import pytest

import rollsift as package
from rollsift import machine
from rollsift.data import columns, sizes
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.pipelines.arguments import job_of
from rollsift.pipelines.progress import Progress
from rollsift.pipelines.runners import local
from rollsift.pipelines.runners.local import ALONE, PROCESSES, THREADS
from rollsift.readers.reader import SourceFile
from rollsift.rewards.pool import dispatch
from rollsift.storage.paths import StoragePath
from rollsift.transforms import ReadRollouts
from rollsift.transforms.engine import step
from tests.support import scored, write_jsonl, write_parquet

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30
ROWS = scored(**{f"g{n}_": [n % 3, 1, 0, 2] for n in range(100)})


@pytest.fixture
def choose(monkeypatch, tmp_path):
    """On 64 cores, for files that are said to have a size."""
    monkeypatch.setattr(machine, "cores", lambda: 64)
    monkeypatch.setattr(machine, "count_gpus", lambda: 8)

    def chosen(size, most=None, mode=None, *, memory=256 * GB, files=("r.jsonl",), **flags):
        monkeypatch.setattr(machine, "memory", lambda: memory)
        row = flags.pop("row", ROWS[0])
        source = SimpleNamespace(
            kind=Kind.ROLLOUT,
            schema=ReadRollouts(write_jsonl(tmp_path / "r.jsonl", [row])).plan.schema,
            files=[SourceFile(StoragePath.of(n), size, n[n.rfind(".") :], None) for n in files],
            unpacked_size=size * len(files),
        )
        return local.choose(job_of("run", {"output": "out", **flags}), [source], most, mode)

    return chosen


@pytest.mark.parametrize(
    ("size", "workers"),
    [
        (0, (1, ALONE)),
        (100 * KB, (1, ALONE)),
        (600 * KB, (3, THREADS)),
        (50 * MB, (3, THREADS)),
        (GB, (8, THREADS)),
        (2 * GB, (34, PROCESSES)),
        (100 * GB, (64, PROCESSES)),
    ],
)
def test_the_workers_grow_with_the_input(choose, size, workers):
    assert choose(size) == choose(size, most=64) == workers


def test_what_the_user_names_is_the_mode_and_the_most(choose):
    assert choose(100 * GB, most=3) == (3, THREADS)
    assert choose(100 * GB, most=20) == (20, PROCESSES)
    assert choose(100 * GB, mode=THREADS) == (64, THREADS)
    assert choose(GB, mode=PROCESSES) == (17, PROCESSES)
    assert choose(KB, most=64, mode=PROCESSES) == (1, PROCESSES)


def test_processes_need_cores_and_memory(choose, monkeypatch):
    assert choose(100 * GB, memory=64 * GB) == (32, PROCESSES)
    assert choose(100 * GB, memory=64 * GB, tokenizer="name") == (16, PROCESSES)
    assert choose(100 * GB, memory=6 * GB).mode == THREADS
    monkeypatch.setattr(machine, "cores", lambda: 4)
    assert choose(100 * GB, most=64) == (4, PROCESSES)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    assert choose(100 * GB, most=64).mode == THREADS


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_parquet_counts_as_what_its_rows_take(tmp_path, compression):
    rows = [{"prompt": "p" * 900, "response": f"{n:100}", "score": 1} for n in range(1000)]
    file = write_parquet(tmp_path / "r.parquet", rows, compression=compression)
    assert ReadRollouts(file).plan.unpacked_size == pytest.approx(10**6, rel=0.05)


def test_each_remote_file_is_waited_for(choose):
    assert choose(KB, files=[f"{n}.jsonl" for n in range(20)]) == (1, ALONE)
    assert choose(KB, files=[f"memory://{n}.jsonl" for n in range(20)]) == (20, THREADS)


@pytest.mark.parametrize(
    "job",
    [
        {"files": ["memory://r.jsonl"]},
        {"output": "memory://out"},
        {"reward": "code"},
        {"reward": ["column:score", lambda response: 1]},
        {"row": {"prompt": "p", "response": "r", columns.DATA_SOURCE: "gsm8k"}},
        {"row": {"prompt": "p", "response": "r"}},
        {"device": "cuda"},
        {"generator": "a/model", "reward": "column:score"},
    ],
)
def test_threads_stay_where_the_workers_share_something(choose, job):
    assert choose(100 * GB, reward="column:score") == (64, PROCESSES)
    assert choose(100 * GB, reward=["math", "format"]) == (64, PROCESSES)
    assert choose(100 * GB, **job) == (64, THREADS)


@pytest.fixture
def chosen(monkeypatch):
    seen, usual = [], local.choose
    monkeypatch.setattr(local, "choose", lambda *given: seen.append(usual(*given)) or seen[-1])
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("name", ["RANGE", "BUCKET", "SMALL_BUCKET"])
def test_smaller_tasks_are_work_for_more_workers(run, chosen, monkeypatch, name):
    whole = run(ROWS, "--direct_num_workers", 3)
    monkeypatch.setattr(sizes, name, 2000)
    assert run(ROWS, "--direct_num_workers", 3).data == whole.data
    assert chosen == [(1, ALONE), (3, THREADS)]


def test_a_worker_that_is_dealt_nothing_sets_up_nothing(run, monkeypatch):
    begun, usual = [], step._StepFn.start_bundle
    monkeypatch.setattr(step._StepFn, "start_bundle", lambda self: begun.append(1) or usual(self))
    run(ROWS)
    alone = len(begun)
    monkeypatch.setattr(local, "choose", lambda *_: local.LocalWorkers(12, THREADS))
    assert len(run(ROWS).data) == 400
    assert alone < len(begun) - alone < 4 * alone


@pytest.fixture
def large(monkeypatch):
    """Makes a large machine of this one, and a large input of any."""
    monkeypatch.setattr(machine, "cores", lambda: 3)
    monkeypatch.setattr(machine, "memory", lambda: 256 * GB)
    monkeypatch.setattr(local, "_MANY_PROCESSES", 3)
    monkeypatch.setattr(local, "_LARGE_INPUT", 1)
    monkeypatch.setattr(sizes, "RANGE", 2000)


@pytest.mark.slow
def test_processes_take_over_give_the_same_rows_and_show_progress(
    large, chosen, monkeypatch, capfd
):
    seen = []

    def show(progress):
        workers = len(psutil.Process().children())
        seen.append((workers, dict(progress._run.done), dict(progress._run.expected)))

    how = {"rollouts": ROWS, "k": 1, "global_std": True, "export": "dpo"}
    threads = package.run(**how, pipeline_options={"direct_running_mode": THREADS})
    monkeypatch.setattr(Progress, "show", show)
    processes = package.run(**how)
    assert chosen == [(3, THREADS), (3, PROCESSES)]
    for part in ("data", "rejects", "groups"):
        assert getattr(processes, part).to_table() == getattr(threads, part).to_table()
    workers, done, expected = zip(*seen, strict=True)
    assert max(workers) == 2  # the third is this process
    assert (done[-1]["scoring"], expected[-1]["scoring"]) == (400, 400)
    assert (psutil.Process().children(), capfd.readouterr().err) == ([], "")


@pytest.mark.slow
def test_worker_processes_share_out_a_quick_graders_processes(large, chosen, monkeypatch):
    rows = [
        {"prompt": f"p{n // 4}", "response": rf"\boxed{{\frac{{{n % 3}}}{{2}}}}", "answer": "1/2"}
        for n in range(400)
    ]
    for row in rows:  # so long that each worker grades the ranges that it reads
        row["response"] = "Let me think. " * 30 + row["response"]
    feeders, usual = [], dispatch._Feeder.run
    monkeypatch.setattr(dispatch._Feeder, "run", lambda self: feeders.append(1) or usual(self))
    how = {"rollouts": rows, "k": "all", "reward": "math", "num_processes": 3}
    processes = package.run(**how).data.to_table()
    assert (chosen, len(feeders)) == ([(3, PROCESSES)], 1)  # of the worker in this process
    threads = package.run(**how, pipeline_options={"direct_running_mode": THREADS})
    assert processes == threads.data.to_table()
    assert sum(processes["reward"].to_pylist()) == 133


@pytest.mark.slow
def test_bad_input_reads_the_same_from_a_process(large, chosen, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(sizes, "SAMPLE", 1)
    rows = [{**row, "response": f"{n}" * 1000} for n, row in enumerate(ROWS)]
    file = write_parquet(tmp_path / "r.parquet", rows, row_group_size=50)
    damaged = pq.read_metadata(file).row_group(7).column(1).data_page_offset
    with file.open("r+b") as opened:
        opened.seek(damaged)
        opened.write(b"\xff" * 20)
    how, said = {"rollouts": file, "output": tmp_path / "out"}, []
    for options in ({"direct_running_mode": THREADS}, {}):
        with pytest.raises(UserError) as raised:
            package.run(**how, pipeline_options=options)
        said.append(str(raised.value))
    assert (chosen[1], said[0]) == ((3, PROCESSES), said[1])
    assert (psutil.Process().children(), capfd.readouterr().err) == ([], "")
    assert not (tmp_path / "out").exists()
