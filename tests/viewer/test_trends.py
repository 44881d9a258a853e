"""The trends, their zoom, and the links of the alarms and of the report."""

import re

import pytest

import rollsift
from tests.report.test_steps import training
from tests.viewer.client import Client


@pytest.fixture(scope="module")
def viewer():
    rows = training(lambda step: 0 if step == 401 else 1, steps=601, prompts=2)
    with pytest.warns(UserWarning, match="collapses at step 401"):
        return Client(rollsift.run(rollouts=rows, keep_uniform=True))


def follow(viewer, page, text):
    link = re.search(rf'<a href="([^"]*)"[^>]*>(<[^a][^>]*>)*{text}', page)[1]
    status, body, _ = viewer.fetch(link)
    assert status == 200
    return body.decode()


def test_a_click_among_many_steps_zooms_in_and_another_opens_the_step(viewer):
    whole = viewer.page("")
    assert "Steps 1 to 601." in whole
    near = follow(viewer, whole, "steps 400 to 402")
    assert "Steps 360 to 442." in near
    assert "2 groups" in follow(viewer, near, "step 401: 0<")
    assert "Steps 1 to 601." in follow(viewer, near, "All steps")
    assert "none of these" in viewer.page("", 400, **{"from": 700})


def test_an_alarm_leads_to_its_step_and_its_groups(viewer):
    home, (alarm,) = viewer.page(""), viewer.result.manifest["warnings"]
    assert "2 groups" in follow(viewer, home, "Open step 401")
    assert "<b>401</b>" in follow(viewer, home, alarm.split()[-1].rstrip("."))


def test_the_report_leads_to_its_groups_and_back(viewer):
    report = viewer.page("report")
    assert "<a data-view" not in report
    assert "Steps 1 to 601." in follow(viewer, report, "← Viewer")
    assert "Group of 4" in follow(viewer, report, "Uniform group of 4")
