"""The viewer, over HTTP on loopback."""

import html
import re
import socket
from unittest.mock import Mock

import pytest

import rollsift
from rollsift.errors import UserError
from rollsift.pipelines.cli import looking, main
from tests.media.drawing import png, write_files
from tests.support import ROOT, write_jsonl
from tests.viewer.client import Client

ROWS = [
    {"prompt": prompt, "response": f"{prompt}{n}", "score": score, "step": step, "data_source": of}
    for step, prompt, of, scores in [
        (1, "ant", "x", [0, 0]),
        (1, "bee", "y", [1, 0]),
        (2, "ant", "x", [1, 0, 0, 0]),
        (2, "cat's", "y", [1, 1]),
    ]
    for n, score in enumerate(scores)
]


@pytest.fixture(scope="module")
def viewer():
    return Client(rollsift.run(rollouts=ROWS, rejects="full"))


@pytest.mark.parametrize(
    ("asked", "prompts"),
    [
        ({}, ["ant", "ant", "bee", "cat's"]),
        ({"sort": "highest reward", "step_min": 2}, ["cat's", "ant"]),
        ({"source": "y", "step_max": 1}, ["bee"]),
        ({"pass_min": 0.2, "pass_max": 0.5}, ["ant", "bee"]),
        ({"reward_min": 1}, ["cat's"]),
        ({"reason": "uniform_group"}, ["ant", "cat's"]),
        ({"reason": "kept", "q": "ANT"}, ["ant"]),
        ({"q": "'s"}, ["cat's"]),
        ({"q": "' OR 1=1 --"}, []),
        ({"source": "x' OR ''='"}, []),
        ({"page": 2}, []),
    ],
)
def test_groups_are_searched_filtered_and_sorted(viewer, asked, prompts):
    listed = re.findall(r'href="\./group\?[^>]*>([^<]*)', viewer.page("groups", **asked))
    assert list(map(html.unescape, listed)) == prompts


@pytest.mark.parametrize(
    ("path", "asked", "said"),
    [
        ("groups", {"sort": "1; DROP VIEW groups"}, "sort is one of"),
        ("groups", {"step_min": "nan"}, "step_min takes a number"),
        ("group", {"id": "none"}, "no such group"),
    ],
)
def test_a_bad_address_says_what_is_wrong(viewer, path, asked, said):
    assert said in viewer.page(path, 400, **asked)


def test_it_answers_only_with_its_token_on_its_own_name_and_only_reads(viewer):
    token = viewer.address.query
    assert viewer.address.hostname == "127.0.0.1"
    for path in ("", "groups", "group", "rows", "report", "media", "none"):
        for query in ("", "token=", f"{token}x", "token=%ff"):
            assert viewer.fetch(f"/{path}?{query}")[0] == 403
    for host, status in (
        ("localhost:9", 200),
        ("[::1]", 200),
        ("localhost.example", 403),
        ("", 403),
    ):
        assert viewer.fetch(f"/?{token}", Host=host)[0] == status
    assert viewer.fetch(f"/groups?{token}", "POST")[0] == 405
    assert viewer.fetch(f"/manifest.json?{token}")[0] == 404


@pytest.mark.parametrize("name", [None, "scored", "joined", "generated", "captions"])
def test_every_link_leads_to_a_page_also_in_what_the_first_release_wrote(viewer, name):
    client = (
        Client(rollsift.load(ROOT / "tests/releases/0.1.0/finished" / name)) if name else viewer
    )
    seen, waiting, rollouts = set(), [f"/?{client.address.query}"], set()
    while waiting:
        status, body, _ = client.fetch(link := waiting.pop())
        assert status == 200, (link, body[-500:])
        new = set(re.findall(r'href="(\./[^"]*)', body.decode())) - seen
        seen, waiting = seen | new, waiting + list(new)
        rollouts |= set(re.findall(r"<h3>Rollout ([\d-]+)", body.decode()))
    parts = [] if name == "captions" else [client.result.data, client.result.rejects]
    assert rollouts == {r["rollout_id"] for p in parts for r in p.to_table().to_pylist()} - {None}


def test_a_long_response_is_shown_whole():
    said = " ".join(f"w{n}" for n in range(5000))
    rows = [{"prompt": "p", "response": said, "score": 1}]
    assert said in Client(rollsift.run(rollouts=rows)).first_group()


def test_only_the_runs_own_pictures_are_served_and_a_moved_one_is_named(tmp_path):
    write_files(tmp_path, {"a.png": png(10), "b.png": png(200), "c.png": b"a secret"})
    rows = [{"prompt": "p", "image": f"{name}.png", "score": -n} for n, name in enumerate("abc")]
    client = Client(rollsift.run(rollouts=write_jsonl(tmp_path / "index.jsonl", rows), k=1))
    a, b, c = re.findall(r'<img src="([^"]*)', client.first_group())
    assert [client.fetch(link)[:2] for link in (a, b)] == [(200, png(10)), (200, png(200))]
    assert client.fetch(a, Range="bytes=1-3")[:2] == (206, b"PNG")
    assert client.fetch(a, Range="bytes=99999-")[0] == 416
    assert client.fetch(c)[0] == 404
    assert b"secret" not in client.fetch(c)[1]
    client.page("media", 404, rollout=str(tmp_path / "a.png"))
    (tmp_path / "a.png").unlink()
    assert f"{tmp_path / 'a.png'} is no longer there" in client.first_group()


