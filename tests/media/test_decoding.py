import io
import multiprocessing
import os
import struct
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import torch
from PIL import Image

from rollsift.data import sizes
from rollsift.errors import UserError
from rollsift.media import arrays, decoding
from rollsift.media.decoding import decode, read_frames
from rollsift.media.files import Media, UnreadableFile
from tests.media.drawing import brightness, grey, png, write_files, write_tar, write_video

TEXTURE = np.random.default_rng(0).integers(0, 255, (8, 8, 3), np.uint8).repeat(8, 0).repeat(8, 1)
MOVING = [Image.fromarray(np.roll(TEXTURE, n, 1)) for n in range(60)]


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.gif"])
def test_frames_are_spread_evenly_over_a_video(tmp_path, name):
    frames = [grey(20 * n) for n in range(12)]
    if name == "v.gif":
        frames[0].save(tmp_path / name, save_all=True, append_images=frames[1:])
    else:
        write_video(tmp_path / name, frames)
    chosen = read_frames(Media(path=str(tmp_path / name)), 3)
    assert [round(brightness(frame) / 20) for frame in chosen] == [2, 6, 10]


def test_a_process_can_fork_after_one_of_its_threads_has_decoded_a_clip(tmp_path):
    clip = Media(path=str(write_video(tmp_path / "v.mp4", MOVING[:2])))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(decode, clip).result()
        (child := multiprocessing.get_context("fork").Process(target=int)).start()
        child.join(20)
        status = child.exitcode
        child.kill()
    assert status == 0


@pytest.mark.parametrize(
    ("name", "codec", "options", "is_sought"),
    [
        ("v.mp4", "libx264", {"g": "12"}, True),
        ("v.mkv", "libx264", {"x264-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0"}, True),
        ("v.mp4", "libx265", {"x265-params": "keyint=8:log-level=none"}, True),
        ("v.webm", "libvpx-vp9", {"g": "12"}, True),
        ("v.mp4", "libsvtav1", {"g": "12", "preset": "12"}, True),
        ("v.mov", "mpeg4", {"g": "12", "bf": "2"}, True),
        ("v.avi", "libx264", {"g": "12"}, False),
    ],
)
def test_sought_frames_are_those_of_decoding_everything(
    tmp_path, monkeypatch, name, codec, options, is_sought
):
    path = write_video(tmp_path / name, MOVING, codec, **options)
    with av.open(str(path)) as clip:
        every = [frame.to_image() for frame in clip.decode(video=0)]
    fed, decoded = [], decoding._decoded
    monkeypatch.setattr(decoding, "_decoded", lambda *a: fed.extend(a[1]) or decoded(*a))
    assert read_frames(Media(path=str(path)), 2) == [every[15], every[45]]
    assert (len(fed) < 30) == is_sought
    for count, places in ((4, [7, 22, 37, 52]), (30, range(1, 60, 2)), (99, range(60))):
        assert read_frames(Media(path.read_bytes()), count) == [every[at] for at in places]


def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, monkeypatch):
    clip = write_video(tmp_path / "wide.mp4", [grey(0, (64, 32))]).read_bytes()
    files = {"cut.png": png(1)[:50], "empty.png": b"", "wide.png": png(1, (64, 32))}
    write_files(tmp_path, files | {"cut.mp4": clip[:500], "large.png": png(1) + bytes(sizes.MB)})
    os.mkfifo(tmp_path / "pipe.png")
    write_tar(tmp_path / "a.tar", {"b.png": png(1)})
    monkeypatch.setattr(sizes, "MOST_PIXELS", 2000)
    monkeypatch.setattr(sizes, "LARGEST_MEDIA", sizes.MB)
    for name, cause in {
        "cut.png": "truncated",
        "cut.mp4": "Invalid data|End of file",
        "empty.png": "Invalid|empty",
        "gone.png": "No such file",
        "pipe.png": "not a file",
        "large.png": "larger than 1 MB",
        "wide.png": "at 64 by 32 it has over 2,000 pixels",
        "wide.mp4": "at 64 by 32 it has over 2,000 pixels",
        f"tar://a.png::{tmp_path}/a.tar": "has changed",
    }.items():
        with pytest.raises(UnreadableFile, match=f"{name}': .*({cause})"):
            read_frames(Media(path=name, root=str(tmp_path), offset=0), 1)


