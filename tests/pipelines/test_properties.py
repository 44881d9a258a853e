"""Random jobs through the command line, against the plain-Python reference."""

import csv
import dataclasses
import gzip
import json
import math
import random
import statistics
from collections import Counter

import pytest

from rollsift.data import sizes
from tests import reference
from tests.reference import Job
from tests.support import write_parquet

TEXTS = ["plain", "a, b", 'say "hi"', "two\nlines", "crlf\r\nhere", '5" tall', "né 猫", 'x",1\nv,"']
KOALA = [
    *("videoID", "url", "timestamp", "caption", "clarity_score", "aesthetic_score"),
    *("motion_score", "video_training_suitability_score"),
]
FORMATS = [".jsonl", ".parquet", ".csv", ".jsonl.gz", ".tsv", ".csv.gz"]
NESTED_FORMATS = [".jsonl", ".parquet", ".jsonl.gz"]


def seeds(quick, wide):
    return [*range(quick), *(pytest.param(n, marks=pytest.mark.slow) for n in range(quick, wide))]


def close(value):
    return None if value is None else pytest.approx(value, rel=1e-9, abs=1e-9)


def random_job(rng, seed):
    estimator = reference.ESTIMATORS[seed % len(reference.ESTIMATORS)]
    vector = estimator != "gdpo" and seed % 4 == 1
    several = estimator == "gdpo" or (not vector and seed % 2 == 0)
    keep_uniform = rng.random() < 0.25
    top_k, bottom_k = rng.choice([(2, 2), (1, 1), (2, 0), (0, 1), (1, 3), (None, None)])
    job = Job(
        rewards={"score": 0.75, "style": -2.0} if several else {"steps" if vector else "score": 1},
        vector=vector,
        id_field=rng.choice([None, "prompt_id"]),
        bounds=rng.choice([{}, {"quality": (0.25, 0.875)}]),
        group_size=rng.choice([None] * 5 + [4]),
        estimator=estimator,
        global_std=estimator in reference.SCALED and seed % 3 < 2,
        clip=rng.choice([None, 0.6]),
        filter_metric=rng.choice([None, None, "acc"]),
        min_std=None if keep_uniform else rng.choice([None, 0.2137]),
        keep_uniform=keep_uniform,
        min_mean=rng.choice([None, None, 0.25]),
        max_mean=rng.choice([None, None, 0.75]),
        target_groups=rng.choice([None, 5, 1000]),
        top_k=top_k,
        bottom_k=bottom_k,
    )
    return dataclasses.replace(job, pass_rates=(0.3, 0.7)) if job.filter_metric else job


def lenient(job):
    return dataclasses.replace(job, group_size=None, min_mean=None, max_mean=None, pass_rates=None)


def flags(job):
    found = ["--estimator", job.estimator]
    for name in job.rewards:
        found += ["--reward", f"{'vector' if job.vector else 'column'}:{name}"]
    found += ["--reward_weights", ",".join(map(str, job.rewards.values()))]
    for name, (low, high) in job.bounds.items():
        usual = {"clarity_score": "--min_clarity", "aesthetic_score": "--min_aesthetic"}
        found += [usual[name], low] if name in usual else ["--min", f"{name}={low}"]
        found += ["--max", f"{name}={high}"] if high < math.inf else []
    found += [f"--{name}" for name in ("global_std", "keep_uniform") if getattr(job, name)]
    for name in (
        *("group_size", "clip", "filter_metric", "min_std", "min_mean", "max_mean"),
        *("target_groups", "top_k", "bottom_k"),
    ):
        found += [] if getattr(job, name) is None else [f"--{name}", getattr(job, name)]
    if job.pass_rates:
        found += ["--min_pass_rate", job.pass_rates[0], "--max_pass_rate", job.pass_rates[1]]
    return found + (["--k", "all"] if job.top_k is None else [])


def eighths(rng):
    """Sums of these are exact, so a group is on a bound, or tied, in any order of adding."""
    return rng.randrange(9) / 8


