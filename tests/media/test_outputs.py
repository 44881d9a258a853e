"""What a run on pictures and clips writes: pairs, tensors, and the report."""

import base64
import csv
import io
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import rollsift as package
from rollsift.trainer import RolloutDataset, select_top_bottom
from tests.media.drawing import brightness, grey, png, write_files, write_video
from tests.rewards.reward_server import serve
from tests.support import column, datasets_offline, write_parquet

PAIRS = "export/diffusion_dpo"


def thumbnails_in(run):
    found = re.findall(r'base64,([^"]+)"', (run.folder / "report.html").read_text())
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in found]


def test_pairs_of_pictures_have_their_bytes_and_scores(run, tmp_path):
    groups = {"a": [1, 9, 4], "tie": [2, 2], "near": [5, 6], "broken": [3, 7, 99]}
    groups |= {f"more {n}": [10, 20] for n in range(40)}
    write_files(tmp_path, {f"{n}.png": png(n) for n in range(21)} | {"99.png": b"?"})
    rows = [{"prompt": p, "image": f"{n}.png", "score": n} for p in groups for n in groups[p]]
    done = run(rows, "--export", "diffusion_dpo", "--dpo_min_margin", 2)
    pairs = {row.pop("caption"): row for row in done.dataset("diffusion_dpo")}
    assert len(pairs) == 42
    for prompt, best, worst in (("a", 9, 1), ("broken", 7, 3)):
        assert pairs[prompt] == {
            **{"jpg_0": png(best), "jpg_1": png(worst), "label_0": 1, "label_1": 0},
            **{"score_0": best, "score_1": worst},
        }
    assert done.manifest["exports"]["diffusion_dpo"]["left_out"] == {
        "below_min_margin": 1,
        "tie": 1,
    }
    assert "cannot be decoded or are clips among pictures: 1" in done.manifest["warnings"][0]


