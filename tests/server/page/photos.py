"""Folders of new photos for the inbox, in the colours that the tests' model knows, and in black."""

from PIL import ExifTags, Image

from tests import tiny

_COLOURS = tiny.COLOURS | {"black": (15, 15, 15)}


def write_season(folder, **counts):
    """Writes so many photos of each colour, as `cam_COLOUR/0000.png` and so on."""
    for colour, count in counts.items():
        for at in range(count):
            seed = 20_000 * (1 + list(_COLOURS).index(colour)) + at
            tiny.write_image(folder / f"cam_{colour}" / f"{at:04d}.png", _COLOURS[colour], seed)
    return folder


def write_burst(folder, frames):
    """Writes red photos that were taken a second apart."""
    for at in range(frames):
        path = tiny.write_image(folder / f"frame{at}.png", _COLOURS["red"], 900 + at)
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2024:05:01 06:00:0{at}"
        Image.open(path).save(path.with_suffix(".jpg"), exif=exif, quality=95)
        path.unlink()
