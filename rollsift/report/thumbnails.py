"""Small JPEGs of pictures, and strips of a clip's frames, to lie in the page."""

import base64
import io

from rollsift.media.files import Media, UnreadableFile
from rollsift.report.markup import Html, el, void

_SIDE, _FRAMES = 120, 4  # eight pictures, or two strips, fill a line
_LARGEST = 12_000  # bytes, so that even noise leaves the page bounded


def thumbnail(media: Media) -> bytes | str:
    """Returns a small JPEG of a picture or of a clip's frames, or else why there is none."""
    from PIL import Image, ImageOps  # which a run of text does without

    from rollsift.media.decoding import read_frames

    try:
        frames = read_frames(media, _FRAMES)
    except UnreadableFile as error:
        return str(error)
    scale = _SIDE / max(frames[0].size)
    width, height = (max(1, round(length * scale)) for length in frames[0].size)
    strip = Image.new("RGB", (len(frames) * (width + 1) - 1, height), "silver")
    for number, frame in enumerate(frames):
        strip.paste(ImageOps.fit(frame, (width, height)), (number * (width + 1), 0))
    for quality in (80, 50, 20):
        strip.save(file := io.BytesIO(), "JPEG", quality=quality)
        if file.tell() <= _LARGEST:
            break
    return file.getvalue()


def picture(shown: bytes | str, title: str) -> Html:
    if isinstance(shown, str):
        return el("div.unseen", "no picture", title=shown)
    source = Html(f"data:image/jpeg;base64,{base64.b64encode(shown).decode()}")
    return void("img", src=source, alt=title, title=title)
