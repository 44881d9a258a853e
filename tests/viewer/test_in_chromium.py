"""The viewer, as a user meets it."""

import os
import subprocess
import sys

import numpy as np
import pytest

import rollsift
from tests.media.drawing import grey, write_video
from tests.support import ROOT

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
    assert page.locator("article .prose").last.inner_text() == MARKUP


@pytest.mark.parametrize("form", ["libx264.mp4", "mpeg4.mp4", "mpeg4.avi", "ffv1.mkv", "array"])
def test_a_clip_plays(browser, tmp_path, form):
    frames = [grey(20 * frame, (64, 48)) for frame in range(10)]
    clip = np.stack(frames)[:, :, :63]
    if form != "array":
        clip = str(write_video(tmp_path / form, frames, form.partition(".")[0]))
    page = browser.new_page()
    page.goto(rollsift.run(rollouts=[{"prompt": "dawn", "video": clip, "score": 1}]).view())
    page.click("td a")
    play = "async v => { v.muted = true; await v.play(); return [v.videoWidth, v.paused] }"
    assert page.locator("video").first.evaluate(play) == [64, False]
    fits(page)


def test_a_picture_leads_to_its_full_size_in_any_format(browser, tmp_path):
    grey(90, (900, 600)).save(file := tmp_path / "a.tiff")
    page = browser.new_page()
    page.goto(rollsift.run(rollouts=[{"prompt": "p", "image": str(file), "score": 1}]).view())
    page.click("td a")
    with page.expect_navigation():
        page.click("article img")
    assert page.evaluate("[document.contentType, document.images[0].naturalWidth]") == [
        "image/png",
        900,
    ]


def test_a_response_opens_at_its_answer_and_its_raw_text_is_one_click_away(browser):
    said = "**So** " + "we go on.\n\n" * 100 + f"$${'x+' * 200}1$$ It is $\\boxed{{\\frac12}}$."
    rows = [{"prompt": "Half?", "response": r, "answer": "1/2"} for r in (said, "الجواب هو 3.")]
    page = browser.new_page()
    page.goto(rollsift.run(rollouts=rows, reward="math").view())
    page.click("td a")
    fits(page)
    right, wrong = page.locator("article").all()
    box, window = (right.locator(each).first.bounding_box() for each in ("menclose", ".window"))
    assert window["y"] < box["y"] < window["y"] + window["height"]
    bar = "card => getComputedStyle(card).borderTopColor"
    assert right.evaluate(bar) != wrong.evaluate(bar)
    assert wrong.locator(".prose p").evaluate("p => getComputedStyle(p).direction") == "rtl"
    assert "**So**" not in right.inner_text()
    right.get_by_label("Raw").click()
    assert said in right.inner_text()
    fits(page)
