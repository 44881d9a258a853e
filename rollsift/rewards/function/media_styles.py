"""Calls a user's function of pictures or clips, such as flow_grpo's, URSA's or VideoAlign's."""

import contextlib
import importlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple

import numpy as np

from rollsift.media.arrays import as_video_file
from rollsift.media.decoding import Decoded, decode, is_animation, prefetch, read_frames
from rollsift.media.files import CLIPS, Media, UnreadableFile, extension_of, is_video
from rollsift.rewards.function.calling import UsersFunction
from rollsift.rewards.media_options import MEAN, frames_wanted, wants_mean
from rollsift.rewards.results import NOTES, NotScores, one_for_each, plain, show, with_parts
from rollsift.rewards.reward import COLUMN, Caller, Needs, Takes

_BESIDE_A_PICTURE = {
    **{name: name for name in ("ground_truth", "data_source", "extra_info", "metadata")},
    "prompt": "prompt_text",
}
_IN_A_CALL, _PIXELS_IN_A_CALL, _CLIPS_IN_A_CALL = 32, 16 << 20, 4
_CLIPS_AHEAD = 2  # each may take hundreds of MB
_FPS = COLUMN + "fps"
_MIDDLE = "a clip, of which the function was given the middle frame; name `frames` for more"
_WHOLE = (
    "It was given whole clips, as B x T x C x H x W. For a reward of pictures, add "
    f'"{MEAN}": true to --reward_kwargs'
)
_OF_SHAPES = (NotScores, AssertionError, RuntimeError, TypeError, ValueError)
Result = dict[str, Any]


class _Sample(NamedTuple):
    """One element of a function's tensor: a picture, a frame, or a whole clip."""

    row: int
    pixels: np.ndarray  # HWC or THWC
    fps: float | None = None  # of a whole clip


def media_caller(function: UsersFunction) -> Caller | None:
    style = {"images": _of_tensors, "video_paths": _of_files}.get(function.media, _of_one)
    return style(function)


