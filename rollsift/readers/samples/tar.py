"""WebDataset: a tar in which the files of a sample are adjacent, and alike up to the first dot."""

import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import IO, NamedTuple

import pyarrow as pa

from rollsift.data import columns, sizes
from rollsift.data.reasons import Kind
from rollsift.errors import UserError
from rollsift.media.files import extension_of, in_a_tar, is_media_file
from rollsift.readers.reader import Block, Reader, SourceFile
from rollsift.readers.samples import sidecars
from rollsift.readers.samples.listing import SIDECARS, samples_among
from rollsift.readers.samples.sidecars import Row, Undescribed
from rollsift.readers.steps import steps_of_folders
from rollsift.settings.read import ReadSettings


class _Member(NamedTuple):
    """A file in a tar."""

    name: str
    offset: int
    content: bytes | None  # None for a sample that stays in the tar, or is too large

    @property
    def key(self) -> str:
        folder, name = posixpath.split(self.name)
        return posixpath.join(folder, name.partition(".")[0])


class TarReader(Reader):
    """Reads a WebDataset tar.

    A row names its sample's place in the tar. Only a compressed tar's rows hold the bytes.
    """

    kinds = (Kind.ROLLOUT,)
    in_folders = False  # beside other files of rollouts, it is more likely their backup
    unpacks = True

    def __init__(self, file: SourceFile, settings: ReadSettings) -> None:
        super().__init__(file, settings)
        self._encoding = settings.encoding

    def read(self, start: int, end: int, block_bytes: int) -> Iterator[Block]:
        most = block_bytes if self.file.compression else min(block_bytes, sizes.SAMPLE // 16)
        try:
            if not self.file.compression and self.file.size % tarfile.BLOCKSIZE:
                raise tarfile.ReadError("it is cut off")
            with self.file.open() as raw:
                yield from sidecars.in_blocks(self._rows(raw), most)
        except (tarfile.TarError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(f"{self.file} cannot be read as a tar: {error}") from None

    def _rows(self, raw: IO[bytes]) -> Iterator[Row | Exception]:
        for _, adjacent in groupby(self._members(raw), lambda member: member.key):
            members = list(adjacent)
            samples = [each for each in members if is_media_file(each.name)]
            stems = {name for m in samples for name in (m.name, posixpath.splitext(m.name)[0])}
            # In sd3.5_0.png the dot is part of the name, and the text is that sample's alone.
            about: dict[str, dict[str, bytes]] = defaultdict(dict)
            for each in (m for m in members if not is_media_file(m.name)):
                stem = posixpath.splitext(each.name)[0]
                about[stem if stem in stems else ""][each.name] = each.content or b""
            scored = set(samples_among([m.name for m in samples], {m.name for m in members}))
            for member in (each for each in samples if each.name in scored):
                own = about[member.name] | about[posixpath.splitext(member.name)[0]]
                try:
                    yield self._row(member, about[""] | own or about[member.key])
                except Undescribed as fault:
                    yield fault

    def _row(self, sample: _Member, about: dict[str, bytes]) -> Row:
        if not about:
            raise Undescribed(
                f"{sample.name!a} has no prompt: no .txt or .json of its name is next to it. "
                "tar --sort=name puts them together"
            )
        folder = posixpath.dirname(sample.name)
        step = steps_of_folders([folder, ""]).get(folder)
        row = sidecars.with_step(sidecars.described(about, self._encoding), step)
        name = sample.name.encode(errors="backslashreplace").decode()
        if not self.file.compression:
            where = in_a_tar(name, str(self.file))
            return sidecars.with_sample(
                row, {columns.RESPONSE: where, columns.MEDIA_OFFSET: sample.offset}
            )
        if sample.content is None:
            raise Undescribed(f"{name} is larger than {sizes.LARGEST_MEDIA // sizes.MB} MB")
        return sidecars.with_sample(
            row, {columns.RESPONSE: {"bytes": sample.content, "path": name}}
        )

    def _members(self, raw: IO[bytes]) -> Iterator[_Member]:
        packed = self.file.compression
        stream = pa.input_stream(raw, packed) if packed else raw
        with tarfile.open(fileobj=stream, mode="r|" if packed else "r:") as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                is_sample = is_media_file(member.name)
                is_wanted = is_sample or extension_of(member.name) in SIDECARS
                is_hidden = posixpath.basename(member.name).startswith(".")
                if is_hidden or not (member.isfile() and is_wanted):
                    continue
                content = None
                if not is_sample or (packed and member.size <= sizes.LARGEST_MEDIA):
                    file = tar.extractfile(member)
                    assert file
                    content = file.read(-1 if is_sample else sizes.LARGEST_SIDECAR + 1)
                yield _Member(member.name, member.offset, content)
