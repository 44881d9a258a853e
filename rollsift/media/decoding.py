"""The pixels of a picture, or of the frames of a clip."""

import contextlib
import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, ImageSequence, UnidentifiedImageError

from rollsift import machine
from rollsift.data import sizes
from rollsift.media.files import FRAMES_A_SECOND, Media
from rollsift.media.pixels import shown_frames, shown_picture

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 8
_SHORTEST_FRAME, _MOST_REPEATS = 10, 1000  # ms, and ticks that one frame lasts
_LARGEST_PICTURES_IN_A_CLIP = 4  # 3 GB as floats
_WITH_ALPHA = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own decoders drop it
# The formats whose decoders start no other program.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "ICO", "TGA")


class Decoded(NamedTuple):
    """A picture, or frames of a clip, in RGB."""

    frames: list[Image.Image]
    fps: float | None = None  # at which these frames last as long as the clip; None for a picture


def decode(media: Media, count: int | None = None) -> Decoded:
    """Returns a picture, or a clip's frames: all, or up to `count` that are spread evenly."""
    content = media.read()
    with media.naming_faults():
        if (image := _open_picture(content)) is None:
            return _decode_video(content, count)
        _check_pixels(*image.size)
        if not _is_animation(image):
            return Decoded([shown_picture(image)])
        timeline, fps = _timeline(image)
        wanted = [timeline[at] for at in _spread(len(timeline), count)]
        frames = []
        for index in wanted:
            image.seek(index)
            _check_pixels(*image.size, len(wanted))
            frames.append(shown_picture(image))
        return Decoded(frames, fps * len(wanted) / len(timeline))


def read_frames(media: Media, count: int) -> list[Image.Image]:
    """Returns a picture, or up to `count` frames that are spread evenly over a clip."""
    return decode(media, count).frames


def is_animation(content: bytes) -> bool:
    """Tells whether a file in one of the formats of pictures holds a clip."""
    with contextlib.suppress(Exception):  # whoever decodes it will say why
        return (image := _open_picture(content)) is not None and _is_animation(image)
    return False


def count_frames(media: Media) -> int:
    """Counts a clip's frames without decoding them."""
    content = media.read()
    with media.naming_faults():
        if (image := _open_picture(content)) is not None:
            return getattr(image, "n_frames", 1)
        with _open_clip(content) as clip:
            return sum(bool(p.size) and not p.is_discard for p in clip.demux(video=0))


def coding_of(content: bytes) -> tuple[str, str]:
    """Returns a video's codec and its pixel format, as FFmpeg names them."""
    with _open_clip(content) as clip:
        coder = clip.streams.video[0].codec_context
        return coder.codec.canonical_name, coder.pix_fmt


def prefetch(function: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R | Exception]:
    """Yields the results in order. Threads make up to `most` before they are asked for."""
    begun: deque[Future[R | Exception]] = deque()
    with ThreadPoolExecutor(min(_MOST_THREADS, machine.cores())) as pool:
        for item in items:
            begun.append(pool.submit(result_or_error, function, item))
            if len(begun) > most:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()


def result_or_error(function: Callable[[T], R], item: T) -> R | Exception:
    try:
        return function(item)
    except Exception as error:
        return error.with_traceback(None)  # whose frames would hold on to pixels and tensors


def _open_picture(content: bytes) -> Image.Image | None:
    Image.init()
    try:
        return Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    except UnidentifiedImageError:
        return None


def _is_animation(image: Image.Image) -> bool:
    if image.format == "MPO":  # a camera's JPEG
        return False
    # A clip may have one frame: a GIF's writer merges equal ones.
    is_timed = image.format == "GIF" and bool(image.info.get("duration"))
    return is_timed or getattr(image, "is_animated", False)


def _timeline(image: Image.Image) -> tuple[list[int], float]:
    """Returns the frame that shows at each tick of an animation, and the ticks in a second."""
    if image.format == "TIFF":
        return list(range(getattr(image, "n_frames", 1))), FRAMES_A_SECOND
    lasts = []
    for frame in ImageSequence.Iterator(image):
        _check_pixels(*frame.size)
        frame.load()  # only then does a WebP tell
        told = frame.info.get("duration") or 0
        lasts.append(told if told >= _SHORTEST_FRAME else 1000 / FRAMES_A_SECOND)
    # Writers merge equal frames into a longer one, so the shortest tells the rate.
    tick = min(lasts) if len(lasts) > 1 else 1000 / FRAMES_A_SECOND
    ticks = np.round(np.array(lasts) / tick).clip(1, _MOST_REPEATS).astype(int)
    return np.repeat(np.arange(len(lasts)), ticks).tolist(), 1000 * int(ticks.sum()) / sum(lasts)


