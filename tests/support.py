"""What the tests share: ways to write inputs, run the command, and read an output folder."""

import contextlib
import json
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[1]
# A shell's background jobs inherit an ignored SIGINT. A preexec_fn could undo that too, but it runs
# gRPC's fork handlers, which now and then abort the child.
INTERRUPTIBLE = ("env", "--default-signal=INT")
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="there is no ../shared")
needs_sandbox = pytest.mark.usefixtures("_sandbox")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def write_parquet(path, rows, **options):
    pq.write_table(pa.Table.from_pylist(rows), path, **options)
    return path


def write_reward(folder, source, name="reward.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return folder / name


@contextlib.contextmanager
def datasets_offline(folder):
    """`datasets`, with its cache in the folder, and without its call home on every load."""
    import datasets

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", str(folder / "datasets"))
        patch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
        yield datasets


def scored(**groups):
    """Rollouts with stored scores: scored(a=[1, 0]) gives the responses a0 and a1."""
    return [
        {"prompt": prompt, "response": f"{prompt}{index}", "score": score}
        for prompt, scores in groups.items()
        for index, score in enumerate(scores)
    ]


def exactly(value):
    """To compare by: unlike ==, it tells 1 from 1.0 and from True."""
    return json.dumps(value, sort_keys=True)


def column(rows, name):
    return [row[name] for row in rows]


def by_response(rows, name):
    return {row["response"]: row[name] for row in rows}


@dataclass
class Run:
    status: int
    out: str
    err: str
    folder: Path

    def rows(self, part):
        rows = []
        for file in sorted((self.folder / part).glob("rollsift-*")):
            if file.suffix == ".jsonl":
                rows += map(json.loads, file.read_bytes().splitlines())
            else:
                rows += pq.read_table(file).to_pylist()
        return rows

    @property
    def data(self):
        return self.rows("data")

    @property
    def rejects(self):
        return self.rows("rejects")

    @property
    def groups(self):
        return self.rows("groups")

    @property
    def scores(self):
        return sorted(
            self.rows("scores"), key=lambda row: [*map(int, row["rollout_id"].split("-"))]
        )

    def dataset(self, export, **options):
        with datasets_offline(self.folder.parent) as datasets:
            folder = str(self.folder / "export" / export)
            return datasets.load_dataset(folder, split="train", **options)

    @property
    def manifest(self):
        return json.loads((self.folder / "manifest.json").read_text())


LAST_ANSWER = """
    def compute_score(data_source, solution_str, ground_truth, extra_info=None):
        _, marker, answer = solution_str.rpartition("A:")
        return bool(marker) and answer.strip().replace(",", "") == ground_truth.replace(",", "")
"""
