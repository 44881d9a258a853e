"""The viewer, as a user meets it."""

import os
import subprocess
import sys

import pytest

import rollsift
from tests.media.drawing import grey, write_video
from tests.support import ROOT, write_jsonl

pytestmark = pytest.mark.slow
MARKUP = "</div></title><script>document.title='ran'</script>\"'><img src=x.png> {{7*7}} &lt;"


def fits(page):
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width, page.url


def test_one_command_and_three_clicks_lead_from_dumps_to_why_the_reward_fell(browser, tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples/make_dumps.py", tmp_path / "dumps"], check=True
    )
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "rollsift", "view", tmp_path / "dumps"]
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=env) as viewer:
        try:
            address = next(line for line in viewer.stdout if "http://" in line).split()[-1]
            page, asked = browser.new_page(), []
            page.on("request", lambda request: asked.append(request.url))
            page.goto(address)
            assert "The reward collapses at step 11" in page.inner_text(".warning")
            fits(page)
            page.locator("svg a").nth(10).click()
            assert "20 groups" in page.inner_text("h3")
            fits(page)
            page.locator("td a").first.click()
            assert page.locator("article").count() == 8
            assert "Wait, let me think again." in page.inner_text("article")
            assert "I take" not in page.inner_text("article")
            page.locator("summary").first.click()
            assert "I take" in page.inner_text("article")
            assert "over the steps" in page.inner_text("body")
            fits(page)
            (other := browser.new_page()).goto(page.url)
            assert other.inner_text("h4") == page.inner_text("h4")
            assert all(url.startswith(address.partition("?")[0]) for url in asked)
        finally:
            viewer.terminate()
    assert viewer.returncode == 0
    assert not list(temporary.iterdir())


def test_it_works_by_keyboard_and_a_models_text_stays_text(browser):
    shared = {"prompt": MARKUP, "data_source": MARKUP, "answer": MARKUP, MARKUP: MARKUP}
    rows = [shared | {"response": MARKUP + "W" * 300 * n, "score": n} for n in range(2)]
    rows += [{"prompt": "other", "response": "", "score": 0}]
    # Without the page's own policy, which would hide a slip in the escaping.
    page = browser.new_page(bypass_csp=True)
    page.goto(rollsift.run(rollouts=rows).view())

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("s => document.activeElement.matches(s)", selector):
                return
        pytest.fail(f"the keyboard does not reach {selector}")

    for selector, typed in (("[name=q]", MARKUP), ("td a", "")):
        tab_to(selector)
        page.keyboard.type(typed)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert page.locator("script, img").count() == 0
        assert page.title() != "ran"
        fits(page)
    assert page.locator("article .text").last.inner_text() == MARKUP


def test_a_clip_plays(browser, tmp_path):
    for n in range(2):
        write_video(tmp_path / f"{n}.mp4", [grey(20 * frame, (64, 48)) for frame in range(10)])
    rows = [{"prompt": "dawn", "video": f"{n}.mp4", "score": n} for n in range(2)]
    page = browser.new_page()
    page.goto(rollsift.run(rollouts=write_jsonl(tmp_path / "index.jsonl", rows)).view())
    page.click("td a")
    play = "async v => { v.muted = true; await v.play(); return [v.videoWidth, v.paused] }"
    assert page.locator("video").first.evaluate(play) == [64, False]
    fits(page)
