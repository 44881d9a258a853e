"""Samples as they are saved, through the command. Each one's score is its brightness."""

import json

import fsspec
import pyarrow.parquet as pq
import pytest

import rollsift as package
from rollsift.readers.samples import folder as folder_reader
from rollsift.readers.samples.listing import samples_among
from rollsift.rewards import call_keys
from rollsift.settings.read import entries_of
from tests.media.drawing import BRIGHTNESS, grey, png, write_files, write_tar, write_video
from tests.pipelines.s3_server import serve
from tests.support import column, write_jsonl, write_parquet, write_reward

LEVELS = {"a red cube": (10, 30), "two-2 dogs": (50, 70)}
SAMPLES = [(prompt, level) for prompt, levels in LEVELS.items() for level in levels]
PAIRS = {
    name: content
    for n, (prompt, level) in enumerate(SAMPLES)
    for name, content in {
        f"{n}.png": png(level),
        **(
            {f"{n}.txt": f"\ufeff{prompt}\r\n"}
            if n % 2
            else {f"{n}.json": json.dumps({"prompt": prompt})}
        ),
    }.items()
}


def geneval(folder):
    for n, (prompt, levels) in enumerate(LEVELS.items()):
        files = {f"samples/{i:05}.png": png(level) for i, level in enumerate(levels)}
        about = {"metadata.jsonl": json.dumps({"prompt": prompt}), "grid.png": png(0)}
        write_files(folder / f"{n:05}", files | about)
    return folder


def vbench(folder):
    (folder / "colour").mkdir()
    for prompt, level in SAMPLES:
        write_video(folder / "colour" / f"{prompt}-{level}.mkv", [grey(level)] * 3)
    return write_files(folder, {".ipynb_checkpoints/x-0.png": png(0), "._a-0.mkv": b"?"})


def index(folder, name="image"):
    rows = [{"prompt": p, name: f"images/{level}.png"} for p, level in SAMPLES]
    write_files(folder, {f"images/{level}.png": png(level) for _, level in SAMPLES})
    return write_jsonl(folder / "index.jsonl", rows)


def parquet(folder, form):
    rows = [{"caption": prompt, "image": form(png(level))} for prompt, level in SAMPLES]
    return write_parquet(folder / "rows.parquet", rows)


def scores_of(rows):
    return sorted((row["prompt"], row["reward"]) for row in rows)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


RARER_LAYOUTS = {
    "vbench": vbench,
    "parts of geneval": lambda f: f"{geneval(f)}/00000,{f}/00001/samples",
    "sidecars": lambda f: write_files(f, PAIRS),
    "glob": lambda f: f"{write_files(f, PAIRS)}/*",
    "tar": lambda f: write_tar(f / "0.tar", PAIRS).parent,
    "tar.gz": lambda f: write_tar(f / "0.tar.gz", PAIRS),
    "bytes": lambda f: parquet(f, bytes),
    "datasets": lambda f: parquet(f, lambda b: {"bytes": b, "path": "x"}),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "save",
    [
        geneval,
        index,
        *(pytest.param(f, id=name, marks=pytest.mark.slow) for name, f in RARER_LAYOUTS.items()),
    ],
)
def test_a_layout_needs_no_flag_and_its_output_is_a_source_too(rollsift, folder, save, monkeypatch):
    monkeypatch.setattr(folder_reader, "_IN_A_RANGE", 3)
    run = rollsift("run", "--rollouts", save(folder), "--reward", BRIGHTNESS)
    assert (scores_of(run.data), run.rejects, run.manifest["warnings"]) == (SAMPLES, [], [])
    again = rollsift("run", "--rollouts", run.folder, "--reward", BRIGHTNESS, "--reuse", run.folder)
    assert (scores_of(again.data), again.manifest["reward_calls"]) == (SAMPLES, {"brightness": 0})
    for each in (run, again):
        page = (each.folder / "report.html").read_text()
        assert (page.count("data:image/jpeg"), "against length" in page) == (4, False)


@pytest.mark.slow
def test_a_reward_opens_pictures_with_keys_that_were_set_in_python(tmp_path, monkeypatch):
    with serve(monkeypatch) as store:
        for name in ("KEY", "SECRET", "ENDPOINT_URL"):
            monkeypatch.delenv(f"FSSPEC_S3_{name}")
        store.fs.put(f"{geneval(tmp_path / 'in')}/", f"{store.bucket}/in/", recursive=True)
        result = package.run(
            rollouts=f"{store.bucket}/in", reward=lambda image: image.getpixel((0, 0))[0]
        )
    assert sorted(result.data.to_table()["reward"].to_pylist()) == [10, 30, 50, 70]


