"""Writes photos and videos as cameras do."""

import av
import numpy as np
from PIL import ExifTags, Image

Tag = ExifTags.Base


def shoot(path, picture, time, **tags):
    """Saves a picture, or a file's, with a time on a day in May 2024, as in `01 06:00:00`."""
    exif = Image.Exif()
    own = exif.get_ifd(ExifTags.IFD.Exif)
    own.update({Tag.DateTimeOriginal: f"2024:05:{time}"} if time else {})
    own.update({Tag[name]: value for name, value in tags.items()})
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = picture if isinstance(picture, Image.Image) else Image.open(picture)
    picture.convert("RGB").save(path, exif=exif.tobytes(), quality=98)
    return path


def film(path, pictures, rate=5, time=None, prepare=lambda stream: None, colours=None, options=None):
    """Writes Motion JPEG into an AVI, and H.264 into any other file. `colours` says how RGB becomes YUV."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        container.metadata.update(time or {})
        is_avi = path.suffix.lower() == ".avi"
        stream = container.add_stream(
            "mjpeg" if is_avi else "libx264", rate=rate, options={"qmax": "2"} if is_avi else {"crf": "10"}
        )
        stream.height, stream.width = np.shape(pictures[0])[:2]
        stream.pix_fmt = "yuvj422p" if is_avi else "yuv420p"
        prepare(stream)
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
            container.mux(stream.encode(frame.reformat(format=stream.pix_fmt, **colours or {})))
        container.mux(stream.encode())
    return path
