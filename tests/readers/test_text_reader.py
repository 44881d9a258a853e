import pytest

from rollsift.errors import UserError
from tests.readers.reading import compressed, put, read_prompts, set_sizes

TEXTS = {
    "csv": "caption\ncafé\nnaïve\n",
    "jsonl": '{"caption": "café"}\n{"caption": "naïve"}\n',
    "txt": "café\nnaïve\n",
}
CODECS = [("gz", "gzip"), ("zst", "zstd")]


@pytest.mark.parametrize("extension", TEXTS)
@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_gives_the_encoding(tmp_path, monkeypatch, extension, codec):
    set_sizes(monkeypatch, RANGE=5, BLOCK=3)
    path = put(tmp_path / f"a.{extension}", ("\ufeff" + TEXTS[extension]).encode(codec))
    assert read_prompts(path)["prompt"] == ["café", "naïve"]


@pytest.mark.parametrize("extension", TEXTS)
def test_windows_1252_is_read_with_a_warning_that_its_flag_ends(tmp_path, extension):
    path = put(tmp_path / f"a.{extension}", TEXTS[extension].encode("cp1252"))
    named, guessed = read_prompts(path, encoding="cp1252"), read_prompts(path)
    assert named["prompt"] == guessed["prompt"] == ["café", "naïve"]
    assert named.warnings == ""
    assert f"a.{extension}: not UTF-8, so read as Windows-1252" in guessed.warnings


@pytest.mark.parametrize(
    ("text", "codec"),
    [("盒子里的猫 in a box", "gbk"), ("кот на крыше", "cp1251"), ("ネコのイラスト", "shift_jis")],
)
def test_other_scripts_are_not_taken_for_windows_1252(tmp_path, text, codec):
    path = put(tmp_path / "a.txt", text.encode(codec))
    with pytest.raises(UserError, match="--encoding"):
        read_prompts(path)
    assert read_prompts(path, encoding=codec)["prompt"] == [text]


@pytest.mark.parametrize("data", [b"caf\xc3\xa9\nna\xefve\n", b"cafe\nna\xc3"])
def test_damaged_utf8_is_not_taken_for_windows_1252(tmp_path, data):
    found = read_prompts(put(tmp_path / "a.txt", data))
    assert found.reasons == [(2, "malformed_row")]
    assert "1252" not in found.warnings
    assert ("may be cut off" in found.warnings) == (not data.endswith(b"\n"))


def test_utf8_far_into_a_windows_1252_file_is_not_garbled(tmp_path):
    data = b"caf\xe9\n" + b"#" * 300_000 + "\nnaïve\n".encode()
    assert read_prompts(put(tmp_path / "a.txt", data))["prompt"] == ["café", "naïve"]


def test_a_flag_that_would_garble_utf8_is_warned_of(tmp_path):
    found = read_prompts(put(tmp_path / "a.txt", "café"), encoding="cp1252")
    assert "but it looks UTF-8" in found.warnings


@pytest.mark.parametrize("extension", TEXTS)
@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(tmp_path, extension, codec):
    path = put(tmp_path / f"a.{extension}", TEXTS[extension].encode(codec))
    assert read_prompts(path)["prompt"] == ["café", "naïve"]


@pytest.mark.parametrize("extension", TEXTS)
def test_concatenated_files_lose_their_marks(tmp_path, any_blocks, extension):
    path = put(tmp_path / f"a.{extension}", ("\ufeff" + TEXTS[extension]) * 2)
    assert read_prompts(path)["prompt"] == ["café", "naïve"] * 2


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (compressed(b"cat\n", "gzip"), "Add .gz"),
        (compressed(b"cat\n", "zstd"), "Add .zst"),
        (b"version https://git-lfs.github.com/spec/v1\nsize 5\n", "git lfs pull"),
    ],
)
def test_a_file_that_is_something_else_is_named_for_what_it_is(tmp_path, data, advice):
    with pytest.raises(UserError, match=advice):
        read_prompts(put(tmp_path / "a.txt", data))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "caption,x\ncat,1\ndo"),
        ("a.csv", 'x,caption\n1,cat\n2,"do'),
        ("a.jsonl", '{"caption": "cat"}\n{"caption": "do'),
    ],
)
def test_a_cut_off_last_line_costs_one_row_and_is_warned_of(tmp_path, any_blocks, name, text):
    found = read_prompts(put(tmp_path / name, text))
    assert (found["prompt"], found.reasons) == (["cat"], [(2, "malformed_row")])
    assert "may be cut off" in found.warnings
    assert read_prompts(put(tmp_path / name, text + "\n")).warnings == ""


def test_bytes_outside_the_encoding_cost_their_row_alone(tmp_path):
    found = read_prompts(put(tmp_path / "a.txt", b"caf\xe9\n\x81\nlast"), encoding="cp1252")
    assert (found["prompt"], found.reasons) == (["café", "last"], [(2, "malformed_row")])


@pytest.mark.parametrize("extension", TEXTS)
@pytest.mark.parametrize(("suffix", "codec"), CODECS)
def test_every_member_of_a_compressed_file_is_read(tmp_path, extension, suffix, codec):
    data = ("\ufeff" + TEXTS[extension]).encode()
    members = compressed(data[:9], codec) + compressed(data[9:], codec)
    path = put(tmp_path / f"a.{extension}.{suffix}", members)
    assert read_prompts(path)["prompt"] == ["café", "naïve"]


@pytest.mark.parametrize(("suffix", "codec"), CODECS)
def test_a_cut_off_or_mislabelled_compressed_file_is_an_error(tmp_path, suffix, codec):
    data = "".join(f"prompt {number}\n" for number in range(5000)).encode()
    path, cut = tmp_path / f"a.txt.{suffix}", compressed(data, codec)[:-20]
    with pytest.raises(UserError, match=f"cut off: its {len(cut):,} bytes end inside the {codec}"):
        read_prompts(put(path, cut))
    with pytest.raises(UserError, match=f"is damaged, or is not {codec} data"):
        read_prompts(put(path, data))


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.parquet", "a.csv.gz", "a.jsonl.zst"])
def test_a_file_of_no_bytes_has_no_rows(tmp_path, name):
    assert read_prompts(put(tmp_path / name, b"")).rows == []


@pytest.mark.parametrize("size", [4, 1000])
def test_blank_lines_of_a_txt_file_are_not_rows(tmp_path, monkeypatch, size):
    set_sizes(monkeypatch, RANGE=size)
    found = read_prompts(put(tmp_path / "a.txt", b'# note\n\n  a #1 \r\n \t\n\xff\n"b",c'))
    assert found["prompt"] == ["a #1", '"b",c']
    assert found.reasons == [(1, "comment_or_hashtag"), (3, "malformed_row")]


def test_an_endless_line_is_an_error(tmp_path, monkeypatch):
    set_sizes(monkeypatch, LONGEST_LINE=100, SAMPLE=10)
    with pytest.raises(UserError, match=r"Is it a \.jsonl file"):
        read_prompts(put(tmp_path / "a.jsonl", "x" * 1000))


@pytest.mark.parametrize("codec", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        "say \u201chi\u201d \u2014 ok",
        "-MÄÄRÄ sama kuin tämä, älä käytä sitä",
        r"$\frac{1}{2}$ \{[x_1^2]\} = 30° ± {{1}}",
    ],
)
def test_latex_quotes_and_many_accents_do_not_hide_the_encoding(tmp_path, text, codec):
    assert read_prompts(put(tmp_path / "a.txt", f"{text}\n".encode(codec)))["prompt"] == [text]