@pytest.mark.slow
def test_pictures_in_memory_are_a_source():
    rows = [{"prompt": prompt, "image": grey(level)} for prompt, level in SAMPLES]
    result = package.run(rollouts=rows, reward=BRIGHTNESS)
    assert scores_of(pq.read_table(f"{result.path}/data").to_pylist()) == SAMPLES


@pytest.mark.slow
def test_a_tars_sample_is_a_url_that_fsspec_opens(rollsift, folder):
    long = {"deep/" * 30 + name: content for name, content in PAIRS.items()}
    run = rollsift("run", "--rollouts", write_tar(folder / "0.tar", long), "--reward", BRIGHTNESS)
    assert scores_of(run.data) == SAMPLES
    for row in run.data:
        with fsspec.open(row["response"]) as file:
            assert file.read() == png(int(row["reward"]))


@pytest.mark.slow
@pytest.mark.parametrize("pack", [write_files, lambda f, files: write_tar(f / "0.tar", files)])
def test_a_bad_sample_costs_only_its_own_row(rollsift, folder, pack):
    bad = {"a-1.png": png(1), "b.png": png(1), "b.json": "[]", "c.png": png(1), "c.txt": b"\xff"}
    bad |= {"d.png": b"no picture", "d.json": json.dumps({"prompt": "a red cube", "response": 7})}
    run = rollsift("run", "--rollouts", pack(folder, PAIRS | bad), "--reward", BRIGHTNESS)
    assert scores_of(run.data) == SAMPLES
    rejects = sorted(run.rejects, key=lambda row: row["source_row"])
    assert column(rejects, "reason") == ["malformed_row"] * 3 + ["reward_error"]
    for row, said in zip(rejects, ("a-1.png", "no JSON object", "c.txt", "d.png"), strict=True):
        assert said in row["detail"]


def test_what_cannot_be_samples_is_refused_with_the_cause(rollsift, folder):
    def refusal(source):
        return rollsift("run", "--rollouts", source, "--reward", BRIGHTNESS, status=2).err

    assert "no pictures or clips" in refusal(folder)
    assert "no img-1.txt or img-1.json beside it" in refusal(
        write_files(folder, {"img-1.png": png(1)})
    )
    tar = write_tar(folder / "0.tar", PAIRS)
    for size in (1100, 2560):
        tar.write_bytes(write_tar(tar, PAIRS).read_bytes()[:size])
        assert "0.tar cannot be read as a tar" in refusal(tar)


@pytest.mark.slow
def test_a_path_is_looked_for_beside_its_index_before_the_working_folder(
    rollsift, folder, tmp_path, monkeypatch
):
    here = {"images/10.png": png(11), "images/30.png": png(31)}
    monkeypatch.chdir(write_files(tmp_path / "here", here))
    source = index(folder, "path")
    (folder / "images/30.png").unlink()
    run = rollsift("run", "--rollouts", source, "--reward", BRIGHTNESS)
    assert (sorted(column(run.data, "reward")), run.manifest["warnings"]) == ([10, 31, 50, 70], [])
    assert {row["response"][:7] for row in run.data} == {"images/"}


@pytest.mark.slow
def test_clips_that_are_named_by_their_ids_join_koalas_captions(rollsift, folder, tmp_path):
    (tmp_path / "k.csv").write_text("videoID,caption\n_a-b_1,a red cube\n-c_2,two-2 dogs\n")
    for name, levels in zip(("_a-b_1", "-c_2"), LEVELS.values(), strict=True):
        for n, level in enumerate(levels):
            write_video(folder / f"{name}-{n}.mkv", [grey(level)] * 2)
    sources = ("--prompts", tmp_path / "k.csv", "--rollouts", folder)
    run = rollsift("run", *sources, "--reward", BRIGHTNESS)
    assert scores_of(run.data) == SAMPLES
    assert "4 rollouts: a clip, of which the function was given the middle frame" in run.out


@pytest.mark.slow
def test_dots_underscores_and_links_lose_no_sample_and_mix_up_no_prompt(rollsift, folder):
    dotted = {f"_sd3.5_{name}": content for name, content in PAIRS.items()}
    (write_files(folder / "real", dotted) / "loop").symlink_to(folder / "linked")
    (folder / "linked").mkdir()
    (folder / "linked/part").symlink_to(folder / "real")
    write_files(folder / "real", {"x.png": png(10), "x.txt": "a red cube"})
    for source, more in (
        (write_tar(folder / "0.tar", dotted), []),
        (f"{folder}/real/*.png", SAMPLES[:1]),
        (folder / "linked", SAMPLES[:1]),
    ):
        run = rollsift("run", "--rollouts", source, "--reward", BRIGHTNESS)
        assert scores_of(run.data) == more + SAMPLES


