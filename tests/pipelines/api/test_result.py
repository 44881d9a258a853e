import gc
import html
import os
import pickle
import re
import tempfile

import pandas as pd
import pyarrow.dataset as ds
import pytest

import rollsift
from rollsift.errors import RunError, UserError
from rollsift.trainer import RolloutDataset
from tests.support import Run, column, scored

ROWS = scored(a=[1, 0, 3], b=[2, 2])


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_a_result_has_what_the_folder_has_and_load_gives_the_same(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    made, files = rollsift.run(rollouts=ROWS, k=1, output="out"), Run(0, "", "", tmp_path / "out")
    assert capfd.readouterr() == ("", "")
    loaded = rollsift.load("out")
    monkeypatch.chdir("/")
    for result in (made, loaded, pickle.loads(pickle.dumps(made))):
        assert (result.path, result.manifest) == (files.folder, files.manifest)
        for part in ("data", "rejects", "groups"):
            assert isinstance(getattr(result, part), ds.Dataset)
            assert getattr(result, part).to_table().to_pylist() == files.rows(part) != []
        assert "-2  filter  uniform_group" in str(result)
        (page,) = re.findall(r'^<iframe [^>]* sandbox [^>]*srcdoc="([^"]*)"', result._repr_html_())
        assert html.unescape(page).endswith((files.folder / "report.html").read_text()[500:])
    (files.folder / "report.html").unlink()
    assert made._repr_html_() is None


@pytest.mark.slow
def test_a_temporary_folder_lives_as_long_as_its_result_and_its_rows_longer(temporary):
    result = rollsift.run(rollouts=ROWS, k=1)
    assert list(temporary.iterdir()) == [result.path]
    data, batches = result.data, RolloutDataset(result, groups_per_batch=1)
    again = rollsift.run(rollouts=result, top_k=1).data
    del result
    assert column(next(iter(batches)), "response") == ["a1", "a2"]
    del batches
    gc.collect()
    assert list(temporary.iterdir()) == []
    assert data.to_table()["response"].to_pylist() == ["a1", "a2"]
    assert again.to_table(filter=ds.field("reward") > 0)["response"].to_pylist() == ["a2"]


def test_a_failed_run_leaves_no_temporary_folder(temporary):
    with pytest.raises(
        RunError, match=r"(?s)test_result.py.*lambda response: 1 / 0.*ZeroDivisionError"
    ):
        rollsift.run(rollouts=ROWS, reward=lambda response: 1 / 0)
    assert list(temporary.iterdir()) == []


@pytest.mark.slow
def test_a_dataset_of_a_remote_result_refuses_the_files_that_replaced_its_own(tmp_path):
    output = f"memory://{tmp_path}"
    taken = rollsift.run(rollouts=ROWS, k=1, output=output).data
    assert len(taken.to_table()) == 2
    rollsift.run(rollouts=ROWS, k="all", output=output, overwrite=True)
    with pytest.raises(UserError, match="another run has replaced"):
        taken.to_table()


def test_a_failed_run_without_an_output_offers_the_scores_that_it_paid_for(temporary):
    how = {"rollouts": ROWS, "reward": lambda response: 0.5, "export": "sft", "keep_uniform": True}
    with pytest.raises(UserError, match="--sft_min_reward") as raised:
        rollsift.run(**how)
    (folder,) = temporary.iterdir()
    assert f"reuse='{folder}'" in raised.value.__notes__[0]
    again = rollsift.run(**how, sft_min_reward=0, reuse=folder)
    assert again.manifest["reused"]["scores"] == {"lambda": len(ROWS)}


def test_a_result_never_shows_the_rows_of_the_run_that_replaced_it(tmp_path):
    first = rollsift.run(rollouts=ROWS, k=1, output=tmp_path)
    taken, rows = first.data, first.data.to_table()
    second = rollsift.run(rollouts=ROWS, k="all", output=tmp_path, overwrite=True)
    assert second.data.count_rows() == 3 > len(rows)
    assert taken.to_table() == rows
    with pytest.raises(UserError, match="no longer holds this run"):
        first.data  # noqa: B018


def test_json_lines_and_a_run_without_groups_are_datasets_too():
    rows = [{"prompt": "2024-01-01", "note": None}, {"prompt": "2024-01-02", "note": "n"}]
    result = rollsift.prompts(prompts=rows, output_format="jsonl", num_shards=3)
    assert result.data.to_table().to_pylist() == rows
    assert (result.rejects.count_rows(), result.groups.count_rows()) == (0, 0)


def test_a_folder_on_another_file_system_is_opened_by_its_url(tmp_path):
    url = f"memory://{os.urandom(8).hex()}"
    rollsift.run(rollouts=ROWS, k=1, output=url)
    assert (rollsift.load(url).path, rollsift.load(url).data.count_rows()) == (url, 2)


@pytest.mark.parametrize(("name", "cause"), [("", "no manifest.json"), ("x", "does not exist")])
def test_a_folder_without_a_finished_run_is_refused(tmp_path, name, cause):
    with pytest.raises(UserError, match=cause):
        rollsift.load(tmp_path / name)


def test_json_columns_outlast_a_trip_through_pandas(tmp_path):
    call = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {}}]}
    turns = [call, {"role": "tool", "content": "4"}, {"role": "assistant", "content": "4"}]
    rows = [{"prompt": f"{g}?", "response": turns, "answer": g, "score": 1} for g in (4, "Paris")]
    first = rollsift.run(rollouts=rows, keep_uniform=True, output=tmp_path)
    frame = first.data.to_table().to_pandas()
    assert pd.read_parquet(tmp_path / "data").attrs == frame.attrs
    again = rollsift.run(rollouts=frame[frame.score > 0], keep_uniform=True).data.to_table()
    names = ["response", "answer"]
    assert again.select(names).equals(first.data.to_table().select(names))
