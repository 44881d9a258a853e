"""The ways round Beam's faults. The notebook and the worker processes are in pipelines/api."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import psutil
import pytest
from apache_beam.options.pipeline_options import DirectOptions

import rollsift
from rollsift.transforms import ReadRollouts
from rollsift.transforms.engine.workarounds import CachedOptions
from tests.support import scored


def test_the_timed_flush_which_loses_elements_is_off(run, monkeypatch):
    monkeypatch.setattr(
        "apache_beam.runners.worker.data_plane.TimeBasedBufferingClosableOutputStream", None
    )
    assert len(run(scored(a=[1, 0])).data) == 2


def test_a_view_of_the_options_is_made_once_and_shares_their_values():
    options = CachedOptions([])
    options.view_as(DirectOptions).direct_num_workers = 5
    assert options.view_as(DirectOptions) is options.view_as(DirectOptions)
    assert options.get_all_options()["direct_num_workers"] == 5


def test_rows_keep_their_schema_under_a_label_and_in_a_users_composite():
    class Mine(beam.PTransform):
        def expand(self, rows):
            rows = rows[0] if isinstance(rows, tuple) else rows
            seen.append(rows.schema)
            return rows

    seen, rows = [], beam.Pipeline("FnApiRunner") | "Mine" >> ReadRollouts(scored(a=[1]))
    assert (rows | "Theirs" >> Mine()).schema == seen[0] == rows.schema
    assert ((rows, rows) | "Both" >> Mine()).schema == rows.schema
    assert "response" in rows.schema.names


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("prism"), reason="Prism is not on PATH; .ci/run builds it")
def test_a_job_server_can_be_started_from_any_thread_and_ends_with_the_call():
    options = {"runner": "PrismRunner", "prism_location": shutil.which("prism")}
    before = (signal.getsignal(signal.SIGINT), psutil.Process().children())
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(rollsift.run, rollouts=scored(a=[1, 0]), pipeline_options=options)
    assert call.result().data.count_rows() == 2
    assert (signal.getsignal(signal.SIGINT), psutil.Process().children()) == before
