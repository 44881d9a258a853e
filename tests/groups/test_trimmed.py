"""An earlier output that holds only the ends of its groups says so when it is read again."""

import shutil

import fsspec
import pytest

from rollsift import transforms as t
from tests.support import ROOT, scored

RELEASED = ROOT / "tests/releases/0.1.0/finished"
TRIMMED = "were trimmed by the run that wrote them, to 6 of their 11 rollouts"


def warned(source, reader=t.ReadRollouts):
    return [TRIMMED in text for text in reader(source).plan.warnings]


@pytest.mark.parametrize("name", ["", "/", "/data", "/data/*.parquet", "/d*/rollsift-00000.*"])
def test_a_releases_output_warns_however_it_is_named(name):
    assert warned(f"{RELEASED}/joined{name}") == [True]
    assert warned(f"{RELEASED}/scored{name}") == []  # it lost whole groups, and a failed rollout


def test_it_warns_through_a_link_and_from_a_store(tmp_path):
    (tmp_path / "link.parquet").symlink_to(RELEASED / "joined/data/rollsift-00000.parquet")
    assert warned(tmp_path) == [True]
    store = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(RELEASED / "joined"), store, recursive=True)
    assert warned(f"{store}/data") == [True]


def test_its_prompts_are_not_trimmed():
    assert warned(RELEASED / "joined", t.ReadKoalaPrompts) == []


def test_shards_are_read_without_a_manifest_that_this_version_understands(tmp_path):
    folder = shutil.copytree(RELEASED / "joined", tmp_path / "out")
    (folder / "manifest.json").write_text('{"format_version": 2, "rollouts": 0, "shards": 0}')
    assert warned(folder / "data") == []


@pytest.mark.slow
def test_the_summary_warns_and_so_does_that_of_a_run_on_its_output(run, rollsift):
    first = run(scored(a=[0, 1, 2, 3], b=[0, 0, 1]), "--k", 1, "--output_format", "jsonl")
    said = f"{first.folder} were trimmed by the run that wrote them, to 4 of their 7 rollouts."
    second = rollsift("run", "--rollouts", first.folder, "--k", "all")
    assert said in second.err
    assert t.ReadRollouts(second.folder).plan.warnings == second.manifest["warnings"]
