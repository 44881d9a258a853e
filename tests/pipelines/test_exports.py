"""The exports of whole runs, and those who read them."""

import io
import math
from collections import Counter

import pyarrow.parquet as pq
import pytest
from PIL import Image

from rollsift.data import sizes
from tests.output.exports.batches import assistant, user
from tests.support import (
    SHARED,
    column,
    needs_shared,
    scored,
    write_jsonl,
    write_parquet,
    write_reward,
)

EXPORTS = ("verl", "sft", "dpo", "kto")
ALL = ("--export", ",".join(EXPORTS))


def test_exports_ignore_the_selection_and_only_verl_follows_the_filter(run):
    rows = scored(a=[0, 1, 0], b=[1, 1], c=[0, 0], d=[1, 0])
    result = run(rows, *ALL, "--bottom_k", 1, "--target_groups", 1, "--keep_order")
    assert column(result.data, "reward") == [0]
    verl, sft, dpo, kto = (result.dataset(name).to_list() for name in EXPORTS)
    assert [(row["prompt"], row["extra_info"]["pass_rate"]) for row in verl] == [
        ([user("a")], 1 / 3)
    ]
    assert [row["messages"][0]["content"] for row in sft] == ["a", "b", "d"]
    assert column(dpo, "chosen") == [[assistant("a1")], [assistant("d0")]]
    assert kto == [
        {"prompt": [user(row["prompt"])], "completion": [assistant(row["response"])]}
        | {"label": row["score"] == 1}
        for row in rows
    ]
    assert result.manifest["exports"]["dpo"] == {
        "unit": "groups",
        "seen": 4,
        "rows": 2,
        "left_out": {"tie": 2},
        "files": [{"path": "export/dpo/rollsift-00000.parquet", "rows": 2}],
    }
    assert result.out.splitlines()[-5:] == [
        "  export/dpo/   2 rows in 1 file; groups left out: 2 tie",
        "  export/kto/   9 rows in 1 file; labels: 5 false, 4 true",
        "  report.html",
        "  statistics.json",
        "  manifest.json",
    ]


@pytest.mark.parametrize(
    ("rows", "flags", "words"),
    [
        ([{"prompt": "p", "response": [1], "score": 1}], [], "Give --tokenizer"),
    ],
)
def test_what_the_columns_show_is_refused_before_any_work(run, rows, flags, words, monkeypatch):
    monkeypatch.setattr("rollsift.pipelines.launch._run", None)
    assert words in run(rows, "--export", "sft", *flags, status=2).err


@pytest.mark.slow
def test_a_reward_model_needs_a_threshold_before_any_work(run, tmp_path, tokenizer, monkeypatch):
    from tests.rewards.test_models import save_decoder

    save_decoder(tmp_path / "rm", tokenizer)
    monkeypatch.setattr("rollsift.pipelines.launch._run", None)
    result = run(scored(a=[1]), "--export", "kto", f"--reward=x=model:{tmp_path}/rm", status=2)
    assert "needs --kto_threshold X" in result.err


@pytest.mark.slow
def test_a_missing_threshold_costs_no_reward_call_twice(rollsift, tmp_path):
    source = f"""
        def f(solution_str):
            print(solution_str, file=open({str(tmp_path / "calls")!r}, "a"), flush=True)
            return int(solution_str[1]) / 2 + 2
    """
    rollouts = write_jsonl(tmp_path / "r.jsonl", scored(a=[0, 0, 0], b=[0, 0]))
    job = ("run", "--rollouts", rollouts, f"--reward={write_reward(tmp_path, source)}:f")
    job += ("--k", "all", "--export", "sft")
    first = rollsift(*job, status=2)
    assert "needs --sft_min_reward X" in first.err
    second = rollsift(*job, "--sft_min_reward", 3, "--resume", output=first.folder)
    assert second.rows("export/sft") == [{"messages": [user("a"), assistant("a2")]}]
    assert sorted((tmp_path / "calls").read_text().split()) == ["a0", "a1", "a2", "b0", "b1"]


def test_verl_gets_the_joined_prompt_and_not_the_rollouts_templated_copy(run, tmp_path):
    prompts = [{"prompt_id": 1, "prompt": [user("q")], "data_source": "s", "answer": "4"}]
    rows = [{**row, "prompt_id": 1, "prompt": "[INST] q"} for row in scored(a=[1, 0])]
    flags = ("--prompts", write_jsonl(tmp_path / "p.jsonl", prompts), "--k", "all")
    result = run(rows, *flags, "--export", "verl")
    assert column(result.rows("export/verl"), "prompt") == [[user("q")]]
    assert not result.err


