"""Which files under a folder are samples, and which describe them."""

import os
import posixpath
import re
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

import xxhash
from fsspec.implementations.local import LocalFileSystem

from rollsift.media.files import CLIPS, extension_of, is_media_file
from rollsift.storage.paths import StoragePath

SIDECARS = ("json", "txt")
GENEVAL_PROMPT, GENEVAL_SAMPLES, _GENEVAL_GRID = "metadata.jsonl", "samples", "grid.png"
HIDDEN = ("_", ".")
_FIELD = re.compile(r"(.*[^/])\.([a-z]\w*)", re.I | re.S)  # as WebDataset names one: 0.mask
_ANNOTATION = re.compile(
    r"(\w+_)?(mask|depth|seg|segmentation|normal|canny|pose|control|cond|ref|thumb|thumbnail)s?\d*",
    re.I,
)


class Listing(NamedTuple):
    """The paths of some samples, in order, and of the files around them."""

    samples: list[str]
    files: dict[str, int]  # with their sizes

    @classmethod
    def of(cls, places: Iterable[StoragePath]) -> "Listing":
        """Lists these places, each of which is a sample, or a folder with samples at any depth."""
        samples: set[str] = set()
        files: dict[str, int] = {}
        listed: set[str] = set()
        walked: set[str] = set()

        def list_once(fs: Any, folder: str, depth: int | None) -> dict[str, int]:
            found = {} if folder in listed else fs.find(folder, maxdepth=depth, detail=True)
            listed.add(folder)
            files.update(sizes := {path: about["size"] or 0 for path, about in found.items()})
            if depth is None and isinstance(fs, LocalFileSystem):  # whose `find` follows no link
                walked.add(os.path.realpath(folder))
                for link in [
                    p for p, about in found.items() if about.get("islink") and os.path.isdir(p)
                ]:
                    if os.path.realpath(link) not in walked:
                        sizes |= list_once(fs, link, None)
            return sizes

        for place in places:
            folder = place.path.rstrip("/")
            if is_media_file(place.path) and not place.is_folder():
                samples.add(place.path)
                list_once(place.fs, folder := posixpath.dirname(folder), 1)
            else:
                listed.discard(folder)
                inside = filter(is_media_file, list_once(place.fs, folder, None))
                samples.update(path for path in inside if not _is_hidden(path[len(folder) + 1 :]))
            if posixpath.basename(folder) == GENEVAL_SAMPLES:
                list_once(place.fs, posixpath.dirname(folder), 1)
        return cls(
            [p for p in samples_among(sorted(samples), files) if not _is_grid(p, files)], files
        )

    @property
    def size(self) -> int:
        return sum(self.files.get(path, 0) for path in self.samples)

    @property
    def mark(self) -> str:
        return xxhash.xxh3_64_hexdigest(ascii(self.samples).encode())

    def sidecars_of(self, sample: str) -> list[str]:
        stem, folder = posixpath.splitext(sample)[0], posixpath.dirname(sample)
        names = [f"{start}.{end}" for end in SIDECARS for start in (stem, sample)]
        if posixpath.basename(folder) == GENEVAL_SAMPLES:
            names.append(posixpath.join(posixpath.dirname(folder), GENEVAL_PROMPT))
        return [name for name in names if name in self.files]


def samples_among(media: list[str], files: Container[str]) -> list[str]:
    """Leaves out the files that accompany a sample: 0.mask.png beside 0.png, 0.jpg beside 0.mp4."""
    stems = {path: path.rpartition(".")[0] for path in media}
    whole = set(stems.values())
    clips = {stem for path, stem in stems.items() if extension_of(path) in CLIPS}
    parts = {stem: found for stem in whole if (found := _FIELD.fullmatch(stem))}
    keys = whole | {found[1] for found in parts.values() if not _ANNOTATION.fullmatch(found[2])}

    def is_described(*starts: str) -> bool:
        return any(f"{start}.{end}" in files for start in starts for end in SIDECARS)

    def accompanies(path: str, stem: str) -> bool:
        if stem in clips and extension_of(path) not in CLIPS:
            return not is_described(path)
        if not (found := parts.get(stem)):
            return False
        if _ANNOTATION.fullmatch(found[2]):
            return found[1] in keys
        return found[1] in whole and not is_described(path, stem)

    return [path for path, stem in stems.items() if not accompanies(path, stem)]


def _is_hidden(relative: str) -> bool:
    """Returns whether a path is hidden.

    A file may start with an underscore, as a video's id does.
    """
    *folders, name = relative.split("/")
    return name.startswith(".") or any(folder.startswith(HIDDEN) for folder in folders)


def _is_grid(path: str, files: dict[str, int]) -> bool:
    """Returns whether this is the picture in which GenEval puts a prompt's samples side by side."""
    folder, name = posixpath.split(path)
    return name == _GENEVAL_GRID and posixpath.join(folder, GENEVAL_PROMPT) in files