def saved(image, form, **how):
    image.save(file := io.BytesIO(), form, **how)
    return file.getvalue()


@pytest.mark.parametrize(
    ("pixels", "form", "level"),
    [
        (np.full((4, 4), 100 * 257, np.uint16), "PNG", 100),
        (np.full((4, 4), 100 * 257, np.uint16), "PPM", 100),
        (np.full((4, 4), 100 * 257, np.uint16), "TIFF", 100),
        (np.full((4, 4), 200, np.uint16), "PPM", 1),
        (np.full((4, 4), 0.4, np.float32), "TIFF", 102),
        (np.full((4, 4), 100, np.float32), "TIFF", 100),
        (np.full((4, 4, 4), (10, 10, 10, 0), np.uint8), "PNG", 255),
        (np.full((4, 4, 4), (0, 0, 0, 51), np.uint8), "TIFF", 204),
        (np.full((4, 4, 2), (10, 0), np.uint8), "PNG", 255),
    ],
)
def test_a_picture_has_the_levels_that_a_viewer_shows(pixels, form, level):
    image = Image.fromarray(pixels)
    for content in (saved(image, form), arrays.encoded(image)):
        assert decode(Media(content)) == ([grey(level, (4, 4))], None)


def test_a_clips_transparent_pixels_are_white():
    with av.open(file := io.BytesIO(), "w", format="webm") as clip:
        stream = clip.add_stream("libvpx-vp9", 8, width=16, height=16, pix_fmt="yuva420p")
        frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 4), np.uint8), format="rgba")
        clip.mux([*stream.encode(frame), *stream.encode(None)])
    assert brightness(*read_frames(Media(file.getvalue()), 1)) == 255


def test_a_palettes_transparent_colour_is_white():
    content = saved(Image.new("P", (4, 4), 0), "GIF", transparency=0)
    assert brightness(*read_frames(Media(content), 1)) == 255


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda pixels: np.rot90(pixels, -1)),  # a phone that is held upright
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda pixels: np.rot90(pixels, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda pixels: pixels.swapaxes(0, 1)),
    ],
)
def test_a_clip_is_turned_as_its_header_says(tmp_path, matrix, shown):
    def header(a, b, c, d):
        return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)

    content = write_video(tmp_path / "v.mp4", [Image.fromarray(TEXTURE[:32])] * 2).read_bytes()
    before, _, after = content.rpartition(header(1, 0, 0, 1))  # the track's follows the movie's
    turned = read_frames(Media(before + header(*matrix) + after), 1)[0]
    assert np.array_equal(turned, shown(np.asarray(read_frames(Media(content), 1)[0])))


@pytest.mark.parametrize("form", ["GIF", "WEBP", "PNG"])
def test_an_animation_keeps_the_equal_frames_that_its_writer_merged(form):
    first, *rest = frames = [grey(0), grey(0), grey(0), grey(90), grey(180)]
    content = saved(first, form, save_all=True, append_images=rest, duration=100, lossless=True)
    for count, shown, fps in ((None, frames, 10), (2, frames[1::2], 4)):
        found = decode(Media(content), count)
        assert (np.array_equal(found.frames, shown), found.fps) == (True, fps)


def test_a_still_clip_that_was_saved_as_a_gif_is_a_clip():
    content = saved(grey(9), "GIF", save_all=True, append_images=[grey(9)] * 9, duration=100)
    found = decode(Media(content))
    assert len(found.frames) == found.fps > 1


@pytest.mark.parametrize("fast", [False, True])
def test_pixels_in_memory_come_back_as_they_were(fast):
    pixels = TEXTURE[:20, :30]
    tensor = torch.from_numpy(pixels.copy()).permute(2, 0, 1)
    clip = torch.stack([tensor] * 5) / 255
    for value, frames in [
        *((each, 1) for each in (Image.fromarray(pixels), pixels, tensor, tensor / 255)),
        *((each, 5) for each in ([pixels] * 5, np.stack([pixels] * 5), clip, clip.transpose(0, 1))),
    ]:
        found = read_frames(Media(arrays.encoded(value, fast)), 8)
        assert np.array_equal(found, [pixels] * frames)
    for value in (tensor / 127.5 - 1, tensor.float(), np.zeros((5, 6, 7))):
        with pytest.raises(UserError, match=r"from 0 to 1|HWC"):
            arrays.encoded(value, fast)