def random_rollouts(rng, job):
    rows, stepped = [], rng.random() < 0.5
    for group in range(30):
        shared = {"prompt": f"{rng.choice(TEXTS)} {group // (1 + stepped)}"}
        if job.id_field:
            shared["prompt_id"] = "0" * (group % 3) + str(group // 6) if group % 7 else None
        if stepped:
            shared["step"] = group % 2
        constant = eighths(rng) if rng.random() < 0.2 else None
        for _ in range(rng.choice([1, 2, 4, 4, 4, 7, 12])):
            value = eighths(rng) if constant is None else constant
            row = shared | {
                "response": f"{rng.choice(TEXTS)} #{len(rows)}",
                "score": rng.choice([value] * 12 + [None, math.nan, math.inf]),
                "style": rng.choice([value, value, 0.0, None]),
                "quality": rng.choice([eighths(rng), *[0.5] * 8, math.nan, None]),
                "acc": rng.randrange(2),
            }
            if job.vector:
                row["steps"] = rng.choice([[value, eighths(rng), rng.random()]] * 12 + [None])
            rows.append(row | ({"prompt": " \n"} if rng.random() < 0.02 else {}))
    rng.shuffle(rows)
    return rows


def write_file(path, rows, rng):
    """Returns the records that the file holds, with None for each broken line put among them."""
    if path.suffix == ".parquet":
        write_parquet(path, rows, row_group_size=7)
        return rows
    records = list(rows)
    for _ in range(rng.randrange(3)):
        records.insert(rng.randrange(len(records) + 1), None)
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        if ".jsonl" in path.suffixes:
            for row in records:
                file.write((json.dumps(row) if row else '{"prompt": "cut off') + "\n")
        else:
            writer = csv.writer(file, delimiter="\t" if ".tsv" in path.suffixes else ",")
            writer.writerow(rows[0])
            writer.writerows(row.values() if row else ["too", "few"] for row in records)
    return records


def write_files(folder, rows, formats, rng):
    folder.mkdir()
    cuts = [0, *sorted(rng.sample(range(1, len(rows)), len(formats) - 1)), len(rows)]
    paths = [folder / f"{number}{suffix}" for number, suffix in enumerate(formats)]
    return [(p, write_file(p, rows[cuts[i] : cuts[i + 1]], rng)) for i, p in enumerate(paths)]


def random_formats(rng, job):
    return rng.sample(NESTED_FORMATS if job.vector else FORMATS, 3)


def shrink(monkeypatch, rng):
    for name, low, high in (
        *(("RANGE", 1500, 6000), ("BLOCK", 800, 3000), ("SPILL", 8000, 40_000)),
        *(("BUCKET", 20_000, 60_000), ("SHARD", 10_000, 60_000)),
    ):
        monkeypatch.setattr(sizes, name, rng.randrange(low, high))


def check(run, job, rollouts, prompts=None):
    data = {row["response"]: row for row in run.data}
    expected = reference.run(job, rollouts, prompts, favoured=data.keys())
    ranks = {str(path): rank for rank, (path, _) in enumerate(rollouts)}

    def rollout_id(row):
        return row.values and f"{ranks[row.file]}-{row.number}-{row.item}"

    kept = reference.alive(expected.rollouts)
    assert sorted(row["rollout_id"] for row in run.data) == sorted(map(rollout_id, kept))
    for row in kept:
        found = data[row.values["response"]]
        assert found["rollout_id"] == rollout_id(row)
        assert found["prompt"] == (row.values.get("prompt") or row.joined["caption"])
        assert (found.get(job.id_field) or None) == row.values.get(job.id_field)
        assert found["acc"] == row.values["acc"]
        for name, value in row.added.items():
            assert found[name] == close(value), name

    rejects = run.rejects
    assert Counter(
        (r["kind"], r["source_file"], r["source_row"], r["reason"], r["rollout_id"])
        for r in rejects
    ) == Counter(
        (kind, *row.place, row.reason, rollout_id(row) if kind == "rollout" else None)
        for kind, rows in (("prompt", expected.prompts), ("rollout", expected.rollouts))
        for row in rows
        if row.reason not in (None, "no_rollouts")
    )
    written = {row["rollout_id"]: row for row in [*rejects, *data.values()]}
    for row in filter(rollout_id, expected.rollouts):
        for name in ("reward", "advantage"):
            assert written[rollout_id(row)][name] == close(row.added.get(name))

    check_groups(run, expected, lambda row: written[rollout_id(row)]["group_id"])
    check_manifest(run.manifest, expected)
    return expected


BESIDE = {"prompt_id", "prompt_digest", "data_source", "ground_truth", "pass_rate", "split"}


def check_groups(run, expected, group_id):
    groups = {group["group_id"]: group for group in run.groups}
    assert len(groups) == len(run.groups) == len(expected.groups)
    for group in expected.groups:
        (name,) = set(map(group_id, group.rows))
        figures = {"mean": statistics.fmean, "std": statistics.pstdev, "min": min, "max": max}
        found = groups.pop(name)
        prompt = found.pop("prompt")  # which may be that of a joined file
        assert prompt
        assert prompt in {row.values.get("prompt", prompt) for row in group.rows}
        assert {key: found[key] for key in found.keys() - BESIDE} == {
            "group_id": name,
            "step": group.rows[0].values.get("step"),
            "size": len(group.rows),
            "scored": len(group.scored),
            "kept": group.reason is None,
            "reason": group.reason,
            "stopped_early": False,
            "untemplated_prompt": None,
            **{
                f"reward_{key}": close(figure(group.rewards)) if group.rewards else None
                for key, figure in figures.items()
            },
        }


def check_manifest(manifest, expected):
    assert manifest["prompts"] == reference.accounts_of(expected.prompts)
    assert manifest["rollouts"] == reference.accounts_of(expected.rollouts)
    assert sum(shard["rows"] for shard in manifest["shards"]) == manifest["rollouts"]["kept"]
    groups, reward = manifest["groups"], manifest["reward"]
    assert groups["total"] == len(expected.groups)
    assert groups["kept"] == len(reference.alive(expected.groups))
    assert groups["mean_size"] == close(statistics.fmean(len(g.rows) for g in expected.groups))
    assert reward["mean"] == close(statistics.fmean(expected.rewards))
    assert reward["std"] == close(statistics.pstdev(expected.rewards))
    assert reward["top_means"] == close({str(p): expected.top_mean(p) for p in (10, 25, 50, 100)})


@pytest.mark.parametrize(
    ("estimator", "first"),
    [
        *(("flow_grpo", 1.731651), ("verl", 1.499997), ("trl", 1.4997), ("openrlhf", 1.5)),
        *(("rloo", 1.0), ("dr_grpo", 0.75)),
    ],
)
def test_the_reference_gives_the_published_advantages(estimator, first):
    assert reference.normalise([[1, 0, 0, 0]], estimator)[0] == pytest.approx(first, abs=1e-6)


@pytest.mark.parametrize("seed", seeds(5, 35))
def test_a_run_gives_what_the_reference_gives(rollsift, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    job = random_job(rng, seed)
    files = write_files(tmp_path / "in", random_rollouts(rng, job), random_formats(rng, job), rng)
    if seed % 2:
        shrink(monkeypatch, rng)
    check(rollsift("run", "--rollouts", tmp_path / "in", *flags(job)), job, files)


@pytest.mark.parametrize("seed", seeds(1, 8))
def test_sizes_and_workers_change_no_bit(rollsift, tmp_path, monkeypatch, seed):
    rng = random.Random(1000 + seed)
    job = lenient(random_job(rng, 6 * seed))
    rows = random_rollouts(rng, job)
    for row in rows:  # sums of these depend on the order of adding
        row["score"] = row["score"] and row["score"] * rng.random()
    write_files(tmp_path / "in", rows, random_formats(rng, job), rng)
    command = ["run", "--rollouts", tmp_path / "in", *flags(job), *["--keep_order"] * (seed % 2)]

    def everything(run):
        figures = {k: v for k, v in run.manifest.items() if not k.endswith(("shards", "_files"))}
        figures["config"].pop("output")
        figures["versions"].pop("ranges")  # which says where the files were cut
        return repr(run.data), repr(run.groups), sorted(map(repr, run.rejects)), figures

    whole = rollsift(*command, "--direct_num_workers", 1)
    assert whole.data
    shrink(monkeypatch, rng)
    assert everything(rollsift(*command, "--direct_num_workers", 3)) == everything(whole)


@pytest.mark.parametrize("seed", seeds(1, 6))
def test_the_split_over_files_and_formats_changes_only_ties(rollsift, tmp_path, seed):
    rng = random.Random(2000 + seed)
    job = lenient(random_job(rng, 2 * seed))
    rows = random_rollouts(rng, job)
    runs = []
    for name, formats in ("one", [".parquet"]), ("many", rng.sample(FORMATS, len(FORMATS))):
        write_files(tmp_path / name, rows, formats, rng)
        runs.append(rollsift("run", "--rollouts", tmp_path / name, *flags(job)))
    one, many = runs
    assert one.data
    assert one.groups == many.groups
    assert one.manifest["reward"] == many.manifest["reward"]
    first, second = (sorted((r["group_id"], r["advantage"]) for r in run.data) for run in runs)
    assert first == second


def test_lists_of_responses_give_what_the_reference_gives(rollsift, tmp_path, monkeypatch):
    rng, job = random.Random(3), Job(target_groups=9)
    rows = [
        {
            "prompt": f"p{number % 14}",
            "response": [f"r{number}.{i}" if rng.random() < 0.9 else None for i in range(size)],
            "score": [eighths(rng) for _ in range(size)],
            "acc": [rng.randrange(2) for _ in range(size)],
        }
        for number, size in enumerate(rng.choices(range(1, 6), k=40))
    ]
    files = write_files(tmp_path / "in", rows, NESTED_FORMATS, rng)
    shrink(monkeypatch, rng)
    run = rollsift("run", "--rollouts", tmp_path / "in", *flags(job), "--keep_order")
    expected = check(run, job, files)
    in_order = [row for group in expected.groups for row in reference.alive(group.rows)]
    assert [row["response"] for row in run.data] == [row.values["response"] for row in in_order]


def random_koala(rng):
    rows = []
    for number in range(90):
        clarity = rng.choice([f"{rng.random():.4f}", *["0.9"] * 5, "0.5"])
        aesthetic = rng.choice([f"{rng.uniform(2.28, 6.56):.3f}", *["5.25"] * 5, "4.0"])
        if rng.random() < 0.1:
            clarity = rng.choice(["", "nan", "inf", "n/a"])
        caption = f"  {rng.choice(TEXTS)} {number}\n" if rng.random() < 0.95 else " "
        video = "0" * rng.randrange(2) + str(rng.randrange(40))
        values = video, f"u/{number}", "['0:00:01', '0:00:09']", caption, clarity, aesthetic
        rows.append(dict(zip(KOALA, (*values, "12.5", "3.5"), strict=True)))
    return rows


@pytest.mark.parametrize("seed", seeds(2, 10))
def test_koala_shards_join_rollouts_by_video_id(rollsift, tmp_path, monkeypatch, seed):
    rng = random.Random(3000 + seed)
    bounds = {"clarity_score": (0.5, math.inf), "aesthetic_score": (4.0, math.inf)}
    job = Job(id_field="videoID", bounds=bounds, global_std=seed % 3 == 2)
    prompts = write_files(tmp_path / "koala", random_koala(rng), [".csv", ".csv", ".csv.gz"], rng)
    videos = ["0" * rng.randrange(2) + str(number) for number in range(5, 45)]
    rows = [
        {"videoID": rng.choice(videos), "response": f"{n}.mp4", "score": eighths(rng), "acc": n}
        for n in range(250)
    ]
    rollouts = write_files(tmp_path / "in", rows, random_formats(rng, job), rng)
    if seed:
        shrink(monkeypatch, rng)
    run = rollsift(
        "run", "--prompts", tmp_path / "koala", "--rollouts", tmp_path / "in", *flags(job)
    )
    expected = check(run, job, rollouts, prompts)

    reasons = {row.reason for row in expected.prompts + expected.rollouts}
    assert reasons >= {"duplicate_prompt", "no_prompt", "no_rollouts", "bad_score", None}
    data = {row["response"]: row for row in run.data}
    for row in reference.alive(expected.rollouts):
        found = data[row.values["response"]]
        assert (found["url"], found["timestamp"]) == (row.joined["url"], row.joined["timestamp"])
        assert found["clarity_score"] == float(row.joined["clarity_score"])
