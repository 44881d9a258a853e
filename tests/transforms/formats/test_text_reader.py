import pytest

from rollsift.errors import UserError
from tests.transforms.formats.reading import compressed, put, read_prompts, set_sizes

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
def test_another_encoding_needs_its_flag(tmp_path, extension):
    path = put(tmp_path / f"a.{extension}", TEXTS[extension].encode("cp1252"))
    assert read_prompts(path, encoding="cp1252")["prompt"] == ["café", "naïve"]
    with pytest.raises(UserError, match="--encoding"):
        read_prompts(path)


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
    for content in (compressed(data, codec)[:-20], data):
        with pytest.raises(UserError, match=f"is cut off or is not {codec} data"):
            read_prompts(put(tmp_path / f"a.txt.{suffix}", content))


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt", "a.parquet", "a.csv.gz", "a.jsonl.zst"])
def test_a_file_of_no_bytes_has_no_rows(tmp_path, name):
    assert read_prompts(put(tmp_path / name, b"")).rows == []


@pytest.mark.parametrize("size", [4, 1000])
def test_blank_lines_and_comments_of_a_txt_file_are_not_rows(tmp_path, monkeypatch, size):
    set_sizes(monkeypatch, RANGE=size)
    found = read_prompts(put(tmp_path / "a.txt", b'# note\n\n  a #1 \r\n \t\n\xff\n"b",c'))
    assert (found["prompt"], found.reasons) == (["a #1", '"b",c'], [(2, "malformed_row")])


def test_an_endless_line_is_an_error(tmp_path, monkeypatch):
    set_sizes(monkeypatch, LONGEST_LINE=100, SAMPLE=10)
    with pytest.raises(UserError, match=r"Is it a \.jsonl file"):
        read_prompts(put(tmp_path / "a.jsonl", "x" * 1000))
