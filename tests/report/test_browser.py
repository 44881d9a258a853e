"""Opens the page in Chromium."""

import pytest

from tests.support import write_jsonl

pytestmark = pytest.mark.slow

MARKUP = (
    "</div></title></svg><script>document.title='ran'</script>\"'><img src=x.png>"
    "<style>*{display:none}</style><!-- {{7*7}} &lt;"
)
ODD = MARKUP + "\x00\x1b[31m\u202e" + "W" * 300
NAME = "<img src=x.png>\x1b" + "W" * 120


def read(browser, run):
    """The page's text, once it has shown that it is inert and fits every width."""
    # Without the page's own policy, which would hide a slip in the escaping.
    page = browser.new_page(bypass_csp=True)
    address, requests, complaints = (run.folder / "report.html").as_uri(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address, wait_until="networkidle")
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert (requests, complaints, page.title()) == ([address], [], "rollsift report")
    assert page.locator("script, img, body style, .fault").count() == 0
    for width in (360, 800, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        spilling = "all => all.filter(e => e.scrollWidth > e.clientWidth).map(e => e.innerText)"
        assert page.eval_on_selector_all(".card, .tile, .text, .scroll:has(.strip)", spilling) == []
    text = page.inner_text("body")
    page.close()
    assert not set(text) & set("\x00\x1b\u202e")
    return text


def test_odd_rollouts_stay_text(browser, rollsift, tmp_path):
    rows = [
        {
            "prompt_id": n // 8,
            "prompt": f"prompt {ODD}{n // 16}",
            "response": f"response {ODD}{'!' * n}",
            "ground_truth": f"gold {ODD}{n // 12}",
            "data_source": f"{n // 32}{NAME}",
            NAME: n % 3 == 0,
        }
        for n in range(64)
    ]
    source = write_jsonl(tmp_path / f"{NAME}.jsonl", rows)
    source.write_text(source.read_text() + MARKUP + "\n")
    (tmp_path / "r.py").write_text(
        "def f(solution_str, ground_truth):\n"
        "    assert solution_str.count('!') != 9, solution_str\n"
        "    return len(solution_str) % 2"
    )
    rewards = "--reward", f"{'w' * 60}=column:{NAME}", "--reward", tmp_path / "r.py:f"
    text = read(browser, rollsift("run", "--rollouts", source, *rewards))
    for start in ("prompt", "response", "gold", "AssertionError: response"):
        assert f"{start} {MARKUP[:80]}" in text
    assert f"{MARKUP}\\x00\\x1b[31m\\u202eW" in text
    assert "1<img src=x.png>\\x1bW" in text
    assert "pass@4" in text


def test_odd_prompts_stay_text(browser, rollsift, tmp_path):
    name = NAME.replace("=", "")
    rows = [{"prompt": f"{n}{ODD}", name: n * 1.2345e97 if n else MARKUP} for n in range(99)]
    source = write_jsonl(tmp_path / f"{NAME}.jsonl", rows)
    text = read(browser, rollsift("prompts", "--prompts", source, "--min", f"{name}=3e98"))
    assert f"is '{MARKUP[:40]}'" in text
    assert "24 (24.5%) below 3e+98" in text


def test_an_empty_run_has_a_page(browser, rollsift, tmp_path):
    (tmp_path / "none.jsonl").touch()
    text = read(browser, rollsift("run", "--rollouts", tmp_path / "none.jsonl"))
    assert "No rollout was read." in text
