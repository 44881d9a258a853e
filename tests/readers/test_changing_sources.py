"""A source that changes is seen to: between two attempts, and while it is read."""

import gzip
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
import xxhash

from rollsift.data.reasons import Kind
from rollsift.errors import RunError, UserError
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import read_range
from rollsift.readers.sources import list_files
from rollsift.settings.read import ReadSettings
from tests.readers.reading import put, read_prompts, set_sizes
from tests.support import write_parquet


class Site(BaseHTTPRequestHandler):
    """Serves one file, whole, and also answers for it as the Hugging Face Hub does."""

    def do_HEAD(self):
        site = self.server
        file = {"type": "file", "path": "p.txt", "size": len(site.content)}
        file["oid"] = xxhash.xxh64_hexdigest(site.content)
        about = [file] if "/tree/" in self.path or "/paths-info/" in self.path else {"id": "a/b"}
        body = json.dumps(about).encode() if self.path.startswith("/api/") else site.content
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        for name, value in ({"Content-Length": len(body)} | site.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.content, server.headers = b"cat\n", {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        yield server
        server.shutdown()


def planned(source):
    return SourcePlan(list_files(source, Kind.PROMPT), Kind.PROMPT, ReadSettings(), False).ranges


def version(source):
    return list_files(source, Kind.PROMPT)[0].mark


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_a_file_on_a_web_server_that_keeps_its_size_has_a_new_version(site, header):
    site.headers, url = {header: "Mon, 01 Jan 2024 00:00:00 GMT"}, f"{site.url}/p.txt"
    before = version(url)
    assert (version(url), read_prompts(url)["prompt"]) == (before, ["cat"])
    site.content, site.headers = b"dog\n", {header: "Tue, 02 Jan 2024 00:00:00 GMT"}
    assert version(url) != before


def test_a_file_on_the_hub_that_keeps_its_size_has_a_new_version(site, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": site.url, "token": False})
    url = "hf://datasets/a/b/p.txt"
    before, (part,) = version(url), planned(url)
    assert (version(url), read_prompts(url)["prompt"]) == (before, ["cat"])
    site.content = b"dog\n"
    with pytest.raises(RunError, match="changed while it was being read"):
        list(read_range(part))
    assert version(url) != before


def test_a_file_of_unknown_size_is_not_taken_for_an_empty_one(site):
    site.headers = {"Content-Length": None}
    with pytest.raises(UserError, match="does not tell the size"):
        read_prompts(f"{site.url}/p.txt")


def test_a_server_that_sends_only_whole_files_is_named(site, monkeypatch):
    site.content = b"cat\n" * 100
    set_sizes(monkeypatch, RANGE=100)
    with pytest.raises(UserError, match=r"cannot send parts of http.*/p\.txt"):
        read_prompts(f"{site.url}/p.txt")


def write(path, word, count):
    rows = [{"prompt": f"{word} {n}"} for n in range(count)]
    if path.suffix == ".parquet":
        return write_parquet(path, rows, row_group_size=10)
    lines = [json.dumps(row) if ".jsonl" in path.name else row["prompt"] for row in rows]
    text = "\n".join(["prompt"] * (path.suffix == ".csv") + lines).encode()
    return put(path, gzip.compress(text) if path.suffix == ".gz" else text)


@pytest.mark.parametrize("count", [5, 50, 90], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.txt", "a.parquet"])
def test_a_file_that_is_replaced_during_the_read_is_an_error(tmp_path, monkeypatch, name, count):
    set_sizes(monkeypatch, RANGE=200, BLOCK=50)
    os.utime(path := write(tmp_path / name, "cat", 50), (1, 1))
    outcomes = (outcome for part in planned(path) for outcome in read_range(part))
    next(outcomes)
    write(tmp_path / f"new-{name}", "dog", count).replace(path)
    with pytest.raises(RunError, match=f"{name} changed while it was being read"):
        list(outcomes)


def test_a_file_that_is_removed_before_the_read_is_named(tmp_path):
    (part,) = planned(path := write(tmp_path / "a.jsonl", "cat", 5))
    path.unlink()
    with pytest.raises(RunError, match=r"a\.jsonl is gone"):
        list(read_range(part))