@pytest.mark.slow
def test_pairs_and_the_best_follow_the_estimators_order(run):
    rewards = zip([6, 5, 5.5, 5.4], [0.20, 0.35, 0.27, 0.28], strict=True)
    rows = [{"prompt": "p", "response": f"r{a}", "a": a, "b": b, "c": b} for a, b in rewards]
    flags = [f"--reward=column:{name}" for name in "abc"] + ["--estimator=gdpo", "--clip=0.01"]
    done = run(rows, *flags, "--export=sft,dpo", "--sft_min_reward=6", "--raw_prompts")
    assert done.rows("export/dpo") == [{"prompt": "p", "chosen": "r5", "rejected": "r6"}]
    assert column(done.rows("export/sft"), "completion") == ["r5.5"]  # r5 is below the least


@pytest.mark.slow
def test_one_plain_prompt_makes_messages_of_every_shard(run, monkeypatch):
    for name, size in {"SMALL_BUCKET": 1, "RANGE": 2000, "SPILL": 1000, "SHARD": 3000}.items():
        monkeypatch.setattr(sizes, name, size)
    rows = scored(**{f"[INST] q{n} [/INST]": [1, 0] for n in range(60)}, q=[1, 0])
    asked = column(run(rows, "--export", "dpo").dataset("dpo"), "prompt")
    assert sorted(chat[0]["content"] for chat in asked) == sorted(f"q{n}" for n in ["", *range(60)])


def test_empty_test_files_are_warned_of(run):
    assert "--test_size" in run(scored(a=[1, 0]), "--export", "flow_grpo").err


def test_without_rows_each_export_is_a_file_with_its_columns(run):
    result = run([], *ALL, "--k", "all")
    assert pq.read_table(result.folder / "export/dpo").column_names == [
        "prompt",
        "chosen",
        "rejected",
    ]
    for name in EXPORTS:
        assert list(result.dataset(name, streaming=True)) == []
        assert f"The export {name} is empty" in result.err


