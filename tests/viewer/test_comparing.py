"""The pages of a comparison, and the grid of prompts by steps."""

import html
import re
import urllib.request
from urllib.error import HTTPError
from urllib.parse import urljoin

import pytest

import rollsift
from tests.media.drawing import BRIGHTNESS, png, write_files
from tests.pipelines.s3_server import serve
from tests.report.test_comparison import rollouts, run
from tests.viewer.test_in_chromium import MARKUP, fits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BEFORE, AFTER = [[0] * 8, [1, 0] * 4, [1] * 8], [[1] * 8, [0, 1] * 4, [1] * 8]


def fetch(address):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address) as reply:
        return reply.read()


def follow(address, text):
    """Returns the address of the first link whose text has this in it."""
    links = re.findall(r'<a href="([^"]*)"[^>]*>([^<]*)', fetch(address).decode())
    return urljoin(address, html.unescape(next(link for link, said in links if text in said)))


def pictures(address):
    sources = re.findall(r'<img src="([^"]*)', fetch(address).decode())
    return [fetch(urljoin(address, html.unescape(source))) for source in sources]


@pytest.mark.slow
def test_one_click_leads_from_the_answer_to_both_sides_rollouts():
    address = rollsift.compare(rollouts("old", BEFORE), rollouts("new", AFTER)).view()
    prompt = follow(address, "What is 0?")
    shown = re.findall(r"(old|new) 0 try (\d)</p>", fetch(prompt).decode())
    assert shown == [(side, str(n)) for n in range(8) for side in ("old", "new")]
    assert b"new 0 try 7" in fetch(follow(prompt, "B: "))
    assert b"What is 2?" not in fetch(follow(address, "1 prompt higher"))
    assert b"What is 2?" in fetch(follow(address, "All prompts"))
    for wrong, status in ((prompt.replace("key=", "key=x"), 400), (prompt + "x", 403)):
        with pytest.raises(HTTPError, match=str(status)):
            fetch(wrong)


def test_under_two_rewards_a_rollout_stands_beside_itself_and_the_flipped_one_comes_first():
    rows = rollouts("a", [[1, 0, 0, 0]])
    found = rollsift.compare(run(rows), run([*rows[:3], rows[3] | {"score": 1}]))
    page = fetch(follow(follow(found.view(), "1 rollout now passing"), "What is 0?")).decode()
    assert re.findall(r"<h3>Rollout (\S+)</h3>", page)[:2] == ["0-4-0", "0-4-0"]
    assert re.findall(r'<article[^>]* class="card (right|wrong)', page)[:2] == ["wrong", "right"]


@pytest.fixture
def checkpoints(tmp_path):
    """Each folder has the same names, so only the files tell the checkpoints apart."""
    files = {}
    for step in (0, 50, 100):
        for seed in range(2):
            files[f"checkpoint-{step}/{seed}.png"] = png(step + 10 * seed)
            files[f"checkpoint-{step}/{seed}.json"] = '{"prompt": "dawn"}'
    return write_files(tmp_path / "samples", files)


@pytest.mark.slow
def test_pictures_are_a_grid_of_prompts_by_checkpoints(checkpoints):
    sides = (checkpoints / f"checkpoint-{step}" for step in (0, 100))
    found = rollsift.compare(*sides, reward=BRIGHTNESS)
    assert not found.figures["same_responses"]
    assert found.metrics["reward"]["difference"] == 100
    assert pictures(found.view()) == list(map(png, (0, 10, 100, 110)))
    address = follow(run(checkpoints, reward=BRIGHTNESS).view(), "Prompts by step")
    assert pictures(address) == list(map(png, (0, 10, 50, 60, 100, 110)))


@pytest.mark.slow
def test_runs_in_an_object_store_are_compared_and_viewed(monkeypatch):
    with serve(monkeypatch) as store:
        for name, scores in (("old", BEFORE), ("new", AFTER)):
            run(rollouts(name, scores, step=5), k="all", output=f"{store.bucket}/{name}")
        found = rollsift.compare(f"{store.bucket}/old@5", f"{store.bucket}/new")
        assert found.flips == {"gained": 1, "lost": 0}
        assert b"What is 0?" in fetch(follow(found.view(), "What is 0?"))


@pytest.mark.slow
def test_the_pages_fit_a_phone_and_a_models_text_stays_text(browser):
    prompt = MARKUP.replace("{", "{{").replace("}", "}}") + " {}"
    a, b = (
        rollouts(MARKUP + x, s, prompt, data_source=MARKUP)
        for x, s in zip("ab", (BEFORE, AFTER), strict=True)
    )
    page = browser.new_page()
    page.goto(rollsift.compare(a, b).view())
    for link in (".lists a", "td a", ".tile a"):
        assert page.locator("script, img").count() == 0
        fits(page)
        page.locator(link).first.click()
    assert page.locator("article").count() == 8
