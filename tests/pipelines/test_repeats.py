import re

import pytest

from tests.support import write_jsonl

ROWS = [
    {"prompt_id": n, "prompt": f"q{n % 3}", "response": "r", "answer": int(n == 7), "score": k}
    for n in range(300)
    for k in (0, 1)
]


def test_the_summary_tells_of_repeated_prompts_and_of_two_golds(rollsift, tmp_path):
    run = rollsift("run", "--rollouts", write_jsonl(tmp_path / "in.jsonl", ROWS))
    assert "in more than one group: 3 of 3 distinct, up to 100 times" in run.err
    assert "different ground truths: 1 of 3 distinct" in run.err


def test_the_summary_and_the_report_tell_of_repeats_in_a_prompt_file(rollsift, tmp_path):
    run = rollsift("prompts", "--prompts", write_jsonl(tmp_path / "in.jsonl", ROWS[::2]))
    assert "kept more than once: 3 of 3 distinct, up to 100 times" in run.err
    assert "The first prompts that were kept" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize("media", ["images", "videos", "audios"])
def test_one_question_about_different_media_is_no_repeat(run, media):
    rows = [
        {"prompt": "What is this?", media: [f"{n // 2}.bin"], "response": "r", "score": n % 2}
        for n in range(6)
    ]
    done = run(rows)
    assert len(done.groups) == 3
    assert "Repeated prompts" not in done.err


@pytest.mark.slow
def test_a_dump_of_many_steps_is_told_how_to_export_each_prompt_once(run):
    rows = [
        {"input": f"q{n}", "output": "r", "score": int(k < step), "step": step}
        for step in range(1, 13)
        for n in range(3)
        for k in range(13)
    ]
    said = run(rows, "--export", "verl").err
    assert "more than once: 3 of 3 distinct, up to 12 times. Each step has groups" in said
    advice = re.search(r"--group_by \S+", said)[0].split()
    pooled = run(rows, "--export", "verl", *advice)
    assert [row["extra_info"]["pass_rate"] for row in pooled.rows("export/verl")] == [0.5] * 3
    assert "more than once" not in pooled.err