@pytest.mark.slow
def test_bytes_that_were_written_as_json_lines_are_read_again(rollsift, folder):
    flags = ("--reward", BRIGHTNESS, "--output_format", "jsonl")
    first = rollsift("run", "--rollouts", parquet(folder, bytes), *flags)
    assert scores_of(rollsift("run", "--rollouts", first.folder, *flags).data) == SAMPLES


@pytest.mark.slow
def test_a_doubtful_reading_is_warned_of_and_a_sentence_is_no_picture(run, rollsift, folder):
    rows = [{"prompt": "p", "reply": "x" * n, "image": "a.png", "score": n} for n in (0, 1)]
    assert "what the model was shown" in run(rows).err
    rows = [{"prompt": "p", "response": "See chart.png", "score": n} for n in (0, 1)]
    assert "against length" in (run(rows).folder / "report.html").read_text()
    write_video(folder / "sample-0.mkv", [grey(0)])
    assert (
        "from the files' names" in rollsift("run", "--rollouts", folder, "--reward", BRIGHTNESS).err
    )


@pytest.mark.slow
def test_a_sample_that_is_saved_over_is_scored_again(rollsift, folder):
    job = ("run", "--rollouts", write_files(folder, PAIRS), "--reward", BRIGHTNESS)
    first = rollsift(*job)
    write_files(folder, {"0.png": png(12), "4.png": png(90), "4.txt": "a red cube"})
    again = rollsift(*job, "--reuse", first.folder)
    assert again.manifest["reward_calls"] == {"brightness": 2}
    assert sorted(column(again.data, "reward")) == [12, 30, 50, 70, 90]


@pytest.mark.slow
def test_scores_of_pixels_that_were_decoded_otherwise_are_not_reused(rollsift, folder, monkeypatch):
    job = ("run", "--rollouts", write_files(folder, PAIRS), "--reward", BRIGHTNESS)
    first = rollsift(*job)
    monkeypatch.setattr(call_keys, "_DECODING", call_keys._DECODING + 1)
    assert rollsift(*job, "--reuse", first.folder).manifest["reward_calls"] == {"brightness": 4}


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["png", "m4v"])
def test_a_path_taken_as_text_is_scored_again_when_its_file_changes(run, tmp_path, ending):
    source = "import os\ndef size(response): return os.path.getsize(response)"
    reward = ("--reward", f"{write_reward(tmp_path, source)}:size", "--keep_uniform")
    (file := tmp_path / f"a.{ending}").write_bytes(b"1")
    first = run(rows := [{"prompt": "p", "response": str(file)}], *reward)
    file.write_bytes(b"12")
    assert column(run(rows, *reward, "--reuse", first.folder).data, "reward") == [2]


def test_braces_name_shards_and_a_mask_is_no_sample(rollsift, folder):
    more = {"0.mask.png": png(255), "1.lowres.jpg": png(255)}
    files = sorted((PAIRS | more).items())
    write_tar(folder / "s-009.tar", dict(files[:6]))
    write_tar(folder / "s-010.tar", dict(files[6:]))
    write_files(folder / "b", dict(files))
    source = f"{folder}/s-{{009..010}}.tar,{folder}/{{b,b}}"
    run = rollsift("run", "--rollouts", source, "--reward", BRIGHTNESS, "--k", "all")
    assert (scores_of(run.data), run.rejects) == (sorted(SAMPLES * 2), [])
    job = ("run", "--rollouts", f"{folder}/s-{{009..011}}.tar", "--reward", BRIGHTNESS)
    assert "s-011.tar does not exist" in rollsift(*job, status=2).err


@pytest.mark.parametrize(
    ("names", "samples"),
    [
        ("0.image.png 0.depth.png 0.txt", "0.image.png"),
        ("0.mp4 0.jpg 0.json", "0.mp4"),
        ("0.png 0.mask.png 0.mask.json", "0.png"),
        ("0.png 0.1.png 0.txt", "0.png 0.1.png"),
        ("0.chosen.png 0.rejected.png 0.txt", "0.chosen.png 0.rejected.png"),
        ("flux.png flux.txt flux.dev.png flux.dev.txt", "flux.png flux.dev.png"),
        ("0.mask.png 0.txt", "0.mask.png"),
    ],
)
def test_only_what_accompanies_another_sample_is_left_out(names, samples):
    media = [name for name in names.split() if not name.endswith(("txt", "json"))]
    assert samples_among(media, names.split()) == samples.split()


def test_braces_in_the_name_of_a_folder_are_its_name(tmp_path):
    (tmp_path / "{a,b}").mkdir()
    assert entries_of(f"{tmp_path}/{{a,b}}/{{8..10}}") == [
        f"{tmp_path}/{{a,b}}/{n}" for n in (8, 9, 10)
    ]
