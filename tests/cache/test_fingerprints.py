import hashlib

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollsift.cache.fingerprints import digests, table_name


@pytest.mark.slow
@given(st.lists(st.none() | st.text()), st.integers(0, 2))
def test_text_has_one_digest_in_a_column_and_in_a_list(texts, start):
    column = pa.array(texts, pa.string())[start:]
    assert digests(column).tolist() == digests(texts[start:]).tolist()


def test_values_that_a_function_can_tell_apart_have_different_digests():
    values = [1, 1.0, True, "1", b"1", [1], None, "null", "", float("nan"), float("inf"), 10**30]
    values += [{}, {"a": None}, {"a": 1}, {"a": "1"}, [], [None], "b'1'"]
    values += [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert len(set(map(tuple, digests(values).tolist()))) == len(values)


@pytest.mark.parametrize(
    ("about", "is_slow"),
    [({"word": "a"}, False), ({"password": "a"}, True), (["http://u:pw@localhost"], True)],
)
def test_a_name_that_depends_on_a_secret_is_slow_to_guess_at(monkeypatch, about, is_slow):
    rounds, usual = [], hashlib.pbkdf2_hmac
    monkeypatch.setattr(hashlib, "pbkdf2_hmac", lambda *a: rounds.append(a[3]) or usual(*a))
    table_name("scores", about)
    assert (rounds[0] >= 100_000) == is_slow
