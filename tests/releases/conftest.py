"""Each folder here was made by the release of its name, in /tmp/rollsift-VERSION.

`interface.json` has its flags and public names, `jobs.json` some commands on `inputs/`,
`finished/` what those wrote and printed, and `unfinished/` what they left when they were killed.
A test module names its folder as `RELEASE`.
"""

import json
import os
import re
import shutil

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.generation.openai_server import serve

INPUTS_CHANGED = 1_700_000_000


@pytest.fixture
def server():
    with serve() as started:
        started.say = lambda asked, n: f"{asked} is {n % 2 if 'mixed' in asked else 0}"
        yield started


@pytest.fixture
def here(request, tmp_path, monkeypatch, server):
    """The release's folder, as if it had been made long ago in this place and with this server."""
    release = request.module.RELEASE
    folder = shutil.copytree(release, tmp_path / "release", copy_function=shutil.copyfile)
    for file in folder.glob("inputs/**/*"):
        os.utime(file, (INPUTS_CHANGED, INPUTS_CHANGED))
    made_in = f"/tmp/rollsift-{release.name}"
    for file in folder.glob("finished/*/[dr]*/*.parquet"):  # data/ and rejects/
        table = pq.read_table(file)
        for at, field in enumerate(table.schema):
            if field.name in ("source_file", "media_folder"):
                moved = pc.replace_substring(table[at], made_in, str(folder))
                pq.write_table(table := table.set_column(at, field, moved), file)
    for file in folder.glob("*finished/**/*.json"):
        text = file.read_text().replace(made_in, str(folder))
        file.write_text(re.sub(r"http://127.0.0.1:\d+", server.address, text))
    for lease in list(folder.glob("unfinished/*/_tmp/*/lease-*")):
        lease.rename(lease.with_name(re.sub(r"\d+$", str(INPUTS_CHANGED), lease.name)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def job(rollsift, server, here):
    def run(name, output, *flags, status=0):
        line = json.loads((here / "jobs.json").read_text())[name]
        words = line.replace("ADDRESS", server.address).split()
        words += ["--rejects", "rows"]  # a generator's have gained columns, which a test checks
        return rollsift(*words, *flags, output=here / output, status=status)

    return run