@pytest.mark.slow
def test_the_rows_and_their_order_do_not_depend_on_workers_or_shards(run, monkeypatch):
    rows = scored(**{f"g{n}_": [n % 2, 1, 0, n % 3 // 2] for n in range(200)})
    one = run(rows, *ALL, "--k", "all", "--direct_num_workers", 1)
    for name, size in {
        "SMALL_BUCKET": 1,
        "RANGE": 5000,
        "SPILL": 3000,
        "SHARD": 5000,
    }.items():
        monkeypatch.setattr(sizes, name, size)
    many = run(rows, *ALL, "--k", "all", "--direct_num_workers", 3)
    for name in EXPORTS:
        assert len(many.manifest["exports"][name]["files"]) > 1
        assert many.dataset(name).to_list() == one.rows(f"export/{name}")
    prompts = column(one.rows("export/kto"), "prompt")
    assert sum(map(list.__eq__, prompts, prompts[1:])) < 20


@pytest.mark.slow
def test_datasets_decodes_the_images(rollsift, tmp_path):
    Image.new("RGB", (3, 2)).save(png := io.BytesIO(), "PNG")
    rows = [{**row, "images": [{"bytes": png.getvalue()}]} for row in scored(a=[1, 0])]
    rollouts = write_parquet(tmp_path / "r.parquet", rows)
    result = rollsift("run", "--rollouts", rollouts, *ALL, "--k", "all")
    assert [result.dataset(name)[0]["images"][0].size for name in EXPORTS] == [(3, 2)] * 4


@needs_shared
@pytest.mark.slow
def test_the_exports_of_gsm8k_match_its_published_labels(rollsift):
    flags = ("--reward", "column:is_correct", "--k", "all")
    result = rollsift("run", "--rollouts", SHARED / "data/gsm8k", *flags, *ALL)
    verl, sft, dpo, kto = map(result.dataset, EXPORTS)
    assert Counter(info["pass_rate"] for info in verl["extra_info"]) == {
        0.25: 145,
        0.5: 113,
        0.75: 95,
    }
    assert (len(sft), len(dpo), len(kto), sum(kto["label"])) == (660 - 219, 353, 2640, 1008)


def calling(**arguments):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "one"}]


TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {key: 1}}} for key in "xy"]
# Each has a prompt, a good and a bad response, and the tokens of the prompt with the good one.
FORMS = {
    "raw": ("one ", "two", "three", "one two <eos>"),
    "text": ("one", "two", "three", "user one <eos> assistant two <eos>"),
    "tools": (
        [user("one")],
        [*calling(x=1), assistant("two")],
        [*calling(y=2), assistant("three")],
        "four user one <eos> assistant one <eos> <unk> one <eos> assistant two <eos>",
    ),
}
# It says "four" for the tools as they were given, and "one" for each argument of a call.
TEMPLATE = (
    "{% if tools and tools[0].function.parameters == {'x': 1} %}four {% endif %}"
    "{% for m in messages %}{{ m.role }} {% if 'tool_calls' in m %}"
    "{% for _ in m.tool_calls[0].function.arguments %}one {% endfor %}"
    "{% else %}{{ m.content }} {% endif %}<eos> {% endfor %}"
    "{% if add_generation_prompt %}assistant {% endif %}"
)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_trls_trainers_take_a_step(run, tmp_path, tokenizer, form):
    import transformers
    import trl

    from tests.rewards.test_models import save_decoder

    prompt, good, bad, tokens = FORMS[form]
    rows = [
        {"prompt_id": n, "prompt": prompt, "response": response, "score": score}
        | ({"tools": TOOLS} if form == "tools" else {})
        for n in range(2)
        for response, score in ((good, 1), (bad, 0))
    ]
    result = run(rows, *ALL, "--k", "all", *["--raw_prompts"] * (form == "raw"))
    save_decoder(tmp_path / "model", tokenizer, transformers.LlamaForCausalLM)
    policy = transformers.AutoTokenizer.from_pretrained(tokenizer)
    policy.chat_template = TEMPLATE
    for name in ("sft", "dpo", "kto"):
        how = {"max_steps": 1, "per_device_train_batch_size": 2, "learning_rate": 0.1}
        how |= {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
        trainer = getattr(trl, f"{name.upper()}Trainer")(
            model=str(tmp_path / "model"),
            args=getattr(trl, f"{name.upper()}Config")(output_dir=str(tmp_path / name), **how),
            train_dataset=result.dataset(name),
            processing_class=policy,
        )
        row = next(row for row in trainer.train_dataset if row.get("label", True))
        parts = ("input_ids", "prompt_ids", "chosen_ids", "completion_ids")
        seen = policy.decode([token for part in parts for token in row.get(part, ())])
        assert seen == tokens
        before = trainer.model.lm_head.weight.detach().clone()
        assert math.isfinite(trainer.train().training_loss)
        assert not trainer.model.lm_head.weight.equal(before)


def test_sft_takes_several_different_passing_rollouts_of_a_group(run):
    rows = scored(a=[1, 1, 1, 0], b=[1, 0], c=[0, 0]) + scored(b=[1])
    done = run(rows, "--export", "sft", "--sft_per_prompt", 2)
    answers = sorted(row["messages"][1]["content"] for row in done.rows("export/sft"))
    assert [answer[0] for answer in answers] == ["a", "a", "b"]
    assert len(set(answers) - {"a3", "b1"}) == 3
    about = done.manifest["exports"]["sft"]
    assert (about["unit"], about["seen"]) == ("rollouts", 9)
    assert about["left_out"] == {"below_min_reward": 4, "over_quota": 1, "same_response": 1}


def test_several_rollouts_for_sft_are_the_best(run):
    flags = ("--export", "sft", "--sft_per_prompt", 2, "--sft_min_reward", 2, "--keep_order")
    done = run(scored(a=[3, 9, 1, 5]), *flags)
    assert [row["messages"][1]["content"] for row in done.rows("export/sft")] == ["a1", "a3"]


def test_a_bound_on_the_pass_rate_holds_for_every_export(run):
    rows = scored(easy=[1, 1], fair=[1, 1, 0], hard=[1, 0, 0, 0], never=[0, 0])
    done = run(rows, "--export", "sft,dpo,kto,verl", "--max_pass_rate", 0.5)
    exports = done.manifest["exports"]
    assert {name: about["rows"] for name, about in exports.items()} == {
        "sft": 1,
        "dpo": 1,
        "kto": 6,
        "verl": 1,
    }
    lost = [exports[name]["left_out"]["pass_rate_out_of_range"] for name in ("sft", "dpo", "kto")]
    assert lost == [2, 2, 5]