def test_pairs_of_clips_are_as_videoalign_reads_them_and_the_report_strips_of_frames(run, tmp_path):
    clips = [
        write_video(tmp_path / f"{n}.mp4", [grey(n + 50 * i) for i in range(4)]) for n in (0, 9)
    ]
    rows = [{"prompt": "p", "video": clip.name, "VQ": n, "MQ": 1} for n, clip in enumerate(clips)]
    done = run(rows, "--reward", "column:VQ", "--reward", "column:MQ", "--export", "diffusion_dpo")
    with datasets_offline(tmp_path) as datasets:
        file = str(done.folder / PAIRS / "rollsift-00000.csv")
        (pair,) = datasets.load_dataset("csv", data_files=file)["train"]
    copies = [done.folder / PAIRS / pair.pop(f"path_{side}") for side in "BA"]
    assert [copy.read_bytes() for copy in copies] == [clip.read_bytes() for clip in clips]
    assert pair == {
        **{"source_A": str(clips[1]), "source_B": str(clips[0])},
        **{"prompt": "p", "VQ": "A", "MQ": "same", "TA": "invalid"},
        **{"num_frames_A": 4, "num_frames_B": 4, "score_A": 2, "score_B": 1},
        **{"reward_VQ_A": 1, "reward_VQ_B": 0, "reward_MQ_A": 1, "reward_MQ_B": 1},
    }
    strip = thumbnails_in(done)[-2]
    levels = [strip.getpixel((strip.width * (2 * n + 1) // 8, 9))[0] for n in range(4)]
    assert levels == pytest.approx([9, 59, 109, 159], abs=4)


@pytest.mark.slow
def test_one_score_decides_every_aspect_and_the_next_run_removes_the_clips(rollsift, tmp_path):
    clips = [write_video(tmp_path / f"{n}.mp4", [grey(n)] * 2).read_bytes() for n in (0, 9)]
    rows = [{"prompt": p, "video": clips[n], "score": n} for p in ('a,"\n', "b") for n in (0, 1)]
    job = ("run", "--rollouts", write_parquet(tmp_path / "r.parquet", rows))
    done = rollsift(*job, "--export", "diffusion_dpo", "--test_size", 1)
    for side in ("train", "test"):
        with (done.folder / PAIRS / side / "rollsift-00000.csv").open(newline="") as file:
            (pair,) = csv.DictReader(file)
        assert [pair[aspect] for aspect in ("VQ", "MQ", "TA")] == ["A"] * 3
        assert (done.folder / PAIRS / pair["path_A"]).read_bytes() == clips[1]
    rollsift(*job, "--overwrite", output=done.folder)
    assert not list(done.folder.glob("export/**/*.*"))


def test_an_export_of_the_other_sort_is_refused(run, rollsift, tmp_path):
    rows = [{"prompt": "p", "response": "text", "score": 1}]
    assert "needs pictures or clips" in run(rows, "--export", "diffusion_dpo", status=2).err
    file = write_parquet(tmp_path / "b.parquet", [{"prompt": "p", "image": png(1), "score": 1}])
    assert "diffusion_dpo" in rollsift("run", "--rollouts", file, "--export", "dpo", status=2).err
    assert "needs text" in rollsift("run", "--rollouts", file, "--reward", "format", status=2).err


@pytest.mark.parametrize("form", ["path", "bytes", "datasets"])
def test_a_group_is_a_row_of_thumbnails_from_the_best_to_the_worst(rollsift, tmp_path, form):
    """The long captions, and the bytes, stay out of the shuffle."""
    levels = np.random.default_rng(0).permutation(np.arange(0, 248, 8)).tolist()
    write_files(tmp_path, {f"{n}.png": png(n) for n in levels})
    forms = {
        "path": "{}.png".format,
        "bytes": png,
        "datasets": lambda n: {"bytes": png(n), "path": None},
    }
    rows = [{"prompt": "long " * 200, "image": forms[form](n), "score": n} for n in levels]
    done = rollsift("run", "--rollouts", write_parquet(tmp_path / "r.parquet", rows), "--k", 1)
    assert [brightness(each) for each in thumbnails_in(done)] == pytest.approx(
        range(240, -1, -16), abs=1
    )
    assert {row["score"]: row["response"] for row in done.data} == {
        n: forms[form](n) for n in (0, 240)
    }


def test_the_report_calls_no_address_that_only_a_response_names(run):
    with serve() as server:
        done = run(
            [{"prompt": "p", "response": f"{server.address}/{n}.png", "score": n} for n in (0, 1)]
        )
    assert "on a host that the run did not read from" in (done.folder / "report.html").read_text()


def test_the_page_stays_small_even_with_noise(run, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (128, 128, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    rows = [{"prompt": f"p{n % 40}", "image": "noise.png", "score": n} for n in range(2000)]
    done = run(rows)
    assert len(thumbnails_in(done)) == 7 * 16  # six samples, and the alarm's group of copies
    assert (done.folder / "report.html").stat().st_size < 2_000_000


LATENTS = torch.arange(6 * 2 * 3 * 4).reshape(6, 2, 3, 4).half() / 7
ROWS = [
    {"prompt": f"p{n % 2}", "image": f"{n}.png", "score": n, "n": n}
    | {"timesteps": torch.tensor([900, 400], dtype=torch.int16), "log_probs": np.float32([n, 0.1])}
    | {"steps": list(LATENTS[n]), "rewards": {"ocr": torch.full((2,), n / 8)}}
    | {"latents": LATENTS[n], "embeds": torch.ones(n + 1, 2, dtype=torch.bfloat16)}
    for n in range(6)
]


def as_tensor_type(folder):
    latents = pa.FixedShapeTensorArray.from_numpy_ndarray(LATENTS.numpy())
    plain = pa.Table.from_pylist(
        [{k: row[k] for k in ("prompt", "image", "score", "n")} for row in ROWS]
    )
    pq.write_table(plain.append_column("latents", latents), folder / "r.parquet")
    return folder / "r.parquet"


def as_dataset(folder):
    with datasets_offline(folder) as datasets:
        plain = {k: column(ROWS, k) for k in ("prompt", "image", "score", "n")}
        made = datasets.Dataset.from_dict(plain | {"latents": LATENTS.tolist()})
        return made.cast_column("latents", datasets.Array3D((2, 3, 4), "float16"))


@pytest.mark.parametrize("source", [lambda _: ROWS, as_tensor_type, as_dataset])
def test_tensors_keep_their_shapes_and_types_and_are_stacked(tmp_path, source):
    result = package.run(rollouts=source(tmp_path), k=1, global_std=True)
    (batch,) = RolloutDataset(result, groups_per_batch=2, stack=True)
    assert sorted(batch["n"].tolist()) == [0, 1, 4, 5]
    assert batch["latents"].dtype == torch.float16
    assert torch.equal(batch["latents"], LATENTS[batch["n"]])
    assert (batch["group"].tolist(), batch["advantage"].shape) == ([0, 0, 1, 1], (4,))
    assert batch["response"] == [f"{n}.png" for n in batch["n"]]
    if "timesteps" in batch:
        assert torch.equal(batch["steps"], batch["latents"])
        assert batch["rewards"]["ocr"].dtype == torch.float32
        assert (batch["timesteps"].dtype, batch["log_probs"].dtype) == (torch.int16, torch.float32)
        assert [each.shape for each in batch["embeds"]] == [(n + 1, 2) for n in batch["n"]]
    (rows,) = RolloutDataset(result, groups_per_batch=2)
    assert column(rows, "latents") == batch["latents"].tolist()


def test_nested_dicts_are_cut_and_may_hold_the_ranks():
    rewards = {
        "avg": torch.tensor([2.0, 9, 1, 5]),
        "more": {"ocr": torch.arange(4)},
        "name": "x",
        "jpeg": np.arange(4),
    }
    batch = {"prompt_ids": torch.zeros(4, dtype=torch.long), "rewards": rewards, "config": {"a": 1}}
    kept = select_top_bottom(batch, 1, rank_by="rewards.avg")
    assert (kept["rewards"]["avg"].tolist(), kept["rewards"]["more"]["ocr"].tolist()) == (
        [9, 1],
        [1, 2],
    )
    assert kept["rewards"]["jpeg"].tolist() == [1, 2]
    assert (kept["rewards"]["name"], kept["config"] is batch["config"]) == ("x", True)
