"""What a rollout's card says, in the viewer and in the terminal."""

import html
import itertools
import json
import re
from types import SimpleNamespace

import pytest

import rollsift
from tests.support import write_jsonl
from tests.viewer.client import Client

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Count them."}]


def cards_of(result):
    """The text of each card, without its raw copy."""
    cards = re.findall("(?s)<article.*?</article>", Client(result).first_group())
    texts = (re.sub("<[^>]*>", " ", card.partition('<div class="raw">')[0]) for card in cards)
    return [" ".join(html.unescape(text).split()) for text in texts]


def shown(result, query, capfd):
    capfd.readouterr()
    result.show(query)
    return capfd.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("rejects", ["rows", "full"])
@pytest.mark.parametrize(
    ("reward", "right", "wrong"),
    [
        ("math", "12", "13"),
        ("choice", "B", "C"),
        ("exact_match", "Paris", "Rome"),
        ("auto", "B", "C"),
    ],
)
def test_kept_and_dropped_cards_have_the_verdict_the_graders_answer_and_the_tie(
    tmp_path, capfd, rejects, reward, right, wrong
):
    said = [f"<answer>{answer}</answer>" for answer in (right, right, wrong)] + ["<think>hm"]
    rows = [{"prompt": "Which?", "response": r, "answer": right, "pred": "stale"} for r in said]
    file = write_jsonl(tmp_path / "r.jsonl", [row | {"data_source": "quiz"} for row in rows])
    routes = {"source_reward": {"quiz": "choice"}} if reward == "auto" else {}
    result = rollsift.run(rollouts=file, reward=reward, top_k=1, rejects=rejects, **routes)
    cards = cards_of(result)
    assert [card.partition(" Rollout")[0] for card in cards] == [
        *(f"✓ Right {right}", f"✓ Right {right}", f"✗ Wrong {wrong}", "✗ Wrong no answer found")
    ]
    assert sorted(re.search("Raw (.*?) reward", card)[1] for card in cards[:3]) == [
        "Dropped not_selected: it tied with a kept one, and the seed decided",
        "Dropped not_selected: not in the top or bottom k",
        "Kept in the top 1; the seed broke a tie with 1 dropped",
    ]
    assert "hm The reasoning was never closed" in cards[3]
    printed = shown(result, "Which", capfd)
    assert re.findall("extracted answer: (.*)", printed) == [right, right, wrong, "none found"]
    assert "reasoning, never closed:\n    | <think>hm" in printed


def test_stored_scores_come_with_their_answers_and_without_noise_or_a_verdict(capfd):
    scores = (0.6950000000000001, 2.5)
    rows = [{"prompt": "Why?", "response": "r", "score": s, "pred": "x"} for s in scores]
    result = rollsift.run(rollouts=rows)
    assert [card[:9] for card in cards_of(result)] == ["x Rollout"] * 2
    printed = shown(result, "Why", capfd)
    assert "score: 0.695\n" in printed
    assert "0.69500" not in printed + Client(result).first_group()


def test_each_result_follows_its_call_and_nothing_that_a_turn_says_is_lost(capfd):
    def call(id, **given):
        return {"id": id, "function": {"name": "run", "arguments": json.dumps(given)}}

    parts = [{"type": "text", "text": text} for text in ("One.", "Two.")]
    calls = [call("a", code="x = 1\nprint(x)"), call("b", n=2)]
    reply = [
        {"role": "assistant", "content": parts, "reasoning": "Hm.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "b", "content": "second"},
        {"role": "tool", "tool_call_id": "a", "content": "first"},
        {"role": "user", "content": "More."},
        {"role": "assistant", "content": None, "thinking": "Risky.", "refusal": "No."},
    ]
    result = rollsift.run(rollouts=[{"messages": ASKED + reply, "score": 1}], response_turns="all")
    printed = shown(result, "Count", capfd).partition("Rollout")[2]
    pieces = re.findall(r"(\d\. .*):\n((?: +\|.*\n)+)", printed)
    assert [(label, re.sub(r" +\| ?", "", text).strip()) for label, text in pieces] == [
        *(("1. reasoning", "Hm."), ("1. assistant", "One.\n\nTwo.")),
        *(
            ("1. calls run (1 of 2), code", "x = 1\nprint(x)"),
            ("1. result of run (1 of 2)", "first"),
        ),
        *(("1. calls run (2 of 2)", '{"n": 2}'), ("1. result of run (2 of 2)", "second")),
        *(("2. user", "More."), ("3. reasoning", "Risky."), ("3. refusal", "No.")),
    ]
    (card,) = cards_of(result)
    assert re.search(
        r"Hm\. One\. Two\..*print\(x\).*first.*second 2 user.*Risky\. refusal No", card
    )


def test_a_trajectory_in_one_text_is_cut_into_turns_and_a_long_one_is_folded():
    step = '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>\nuser\n'
    step += "<tool_response>\n7\n</tool_response>\nassistant\n"
    said = step * 6 + "<tool_call>broken</tool_call>"
    prompt = "system\nBe brief.\nuser\nCount them.\nassistant\n"
    result = rollsift.run(rollouts=[{"prompt": prompt, "response": said, "score": 1}])
    (card,) = cards_of(result)
    assert '6 assistant add: {"a": 1} → 7' in card
    assert card.endswith("<tool_call>broken</tool_call>")
    page = Client(result).first_group()
    assert re.findall(r'<details (open)?[^>]*class="turn (\w+)', page) == [
        *(("", "system"), ("open", "user"), *[("", "assistant")] * 6, ("open", "assistant"))
    ]
    assert html.escape(said) in page


@pytest.mark.slow
def test_a_system_prompt_is_shown_once_where_the_questions_differ():
    rows = [
        {"prompt": [ASKED[0], ASKED[1] | {"content": q}], "response": "r", "score": n, "task": 1}
        for n, q in enumerate(("First?", "Second?"))
    ]
    result = rollsift.run(rollouts=rows, group_by="task")
    assert Client(result).first_group().count('class="turn system"') == 1
    assert "First?" in cards_of(result)[1]


def test_a_pages_cards_share_its_time_and_the_next_page_has_its_own(monkeypatch):
    rows = [{"prompt": "p", "response": "**a**", "score": n} for n in range(4)]
    client = Client(rollsift.run(rollouts=rows, k="all"))
    clock = SimpleNamespace(thread_time=itertools.count(step=0.25).__next__)
    monkeypatch.setattr("rollsift.viewer.rendering.time", clock)
    first, second = (client.first_group().count("<strong>") for _ in range(2))
    assert 0 < first == second < 4
