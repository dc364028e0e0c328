"""Reading a video as a few upright frames, with PyAV, which comes with the extra `video`."""

import contextlib
import datetime
import importlib.util
import io
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mucil_jax.errors import ImageName, InputError, MucilError
from mucil_jax.files import capture_times
from mucil_jax.files.images import EncodedImage

INSTALL = 'Videos need PyAV. Install it: pip install "mucil-jax[video]"'

_FRAMES_A_SECOND = 1
_FEWEST_FRAMES = 8
_MOST_FRAMES = 60
# FFmpeg knows more, but some of those are playlists, which open other files and addresses.
_CONTAINERS = "avi,mov,matroska,mpeg,mpegts,asf"
# Phones write their own clock in the first. The second is meant as UTC, but a trail camera knows only its own clock.
_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time", "date")
_CUT_SHORT = "it is cut short or damaged"


class Clip(NamedTuple):
    """What is known of a video before it is decoded. `time` is when it starts, if it says so."""

    time: datetime.datetime | None
    seconds: float
    frames: int


def can_be_read() -> bool:
    """Tells whether PyAV is installed."""
    return importlib.util.find_spec("av") is not None


def probe(video: EncodedImage) -> Clip:
    """Reads a video to its end without decoding it, and raises if that shows it to be broken."""
    with _opened(video) as (container, stream):
        count = 0
        first, last = math.inf, -math.inf
        for packet in container.demux(stream):
            if packet.is_corrupt:
                raise _unreadable(video, _CUT_SHORT)
            count += bool(packet.size) and not packet.is_discard
            if (moment := packet.dts if packet.pts is None else packet.pts) is not None:
                first, last = min(first, moment), max(last, moment + (packet.duration or 0))
        if not count:
            raise _unreadable(video, "it has no frames")
        seconds = float(max(last - first, 0) * stream.time_base)
        if count < (stream.frames or math.inf) and seconds < 0.95 * _stated_seconds(container, stream):
            raise _unreadable(video, _CUT_SHORT)
        tags = stream.metadata | container.metadata
        times = (capture_times.parsed(tags.get(tag, "")) for tag in _TIME_TAGS)
        return Clip(next(filter(None, times), None), seconds, count)


def _stated_seconds(container: Any, stream: Any) -> float:
    """Returns how long a video's header says that its picture lasts, at least."""
    if container.format.name == "avi":  # Its duration is scaled to what is left of the file, but not its count.
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 - len(container.streams.audio)  # Sound may go on for a little longer.


def sampled_numbers(clip: Clip) -> list[int]:
    """Lists the frames that `sampled` reads, from 0."""
    count = min(max(math.ceil(clip.seconds * _FRAMES_A_SECOND) + 1, _FEWEST_FRAMES), _MOST_FRAMES)
    return sorted(set(np.linspace(0, clip.frames - 1, count).round().astype(int).tolist()))


def sampled(video: EncodedImage, clip: Clip) -> list[EncodedImage]:
    """Returns frames that are spread evenly from first to last, as JPEGs with names such as `a.avi#t=1.5`."""
    wanted = set(sampled_numbers(clip))
    found = []
    start = None
    with _opened(video) as (container, stream):
        for number, frame in enumerate(container.decode(stream)):
            if frame.is_corrupt:
                raise _unreadable(video, _CUT_SHORT)
            moment = number * clip.seconds / clip.frames if frame.time is None else frame.time
            start = moment if start is None else start
            if number in wanted:
                found.append(_as_jpeg(_upright(frame, stream), f"{video.place}#t={round(moment - start, 2):g}"))
    if not found:
        raise _unreadable(video, "it has no frames")
    return found


def _upright(frame: Any, stream: Any) -> Image.Image:
    """Returns a frame as a player shows it: in RGB, with square pixels, and turned or mirrored as its file says."""
    picture = frame.to_image(width=round(frame.width * (stream.sample_aspect_ratio or 1)), height=frame.height)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return picture
    x_to_x, x_to_y, _, y_to_x, y_to_y = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(x_to_y) > abs(x_to_x):
        picture = picture.transpose(Image.Transpose.TRANSPOSE)
        x_to_x, y_to_y = y_to_x, x_to_y
    if x_to_x < 0:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if y_to_y < 0 else picture


def _as_jpeg(picture: Image.Image, name: str) -> EncodedImage:
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=95, subsampling=0)
    return EncodedImage(name, place=name, read=stream.getvalue)


def _unreadable(video: EncodedImage, cause: str) -> InputError:
    name = ImageName(video.place, video.position)
    return InputError("Cannot read the video ", name, f": {cause}. Copy it again, or remove it.")


@contextlib.contextmanager
def _opened(video: EncodedImage) -> Iterator[tuple[Any, Any]]:
    """Yields a video's container and its stream of pictures, and turns any failure into an error that names it."""
    import av

    try:
        with (
            video.path.open("rb") if video.path else io.BytesIO(video.read()) as file,
            av.open(
                file, "r", container_options={"format_whitelist": _CONTAINERS}, metadata_errors="replace"
            ) as opened,
        ):
            if (stream := opened.streams.best("video")) is None:
                raise _unreadable(video, "it has no picture")
            yield opened, stream
    except MucilError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read the video {video.place}: {error.strerror}. Check the path.") from error
    except (av.FFmpegError, OSError, ValueError) as error:
        raise _unreadable(video, "it is damaged, or of an unknown kind") from error
