"""Turns a decoded picture or frame into the 8-bit RGB that a viewer shows."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from PIL import Image, ImageOps

_SIXTEEN_BITS = 65_535
_BRIGHTEST_FLOAT = 2  # beyond which floats run to 255, as Pillow's own conversion makes them
_QUARTER_TURNS = (Image.Transpose.ROTATE_90, Image.Transpose.ROTATE_180, Image.Transpose.ROTATE_270)


def shown_picture(image: Image.Image) -> Image.Image:
    """Returns a picture upright, with 8 bits, and on white where it is transparent."""
    is_16_bits = image.mode.startswith("I;16") or image.format in ("PPM", "PNG")
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # which `convert` would clip to white, or round to black
        levels = np.asarray(image, np.float32)
        if not np.isfinite(top := levels.max()):
            raise ValueError("its pixels are not all finite")
        if image.mode == "F":
            white = 1 if top <= _BRIGHTEST_FLOAT else 255
        else:
            white = _SIXTEEN_BITS if is_16_bits or top > 255 else 255
        scaled = levels * (255 / max(white, top if white > 1 else 0))
        image = Image.fromarray(scaled.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def shown_frames(frames: list[Any], width: int, height: int) -> list[Image.Image]:
    """Returns PyAV's frames at this size, and then turned and mirrored as their clip says."""
    from av.video.reformatter import VideoReformatter

    # PyAV's own would outlive this call with its threads, on which a forked process then hangs.
    scale = partial(VideoReformatter().reformat, width=width, height=height)
    steps = _orientation(frames[0])
    return [reduce(Image.Image.transpose, steps, _as_rgb(frame, scale)) for frame in frames]


def _as_rgb(frame: Any, scale: Callable[..., Any]) -> Image.Image:
    has_alpha = frame.format.has_palette or any(c.is_alpha for c in frame.format.components)
    pixels = scale(frame, format="rgba" if has_alpha else "rgb24").to_ndarray()
    return shown_picture(Image.fromarray(pixels)) if has_alpha else Image.fromarray(pixels)


def _orientation(frame: Any) -> list[Image.Transpose]:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return []
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    steps = []
    if a * d < b * c:
        steps, a, b = [Image.Transpose.FLIP_LEFT_RIGHT], -a, -b
    turns = round(np.arctan2(-b, a) / (np.pi / 2)) % 4
    return [*steps, _QUARTER_TURNS[turns - 1]] if turns else steps
