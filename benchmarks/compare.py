"""How long `rollsift compare` takes on two large runs, beside a DuckDB script of a user's own.

The runs' scores/ and groups/ are made up, in the columns of a small real run.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measure import measure, rollsift, scratch, seconds_of

_GROUP, _GROUPS_IN_A_FILE = 8, 62_500
# It gives only pass@1 and its standard error.
_SCRIPT = """
import duckdb, sys
a, b = (
    f"(SELECT prompt_digest, avg(passed::INT) AS p FROM '{run}/scores/*.parquet' "
    f"JOIN '{run}/groups/*.parquet' USING (group_id) GROUP BY 1)" for run in sys.argv[1:]
)
paired = f"{a} a JOIN {b} b USING (prompt_digest)"
print(duckdb.sql(f"SELECT avg(b.p - a.p), sem(b.p - a.p) FROM {paired}"))
"""


def hex_ids(seed: list[int], count: int) -> pa.Array:
    digits = np.random.default_rng(seed).bytes(16 * count).hex().encode()
    return pa.array(np.frombuffer(digits, "S32")).cast(pa.string())


def write_run(folder: Path, like: Path, rollouts: int, model: int, flipped: float = 0) -> Path:
    """One `model` has the same responses in any run. `flipped` of its scores are reversed."""
    manifest = json.loads((like / "manifest.json").read_text()) | {"shards": []}
    parts = {"score_files": "scores", "group_files": "groups"}
    schemas = {key: pq.read_schema(like / manifest[key][0]["path"]) for key in parts}
    manifest |= {key: [] for key in parts}
    for file, first in enumerate(range(0, rollouts // _GROUP, _GROUPS_IN_A_FILE)):
        groups = min(_GROUPS_IN_A_FILE, rollouts // _GROUP - first)
        chance, group = np.random.default_rng([model, file]), np.arange(groups).repeat(_GROUP)
        rates = np.random.default_rng([9, file]).beta(0.7, 0.7, groups) ** (1 - 0.2 * model)
        passed = (chance.random(len(group)) < rates[group]) ^ (chance.random(len(group)) < flipped)
        ids, digests = hex_ids([7, file], groups), hex_ids([8, file], groups)
        sources = pa.array([f"source {n}" for n in range(5)]).take(np.arange(groups) % 5)
        rows = pa.array(np.arange(len(group)) + 1)
        scores = {
            "rollout_id": pc.binary_join_element_wise(str(file), rows.cast(pa.string()), "0", "-"),
            "group_id": ids.take(group),
            "source_row": rows,
            "outcome": pa.array(["not_selected", "kept"]).take(passed.astype(int)),
            "data_source": sources.take(group),
            **dict.fromkeys(("reward", "reward_score"), passed * 1.0),
            "advantage": passed - rates[group],
            "passed": passed,
            "failed": np.zeros(len(group), bool),
            "response_bytes": chance.integers(100, 4000, len(group)),
            "response_digest": chance.integers(0, 1 << 63, len(group), np.uint64),
        }
        prompts = pc.binary_join_element_wise(digests, "is a prompt's own part. " * 4, " ")
        facts = {
            "group_id": ids,
            "prompt": prompts,
            "prompt_digest": digests,
            "data_source": sources,
        }
        for (key, part), own in zip(parts.items(), (scores, facts), strict=True):
            nulls = {f.name: pa.nulls(len(own["group_id"]), f.type) for f in schemas[key]}
            (folder / part).mkdir(parents=True, exist_ok=True)
            path = f"{part}/{file}.parquet"
            pq.write_table(pa.table(nulls | own), folder / path, row_group_size=1 << 16)
            manifest[key].append({"path": path})
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=10_000_000, help="on each side")
    rollouts = parser.parse_args().rollouts
    with scratch() as folder:
        rows = ({"prompt": "q", "response": f"r{n}", "score": n} for n in range(2))
        (dump := folder / "r.jsonl").write_text("\n".join(map(json.dumps, rows)))
        seconds_of(rollsift("run", "--rollouts", dump, "--output", like := folder / "like"))
        a, b = (write_run(folder / f"model{n}", like, rollouts, n) for n in range(2))
        regraded = write_run(folder / "regraded", like, rollouts, 0, flipped=0.01)
        print("| Comparison | Takes | CPU | Peak memory |\n|---|---|---|---|")
        for title, command in {
            "Two checkpoints": rollsift("compare", a, b),
            "A DuckDB script, for pass@1 alone": [sys.executable, "-c", _SCRIPT, str(a), str(b)],
            "Two rewards, which differ on 1% of the rollouts": rollsift("compare", a, regraded),
        }.items():
            seconds, cpu, peak, _ = measure(command)
            print(f"| {title} | {seconds:.1f} s | {cpu:.1f} s | {peak / 1e9:.2f} GB |", flush=True)


if __name__ == "__main__":
    main()
