"""Calls a user's function of pictures or clips, such as flow_grpo's, URSA's or VideoAlign's."""

import contextlib
import importlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from rollsift.media.arrays import as_video
from rollsift.media.decoding import ahead, read_frames
from rollsift.media.files import TIFF, Media, UnreadableFile
from rollsift.rewards.function.calling import UsersFunction
from rollsift.rewards.media_options import frames_wanted
from rollsift.rewards.pool.protocol import COLUMN, Caller, Needs, Takes
from rollsift.rewards.results import NOTES, NotScores, one_for_each, plain, show, with_parts

_BESIDE_A_PICTURE = {
    **{name: name for name in ("ground_truth", "data_source", "extra_info", "metadata")},
    "prompt": "prompt_text",
}
_IN_A_CALL, _PIXELS_IN_A_CALL, _CLIPS_IN_A_CALL = 32, 16 << 20, 4
_EVERY_FRAME = 100_000
_MIDDLE = "a clip, of which the function was given the middle frame; name `frames` for more"
Result = dict[str, Any]


def media_caller(function: UsersFunction) -> Caller | None:
    style = {"images": _of_tensors, "video_paths": _of_files}.get(function.media, _of_one)
    return style(function)


def _of_one(function: UsersFunction) -> Caller | None:
    """`image` is a PIL image, and `frames` a list of them. Any other name is a column."""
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
    """The fields that follow the pictures. An option among them keeps its default."""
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
    """`(images, prompts, metadata)`, with NCHW floats. A clip scores the mean over its frames."""
    if (beside := _beside(function)) is None:
        return None
    importlib.import_module("torch")  # now, while no call's clock is running
    decode = partial(_as_arrays, count=frames_wanted(function.offered))

    def call(values: dict[str, list[Any]]) -> list[Any]:
        found: list[Any] = [[] for _ in values["media"]]
        waiting: dict[tuple[int, ...], list[tuple[int, np.ndarray]]] = defaultdict(list)

        def score(shape: tuple[int, ...]) -> None:
            rows, frames = zip(*waiting.pop(shape), strict=True)
            others = ([values[field][row] for row in rows] for field in beside)
            reply = function(_as_tensor(frames, function.device), *others)
            for row, result in zip(rows, _results(reply, len(rows), function), strict=True):
                found[row].append(result)

        for row, frames in enumerate(ahead(decode, values["media"], _IN_A_CALL)):
            if isinstance(frames, Exception):
                found[row] = frames
                continue
            for frame in frames:
                waiting[frame.shape].append((row, frame))
                held = [each for same in waiting.values() for _, each in same]
                if (
                    len(held) >= _IN_A_CALL
                    or sum(each.size for each in held) >= 3 * _PIXELS_IN_A_CALL
                ):
                    score(max(waiting, key=lambda shape: len(waiting[shape])))
        for shape in list(waiting):
            score(shape)
        return [each if isinstance(each, Exception) else _mean(each) for each in found]

    return Caller(Needs(("media", *beside), Takes.MEDIA), call)


def _as_arrays(media: Media, count: int) -> list[np.ndarray]:
    return [np.asarray(frame) for frame in read_frames(media, count)]


def _as_tensor(frames: tuple[np.ndarray, ...], device: Any) -> Any:
    import torch

    pixels = torch.from_numpy(np.stack(frames)).to(device or "cpu")
    return pixels.permute(0, 3, 1, 2).contiguous().float().div_(255)


def _of_files(function: UsersFunction) -> Caller | None:
    """`(video_paths, prompts)`, with the paths of local files."""
    if (beside := _beside(function)) is None:
        return None

    def call(values: dict[str, list[Any]]) -> list[Any]:
        with tempfile.TemporaryDirectory(prefix="rollsift-media-") as folder:
            found: list[Any] = []
            paths = ahead(partial(_as_file, folder=folder), values["media"], 2 * _CLIPS_IN_A_CALL)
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

    return Caller(Needs(("media", *beside), Takes.MEDIA), call)


def _as_file(media: Media, folder: str) -> str:
    """A broken file is found here, where it costs no call."""
    whole = Media(media.read())
    try:
        read_frames(whole, 1)
    except UnreadableFile as error:
        raise UnreadableFile(str(error).replace(str(whole), str(media))) from None
    if not media.content and "://" not in (location := media.location()):
        return location
    if whole.content.startswith(TIFF):  # as frames in memory travel
        whole = Media(as_video(read_frames(whole, _EVERY_FRAME)))
    ending = os.path.splitext(media.path.partition("::")[0].partition("?")[0])[1] or ".mp4"
    with tempfile.NamedTemporaryFile(suffix=ending, dir=folder, delete=False) as file:
        file.write(whole.content)
    return file.name


def _results(reply: Any, count: int, function: UsersFunction) -> list[Result]:
    """Of scores, `{name: scores}` or a dict for each, alone or first in `(scores, details)`."""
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
    """Those that have a value for each picture. GenEval's accuracies by task have fewer."""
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
    """What is no number in every frame is taken from the first."""
    mean = dict(results[0])
    for name in mean if len(results) > 1 else ():
        values = [result.get(name) for result in results]
        if all(isinstance(value, int | float) for value in values):
            mean[name] = float(np.mean(values))  # type: ignore[arg-type]
        elif name == "score":
            mean[name] = next(value for value in values if not isinstance(value, int | float))
    return mean
