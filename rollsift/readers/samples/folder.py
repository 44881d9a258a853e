"""A folder of samples: with sidecar files, or in GenEval's or VBench's layout."""

import contextlib
import functools
import posixpath
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from rollsift.data import columns, fields, sizes
from rollsift.data.reasons import Kind
from rollsift.media.files import CLIPS, extension_of
from rollsift.readers.reader import Block, Reader, SourceFile
from rollsift.readers.samples import sidecars
from rollsift.readers.samples.listing import GENEVAL_PROMPT, GENEVAL_SAMPLES, Listing
from rollsift.readers.samples.sidecars import Row, Undescribed
from rollsift.readers.sources import SampleFiles
from rollsift.readers.steps import steps_of_folders
from rollsift.settings.read import ReadSettings
from rollsift.storage.paths import StoragePath

_NUMBERED = re.compile(r"(.+)-\d+", re.S)  # as VBench names the samples of a prompt
_NO_TEXT = re.compile("[\ud800-\udfff]")  # as Python reads a name that is not UTF-8
_PROMPTS = {*fields.USUAL_NAMES[columns.PROMPT], "prompt_id", "videoid"}
_FROM_NAMES = (
    "the prompts were taken from the files' names, of which none has a space. "
    "If those are ids, give the captions as --prompts"
)
_IN_A_RANGE, _AT_ONCE = 2048, 64
_REQUESTS_AT_ONCE = 16


class FolderReader(Reader):
    """Reads a folder of samples, but no pixel.

    A range is some of the samples, in the order of their paths.
    """

    kinds = (Kind.ROLLOUT,)

    def __init__(self, file: SourceFile, settings: ReadSettings) -> None:
        super().__init__(file, settings)
        self._encoding, listing = settings.encoding, self._listing()
        self._count = len(listing.samples)
        # Beside sidecars, img-1.png has lost its own, and is not a sample of the prompt "img".
        numbered = [path for path in listing.samples if _in_name(path)]
        self._by_name = 2 * sum(bool(listing.sidecars_of(p)) for p in numbered) < len(numbered)
        self._steps = steps_of_folders(set(map(posixpath.dirname, listing.samples)))
        self._has_words = any(" " in _in_name(path) for path in numbered)
        self._has_clips = any(extension_of(path) in CLIPS for path in numbered)

    def ranges(self) -> list[tuple[int, int]]:
        starts = range(0, self._count, _IN_A_RANGE)
        return [(start, min(start + _IN_A_RANGE, self._count)) for start in starts]

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        return sidecars.in_blocks(self._rows(start, end), min(block_bytes, sizes.SAMPLE // 16))

    def _listing(self) -> Listing:
        assert isinstance(self.file, SampleFiles)
        return self.file.listing()

    def _rows(self, start: int, end: int) -> Iterator[Row | Exception]:
        listing, place = self._listing(), self.file.location
        row = functools.partial(self._row, listing)
        with ThreadPoolExecutor(1 if place.is_local else _REQUESTS_AT_ONCE) as pool:
            for at in range(start, end, _AT_ONCE):
                yield from pool.map(row, listing.samples[at : min(at + _AT_ONCE, end)])

    def _row(self, listing: Listing, path: str) -> Row | Exception:
        sample = StoragePath(self.file.location.fs, path)
        found = {}
        for each in (StoragePath(sample.fs, name) for name in listing.sidecars_of(path)):
            with contextlib.suppress(FileNotFoundError):  # such as a broken link
                found[str(each)] = each.read(0, sizes.LARGEST_SIDECAR + 1)
        try:
            row = sidecars.described(found, self._encoding) if found else self._named(sample)
        except Undescribed as fault:
            return fault
        if " " in (name := _in_name(path)) and not any(
            fields.normalise(key) in _PROMPTS for key in row
        ):
            row[columns.PROMPT] = name  # its sidecar holds only such things as the seed
        if _NO_TEXT.search(path):
            return Undescribed(f"the name of {sample} is not text")
        row = sidecars.with_step(row, self._steps.get(posixpath.dirname(path)))
        return sidecars.with_sample(row, {columns.RESPONSE: str(sample)})

    def _named(self, sample: StoragePath) -> Row:
        if self._by_name and (name := _in_name(sample.path)):
            # A caption is too long for a file's name, so Koala's clips are named by their videoID.
            if self.is_joined and not self._has_words:
                return {"prompt_id": name}
            if self._has_words or self._has_clips:
                self.warnings += [_FROM_NAMES] * (not self._has_words and not self.warnings)
                return {columns.PROMPT: name}
        stem = posixpath.splitext(sample.name)[0]
        raise Undescribed(
            f"{sample} has no prompt: no {stem}.txt or {stem}.json beside it, no {GENEVAL_PROMPT} "
            f"beside a folder {GENEVAL_SAMPLES}, and no name such as 'a red cube-0'"
        )


def _in_name(path: str) -> str:
    found = _NUMBERED.fullmatch(posixpath.splitext(posixpath.basename(path))[0])
    return found[1] if found else ""
