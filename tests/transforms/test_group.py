import re

import pytest

from rollsift.storage.key_ranges import KeyRange
from rollsift.transforms import GroupRolloutsByPrompt, GroupSettings, ReadKoalaPrompts, ReadRollouts
from tests.readers.reading import set_sizes
from tests.support import by_response, write_jsonl
from tests.transforms.beam import run, through


def partition(rows):
    groups = {}
    for row in rows:
        groups.setdefault(row["group_id"], []).append(row["response"])
    return sorted("".join(sorted(responses)) for responses in groups.values())


def rollouts(*keys):
    return [{"prompt": "p", "response": "abcdef"[i], **key} for i, key in enumerate(keys)]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([{"images": ["1.png"]}, {"images": ["2.png"]}, {"images": ["1.png"]}], ["ac", "b"]),
        (
            [{"prompt_id": "7", "prompt": "x"}, {"prompt_id": "7"}, {"prompt_id": "007"}],
            ["ab", "c"],
        ),
        ([{"videos": ["1.mp4"]}, {"videos": ["2.mp4"]}, {"videos": ["1.mp4"]}], ["ac", "b"]),
        ([{"step": 1}, {"step": 2}, {"step": 1}], ["ac", "b"]),
        ([{"prompt": "p "}, {}, {"prompt": "P"}], ["ab", "c"]),
    ],
)
def test_the_key_is_the_id_or_the_prompt_with_its_images_and_the_step(keys, expected):
    seen = through(GroupRolloutsByPrompt(), *([row] for row in rollouts(*keys)))
    assert partition(seen.kept) == expected


def test_keys_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr("rollsift.data.keys.xxhash.xxh3_64_intdigest", lambda _: 0)
    rows = rollouts({"prompt": "x"}, {"prompt": "y"}, {"prompt": "x"})
    assert partition(through(GroupRolloutsByPrompt(), rows).kept) == ["ac", "b"]


def test_groups_of_another_size_are_rejected_whole():
    rows = rollouts({"uid": 1}, {"uid": 2}, {"uid": 1}, {"uid": 3}, {"uid": 3}, {"uid": 3})
    seen = through(GroupRolloutsByPrompt(GroupSettings(group_by="uid", group_size=2)), rows)
    assert partition(seen.kept) == ["ac"]
    assert seen.reasons() == ["wrong_group_size"] * 4


@pytest.mark.parametrize(("group_by", "expected"), [((), ["ac", "b"]), ("topic", ["abc"])])
def test_a_join_brings_the_first_prompts_columns_and_never_multiplies(tmp_path, group_by, expected):
    prompts = [{"caption": text, "topic": "t", "n": n} for n, text in enumerate("xyxz")]
    rows = rollouts({"prompt": " x"}, {"prompt": "y"}, {"prompt": " x"}, {"prompt": "w"})

    def build(pipeline):
        left = pipeline | ReadKoalaPrompts(write_jsonl(tmp_path / "p.jsonl", prompts), joined=True)
        right = pipeline | ReadRollouts(write_jsonl(tmp_path / "r.jsonl", rows), joined=True)
        return (left, right) | GroupRolloutsByPrompt(GroupSettings(group_by=group_by))

    seen = run(build)
    assert by_response(seen.kept, "n") == {"a": 0, "b": 1, "c": 0}
    assert partition(seen.kept) == expected
    assert seen.reasons() == ["duplicate_prompt", "no_prompt", "no_rollouts"]


@pytest.mark.parametrize("joined", [False, True])
def test_a_group_over_the_limit_is_refused_before_it_is_loaded(
    rollsift, tmp_path, monkeypatch, joined
):
    prompts = [{"prompt_id": str(n), "prompt": "p" * 1000} for n in range(50)]
    rows = [
        ({"prompt_id": row["prompt_id"]} if joined else row) | {"response": "r", "score": 1}
        for row in [*prompts[1:], *[prompts[0]] * 2000]
    ]
    job = ["run", "--rollouts", write_jsonl(tmp_path / "r.jsonl", rows), "--rejects", "full"]
    job += ["--prompts", write_jsonl(tmp_path / "p.jsonl", prompts)] * joined
    loaded, load = [], KeyRange.batches
    monkeypatch.setattr(
        KeyRange, "batches", lambda key_range: loaded.append(key_range) or load(key_range)
    )
    set_sizes(monkeypatch, LARGEST_GROUP=1 << 20)
    error = rollsift(*job, status=2).err
    assert int(re.search(r"row (\d+) of \S+r.jsonl, take about [23] MB", error)[1]) >= 50
    assert not loaded