def _of_one(function: UsersFunction) -> Caller | None:
    """Returns a caller for a function of one picture or clip, if this is one.

    `image` is a PIL image, and `frames` a list of them. Any other name is a column.
    """
    count = frames_wanted(function.offered)
    given = {name: field for name, field in _BESIDE_A_PICTURE.items() if function.takes(name)}
    pixels = [name for name in ("image", "frames") if name in function.unfilled]
    columns = [name for name in function.unfilled if name not in (*given, *pixels)]

    def call(row: dict[str, Any]) -> Any:
        frames = read_frames(row["media"], count if "frames" in pixels else 3)
        decoded = {"image": frames[len(frames) // 2], "frames": frames}
        arguments = {name: row[field] for name, field in given.items()}
        arguments |= {name: row[COLUMN + name] for name in columns}
        value = function(**arguments, **{name: decoded[name] for name in pixels})
        result = _as_result(value, function) if isinstance(value, Mapping) else value
        if len(frames) == 1 or "frames" in pixels:
            return result
        return {**(result if isinstance(result, Mapping) else {"score": result}), NOTES: [_MIDDLE]}

    fields = ("media", *given.values(), *(COLUMN + name for name in columns))
    return Caller(Needs(fields, required=tuple(columns)), call)


def _beside(function: UsersFunction) -> tuple[str, ...] | None:
    """Returns the fields that follow the pictures. An option among them keeps its default."""
    fields = ("prompt_text", "metadata")
    for count in (2, 1, 0):
        names = function.names[1 : count + 1]
        is_option = any(
            name not in function.unfilled and name[:4] not in ("prom", "meta") for name in names
        )
        if not is_option and function.fits("images", *fields[:count]):
            return fields[:count]
    return None


def _of_tensors(function: UsersFunction) -> Caller | None:
    """Calls `(images, prompts, metadata)` with floats: pictures as BCHW, and clips as BTCHW."""
    if (beside := _beside(function)) is None:
        return None
    importlib.import_module("torch")  # now, while no call's clock is running
    by_frame = wants_mean(function.offered)
    count = frames_wanted(function.offered) if by_frame or "frames" in function.offered else None

    def call(values: dict[str, list[Any]]) -> list[Any]:
        found: list[Any] = [[] for _ in values["media"]]
        waiting: dict[tuple[int, ...], list[_Sample]] = defaultdict(list)

        def score(shape: tuple[int, ...]) -> None:
            samples = waiting.pop(shape)
            others = {field: [values[field][each.row] for each in samples] for field in beside}
            for each, result in zip(samples, _scored(function, samples, others), strict=True):
                found[each.row].append(result)

        for row, samples in _samples(values["media"], count, by_frame):
            if isinstance(samples, Exception):
                found[row] = samples
                continue
            for sample in samples:
                waiting[sample.pixels.shape].append(sample)
                while _fill_a_call([each for same in waiting.values() for each in same]):
                    score(max(waiting, key=lambda shape: len(waiting[shape]) * np.prod(shape)))
        for shape in list(waiting):
            score(shape)
        return [each if isinstance(each, Exception) else _mean(each) for each in found]

    return Caller(Needs(("media", *beside), Takes.MEDIA), call)


def _fill_a_call(samples: list[_Sample]) -> bool:
    pixels = sum(each.pixels.size for each in samples) // 3
    return len(samples) >= _IN_A_CALL or pixels >= _PIXELS_IN_A_CALL


def _samples(
    media: list[Media], count: int | None, by_frame: bool
) -> Iterator[tuple[int, list[_Sample] | Exception]]:
    """Decodes each row ahead of its call. Whole clips come last, and fewer of them ahead."""

    def of_row(row: int, defers_clips: bool = False) -> list[_Sample]:
        each = media[row]
        if defers_clips and not each.content and extension_of(each.path) in CLIPS:
            return []
        content = each.read()
        if defers_clips and (is_video(content) or is_animation(content)):
            return []
        frames, fps = _decoded(content, each, count)
        if by_frame or fps is None:
            return [_Sample(row, np.asarray(frame)) for frame in frames]
        with each.naming_faults():
            return [_Sample(row, np.stack([np.asarray(frame) for frame in frames]), fps)]

    rows, clips = range(len(media)), []
    for row, found in enumerate(
        prefetch(partial(of_row, defers_clips=not by_frame), rows, _IN_A_CALL)
    ):
        if found == []:
            clips.append(row)
        else:
            yield row, found
    yield from zip(clips, prefetch(of_row, clips, _CLIPS_AHEAD), strict=True)


def _decoded(content: bytes, source: Media, count: int | None) -> Decoded:
    """Decodes what has been read already. A fault names the file that it came from."""
    try:
        return decode(whole := Media(content), count)
    except UnreadableFile as error:
        raise UnreadableFile(str(error).replace(str(whole), str(source))) from None


def _scored(
    function: UsersFunction, samples: list[_Sample], others: dict[str, list[Any]]
) -> list[Result]:
    """Makes one call, for samples of one shape."""
    import torch

    are_clips = samples[0].fps is not None
    if are_clips and "metadata" in others:
        others["metadata"] = [
            about if about.get("fps") is not None else about | {"fps": each.fps}
            for about, each in zip(others["metadata"], samples, strict=True)
        ]
    pixels = torch.from_numpy(np.stack([each.pixels for each in samples]))
    images = pixels.to(function.device or "cpu").movedim(-1, -3).contiguous().float().div_(255)
    try:
        results = _results(function(images, *others.values()), len(samples), function)
    except Exception as error:
        if are_clips and isinstance(error, _OF_SHAPES):
            error.add_note(_WHOLE)
        raise
    if are_clips and any(isinstance(result["score"], list) for result in results):
        raise NotScores(f"returned more than one number for a clip. {_WHOLE}")
    return results


def _of_files(function: UsersFunction) -> Caller | None:
    """Returns a caller for a function of `(video_paths, prompts)`, which gets local files."""
    if (beside := _beside(function)) is None:
        return None

    def call(values: dict[str, list[Any]]) -> list[Any]:
        with tempfile.TemporaryDirectory(prefix="rollsift-media-") as folder:
            found: list[Any] = []
            clips = zip(values["media"], values.get(_FPS) or repeat(None), strict=False)
            paths = prefetch(lambda clip: _as_file(*clip, folder), clips, 2 * _CLIPS_IN_A_CALL)
            while some := list(islice(paths, _CLIPS_IN_A_CALL)):
                rows = [len(found) + at for at, path in enumerate(some) if isinstance(path, str)]
                found += some
                if rows:
                    given = [found[row] for row in rows]
                    reply = function(given[:], *([values[f][row] for row in rows] for f in beside))
                    for row, result in zip(rows, _results(reply, len(rows), function), strict=True):
                        found[row] = result
                    for copy in (path for path in given if path.startswith(folder)):
                        with contextlib.suppress(FileNotFoundError):
                            os.remove(copy)
            return found

    return Caller(Needs(("media", _FPS, *beside), Takes.MEDIA), call)


def _as_file(media: Media, fps: Any, folder: str) -> str:
    """Returns the path of a local file. A broken one is found here, where it costs no call."""
    _decoded(content := media.read(), media, 1)
    is_same = (video := as_video_file(content, fps)) is content
    if is_same and not media.content and "://" not in (location := media.location()):
        return location
    ending = os.path.splitext(media.path.partition("::")[0].partition("?")[0])[1] * is_same
    with tempfile.NamedTemporaryFile(suffix=ending or ".mp4", dir=folder, delete=False) as file:
        file.write(video)
    return file.name


def _results(reply: Any, count: int, function: UsersFunction) -> list[Result]:
    """Reads scores, `{name: scores}` or a dict for each, alone or first in `(scores, details)`."""
    scores, details = reply, None
    if (
        isinstance(reply, tuple)
        and len(reply) >= 2
        and hasattr(reply[0], "__len__")
        and getattr(reply[0], "ndim", 1) > 0
    ):
        scores, details = reply[:2]
    if isinstance(scores, Mapping):
        if not (named := _for_each(scores, count)):
            raise NotScores(
                f"returned {show(reply)} for a batch of {count}, with no list of scores"
            )
        scores = [{name: values[row] for name, values in named.items()} for row in range(count)]
    elif count == 1 and not isinstance(plain(scores), list):
        scores = [scores]  # which the function has squeezed
    more = _for_each(details if isinstance(details, Mapping) else {"raw_reward": details}, count)
    return [
        {name: values[row] for name, values in more.items()} | _as_result(value, function)
        for row, value in enumerate(one_for_each(scores, count))
    ]


def _for_each(named: Mapping[Any, Any], count: int) -> dict[str, list[Any]]:
    """Returns the named lists that have a value for each picture.

    GenEval's accuracies by task have fewer.
    """
    lists = {str(name): plain(values) for name, values in named.items()}
    lists = {n: [v] if count == 1 and isinstance(v, float) else v for n, v in lists.items()}
    return {
        n: list(map(_squeezed, v))
        for n, v in lists.items()
        if isinstance(v, list) and len(v) == count
    }


def _squeezed(value: Any) -> Any:
    return _squeezed(value[0]) if isinstance(value, list) and len(value) == 1 else value


def _as_result(value: Any, function: UsersFunction) -> Result:
    if not isinstance(value := _squeezed(plain(value)), dict):
        return {"score": value}
    return with_parts(value, function.offered.get("score_dict"), may_sum=True)


def _mean(results: list[Result]) -> Result:
    """Averages the results of a clip's frames.

    What is no number in every frame is taken from the first.
    """
    mean = dict(results[0])
    for name in mean if len(results) > 1 else ():
        values = [result.get(name) for result in results]
        if all(isinstance(value, int | float) for value in values):
            mean[name] = float(np.mean(values))  # type: ignore[arg-type]
        elif name == "score":
            mean[name] = next(value for value in values if not isinstance(value, int | float))
    return mean
