import pytest

from rollsift.errors import UserError
from rollsift.trainer import RolloutCollator, RolloutDataset
from tests.generation.generating import generate
from tests.generation.openai_server import serve
from tests.pipelines.test_generation import job
from tests.support import column, write_jsonl

SYSTEM, ASKED = {"role": "system", "content": "two"}, {"role": "user", "content": "mixed"}


@pytest.fixture
def server():
    with serve() as running:
        yield running


@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--target_groups", 1], marks=pytest.mark.slow)]
)
def test_the_server_the_ids_the_exports_and_the_trainer_all_get_it(
    rollsift, tmp_path, server, tokenizer, flags
):
    given = ["--system_prompt", "two", "--tokenizer", tokenizer, "--export", "sft,verl", *flags]
    run = rollsift(*job(tmp_path, server, ["mixed"]), *given)
    assert column(server.requests, "messages") == [[SYSTEM, ASKED]]
    assert column(run.data, "prompt") == ["mixed"] * 2
    ids = [2, 4, 1, 7, 2, 1, 8]  # <unk> two <eos> user <unk> <eos> assistant
    assert column(run.data, "prompt_ids") == [ids] * 2
    assert run.rows("export/sft")[0]["messages"][:2] == [SYSTEM, ASKED]
    assert run.rows("export/verl")[0]["prompt"] == [SYSTEM, ASKED]
    (rows,) = RolloutDataset(run.folder, groups_per_batch=1)
    assert RolloutCollator(tokenizer)(rows)["prompt_ids"].tolist() == [ids] * 2


@pytest.mark.slow
def test_a_chats_own_system_message_stands_and_is_counted(rollsift, tmp_path, server):
    own = [{"role": "system", "content": "mine"}, ASKED]
    file = write_jsonl(tmp_path / "p.jsonl", [{"prompt": p, "answer": "1"} for p in ([ASKED], own)])
    how = ["--generator", server.address, "--reward", "math", "--system_prompt", "two"]
    run = rollsift("run", "--prompts", file, *how)
    assert sorted(column(server.requests, "messages"), key=str) == [own, [SYSTEM, ASKED]]
    assert "kept their own system message, in place of --system_prompt: 1." in run.err


@pytest.mark.parametrize(
    ("prompt", "how", "cause"),
    [
        ([3, 4], {}, "token ids"),
        ("<|im_start|>user\nHi", {}, "through a chat template"),
        ("Hi", {"raw_prompts": True}, "--raw_prompts"),
    ],
)
def test_a_prompt_that_has_no_place_for_it_is_refused(server, prompt, how, cause):
    with pytest.raises(UserError, match=cause):
        generate(server.address, [prompt], system_prompt="two", **how)
    assert not server.requests
