"""The viewer shows what was scored, or says that it has changed."""

import json
import os
import re
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import rollsift
from rollsift.data.reasons import Kind
from rollsift.readers.jsonl.reader import JsonLinesReader
from rollsift.storage.paths import StoragePath
from rollsift.viewer.inputs import InputFiles
from tests.media.drawing import png, write_files
from tests.support import write_jsonl, write_parquet
from tests.viewer.client import Client

ROWS = [
    {"prompt": prompt, "response": f"{prompt} says {n}", "score": n, "note": f"{prompt}{n}"}
    for prompt in ("ant", "bee")
    for n in range(3)
]
PICTURES = {f"{n}.png": png(40 * n) for n in range(4)}
NEXT_EPOCH = {f"{n}.png": png(40 * n + 7) for n in range(4)}
INDEX = [{"prompt": "a cat", "image": name, "score": -n} for n, name in enumerate(PICTURES)]


def cards(result, query):
    """The cards of the first group that matches, by their rollouts' ids."""
    page = Client(result).first_group(q=query)
    return dict(re.findall(r"(?s)<h3>Rollout ([\d-]+)(.*?)</article>", page))


def pictures(result, query="cat"):
    """What each card has, from the best down: its picture's bytes, or else its warning."""
    client, found = Client(result), []
    for card in re.findall(r"(?s)<article.*?</article>", client.first_group(q=query)):
        link = re.search(r'<img src="([^"]*)', card)
        found.append(client.fetch(link[1])[1] if link else re.sub("<.*?>", " ", card))
    return found


def as_of_0_2_0(folder):
    """Takes from a run what that release did not write."""
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["versions"], manifest["score_files"]
    shutil.rmtree(folder / "scores")
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.slow
@pytest.mark.parametrize(("media_root", "is_old"), [("", False), ("in", False), ("", True)])
def test_relative_paths_lead_to_the_runs_own_pictures_from_any_folder(
    tmp_path, monkeypatch, media_root, is_old
):
    for name, files in (("ours", PICTURES), ("theirs", NEXT_EPOCH)):
        (tmp_path / name / "lists").mkdir(parents=True)
        write_files(tmp_path / name / media_root, files)
        write_jsonl(tmp_path / name / "lists/index.jsonl", INDEX)
    monkeypatch.chdir(tmp_path / "ours")
    given = {
        "reward": lambda image: image.getpixel((0, 0))[0] * -1,
        "reward_kwargs": {"media_root": media_root},
    }
    rollsift.run(
        rollouts="lists/*.jsonl", output=tmp_path / "out", k=1, **given if media_root else {}
    )
    if is_old:
        as_of_0_2_0(tmp_path / "out")
    monkeypatch.chdir(tmp_path / "theirs")
    assert pictures(rollsift.load(tmp_path / "out")) == list(PICTURES.values())


