"""The pixels of a picture, or of a few frames of a clip."""

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from PIL import Image, ImageOps, UnidentifiedImageError

from rollsift import machine
from rollsift.data import sizes
from rollsift.media.files import Media

T = TypeVar("T")
R = TypeVar("R")
_MOST_THREADS = 8
# The formats whose decoders start no other program.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000", "ICO", "TGA")


def read_frames(media: Media, count: int) -> list[Image.Image]:
    """A picture, or up to `count` frames that are spread evenly over a clip. All are RGB."""
    content = media.read()
    with media.naming_faults():
        try:
            image = Image.open(io.BytesIO(content), formats=_known_formats())
        except UnidentifiedImageError:
            return _clip_frames(content, count)
        _check_pixels(*image.size)
        total = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # a camera's JPEG
        if total == 1:
            return [_as_rgb(ImageOps.exif_transpose(image))]
        frames = []
        for index in _spread(total, count):
            image.seek(index)
            _check_pixels(*image.size)
            frames.append(_as_rgb(image))
        return frames


def count_frames(media: Media) -> int:
    """Counts a clip's frames without decoding them."""
    content = media.read()
    with media.naming_faults():
        try:
            return getattr(Image.open(io.BytesIO(content), formats=_known_formats()), "n_frames", 1)
        except UnidentifiedImageError:
            with _open_clip(content) as clip:
                return sum(bool(p.size) and not p.is_discard for p in clip.demux(video=0))


def ahead(function: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R | Exception]:
    """The results in their order, of which threads make up to `most` before they are asked for."""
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


def _known_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # which `convert` would make all white
        image = image.convert("I").point(lambda value: value / 257)
    return image.convert("RGB")


def _open_clip(content: bytes) -> Any:
    import av  # which pictures do without

    # A playlist could otherwise send the decoder to other files and hosts.
    return av.open(io.BytesIO(content), "r", container_options={"protocol_whitelist": "none"})


def _clip_frames(content: bytes, count: int) -> list[Image.Image]:
    with _open_clip(content) as clip:
        if not clip.streams.video:
            raise ValueError("it has no video stream")
        decoder = clip.streams.video[0].codec_context
        decoder.thread_count = 1  # clips are decoded side by side
        _check_pixels(decoder.width, decoder.height)
        # Headers often lack the number of frames, and listing packets needs no decoding.
        packets = [packet for packet in clip.demux(video=0) if packet.size]
        shown = [packet for packet in packets if not packet.is_discard]
        wanted = _spread(len(shown), count)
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
        for frame in frames:
            _check_pixels(frame.width, frame.height)
        return [frame.to_image() for frame in frames]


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


def _check_pixels(width: int, height: int) -> None:
    if width * height > sizes.MOST_PIXELS:
        raise ValueError(f"at {width:,} by {height:,} it has over {sizes.MOST_PIXELS:,} pixels")


def _spread(total: int, count: int) -> list[int]:
    """The middle of each of `count` equal parts."""
    return sorted({(2 * part + 1) * total // (2 * count) for part in range(count) if total})