def test_a_path_that_a_language_model_wrote_is_text(tmp_path):
    write_files(tmp_path, {"a.png": png(10)})
    said = [str(tmp_path / "a.png"), "one", "two", "three"]
    rows = [{"prompt": "p", "response": text, "score": n} for n, text in enumerate(said)]
    client = Client(rollsift.run(rollouts=rows, k="all"))
    assert "<img" not in client.first_group()
    client.page("media", 404, rollout="0-1-0")


def test_a_run_that_was_replaced_is_not_mixed_with_the_old_one(tmp_path):
    client = Client(rollsift.run(rollouts=ROWS, output=tmp_path / "out"))
    rollsift.run(rollouts=ROWS[2:], output=tmp_path / "out", overwrite=True)
    assert "no longer holds this run" in client.page("groups", 400)


def test_a_busy_port_and_a_missing_folder_are_named(viewer, tmp_path, capfd):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        assert main(["view", str(viewer.result.path), "--port", str(port)]) == 2
    assert f"cannot listen on port {port}: Address already in use" in capfd.readouterr().err
    with pytest.raises(UserError, match="a port is a number from 0 to 65535, not '80'"):
        viewer.result.view(port="80")
    assert main(["view", str(tmp_path / "none")]) == 2
    assert f"{tmp_path / 'none'} does not exist" in capfd.readouterr().err
    assert main(["view", str(viewer.result.path), "--k", "1"]) == 2
    assert "is a finished run, and takes no --k" in capfd.readouterr().err


def test_the_flags_of_a_run_may_stand_on_either_side_of_the_dumps(tmp_path, monkeypatch):
    rows = [{"prompt": p, "response": "r", "own": n * p} for p in (1, 9) for n in (0, 1)]
    dumps, out = write_jsonl(tmp_path / "d.jsonl", rows), tmp_path / "out"
    monkeypatch.setattr(looking, "threading", Mock())  # or it would wait for Ctrl-C
    flags = ["--min-std", "2", "--output", str(out)]
    assert main(["view", "--reward", "column:own", str(dumps), *flags]) == 0
    assert rollsift.load(out).data.to_table()["reward"].to_pylist() == [0, 9]


def test_the_outcomes_to_filter_by_are_those_that_some_group_had():
    scores = {"mixed": [0, 1, None], "flat": [1, 1], "low": [0, 0], "": [1]}
    rows = [{"prompt": p, "response": "r", "score": s} for p, own in scores.items() for s in own]
    result = rollsift.run(rollouts=rows, max_failure_rate=1)
    choices = re.search(r'name="reason".*?</select>', Client(result).page("groups"), re.S)[0]
    assert len(result.manifest["rollouts"]["rejected"]) == 3
    assert re.findall(r'value="([^"]*)"', choices) == ["", "uniform_group", "kept"]


def test_a_prompts_history_is_not_that_of_another_with_its_text():
    rows = [
        {"prompt": "Solve it", "prompt_id": id, "response": "r", "score": id + step, "step": step}
        for id in (10, 20)
        for step in (1, 2)
    ]
    client = Client(rollsift.run(rollouts=rows))
    for id in (10, 20):
        tips = re.findall(r"<title>step (.*?)<", client.first_group(q=id))
        assert tips == [f"1: {id + 1}", f"2: {id + 2}"]


def test_a_prompts_history_holds_its_steps_with_other_white_space():
    said = ["Add 1 2", "Add 1  2\n", "Add 12"]
    rows = [{"prompt": p, "response": "r", "score": n, "step": n} for n, p in enumerate(said, 1)]
    page = Client(rollsift.run(rollouts=rows)).first_group(step_max=1)
    assert re.findall(r"<title>step (.*?)<", page) == ["1: 1", "2: 2"]


def test_prompts_in_one_long_template_are_listed_by_their_own_words():
    rules = "Follow the rules. " * 30
    rows = [
        {"prompt": f"{rules}{q} {rules}", "response": "r", "score": 1} for q in ("Why?", "How?")
    ]
    listed = re.findall(
        r"/group\?[^>]*>([^<]*)", Client(rollsift.run(rollouts=rows)).page("groups")
    )
    assert sorted(re.findall(r"\w+\?", " ".join(listed))) == ["How?", "Why?"]


def test_a_search_for_a_rollouts_id_opens_its_group(viewer):
    assert re.findall(r"<h3>Rollout ([\d-]+)", viewer.page("groups", q="0-4-0")) == [
        "0-3-0",
        "0-4-0",
    ]
    assert "No group matches" in viewer.page("groups", q="9-9-9")
