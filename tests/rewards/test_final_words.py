"""Every grader reads the same final words, and writes the answer that it found."""

import random

import pyarrow as pa
import pytest

from rollsift.data.final_words import THOUGHTS, final_words, reasoning_end, without_reasoning
from rollsift.rewards import exact_match, shortening
from rollsift.rewards.choice import chosen
from rollsift.rewards.maths import votes
from rollsift.rewards.maths.grader import grade
from rollsift.trainer import ScoringPool
from tests.rewards.calls import score_rows
from tests.support import by_response

FORMATS = [
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "seed:think")),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n\n<|begin_of_solution|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
]
GOLDS = {"math": "42", "choice": "C", "exact_match": "Lima"}


@pytest.mark.parametrize(("opening", "closing"), FORMATS)
def test_a_thought_is_passed_over_whoever_opened_it(opening, closing):
    assert final_words(f"{opening}7?{closing}8") == final_words(f"7?{closing}8") == "8"
    assert final_words(f"8{opening}7") == "8"
    assert final_words(f"{opening}7") == final_words("7", f"Add.\n{opening}") == ""
    assert reasoning_end(f"{opening}7?{closing}8") == len(f"{opening}7?{closing}")


@pytest.mark.parametrize("reward", GOLDS)
def test_only_the_words_after_a_thought_count(reward):
    gold, formats = GOLDS[reward], [*FORMATS, ("analysis", "assistantfinal")]
    ends = ["<|return|>", "</s>", "<\uff5cend▁of▁sentence\uff5c>", "<eos>\n" + "<pad>" * 500]
    right = [f"{a}Answer: B{b}{gold}{end}" for a, b in formats for end in ends]
    cut_off = [f"{opening}Answer: {gold}\nBut let me" for opening, _ in formats]
    rows, _ = score_rows([{"response": r, "answer": gold} for r in right + cut_off], reward=reward)
    found = [(row["reward"], row["pred"]) for row in rows]
    assert found == [(1, gold)] * len(right) + [(0, None)] * len(cut_off)
    assert [row["response"] for row in rows] == right + cut_off


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_cutting_the_reasoning_out_changes_no_final_words(kind):
    pieces = [*(tag for thought in THOUGHTS[:5] for tag in thought), "</think>", "7", " ", "\n"]
    pieces += ["<tool_call>", "</tool_call>", "```output\n", "```", "analysisWe", "assistantfinal"]
    pieces += ["<|message|>", "<|begin_of_solution|>", "<|start|>assistant", *["</think>"] * 3]
    rng = random.Random(0)
    responses = ["".join(rng.choices([*pieces, "é"], k=rng.randrange(7))) for _ in range(10_000)]
    sliced = pa.record_batch({"response": pa.array(["x", None, *responses], kind)})[1:]
    missing, *shorts = shortening.without_reasoning(sliced)["response"].to_pylist()
    assert missing is None
    for response, in_a_column in zip(responses, shorts, strict=True):
        question = rng.choice([None, "Add.<think>"])
        assert in_a_column == without_reasoning(response), response
        assert final_words(in_a_column, question) == final_words(response, question), response


@pytest.mark.parametrize(
    "marker",
    [
        *("Antwort:", "Die Antwort lautet", "Respuesta:", "la respuesta correcta es", "Réponse :"),
        *("A resposta é", "Réponse\xa0:", "Réponse\u202f:", "\n### Answer\n"),
        *("Resposta:", "Risposta:", "**Jawaban**:", "Jibu:", "Ìdáhùn:", "Ответ:", "الإجابة:"),
        *("उत्तर:", "উত্তরঃ", "答案是", "答え\uff1a", "정답:", "답변:"),
    ],
)
def test_every_grader_knows_a_languages_marker(marker):
    said = f"1 + 2.\n{marker} "
    assert grade(said + "42", "42") == exact_match.grade(said + "Lima", "Lima")["score"] == 1
    assert chosen(said + "C", []) == {"C"}
    assert votes.vote_of(said + "42", None) == "42"


@pytest.mark.parametrize(
    ("reward", "other"), [("math", 7), ("choice", "A"), ("exact_match", "Rome")]
)
def test_what_follows_an_answer_leaves_it_standing_unless_it_takes_it_back(reward, other):
    gold = GOLDS[reward]
    expected = {
        f"The answer is <|begin_of_box|>{gold}<|end_of_box|>.": 1,
        f"<|begin_of_box|>\\boxed{{{gold}}}<|end_of_box|>": 1,
        f"<|begin_of_box|>{other}<|end_of_box|>": 0,
        f"{gold}<end_of_utterance>": 1,
        f"{gold}\n\nPlease don't hesitate to ask.": 1,
        f"Answer: {gold}. Does that make sense?": 1,
        f"Answer: {gold}. I hope it is, or maybe {other}.": 0,
        f"Answer: {gold}\nThe answer is not {other}, because it is too small.": 1,
        f"Answer: {gold}\nThe answer is not {gold}.": 0,
        f"Answer: {gold}\nThe answer is not correct.": 0,
    }
    rows, _ = score_rows([{"response": r, "answer": gold} for r in expected], reward=reward)
    assert {row["response"]: row["reward"] for row in rows} == expected


