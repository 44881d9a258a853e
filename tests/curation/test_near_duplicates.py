import random

import pytest

import rollsift
from benchmarks import similarity
from rollsift.data import sizes
from tests.support import SHARED, needs_shared

STORY = (
    "a baker dusts a loaf with flour and slides it into a brick oven while the morning light "
    "falls through the window onto the wooden table beside her and the cat sleeps on a chair"
)
CHINESE = "一位面包师把面粉撒在面包上然后把它放进砖砌的烤炉里清晨的阳光透过窗户照在她身旁的木桌上"


def dropped(prompts, **flags):
    rows = [row if isinstance(row, dict) else {"prompt": row} for row in prompts]
    rejects = rollsift.prompts(prompts=rows, near_dedupe=0.8, **flags).rejects.to_table()
    return {row["source_row"]: row["detail"].partition(" of ")[0] for row in rejects.to_pylist()}


def test_case_punctuation_and_a_few_words_make_no_other_prompt_but_numbers_do():
    prompts = [STORY, STORY.upper().replace(" ", ", "), f"{STORY} again", CHINESE, f"{CHINESE}呢"]
    prompts += [f"{STORY} {end}" for end in ("3 5", "3 6", "5 3", "-3 5", "two", "three")]
    prompts += ["Hi", "hi!", "hi there", "🐈", "🐕", "🐈", STORY[::-1]]
    found = dropped(prompts)
    assert {row: said.partition("like ")[2] for row, said in found.items()} == {
        2: "row 1",
        3: "row 1",
        5: "row 4",
        13: "row 12",
        17: "row 15",
    }
    assert found[2] == "100% like row 1"


def test_another_operator_makes_another_problem():
    sums = (
        "12 + 4",
        "12 - 4",
        "12.4",
        "12 / 4",
        "12 > 4",
        "12 < 4",
        "12+4.",
        "(12*4)",
        "12 \u00d7 4",
    )
    assert dropped([f"{STORY} {sum}" for sum in sums]) == {
        7: "100% like row 1",
        9: "100% like row 8",
    }


def test_the_best_stays_and_a_shared_system_message_or_another_image_is_no_similarity():
    def chat(text, **more):
        turns = [{"role": "system", "content": STORY * 5}, {"role": "user", "content": text}]
        return {"prompt": turns, **more}

    rows = [chat(STORY, q=1), chat("a dog", q=0), chat(f"{STORY} now", q=2), chat(STORY)]
    rows += [chat("a dog", q=0, images=["dog.png"])]
    assert {row: said[-5:] for row, said in dropped(rows, best_by="q").items()} == {
        1: "row 3",
        4: "row 3",
    }


def test_prompts_whose_golds_options_or_media_differ_are_never_alike():
    rows = [
        {"prompt": f"{STORY} find the largest {STORY[::-1]}", "answer": "9"},
        {"prompt": f"{STORY} find the smallest {STORY[::-1]}", "answer": "1"},
        {"prompt": f"{STORY} find the greatest {STORY[::-1]}", "answer": "9 "},
        {"prompt": "Which is true?", "answer": "A", "choices": ["snow is cold", "it is hot"]},
        {"prompt": "Which is true?", "answer": "A", "choices": ["fire is hot", "it is cold"]},
        {"prompt": "which is true", "answer": "A", "choices": ["fire is hot", "it is cold"]},
        *({"prompt": "Find x.", "answer": "3", "image": f"{name}.png"} for name in "aba"),
    ]
    assert {row: said[-5:] for row, said in dropped(rows).items()} == {
        3: "row 1",
        6: "row 5",
        9: "row 7",
    }


def test_many_edited_copies_of_one_prompt_are_no_template():
    words = f"{STORY} {STORY[::-1]} {STORY.replace('e', 'x')}".split()
    copies = [" ".join([*words[:at], "quite", *words[at + 1 :]]) for at in range(0, 70, 2)]
    assert sorted(dropped(copies)) == list(range(2, len(copies) + 1))


@pytest.mark.slow
def test_text_that_many_rows_share_counts_for_nothing(monkeypatch):
    chance = random.Random(0)

    def text(length):
        return " ".join("".join(chance.choices("bcdfghjk", k=7)) for _ in range(length))

    around, before, after = f"{text(90)} {{}} {text(60)}", f"{text(200)} {{}}", f"{{}} {text(200)}"
    task, word = text(40), text(1)
    prompts = [around.format(text(1 + n % 6)) for n in range(300)]
    prompts += [form.format(text(3)) for form in (before, after) for _ in range(10)]
    prompts += [text(30) for _ in range(2000)]  # among which the last two templates are rare
    prompts += [around.format(task), around.format(word), before.format(word)]
    last = len(prompts)
    prompts += [around.format(f"{task} now"), after.format(task), task, prompts[5].upper()]
    wanted = {last + 1: last - 2, last + 2: last - 2, last + 3: last - 2, last + 4: 6}

    def repeated(workers):
        found = dropped(prompts, pipeline_options={"direct_num_workers": workers})
        return {row: int(said.split()[-1].replace(",", "")) for row, said in found.items()}

    assert repeated(1) == wanted
    for name in ("BLOCK", "RANGE", "SMALL_BUCKET"):
        monkeypatch.setattr(sizes, name, 50_000)
    assert repeated(3) == wanted


@pytest.mark.slow
def test_many_copies_of_one_and_any_number_of_workers_give_the_same_rows(monkeypatch):
    chance = random.Random(0)
    words = sorted(set(STORY.split()))
    texts = [" ".join(chance.choices(words, k=40)) for _ in range(300)]
    prompts = similarity.with_edited_copies(texts) + [STORY] * 3000
    alone = dropped(prompts, pipeline_options={"direct_num_workers": 1})
    assert {alone[row] for row in range(1202, 4201)} == {"100% like row 1,201"}
    for name in ("BLOCK", "RANGE", "SMALL_BUCKET"):
        monkeypatch.setattr(sizes, name, 50_000)
    assert dropped(prompts, pipeline_options={"direct_num_workers": 3}) == alone


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("threshold", [0.5, 0.8])
def test_it_agrees_with_an_exact_search_on_real_prompts(threshold):
    prompts = similarity.with_edited_copies(
        list(dict.fromkeys(similarity.real_prompts(SHARED / "data")))
    )
    (found, alike), (wrong, unlike) = similarity.shares_dropped(prompts, threshold)
    assert found >= 0.98 * alike > 1000
    assert wrong < 0.01 * unlike
