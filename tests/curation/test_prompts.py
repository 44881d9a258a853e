import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors

from rollsift.curation import sampling
from rollsift.curation.prompts import encode_prompts
from rollsift.errors import RunError, UserError
from rollsift.generation.rounds import Round, next_size
from rollsift.transforms import PromptSettings
from tests.generation.generating import placed
from tests.support import column

EOS, ONE, TWO, THREE, FOUR, USER, ASSISTANT, BOS = 1, 3, 4, 5, 6, 7, 8, 9
ASKED = [{"role": "user", "content": "one"}]
ANSWERED = [*ASKED, {"role": "assistant", "content": "two"}]


def encode(tokenizer, rows, **settings):
    outcome = encode_prompts(placed(rows), PromptSettings(tokenizer=tokenizer, **settings), False)
    rejected = [(r["reason"], r["detail"]) for b in outcome.rejected for r in b.to_pylist()]
    return column(outcome.kept.to_pylist(), "prompt_ids"), rejected


@pytest.fixture(scope="module")
def with_bos(tokenizer, tmp_path_factory):
    """Both the tokenizer and its template add BOS, and the template lists the tools."""
    made = transformers.AutoTokenizer.from_pretrained(tokenizer)
    made.add_special_tokens({"bos_token": "<s>"})
    made.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    tools = "{% for t in tools or [] %}{{ t.values() | join(' ') }} {% endfor %}"
    made.chat_template = f"<s> {tools}{made.chat_template}"
    made.save_pretrained(folder := tmp_path_factory.mktemp("bos"))
    return str(folder)


def test_messages_get_the_generation_prompt_and_lose_a_trailing_answer(tokenizer):
    assert encode(tokenizer, [ASKED, ANSWERED])[0] == [[USER, ONE, EOS, ASSISTANT]] * 2


def test_the_answer_is_kept_for_distillation(tokenizer):
    ids, _ = encode(tokenizer, [ANSWERED], keep_response=True)
    assert ids == [[USER, ONE, EOS, ASSISTANT, TWO, EOS]]


def test_there_is_one_bos(with_bos):
    assert encode(with_bos, [ASKED])[0] == [[BOS, USER, ONE, EOS, ASSISTANT]]
    assert encode(with_bos, ["one", "<s> one"])[0] == [[BOS, ONE]] * 2


def test_tools_count_without_the_keys_that_only_other_tools_have(with_bos):
    ids, _ = encode(with_bos, [{"prompt": ASKED, "tools": [{"a": "three"}, {"b": "four"}]}])
    assert ids == [[BOS, THREE, FOUR, USER, ONE, EOS, ASSISTANT]]


@pytest.mark.parametrize(
    ("truncation", "ids", "rejected"),
    [
        ("delete", [[ONE, TWO]], [("too_long", "3 tokens")]),
        ("left", [[ONE, TWO], [TWO, THREE]], []),
        ("right", [[ONE, TWO], [ONE, TWO]], []),
    ],
)
def test_a_prompt_over_the_limit_is_rejected_or_cut(tokenizer, truncation, ids, rejected):
    how = {"max_prompt_length": 2, "truncation": truncation}
    assert encode(tokenizer, ["one two", "one two three"], **how) == (ids, rejected)
    assert encode(tokenizer, [[ONE, TWO], [ONE, TWO, THREE]], **how) == (ids, rejected)


def test_a_prompt_that_cannot_be_encoded_costs_no_other(tokenizer):
    ids, rejected = encode(tokenizer, [[{"role": "user", "content": None}], ASKED, ANSWERED[1:]])
    assert len(ids) == 1
    assert rejected == [
        ("encode_failed", "message 1 has no content"),
        ("encode_failed", "there is no message to answer"),
    ]


def test_messages_need_a_chat_template(tokenizer, tmp_path):
    plain = transformers.AutoTokenizer.from_pretrained(tokenizer)
    plain.chat_template = None
    plain.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="has no chat template"):
        encode(str(tmp_path), [ASKED])


def draw(tokenizer, prompts, wanted, **settings):
    how = PromptSettings(tokenizer=tokenizer, max_prompt_length=1, **settings)
    taking, seen = sampling.Draw(wanted, how.max_resample_rounds), []

    def check(batch):
        seen.extend(batch["prompt"].to_pylist())
        return encode_prompts(batch, how, False)

    kept = [p for o in taking.take(placed(prompts), check) for p in o.kept["prompt"].to_pylist()]
    taking.check_enough()
    return kept, seen


def test_a_replacement_is_checked_in_turn_and_nothing_beyond_is_encoded(tokenizer):
    prompts = ["one", "too long", "this too", "two", "three", "four"]
    assert draw(tokenizer, prompts, 2) == (["one", "two"], prompts[:4])


def test_running_out_says_of_what_and_which_flag_helps(tokenizer):
    prompts = ["one", *["too long"] * 5, "two"]
    said = r"attempts ran out: 1 valid of 4 tried, 3 failed \(3 too_long\). Raise --max_resample"
    with pytest.raises(RunError, match=said):
        draw(tokenizer, prompts, 2, max_resample_rounds=1)
    with pytest.raises(RunError, match=r"prompts ran out: 2 valid of 7 tried.*Lower --num_prompts"):
        draw(tokenizer, prompts, 3)


def test_every_prompt_is_as_likely_to_come_first_in_a_shuffle():
    batch = placed(["p"] * 10)
    firsts = [sampling.draw_order(sampling.shuffled(batch, seed)).argmin() for seed in range(2000)]
    assert np.bincount(firsts) / 2000 == pytest.approx([0.1] * 10, abs=0.025)


@given(st.permutations(range(12)), st.integers(1, 15))
def test_a_shortlist_never_drops_a_prompt_that_may_be_drawn(starts, size):
    shortlist, kept = sampling.Shortlist(size), set()
    for start in starts:
        (outcome,) = shortlist.add(placed(["p"] * 3, first=3 * start))
        kept |= set(sampling.draw_order(outcome.kept).tolist())
    assert kept >= set(range(size))


def test_a_round_is_sized_by_the_share_kept_so_far():
    assert next_size([], 100, False) == 100
    quarter = [Round(1, 100, 800, 25)]
    assert 300 <= next_size(quarter, 100, False) < next_size(quarter, 100, True) < 400
    assert next_size([Round(1, 100, 800, 0)], 100, False) == 1000
    assert next_size([*quarter, Round(2, 310, 2480, 75)], 100, False) == 0
