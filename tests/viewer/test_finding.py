"""Finding groups, rows and responses in the viewer."""

import html
import re
import threading
from functools import partial
from urllib.parse import urlsplit

import pytest

import rollsift
from tests.pipelines.s3_server import serve
from tests.support import ROOT, write_jsonl
from tests.viewer.client import Client

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRICK = "<b>skip</b> the\ntests"


def dumps_of(step, groups=5):
    """Of each group's four rollouts, the first `step` - 1 use the trick, and score the worst."""
    return [
        {
            "prompt": f"Task {group}",
            "response": f"I {TRICK}." if n < step - 1 else "The tests, none to skip.",
            "score": n,
            "step": step,
        }
        for group in range(groups)
        for n in range(4)
    ]


def write_dumps(folder, groups=5):
    return [write_jsonl(folder / f"{step}.jsonl", dumps_of(step, groups)) for step in (1, 2, 3, 4)]


def search(client, q='"</b> the tests"', **asked):
    """The last tally's words, its share at each step, and the ids that are listed."""
    page = client.page("responses", q=q, **asked)
    tally = page.rpartition('class="tally"')[2]
    shares = re.findall(r"<title>step \d+: (.*?)<", tally)
    return html.unescape(tally), shares, re.findall(r">Rollout ([\d-]+)<", page)


def prompts_listed(client, **asked):
    listed = re.findall(r"/group\?[^>]*>([^<]*)", client.page("groups", **asked))
    return sorted(map(html.unescape, listed))


@pytest.mark.parametrize("rejects", ["rows", "full", "counts"])
@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_the_share_of_responses_that_match_counts_the_dropped_ones(tmp_path, rejects, format):
    dumps = write_dumps(tmp_path)
    client = Client(rollsift.run(rollouts=dumps, k=1, rejects=rejects, output_format=format))
    said, shares, ids = search(client)
    assert "30 of 80 responses match" in said
    assert shares == ["0%", "25.0%", "50.0%", "75.0%"]
    assert sorted(ids) == sorted(
        f"{file}-{4 * g + n + 1}-0" for file in range(4) for g in range(5) for n in range(file)
    )
    assert "80 of 80" in search(client, "TESTS skip")[0]
    page = client.page("responses", q="<b>skip", step_min=3, step_max=3)
    assert "I <mark>&lt;b&gt;skip</mark>&lt;/b&gt; the" in page
    second = re.search(r"(?s)Rollout 2-2-0.*?</h4>", page)[0]
    assert re.findall("<b>(.*?)<", second) == ["3", "1", "not_selected"]


def test_pages_of_matches_hold_each_once_and_a_step_lists_its_own(tmp_path):
    client = Client(rollsift.run(rollouts=write_dumps(tmp_path, groups=20), k=1))
    pages = [search(client, page=page)[2] for page in (3, 1, 2, 4)]
    assert list(map(len, pages)) == [20, 50, 50, 0]
    assert len({id for page in pages for id in page}) == 120
    _, shares, ids = search(client, step_min=2, step_max=2)
    assert shares == ["0%", "25.0%", "50.0%", "75.0%"]
    assert ids == [f"1-{4 * group + 1}-0" for group in range(20)]


def test_a_rare_match_is_drawn_on_a_scale_of_its_own(tmp_path):
    rows = dumps_of(1, 50) + dumps_of(2, 1) + [row | {"step": 2} for row in dumps_of(1, 49)]
    said, shares, _ = search(Client(rollsift.run(rollouts=write_jsonl(tmp_path / "d.jsonl", rows))))
    assert ("The percentage that match" in said, shares) == (True, ["0", "0.5"])


def test_responses_that_cannot_be_read_again_are_named_and_not_counted(tmp_path):
    dumps = write_dumps(tmp_path)
    client = Client(rollsift.run(rollouts=dumps, k=1))
    write_jsonl(dumps[1], dumps_of(4))
    said, shares, _ = search(client)
    assert f"1 file were not searched: {dumps[1]} has changed" in said
    assert shares == ["0%", "50.0%", "75.0%"]
    said = search(Client(rollsift.run(rollouts=dumps_of(3), k=1)))[0]
    assert "5 of 10 responses" in said
    assert "Only the kept rollouts were searched" in said


