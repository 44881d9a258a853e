"""Makes files' bytes, without loss, of the pictures and clips that a program has in memory."""

import io
from fractions import Fraction
from typing import Any

import numpy as np

from rollsift.data.tensors import as_numpy
from rollsift.errors import UserError
from rollsift.media.files import NOT_FINITE, Media

_CHANNELS = (1, 3, 4)
_OVERSHOOT = 0.25  # a decoder's output is often a little outside 0..1; -1..1 and 0..255 are far


def is_image(value: Any) -> bool:
    """Returns whether a value is one of PIL's images, without importing PIL."""
    return hasattr(value, "getbands")


def is_pixels(value: Any) -> bool:
    """Returns whether a value is a PIL image, an array with channels, or a list of such frames."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return is_image(first) or getattr(first, "ndim", 0) >= 3


def encoded(value: Any, fast: bool = False) -> bytes:
    """Encodes a picture as PNG, and a clip as a TIFF with a page for each frame.

    `fast` compresses nothing.
    """
    if getattr(value, "is_animated", False) and value.format != "MPO":  # an opened GIF, say
        from PIL import ImageSequence

        value = ImageSequence.all_frames(value)
    parts = value if isinstance(value, list | tuple) else [value]
    if not all(map(_is_finite, parts)):
        return NOT_FINITE  # as a decoder in float16 sometimes gives
    is_clip = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 4
    if getattr(value, "ndim", 0) == 4 and not _has_channels(value.shape[1:]):
        value = value.swapaxes(0, 1)  # the channels come before the frames
    first, *rest = map(_as_image, value if is_clip else [value])
    file = io.BytesIO()
    if rest or fast:
        first.save(file, "TIFF", save_all=True, append_images=rest, compression="raw")
    else:
        first.save(file, "PNG", compress_level=1)
    return file.getvalue()


def as_video_file(content: bytes, fps: Any = None) -> bytes:
    """Returns a clip as readers of video take it.

    Frames from memory, and an animated WebP or PNG, become an MP4 with next to no loss. It has
    their own rate, unless `fps` is a rate. Any other file is returned as it is.
    """
    from rollsift.media.decoding import decode, is_animation

    if content.startswith(b"GIF8") or not is_animation(content):
        return content
    frames, own = decode(Media(content))
    rate = fps if isinstance(fps, int | float) and 0 < fps < np.inf else own or 1
    return as_mp4(frames, rate, frames[0].size, "yuv444p", {"crf": "0"})


def as_mp4(
    frames: list[Any], fps: float, size: tuple[int, int], pixels: str, options: dict[str, str]
) -> bytes:
    """Encodes PIL's images as H.264, in this size and pixel format, with x264's `options`."""
    import av

    with av.open(file := io.BytesIO(), "w", format="mp4") as clip:
        stream = clip.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        stream.pix_fmt, (stream.width, stream.height) = pixels, size
        for frame in (*map(av.VideoFrame.from_image, frames), None):
            clip.mux(stream.encode(frame))
    return file.getvalue()


def _is_finite(part: Any) -> bool:
    if is_image(part):
        return part.mode != "F" or bool(np.isfinite(np.asarray(part)).all())
    return bool(np.isfinite(as_numpy(part)).all())


def _has_channels(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and (shape[0] in _CHANNELS or shape[2] in _CHANNELS)


def _as_image(value: Any) -> Any:
    from PIL import Image

    from rollsift.media.pixels import shown_picture

    if is_image(value):
        return shown_picture(value)
    pixels = as_numpy(value)
    if not _has_channels(pixels.shape):
        raise UserError(f"a picture is HWC or CHW, and a clip FHWC or FCHW, unlike {pixels.shape}")
    if pixels.shape[2] not in _CHANNELS or (pixels.shape[0] == 3 != pixels.shape[2]):
        pixels = pixels.transpose(1, 2, 0)
    low, high, most = pixels.min(), pixels.max(), 1 if pixels.dtype.kind == "f" else 255
    if not (low >= -_OVERSHOOT and high <= most + _OVERSHOOT):
        raise UserError(
            f"pixels are floats from 0 to 1 or whole numbers to 255, and these are {pixels.dtype} "
            f"from {low:.3g} to {high:.3g}"
        )
    if most == 1:
        pixels = (pixels.astype(np.float32) * 255).round().clip(0, 255)
    pixels = pixels.astype(np.uint8)
    return shown_picture(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))
