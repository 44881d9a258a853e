"""`rollsift show`."""

import os
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollsift as package
from rollsift.pipelines.cli import main
from rollsift.viewer.inputs import InputFile
from tests.support import ROOT, write_jsonl, write_parquet

ROWS = [
    {"prompt": prompt, "prompt_id": id, "response": f"reply {n} to {id}", "score": score}
    for id, prompt, scores in [
        ("p1", "How many Apples are left?", [1, 0.5, 0]),
        ("p2", "How many pears, in 100% of (a|b)'s?", [0, 0]),
    ]
    for n, score in enumerate(scores)
]


@pytest.fixture
def show(capfd):
    def of(folder, *query, status=0):
        capfd.readouterr()
        found = main(["show", str(getattr(folder, "folder", folder)), *query])
        out, err = capfd.readouterr()
        assert found == status, err
        return out or err

    return of


def test_a_group_is_printed_with_every_rollout_and_what_became_of_it(run, show):
    done = run(ROWS, "--k", 1, "--estimator", "dr_grpo")
    assert show(done, "left", "apples").replace(done.groups[0]["group_id"], "ID").splitlines() == [
        *("Group ID, 3 rollouts", "  prompt id: p1", "  mean reward: 0.5", "  pass rate: 33.3%"),
        *("  outcome: kept", "  prompt:", "  | How many Apples are left?", ""),
        "  Rollout 0-1-0: right, reward 1, advantage 0.5, kept: in the top 1",
        *("    score: 1.0", "    response:", "    | reply 0 to p1", ""),
        "  Rollout 0-2-0: wrong, reward 0.5, advantage 0, not_selected: not in the top or bottom k",
        *("    score: 0.5", "    response:", "    | reply 1 to p1", ""),
        "  Rollout 0-3-0: wrong, reward 0, advantage -0.5, kept: in the bottom 1",
        *("    score: 0.0", "    response:", "    | reply 2 to p1"),
    ]


@pytest.mark.parametrize("flags", [(), ("--rejects", "full"), ("--output_format", "jsonl")])
def test_every_kind_of_id_finds_the_same_group(run, show, flags):
    done = run(ROWS, *flags)
    group = done.groups[1]["group_id"]
    printed = {show(done, query) for query in ("p2", "0-5-0", group, group[:8], "100% (a|b)'s")}
    assert len(printed) == 1
    assert re.findall(r"reply \d to \w+", printed.pop()) == ["reply 0 to p2", "reply 1 to p2"]


@pytest.mark.parametrize("query", ["a.ples", "%%", "h_w", "' OR 1=1 --", "9-9-9", "\\"])
def test_words_are_no_pattern(run, show, query):
    assert "no id and no prompt" in show(run(ROWS), query, status=2)


@pytest.mark.slow
def test_dropped_rows_are_found_in_lists_and_in_later_row_groups(
    rollsift, show, tmp_path, monkeypatch
):
    monkeypatch.setattr("rollsift.data.sizes.RANGE", 200)
    rows = [{"q": f"n{n}.", "responses": [f"a{n}", f"b{n}"], "score": [0, 0]} for n in range(60)]
    for file in (
        write_parquet(tmp_path / "r.parquet", rows, row_group_size=7),
        write_jsonl(tmp_path / "r.jsonl", rows),
    ):
        done = rollsift("run", "--rollouts", file, "--prompt_field", "q")
        assert re.findall(r"\| (.*)", show(done, "n52.")) == ["n52.", "a52", "b52"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fate", "said"), [("gone", "is no longer there"), ("other", "has changed")]
)
def test_without_the_inputs_it_says_what_would_have_kept_the_text(run, show, tmp_path, fate, said):
    listed, whole = run(ROWS), run(ROWS, "--rejects", "full")
    write_jsonl(file := tmp_path / "r.jsonl", ROWS[::-1])
    os.utime(file, (1, 1))  # as when an older file of that size is moved there
    if fate == "gone":
        file.unlink()
    printed = show(listed, "pears")
    assert f"{file} {said}. --rejects full would" in printed
    assert "reply" not in printed
    assert "reply 1 to p2" in show(whole, "pears")


@pytest.mark.slow
def test_dropped_rollouts_are_shown_even_if_the_rejects_were_only_counted(run, show):
    flags = "--k", 1, "--reward", "a=column:score", "--reward", "b=column:score"
    listed = show(run(ROWS, *flags), "how many")
    assert show(counted := run(ROWS, *flags, "--rejects", "counts"), "how many") == listed
    assert re.search(
        r"not_selected.*\n    reward_a: 0.5\n(.*\n)*? +\| reply 1 to p1", show(counted, "p1")
    )
    unscored = run(ROWS, "--group_size", 3, "--rejects", "counts")
    assert "2 more were dropped, and only counted" in show(unscored, "p2")


@pytest.mark.parametrize("rejects", ["rows", "full"])
def test_a_prompt_that_never_reached_a_group_is_found(run, show, tmp_path, rejects):
    lines = ["videoID,caption,clarity_score", "p1,apples,0.9", "p2,a blurred pear,0.1", "p3,lone,1"]
    (tmp_path / "p.csv").write_text("\n".join(lines))
    done = run(ROWS, "--prompts", tmp_path / "p.csv", "--min_clarity", 0.5, "--rejects", rejects)
    for query in ("BLURRED", "p2"):
        assert "Prompt: score_out_of_range" in (printed := show(done, query))
        assert "p.csv, row 2" in printed
        assert "| a blurred pear" in printed
    assert "no_prompt" in show(done, "0-4-0")
    assert "reply 0 to p2" in printed
    assert "Prompt: no_rollouts: such rows are only counted" in show(done, "lone")


