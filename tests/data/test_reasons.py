import re

from rollsift.data.reasons import Reason
from tests.support import ROOT


def test_the_manual_has_each_reason_under_the_stage_that_the_summary_prints():
    page = (ROOT / "docs/reference/output.md").read_text()
    table = page.partition("| Stage | Reason | Means |")[2].partition("\n\n")[0]
    listed = re.findall(r"^\| (\w+) \| `(\w+)` \|", table, re.M)
    assert listed == [(reason.stage, reason.value) for reason in Reason]
