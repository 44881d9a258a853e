"""Runs the README and the guides as they are written, and follows the manual's links."""

import re

import pytest

from tests import manual
from tests.support import ROOT

WARNING = "rollsift: warning:"


def slow_if_it_needs_a_model_or_a_server(page):
    code = "".join(example.source for example in manual.examples_of(page))
    needs = re.search(rf"model:\w+/|--tokenizer|import torch|rollsift view|{manual.SERVER}", code)
    return pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * bool(needs))


@pytest.mark.parametrize("page", [*map(slow_if_it_needs_a_model_or_a_server, manual.PAGES)])
def test_a_page_prints_what_it_shows_and_no_other_warning(
    page, request, capfd, tmp_path, monkeypatch
):
    if "trl_reward(" in page.read_text():
        request.getfixturevalue("_sandbox")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    compared = 0
    for example, printed in manual.run_page(page, capfd.readouterr):
        problem = f"{example.source}\nprinted:\n{printed}"
        assert example.shown is None or example.matches(printed), problem
        assert printed.count(WARNING) == (example.shown or "").count(WARNING), problem
        compared += example.shown is not None
    assert compared


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if anchor else [""]
            slugs = [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
            assert anchor in slugs, (page, target, anchor)
