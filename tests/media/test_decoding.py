import io
import os

import av
import numpy as np
import pytest
import torch
from PIL import Image

from rollsift.data import sizes
from rollsift.errors import UserError
from rollsift.media import arrays, decoding
from rollsift.media.decoding import read_frames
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


@pytest.mark.parametrize(
    ("name", "codec", "options", "is_sought"),
    [
        ("v.mp4", "libx264", {"g": "12"}, True),
        ("v.mkv", "libx264", {"x264-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0"}, True),
        ("v.mp4", "libx265", {"x265-params": "keyint=8:log-level=none"}, True),
        ("v.webm", "libvpx-vp9", {"g": "12"}, True),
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


def test_sixteen_bits_are_scaled_and_not_clipped():
    Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)).save(file := io.BytesIO(), "PNG")
    assert brightness(*read_frames(Media(file.getvalue()), 1)) == 100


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