def test_an_old_run_whose_working_folder_is_unknown_says_so(tmp_path, monkeypatch):
    write_files(tmp_path / "here", PICTURES)
    monkeypatch.chdir(tmp_path / "here")
    rollsift.run(rollouts=write_jsonl(tmp_path / "index.jsonl", INDEX), output=tmp_path / "out")
    as_of_0_2_0(tmp_path / "out")
    assert all(
        "did not record the folder" in said for said in pictures(rollsift.load(tmp_path / "out"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("rejects", ["rows", "full", "counts"])
def test_a_picture_that_was_written_again_is_hidden_and_no_other(tmp_path, capfd, rejects):
    write_files(tmp_path, PICTURES)
    result = rollsift.run(rollouts=write_jsonl(tmp_path / "i.jsonl", INDEX), k=1, rejects=rejects)
    client = Client(result)
    link = re.search(r'<img src="([^"]*)', client.first_group())[1]
    assert client.fetch(link)[:2] == (200, PICTURES["0.png"])
    write_files(tmp_path, {name: NEXT_EPOCH[name] for name in ("0.png", "1.png")})
    os.utime(tmp_path / "1.png", (1, 1))  # as when an older file is moved there
    kept, dropped, *others = pictures(result)
    assert f"{tmp_path / '0.png'} has changed" in kept
    assert f"{tmp_path / '1.png'} has changed" in dropped
    assert others == [PICTURES["2.png"], PICTURES["3.png"]]
    assert client.fetch(link)[0] == 404  # from a page that was open already
    result.show("cat")
    assert re.findall(r"(\d)\.png has changed", capfd.readouterr().out) == ["0", "1"]


def test_a_picture_that_was_never_scored_is_checked_by_its_time(tmp_path):
    write_files(tmp_path, PICTURES)
    index = write_jsonl(tmp_path / "i.jsonl", INDEX)
    client = Client(rollsift.run(rollouts=index, where="score > -2", rejects="full"))
    assert client.page("rows").count("<img") == 2
    write_files(tmp_path, {"3.png": NEXT_EPOCH["3.png"]})
    assert (page := client.page("rows")).count("<img") == 1
    assert "3.png has changed" in page


def test_a_picture_in_a_store_is_checked_by_its_time(tmp_path):
    store, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe({f"{folder}/{name}": content for name, content in PICTURES.items()})
    store.pipe(f"{folder}/i.jsonl", "\n".join(map(json.dumps, INDEX)).encode())
    result = rollsift.run(rollouts=f"{folder}/i.jsonl", k=1)
    store.pipe(f"{folder}/1.png", NEXT_EPOCH["1.png"])
    first, second, *others = pictures(result)
    assert "1.png has changed" in second
    assert [first, *others] == [PICTURES[f"{n}.png"] for n in (0, 2, 3)]


def write_samples(folder, files):
    about = ({"prompt": "a cat", "score": -n, "seed": f"seed {n}"} for n in range(4))
    write_files(folder, files | {f"{n}.json": json.dumps(a).encode() for n, a in enumerate(about)})


@pytest.mark.slow
@pytest.mark.parametrize("rejects", ["rows", "full"])
def test_renaming_a_sample_hides_that_sample_alone(tmp_path, rejects):
    write_samples(folder := tmp_path / "samples", PICTURES)
    result = rollsift.run(rollouts=folder, k=1, rejects=rejects)
    for ending in ("png", "json"):
        (folder / f"1.{ending}").rename(folder / f"9.{ending}")
    first, second, *others = pictures(result)
    assert re.search("samples has changed|1.png is no longer there", second)
    assert [first, *others] == [PICTURES[f"{n}.png"] for n in (0, 2, 3)]
    assert "seed 2" in cards(result, "cat")["0-3-0"]


@pytest.mark.slow
def test_an_edited_sidecar_hides_its_own_columns(tmp_path):
    write_samples(folder := tmp_path / "samples", PICTURES)
    result = rollsift.run(rollouts=folder, k=1)
    (folder / "1.json").write_text('{"prompt": "a dog", "score": 5}')
    found = cards(result, "cat")
    assert "1.json has changed" in found["0-2-0"]
    assert "a dog" not in found["0-2-0"]
    assert "seed 2" in found["0-3-0"]
    assert pictures(result) == list(PICTURES.values())


@pytest.mark.slow
def test_a_tar_that_was_packed_again_shows_none_of_its_pictures(tmp_path):
    def pack(files):
        write_samples(tmp_path / "samples", files)
        with tarfile.open(tmp_path / "s.tar", "w") as tar:
            tar.add(tmp_path / "samples", "")

    pack(PICTURES)
    result = rollsift.run(rollouts=tmp_path / "s.tar", k=1)
    assert pictures(result) == list(PICTURES.values())
    pack(NEXT_EPOCH)
    assert ["s.tar has changed" in said for said in pictures(result)] == [True] * 4


@pytest.mark.slow
@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("change", ["copy the output", "move an older file there"])
def test_a_reordered_input_lends_no_row_to_another(tmp_path, capfd, change, is_old):
    file, out = write_jsonl(tmp_path / "r.jsonl", ROWS), tmp_path / "out"
    rollsift.run(rollouts=file, output=out, k=1)
    if is_old:
        as_of_0_2_0(out)
    assert "ant says 1" in cards(rollsift.load(out), "ant")["0-2-0"]
    write_jsonl(file, [ROWS[n] for n in (0, 4, 2, 3, 1, 5)])  # the kept rows stay
    if change == "copy the output":
        out = shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copyfile)
    else:
        os.utime(file, (1, 1))
    rollsift.load(out).show("ant")
    for shown in (capfd.readouterr().out, "".join(cards(rollsift.load(out), "ant").values())):
        assert f"{file} has changed" in shown
        said = dict.fromkeys(re.findall(r"\w+ says \d", shown))  # a card has it raw too
        assert list(said) == ["ant says 2", "ant says 0"]


def test_an_old_runs_kept_rows_give_away_the_next_epochs_file(tmp_path):
    file, out = write_jsonl(tmp_path / "r.jsonl", ROWS), tmp_path / "out"
    rollsift.run(rollouts=file, output=out, k=1)
    file.write_text(file.read_text().replace("says", "said"))
    as_of_0_2_0(out)
    assert f"{file} has changed" in cards(rollsift.load(out), "ant")["0-2-0"]


def test_a_digest_finds_an_edit_that_left_the_size_and_the_time(tmp_path):
    file = write_jsonl(tmp_path / "r.jsonl", ROWS)
    result, then = rollsift.run(rollouts=file, k=1), file.stat()
    file.write_text(file.read_text().replace("ant says 1", "ant says 9"))
    os.utime(file, ns=(then.st_atime_ns, then.st_mtime_ns))
    assert "is not what was scored" in (card := cards(result, "ant")["0-2-0"])
    assert "says" not in card
    assert "bee says 1" in cards(result, "bee")["0-5-0"]


@pytest.mark.slow
@pytest.mark.parametrize(("write", "ending"), [(write_jsonl, "jsonl"), (write_parquet, "parquet")])
def test_of_a_changed_file_only_the_responses_that_were_scored_are_shown(tmp_path, write, ending):
    files = [
        write(tmp_path / f"{name}.{ending}", ROWS[at : at + 3]) for name, at in (("a", 0), ("b", 3))
    ]
    result = rollsift.run(rollouts=files, k=1)
    write(files[0], [row | {"note": "regraded"} for row in ROWS])
    changed, other = cards(result, "ant")["0-2-0"], cards(result, "bee")["1-2-0"]
    assert "ant says 1" in changed
    assert f"{files[0]} has changed" in changed
    assert "regraded" not in changed
    assert "bee1" in other
    assert "changed" not in other


def test_a_row_without_a_digest_is_shown_only_from_the_file_that_was_read(tmp_path):
    file = write_jsonl(tmp_path / "r.jsonl", ROWS)
    client = Client(rollsift.run(rollouts=file, where="note <> 'ant1'"))
    assert "ant says 1" in client.page("rows")
    write_jsonl(file, ROWS[::-1])
    os.utime(file, (1, 1))
    for page in (client.page("rows"), client.page("rows", q="bee")):
        assert f"{file} has changed" in page
        assert " says " not in page


@pytest.mark.parametrize("is_old", [False, True])
def test_a_row_far_into_a_file_costs_one_range(tmp_path, monkeypatch, is_old):
    monkeypatch.setattr("rollsift.data.sizes.RANGE", 1000)
    rows = [row | {"prompt": f"n{n}.", "note": f"of {n}"} for n in range(40) for row in ROWS[:3]]
    rollsift.run(rollouts=write_jsonl(tmp_path / "r.jsonl", rows), output=tmp_path / "out", k=1)
    if is_old:
        as_of_0_2_0(tmp_path / "out")
    client, starts, reread = Client(rollsift.load(tmp_path / "out")), [], JsonLinesReader.reread

    def noting(self, start, end):
        starts.append(start)
        yield from reread(self, start, end)

    monkeypatch.setattr(JsonLinesReader, "reread", noting)
    if is_old:  # which has to count the rows before it, once
        assert client.first_group(q="n39.").count("of 39") == 3
        starts.clear()
    assert client.first_group(q="n33.").count("of 33") == 3
    assert len(starts) == 1


def test_what_is_known_of_a_file_serves_every_thread(tmp_path):
    path = str(write_jsonl(tmp_path / "r.jsonl", ROWS))
    manifest = rollsift.run(rollouts=path, output=tmp_path / "out").manifest
    files = InputFiles(StoragePath.of(tmp_path / "out"), manifest)
    with ThreadPoolExecutor(1) as other:
        opened = other.submit(files.open, Kind.ROLLOUT, path).result()
        assert files.open(Kind.ROLLOUT, path) is opened
