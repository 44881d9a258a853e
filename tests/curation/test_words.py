import re
import zlib

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollsift.curation import measures
from rollsift.curation.words import Words


def measured(name, **columns):
    return measures.require(pa.record_batch(columns), name, "--where").to_pylist()


def words_of(*texts):
    found = Words(pa.array(texts, pa.large_string()))
    return [found.hashes[a:b].tolist() for a, b in zip(found.starts, found.ends, strict=True)]


@given(st.lists(st.text("abAB 1_,.\n", max_size=30), min_size=2, max_size=2))
def test_two_texts_have_the_same_hashes_exactly_if_they_have_the_same_words(texts):
    plain = [re.findall("[ab1]+", text.lower()) for text in texts]
    hashed = words_of(*texts)
    assert list(map(len, hashed)) == list(map(len, plain))
    assert (hashed[0] == hashed[1]) == (plain[0] == plain[1])


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("\u201cStra\u00dfe\u201d \u2014 caf\u00e9!", "STRASSE cafe\u0301", True),
        ("\uff21\uff22\uff11", "ab1", True),
        ("一只猫。在跑", "一 只 猫 在 跑", True),
        ("caf\u00e9", "cafe", False),
        ("a" * 20 + "b" + "a" * 20, "a" * 41, False),
        ("a" * 300 + "b", "a" * 301, False),
    ],
)
def test_case_punctuation_and_spelling_of_unicode_make_no_other_word(one, other, are_alike):
    first, second = words_of(one, other)
    assert (first == second) == are_alike


@given(st.lists(st.text("ab\u00e9\u2019-, \t\n\u00a0\u2003", max_size=20), min_size=1))
def test_words_are_counted_as_python_splits_them(texts):
    assert measured("prompt_words", prompt=texts) == [len(text.split()) for text in texts]


def test_a_chat_counts_its_users_words_and_chinese_its_characters():
    chat = [{"role": "system", "content": "be very brief"}, {"role": "user", "content": "a b"}]
    assert measured("prompt_words", prompt=[chat]) == [2]
    assert measured("response_words", response=["一只猫。OK", None, ""]) == [4, None, 0]


def test_a_duration_is_the_end_less_the_start_or_nothing():
    stamps = [
        "['0:00:03.100', '0:00:06.100']",
        "['0:59:58.5', '1:00:01']",
        "[1, 2.5]",
        "soon",
        None,
    ]
    assert measured("duration", timestamp=stamps) == [3, 2.5, 1.5, None, None]
    assert measured("duration", timestamp=[["0:00:01.000", "0:01:00.000"]]) == [59]
    assert measured("duration", timestamp=stamps[:1], Duration=[7]) == [7]


def test_repetition_is_the_compression_ratio():
    text = "again and " * 50
    assert measured("repetition", response=[text]) == [500 / len(zlib.compress(text.encode()))]
