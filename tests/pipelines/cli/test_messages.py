"""What is said when a flag, a file or the disk is at fault."""

import contextlib
import errno
import io
import sys
import unicodedata

import pytest

import rollsift
from rollsift.errors import RunError, UserError
from rollsift.pipelines.cli.arguments import parse_job
from rollsift.pipelines.job import RUN, flags_by_name
from rollsift.pipelines.runners.failures import explain
from rollsift.pipelines.runners.options import beam_options
from rollsift.redaction import printable
from rollsift.storage.paths import StoragePath
from tests.readers.reading import put, read_prompts
from tests.support import write_jsonl


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--verbose", ""),
        ("--filter", ""),
        ("--top_p", """ Sampling settings go in --generator_kwargs '{"top_p": ...}'."""),
        ("--topp", """ Sampling settings go in --generator_kwargs '{"top_p": ...}'."""),
        ("--stop", """ Sampling settings go in --generator_kwargs '{"stop": ...}'."""),
        ("--topk", " Did you mean --top_k?"),
        ("--max_tokens", " Did you mean --max_new_tokens?"),
        ("--runer", " Did you mean --runner?"),
    ],
)
def test_an_unknown_flag_is_given_advice_only_where_that_helps(flag, advice):
    with pytest.raises(UserError) as refusal:
        beam_options([flag, "1"], flags_by_name(RUN))
    assert str(refusal.value) == f"there is no flag {flag}.{advice}"


def test_a_sampling_setting_in_python_is_told_where_it_goes():
    with pytest.raises(UserError, match=r'go in generator_kwargs=\{"top_p"'):
        rollsift.run(rollouts="a.jsonl", top_p=0.9)


def test_the_config_file_takes_sampling_settings_as_an_object(tmp_path):
    path = put(tmp_path / "job.yaml", "generator: a/b\ngenerator_kwargs: {top_p: 0.9, stop: [x]}")
    job = parse_job(["run", "--config", str(path)])
    assert job.generate.generator_kwargs == {"top_p": 0.9, "stop": ["x"]}


def test_nothing_that_reorders_or_breaks_a_line_is_printed():
    reordering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI", "B"}
    left = set(printable("".join(map(chr, range(0x10000))))) - set("\n\t")
    assert not {c for c in left if unicodedata.bidirectional(c) in reordering}
    assert not {c for c in left if unicodedata.category(c) in ("Cc", "Cs", "Zl", "Zp")}
    assert printable("a\u202eb\u200fc\U000e0041") == r"a\u202eb\u200fc\U000e0041"
    assert printable(ordinary := "می\u200cروم 👩\u200d💻 é\n") == ordinary


def test_an_error_in_python_is_as_safe_to_print_as_the_commands(tmp_path):
    with pytest.raises(UserError) as refusal:
        read_prompts(write_jsonl(tmp_path / "a\u202e.jsonl", [{"\x1b[2J": 1}]))
    assert "a\\u202e.jsonl" in str(refusal.value)
    assert str(refusal.value).isascii()
    assert str(RunError("\x1b\u202e")) == r"\x1b\u202e"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("size", [1, 1 << 20], ids=["on closing", "on writing"])
def test_a_full_disk_names_the_file_and_leaves_no_part_of_it(tmp_path, monkeypatch, size):
    folder = StoragePath.of(tmp_path)

    def on_a_full_disk(path, mode):
        open(path, mode).close()
        return open("/dev/full", mode)

    monkeypatch.setattr(folder.fs, "open", on_a_full_disk)
    with pytest.raises(OSError, match="No space") as failure, (folder / "shard").create() as file:
        file.write(b"x" * size)
    message = f"cannot write {tmp_path}/shard: No space left on device"
    assert (str(failure.value), failure.value.errno) == (message, errno.ENOSPC)
    assert not list(tmp_path.iterdir())
    from_a_worker = RuntimeError(f"Traceback ...\nOSError: {message} [while running 'Write']")
    assert str(explain(from_a_worker)) == message


def test_the_summary_goes_to_a_stream_that_has_no_encoding(run):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        run([{"prompt": "p", "response": "r", "score": n} for n in (0, 1)])
    assert "2  kept" in out.getvalue()
