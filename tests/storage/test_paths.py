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
