"""Every exported row, graded again by the reward that made it, scores as it did."""

import json
import random

import pytest

from tests.generation.openai_server import serve
from tests.output.exports.batches import user
from tests.support import column, write_jsonl

TEMPLATE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
WORDS = ["3", "4", "1", "0", "E. coli", "the one that has a good many words in its text"]


def math(rng, n):
    golds = [(n, n), (n + 0.5, f"{2 * n + 1}/2"), (f"So #### {n}", n), ([str(n), "-7"], -7)]
    gold, right = rng.choice(golds)
    return f"What is number {n}?", {"answer": gold}, [rf"\boxed{{{a}}}" for a in (right, 999)]


def choice(rng, n):
    options, right = rng.sample(WORDS, 4), rng.randrange(4)
    stored = rng.choice([options, json.dumps(options), {"text": options, "label": list("ABCD")}])
    gold = rng.choice([right, "ABCD"[right]])
    form = rng.choice(["{0}", "{0}. {1}", "The answer is ({0})"])
    said = [form.format("ABCD"[at], options[at]) for at in (right, (right + 1) % 4)]
    return (
        f"Which is number {n}?",
        {rng.choice(["choices", "options"]): stored, "answer": gold},
        said,
    )


def exact_match(rng, n):
    gold = rng.choice([n, str(n), [str(n), "other"], {"target": [str(n)]}])
    return f"Name number {n}.", {"answer": gold}, [f"<answer>{a}</answer>" for a in (n, "no")]


def code(_, n):
    cases = [{"input": "1", "output": str(1 + n), "testtype": "functional"}]
    tests = [
        {"test": f"def check(f):\n    assert f(1) == {1 + n}\n", "entry_point": "add"},
        {"test_list": [f"assert add(1) == {1 + n}"], "solution": "def add(x): ..."},
        {"public_test_cases": json.dumps(cases), "metadata": '{"func_name": "add"}'},
        {"ground_truth": json.dumps({"inputs": [[1]], "outputs": [1 + n], "fn_name": "add"})},
    ][n % 4]
    program = "```python\ndef add(x):\n    return x + {}\n\ndef other():\n    pass\n```"
    return f"Write add for number {n}.", tests, [program.format(a) for a in (n, 99)]


def words(value):
    return value if isinstance(value, str) else value[-1]["content"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "count", "dress"),
    [
        (math, 12, TEMPLATE.format),
        (choice, 40, str),
        (exact_match, 12, lambda text: [user(text)]),
        (code, 4, str),
    ],
)
def test_exported_rows_score_as_they_did(rollsift, tmp_path, request, problem, count, dress):
    if problem is code:
        request.getfixturevalue("_sandbox")
    rng, reward = random.Random(count), ("--reward", problem.__name__, "--k", "all")
    problems = [problem(rng, n) for n in range(count)]
    for n, (question, more, said) in enumerate(problems):  # a file each, since the columns differ
        rows = [{"prompt": dress(question), "response": each, **more} for each in said]
        write_jsonl(tmp_path / f"in-{n}.jsonl", rows)
    files = tmp_path / "in-*.jsonl"
    first = rollsift("run", "--rollouts", files, *reward, "--export", "verl,sft,dpo,kto")
    verl, sft, dpo, kto = (first.dataset(n).to_list() for n in ("verl", "sft", "dpo", "kto"))
    assert (len(verl), len(sft), len(dpo), len(kto)) == (count, count, count, 2 * count)
    assert len({row["extra_info"]["index"] for row in verl}) == count

    claims = [(row["messages"][:-1], row["messages"][-1:], 1) for row in sft]
    claims += [(row["prompt"], row["chosen"], 1) for row in dpo]
    claims += [(row["prompt"], row["rejected"], 0) for row in dpo]
    claims += [(row["prompt"], row["completion"], int(row["label"])) for row in kto]
    again = [
        row | {"response": response, "claimed": score}
        for row in verl
        for response, score in {
            (words(said), score)
            for asked, said, score in claims
            if words(row["prompt"]) in words(asked)
        }
    ]
    second = rollsift("run", "--rollouts", write_jsonl(tmp_path / "again.jsonl", again), *reward)
    assert len(second.data) == 2 * count
    assert column(second.data, "reward") == column(second.data, "claimed")


@pytest.mark.slow
def test_a_generator_is_asked_the_options(rollsift, tmp_path):
    rows = [{"question": "Which?", "choices": [x, "z"], "answer": 0} for x in "xy"]
    with serve() as server:
        done = rollsift(
            *("run", "--prompts", write_jsonl(tmp_path / "p.jsonl", rows), "--reward", "choice"),
            *("--generator", server.address, "--num_generations", 2, "--k", "all"),
        )
    asked = {f"Which?\nA. {x}\nB. z" for x in "xy"}
    assert set(server.given) == set(column(done.groups, "prompt")) == asked


@pytest.mark.slow
def test_options_in_the_text_and_in_a_column_are_one_prompt(rollsift, tmp_path):
    sets = [{"prompt": "Which?", "choices": [x, "z"], "answer": a} for x, a in ("xA", "yB")]
    texts = [{"prompt": p} for p in ("Which?\nA. x\nB. z", "Which?\n\n(A) y\n(B) z\n")]
    both = write_jsonl(tmp_path / "both.jsonl", [*sets, *texts, {"prompt": "Which?"}])
    assert len(rollsift("prompts", "--prompts", both, "--dedupe").data) == 3
    rows = [row | {"response": "A"} for row in (*sets, *texts)]
    joined = rollsift(
        *("run", "--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), "--reward", "choice"),
        *("--prompts", write_jsonl(tmp_path / "p.jsonl", sets)),
    )
    assert sorted((g["size"], g["pass_rate"]) for g in joined.groups) == [(2, 0), (2, 1)]


def test_a_collator_encodes_the_options(tokenizer):
    from rollsift.trainer import PromptCollator

    rows = [{"prompt": "one", "choices": ["two", "three"]}, {"prompt": "one\nA. two\nB. three"}]
    first, second = PromptCollator(tokenizer, 12)(rows)["input_ids"].tolist()
    assert first == second