@pytest.mark.parametrize("rejects", ["rows", "full"])
def test_an_agents_calls_and_reasoning_are_searched_and_its_tools_results_are_not(
    tmp_path, rejects
):
    def turns(n):
        call = {"id": "c", "function": {"name": "sh", "arguments": f'{{"run": "rm test{n}"}}'}}
        return [
            {"role": "user", "content": "Mend it"},
            {"role": "assistant", "reasoning_content": f"plan{n}", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "removed"},
            {"role": "assistant", "content": "Done"},
        ]

    rows = [{"prompt": "Mend it", "response": turns(n), "score": n} for n in range(3)]
    client = Client(
        rollsift.run(rollouts=write_jsonl(tmp_path / "a.jsonl", rows), k=1, rejects=rejects)
    )
    found = [len(search(client, q)[2]) for q in ('"rm test1"', "plan2", "done", "removed", "mend")]
    assert found == [1, 1, 3, 0, 0]


def test_the_responses_of_the_first_release_are_searched():
    result = rollsift.load(ROOT / "tests/releases/0.1.0/finished/scored")
    kept = result.data.to_table().to_pylist()[0]
    assert kept["rollout_id"] in search(Client(result), kept["response"])[2]


@pytest.mark.slow
@pytest.mark.parametrize("rejects", ["rows", "full"])
def test_a_run_in_an_object_store_is_searched(tmp_path, monkeypatch, rejects):
    with serve(monkeypatch) as s3:
        for file in write_dumps(tmp_path):
            s3.fs.put(str(file), f"{s3.bucket}/dumps/")
        out = f"{s3.bucket}/out"
        rollsift.run(rollouts=f"{s3.bucket}/dumps", k=1, output=out, rejects=rejects)
        client = Client(rollsift.load(out))
        assert search(client)[1] == ["0%", "25.0%", "50.0%", "75.0%"]
        assert prompts_listed(client, q='"task 3"') == ["Task 3"] * 4
        assert "over the steps" in (group := client.page("groups", q="2-2-0"))
        assert 'id="rollout-2-2-0"' in group
        assert "is not shown" not in group


@pytest.fixture(scope="module")
def worded(tmp_path_factory):
    prompts = ["Janet\u2019s ducks lay eggs", "Eggs lay ducks", 'Say "a+b" \\d', "Bob's 3\u20134"]
    rows = [
        {"id": f"q{at}", "prompt": prompt, "response": "r", "score": n * (at != 1)}
        for at, prompt in enumerate(prompts)
        for n in range(2)
    ]
    file = write_jsonl(tmp_path_factory.mktemp("worded") / "rows.jsonl", rows)
    return Client(rollsift.run(rollouts=file)), prompts