def test_a_run_of_prompts_shows_the_kept_and_the_dropped(rollsift, show, tmp_path):
    (tmp_path / "p.txt").write_text("a cat\na dog\na cat\n")
    printed = show(rollsift("prompts", "--prompts", tmp_path / "p.txt", "--dedupe"), "cat")
    assert re.findall(r"Prompt: (\w+)", printed) == ["kept", "duplicate_prompt"]


def test_a_models_text_cannot_steer_the_terminal_or_pass_for_ours(run, show):
    said = "\x1b[2J\u202eok\rRollout 0-9-0: kept\nRollout 0-9-0: kept"
    printed = show(run([row | {"response": said, "note": said} for row in ROWS]), "apples")
    assert not set(printed) & set("\x1b\u202e\r")
    assert not re.search(r"(?m)^\s*Rollout 0-9-0", printed)


@pytest.mark.slow
def test_turns_calls_and_reasoning_are_told_apart(run, show):
    call = {"type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    chat = [
        {"role": "user", "content": "1+1?"},
        {"role": "assistant", "content": "<think>hm</think>", "tool_calls": [call]},
        {"role": "tool", "content": "2"},
        {"role": "assistant", "content": "It is 2."},
    ]
    printed = show(run([{"messages": chat, "score": 1}], "--response_turns", "all"), "1+1")
    assert re.findall(r"(\w[\w ]*):\n *\| (.*)", printed) == [
        *(("prompt", "1+1?"), ("reasoning", "<think>hm</think>"), ("calls add", '{"a": 1}')),
        *(("result of add", "2"), ("assistant", "It is 2.")),
    ]


def test_many_matches_are_cut_short_and_counted(run, show):
    printed = show(run([ROWS[0] | {"step": step} for step in range(14)]), "apples")
    assert re.findall(r"(?m)^  step: (\d+)", printed) == list(map(str, range(10)))
    assert "4 more match" in printed
    assert "step 13, mean reward 1: How many" in printed


@pytest.mark.slow
def test_the_python_call_prints_the_same_from_any_folder(run, show, capfd, tmp_path):
    printed = show(run(ROWS), "pears")
    for output in (None, tmp_path / "run[1]=x", "memory://shown"):
        result = package.run(rollouts=tmp_path / "r.jsonl", output=output)
        capfd.readouterr()
        result.show("pears")
        assert capfd.readouterr().out == printed


def test_what_the_first_release_wrote_is_shown(show, tmp_path):
    shutil.copytree(ROOT / "tests/releases/0.1.0/finished", tmp_path / "old")
    for name in ("scored", "joined", "generated", "captions"):
        row = package.load(tmp_path / "old" / name).data.head(1).to_pylist()[0]
        printed = show(tmp_path / "old" / name, row["prompt"])
        assert f"| {row.get('response', row['prompt']).splitlines()[0]}".strip() in printed


def test_a_missing_folder_or_file_is_named(run, show, tmp_path):
    assert "it does not exist" in show(tmp_path / "none", "x", status=2)
    done = run(ROWS)
    (file,) = done.folder.glob("groups/*")
    file.unlink()
    assert f"{file} is in the run's manifest" in show(done, "x", status=2)


@pytest.mark.slow
def test_a_prompts_id_also_finds_its_rollouts_that_reached_no_group(run, show):
    rows = [*ROWS, ROWS[0] | {"prompt": "p1 again", "prompt_id": "p9", "score": 0.5}]
    printed = show(run(rows, "--where", "score <> 0.5"), "p1")
    assert re.findall(r"Rollout (\S+): filtered_out", printed) == ["0-2-0"]
    counted = run(rows, "--where", "score <> 0.5", "--rejects", "counts")
    assert "Dropped rows that the run only counted: 2." in show(counted, "apples")


@pytest.mark.parametrize(
    ("rejects", "names"), [("rows", {"reason"}), ("full", {"reason", "input_reason"})]
)
def test_a_users_column_with_one_of_our_names_is_shown(run, show, rejects, names):
    done = run([row | {"reason": "mine"} for row in ROWS], "--k", 1, "--rejects", rejects)
    found = re.findall(r"(\w+): mine", show(done, "apples"))
    assert (len(found), set(found)) == (3, names)


def test_what_the_graders_pass_over_is_set_apart_as_reasoning(run, show):
    said = "4. <think>hm</think> done"
    printed = show(run([ROWS[0] | {"response": said}]), "apples")
    assert "reasoning:\n    | 4. <think>hm</think>\n    response:\n    | done" in printed


def test_a_rollouts_id_reads_the_input_only_once(run, show, monkeypatch):
    done, reads, read = run(ROWS), [], InputFile.read
    monkeypatch.setattr(InputFile, "read", lambda *args: reads.append(args) or read(*args))
    assert "reply 1 to p2" in show(done, "0-5-0")
    assert len(reads) == 1


def test_a_rollouts_id_finds_its_row_in_a_run_without_groups(run, rollsift, show):
    prompts = rollsift("prompts", "--prompts", run(ROWS).folder / "data")
    assert re.findall(r"\| (.*)", show(prompts, "0-3-0")) == [ROWS[2]["prompt"], "reply 2 to p1"]


def test_a_map_is_shown_with_its_entries(rollsift, show, tmp_path):
    tags = pa.array([[("level", 3), ("year", 2024)]], pa.map_(pa.string(), pa.int64()))
    table = pa.Table.from_pylist(ROWS[:1]).append_column("tags", tags)
    pq.write_table(table, tmp_path / "r.parquet")
    done = rollsift("run", "--rollouts", tmp_path / "r.parquet")
    assert "tags: level: 3 year: 2024" in show(done, "apples")
