"""Pictures and clips whose brightness says which they are."""

import io
import tarfile

import av
from PIL import Image, ImageDraw


def drawing(colour):
    image = Image.new("RGB", (96, 96), "white")
    ImageDraw.Draw(image).ellipse((16, 16, 80, 80), colour)
    return image


def grey(level, size=(32, 32)):
    return Image.new("RGB", size, (level,) * 3)


def png(level, size=(32, 32)):
    grey(level, size).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_video(path, frames, codec=None, **options):
    codec = codec or ("libx264" if path.suffix == ".mp4" else "ffv1")
    with av.open(str(path), "w") as video:
        stream = video.add_stream(codec, rate=8, options=options)
        stream.width, stream.height = frames[0].size
        stream.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        for frame in [*map(av.VideoFrame.from_image, frames), None]:
            video.mux(stream.encode(frame))
    return path


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, content in files.items():
            content = content if isinstance(content, bytes) else content.encode()
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return path


def brightness(image):
    return image.getpixel((0, 0))[0]


BRIGHTNESS = "tests.media.drawing:brightness"