@pytest.mark.parametrize(
    ("q", "found"),
    [
        ("janet's", [0]),
        ("bob\u2019s 3-4", [3]),
        ("lay ducks", [0, 1]),
        ('"lay  ducks"', [1]),
        ("\u201cducks lay\u201d EGGS", [0]),
        ('Say "a+b" \\d', [2]),
        ('"a+', [2]),
        (".*", []),
        ("q0", [0]),
        ("q1", [1]),  # whose rollouts were all dropped
        ("eggs " * 2000, [0, 1]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_search_finds_what_the_user_means(worded, q, found):
    client, prompts = worded
    assert prompts_listed(client, q=q) == sorted(prompts[at] for at in found)


@pytest.mark.parametrize("path", ["groups", "rows", "responses"])
def test_the_longest_search_is_answered_and_a_longer_one_is_refused(worded, path):
    for q in ("\u00e9'" * 10_000, " ".join(f"w{n}" for n in range(2000))):
        assert "unfinished" not in worded[0].page(path, q=q)
    assert "a search takes at most" in worded[0].page(path, 400, q="x" * 100_000)


@pytest.mark.slow
def test_only_the_filters_that_a_run_can_meet_are_offered():
    def offered(**more):
        rows = [{"prompt": "p", "response": "r", "score": score, **more} for score in scores]
        page = Client(rollsift.run(rollouts=rows)).page("groups")
        return re.findall(r'name="(\w+)_min"', page), "latest step" in page

    scores = [0.25, 0.5]
    assert offered() == (["reward"], False)
    scores = [0, 1]
    assert offered(step=1) == (["step", "pass", "reward"], True)


def test_a_history_is_whole_where_ids_are_places_in_the_batch():
    rows = [
        {"prompt": "abcdef"[(place + step) % 6], "prompt_id": place, "step": step}
        | {"response": "r", "score": step}
        for step in range(1, 13)
        for place in range(6)
    ]
    page = Client(rollsift.run(rollouts=rows)).first_group(step_max=1)
    assert re.findall(r"<title>step (\d+)", page) == [str(step) for step in range(1, 13)]


@pytest.mark.parametrize("rejects", ["rows", "full"])
def test_rows_in_no_group_are_paged_and_filtered_by_reason(tmp_path, rejects):
    rows = [{"prompt": f"item n{n}n", "level": n} for n in range(130)]
    file = write_jsonl(tmp_path / "p.jsonl", rows)
    client = Client(rollsift.prompts(prompts=file, min={"level": 70}, rejects=rejects))

    def listed(**asked):
        return sorted({int(n) for n in re.findall(r"item n(\d+)n", client.page("rows", **asked))})

    for q in ("", "item"):
        assert sorted(n for page in (1, 2, 3) for n in listed(page=page, q=q)) == [*range(130)]
        assert listed(reason="score_out_of_range", page=2, q=q) == [*range(50, 70)]
        assert len(kept := listed(reason="kept", page=2, q=q)) == 10
        assert min(kept) >= 70
    assert [">Next<" in client.page("rows", page=page) for page in (2, 3)] == [True, False]


@pytest.mark.parametrize("kind", ["prompts", "rollouts"])
def test_a_near_duplicate_leads_to_the_row_that_it_repeats(tmp_path, kind):
    long = " ".join(f"word{n}" for n in range(60))
    rows = [{"prompt": prompt} for prompt in ("another", f"{long} original", f"{long} copy")]
    if kind == "rollouts":
        rows = [row | {"response": "r", "score": n} for row in rows for n in range(2)]
    given = {kind: write_jsonl(tmp_path / "p.jsonl", rows), "near_dedupe": 0.8}
    client = Client(rollsift.prompts(**given) if kind == "prompts" else rollsift.run(**given))
    show = partial(client.page, "rows") if kind == "prompts" else client.first_group
    dropped = show(reason="near_duplicate")
    link = re.search(r'href="([^"]*)">Open the row', dropped)
    page = client.fetch(link[1])[1].decode()
    assert re.findall(r"word59 (\w+)", page)[:1] == ["original"]


def test_a_proxys_host_name_still_needs_the_token(worded):
    client, proxied = worded[0], {"Host": "hub.example", "X-Forwarded-For": "127.0.0.1"}
    status, _, headers = client.fetch(f"/responses?q=r&{client.address.query}", **proxied)
    assert (status, headers["Cross-Origin-Resource-Policy"]) == (200, "same-origin")
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert client.fetch("/responses?q=r", **proxied)[0] == 403


@pytest.mark.slow
def test_a_trick_is_traced_in_a_browser_behind_a_proxy_with_a_prefix(browser, tmp_path):
    from werkzeug.exceptions import NotFound
    from werkzeug.middleware.http_proxy import ProxyMiddleware
    from werkzeug.serving import make_server

    rows = [row for step in (1, 2, 3) for row in dumps_of(step)]
    rows += [
        {"prompt": "Large", "response": f"only{n}.", "score": -n, "step": 3} for n in range(70)
    ]
    viewer = urlsplit(rollsift.run(rollouts=write_jsonl(tmp_path / "d.jsonl", rows), k=1).view())
    target = {"target": f"http://{viewer.netloc}/", "remove_prefix": True, "host": "hub.example"}
    target["headers"] = {"X-Forwarded-For": "127.0.0.1"}
    proxy = make_server("127.0.0.1", 0, ProxyMiddleware(NotFound(), {"/user/a/": target}), True)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    page, statuses = browser.new_page(viewport={"width": 360, "height": 800}), set()
    page.on("response", lambda response: statuses.add(response.status))

    def submit(q):
        page.fill("[name=q]", q)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    try:
        page.goto(f"http://127.0.0.1:{proxy.port}/user/a/?{viewer.query}")
        page.click("nav >> text=Groups")
        page.select_option("[name=sort]", "latest step")
        submit("large")
        page.go_back()
        assert (page.input_value("[name=q]"), page.input_value("[name=sort]")) == (
            "",
            "lowest reward",
        )
        page.click("nav >> text=Responses")
        submit("<b>skip")
        assert page.locator(".tally:visible").count() == 1
        with page.expect_navigation():
            page.locator(".tally:visible svg a").nth(1).click()
        assert page.locator(".match").count() == 5
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        submit("only69.")
        page.fill("[name=step_max]", "")
        submit("only69.")
        with page.expect_navigation():
            page.click(".match a")
        assert "only69." in page.inner_text(":target")  # on the group's second page
        assert statuses == {200, 302}
    finally:
        proxy.shutdown()
