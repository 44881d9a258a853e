import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollsift.storage.paths import StoragePath
from tests.pipelines.s3_server import serve


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def folder(request, tmp_path, monkeypatch):
    if request.param == "local":
        yield StoragePath.of(tmp_path)
        return
    with serve(monkeypatch) as server:
        yield StoragePath.of(server.bucket)


@pytest.mark.parametrize("size", [4, 60 << 20], ids=["small", "in several parts"])
def test_a_try_that_is_stopped_does_not_spoil_the_file_of_one_that_finished(folder, size):
    def stopped_try():
        with (folder / "shard").create() as slow:
            slow.write(b"x" * size)
            with (folder / "shard").create() as quick:
                quick.write(b"whole")
            slow.write(b"more")
            raise InterruptedError

    with pytest.raises(InterruptedError):
        stopped_try()
    assert [(file.name, file.read()) for file in folder.children()] == [("shard", b"whole")]


@pytest.mark.parametrize("name", ["run[1]", "run*", "ru?1"])
@pytest.mark.parametrize("kind", ["file", "memory"])
def test_a_name_that_looks_like_a_glob_means_itself(tmp_path, kind, name):
    root = StoragePath.of(f"{kind}://{tmp_path}")
    for each in ("run1", name):
        with (root / each / "work/a[0]").create() as file:
            file.write(each.encode())
    (root / name / "work/a[0]").move_to(root / name / "data/b[0]")
    assert [(f.name, f.read()) for f in (root / name / "data").children()] == [
        ("b[0]", name.encode())
    ]
    (root / name).remove()
    assert [folder.name for folder in root.children()] == ["run1"]
    assert (root / "run1/work/a[0]").read() == b"run1"
    root.remove()


@pytest.mark.parametrize("url", ["a.jsonl", "memory://a.jsonl"])
def test_a_path_is_the_same_in_another_thread(url):
    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(StoragePath.of, url).result()
    ours = StoragePath.of(url)
    assert len({ours, theirs, ours / "b"}) == 2
    assert ours.identity == theirs.identity


def test_one_name_in_two_archives_is_two_files(tmp_path):
    for name in "ab":
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w") as archive:
            archive.writestr("r.jsonl", "{}")
    one, other = (StoragePath.of(f"zip://r.jsonl::{tmp_path}/{name}.zip") for name in "ab")
    assert one != other
    assert one.identity != other.identity