@pytest.mark.parametrize("length", [0, 300, 390, 400, 700, 3200, 4000])
def test_a_long_text_is_read_as_a_short_one(length):
    work, more = "We go on. " * 500, "x" * length
    assert grade(f"{work}\\boxed{{42}}\n{more}", "42") == 1
    assert grade(f"{work}\\boxed{{{more}}}, \\boxed{{42}}", "42") == (not more)
    assert grade(f"{work}\\boxed{{41}}, \\boxed{{42}}\n{more}", "42") == 0
    assert final_words(f"<think>7</think>{more * 3}", "Add.<think>") == more * 3
    assert chosen(f"Answer: A\n{work}Answer: C\n{more}", []) == {"C"}
    assert exact_match.grade(f"Answer: Rome\n{work}Answer: Lima\n{more}", "Lima")["score"] == 1


@pytest.mark.parametrize(
    ("answers", "winners"),
    [
        (["A", "(A)", "**A**", "A) tin", "B"], ["A"]),
        (
            ["\\boxed{1/2}", "\\boxed{0.5}", "\\boxed{2^{-1}}", "A: 3", "A: 3"],
            ["0.5", "1/2", "2^{-1}"],
        ),
        (["I cannot say.", "I cannot say.", "A: 3"], ["3"]),
    ],
)
def test_equal_answers_and_bare_letters_vote_together(answers, winners):
    assert votes.commonest([votes.vote_of(answer, None) for answer in answers]) == winners


def test_a_vote_among_many_answers_finds_the_one_pair():
    assert votes.commonest([*map(str, range(5000)), "4321.0"]) == ["4321", "4321.0"]


@pytest.mark.parametrize(
    ("answer", "gold", "wrong"),
    [
        ("1\\text{ hour } 30\\text{ minutes}", "90 minutes", "30 minutes"),
        ("50\\text{ cents}", "\\$0.50", "\\$5.00"),
        ("3 \\, Å", "3", "3 nm"),
        ("12", "12 dB", "13 dB"),
    ],
)
def test_a_unit_may_be_compound_smaller_or_left_out(answer, gold, wrong):
    assert [grade(f"\\boxed{{{answer}}}", each) for each in (gold, wrong)] == [1, 0]


@pytest.mark.slow
def test_the_answer_is_written_for_plain_called_and_saved_rows(run):
    said = {
        ("gsm8k", "7"): {"<think>8</think>\\boxed{7.0}": "7.0", "So \\boxed{14/2}": "14/2"},
        ("gsm8k", "8"): {"Hm.\n#### 9": "9", "<think>8": None},
        ("mmlu", "B"): {"Answer: (B)": "B"},
        ("searchR1_nq", "Lima"): {"<answer> Rome </answer>": "Rome"},
    }
    rows = [
        {"prompt": f"q{gold}", "response": response, "answer": gold, "data_source": source}
        for (source, gold), each in said.items()
        for response in each
    ]
    preds = {response: pred for each in said.values() for response, pred in each.items()}
    assert {r["response"]: r["pred"] for r in score_rows(rows, reward="auto")[0]} == preds
    several = score_rows(rows[:2], reward=["math", "majority"])[0]
    assert [(r["math_pred"], r["majority_pred"]) for r in several] == [("7.0",) * 2, ("14/2",) * 2]

    flags = ("--reward", "math", "--keep_uniform")
    first = run(rows[:4], *flags)
    for done in (first, run(rows[:4], *flags, "--reuse", first.folder)):
        assert by_response(done.data, "pred") == dict(list(preds.items())[:4])


@pytest.mark.slow
def test_a_pool_keeps_the_reasoning_for_a_reward_that_reads_it():
    responses = ["<think>8</think>7", "[THINK]7", None]
    with ScoringPool("math") as pool:
        assert pool.score(responses, ground_truths=["7"] * 3).columns["pred"] == ["7", None, None]
    with ScoringPool(["math", "format"]) as pool:
        assert pool.score(responses, ground_truths=["7"] * 3).rewards == [2, 0, None]