def _open_clip(content: bytes) -> Any:
    import av  # which pictures do without

    # A playlist could otherwise send the decoder to other files and hosts.
    return av.open(io.BytesIO(content), "r", container_options={"protocol_whitelist": "none"})


def _decode_video(content: bytes, count: int | None) -> Decoded:
    with _open_clip(content) as clip:
        if not clip.streams.video:
            raise ValueError("it has no video stream")
        stream = clip.streams.video[0]
        # Headers often lack the number of frames, and listing packets needs no decoding.
        packets = [packet for packet in clip.demux(video=0) if packet.size]
        shown = [packet for packet in packets if not packet.is_discard]
        wanted = set(_spread(len(shown), count))
        _check_pixels(stream.width, stream.height, len(wanted))
        decoder = _open_decoder(stream)
        frames = []
        if (
            len({packet.pts for packet in shown} - {None}) == len(shown)
            and clip.format.name != "avi"
        ):
            times = sorted(packet.pts or 0 for packet in shown)
            frames = list(_sought(decoder, packets, {times[index] for index in wanted}))
        if len(frames) != len(wanted):  # without times, only decoding tells the frames' order
            every = _decoded(decoder, packets, lambda _: True)
            frames = [frame for index, frame in enumerate(every) if index in wanted]
        if len(frames) < max(1, len(wanted)):
            raise ValueError(f"only {len(frames)} of the frames that were wanted could be decoded")
        width = max(1, round(frames[0].width * (stream.sample_aspect_ratio or 1)))
        _check_pixels(width, frames[0].height, len(frames))
        images = shown_frames(frames, width, frames[0].height)
        if len(shown) == 1 and clip.format.name.endswith("_pipe"):  # a picture that Pillow lacks
            return Decoded(images)
        fps = stream.average_rate or stream.guessed_rate or FRAMES_A_SECOND
        return Decoded(images, float(fps * len(images) / len(shown)))


def _open_decoder(stream: Any) -> Any:
    import av

    decoder = stream.codec_context
    if decoder.name in _WITH_ALPHA and "alpha_mode" in map(str.lower, stream.metadata):
        decoder = av.CodecContext.create(_WITH_ALPHA[decoder.name], "r")
    decoder.thread_count = 1  # clips are decoded side by side
    decoder.open(strict=False)  # AV1's reads `skip_frame` only now, and would keep to it
    return decoder


def _sought(decoder: Any, packets: list[Any], times: set[int]) -> Iterator[Any]:
    """Decodes only from the keyframe before each of these times, and up to it."""
    runs: list[list[int]] = []
    keys = [0]
    for index, packet in enumerate(packets):
        keys += [index] * packet.is_keyframe
        if packet.pts in times:
            # A frame that is shown before its keyframe also needs the frames before that.
            start = next((at for at in reversed(keys) if packets[at].pts <= packet.pts), 0)
            if runs and start <= runs[-1][1]:
                runs[-1] = [min(start, runs[-1][0]), index + 1]
            else:
                runs.append([start, index + 1])
    for start, end in runs:
        frames = _decoded(decoder, packets[start:end], lambda packet: packet.pts in times)
        yield from (frame for frame in frames if frame.pts in times)


def _decoded(decoder: Any, packets: list[Any], is_wanted: Callable[[Any], bool]) -> Iterator[Any]:
    for packet in packets:
        decoder.skip_frame = "DEFAULT" if is_wanted(packet) else "NONREF"
        yield from decoder.decode(packet)
    yield from decoder.decode(None)
    decoder.flush_buffers()


def _check_pixels(width: int, height: int, frames: int = 1) -> None:
    if width * height > sizes.MOST_PIXELS:
        raise ValueError(f"at {width:,} by {height:,} it has over {sizes.MOST_PIXELS:,} pixels")
    if frames * width * height > (most := _LARGEST_PICTURES_IN_A_CLIP * sizes.MOST_PIXELS):
        raise ValueError(
            f"{frames:,} frames of {width:,} by {height:,} are over {most:,} pixels. "
            "Take fewer, with frames in --reward_kwargs"
        )


def _spread(total: int, count: int | None) -> list[int]:
    """Returns the middle of each of `count` equal parts, or without a count every index."""
    count = min(count or total, total)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]
