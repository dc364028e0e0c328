"""Writes an audit as one page that needs no other file. It holds crops of the learned photos, and names no folder."""

import base64
import collections
import io
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from mucil_jax.errors import InputError
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.crops import Crops
from mucil_jax.learner.outputs import ClassMotif, Crop, Score
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import VOTERS, counted

_SIDE = 144  # Of a crop, in pixels.
_LOADED_SIDE = 4 * _SIDE  # A crop is never less than a quarter of its photo's shorter side.
_CONTEXT = 1.6  # A crop's side, over its box's longer one.
_CROPS_IN_ALL = 700
_FEWEST_CROPS = 2
_MOST_CROPS = 6
_LEAST_SUSPECT_SHARE = 0.05
_MOST_SUSPECTS_DRAWN = 8
_MOST_CONFUSIONS = 10


class _Picture(NamedTuple):
    file_name: str
    uri: str


class _Card(NamedTuple):
    """A motif with the pictures of its examples."""

    row: ClassMotif
    pictures: Sequence[_Picture]


def check_name(path: Path) -> None:
    """Raises unless the page can be saved under this name."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"An audit is a web page, which {path} is no name for. End it in .html.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the audit.")


def write(path: Path, title: str, answerer: Answerer, rows: Sequence[ClassMotif], score: Score) -> None:
    """Writes the page for a model that is called `title`."""
    crops = Crops(answerer)
    wanted = [(row, _crop_count(row, len(score.classes))) for row in rows]
    cards = list(in_threads("Cropping the examples", lambda it: _card(crops, *it), wanted))
    is_short = any(
        len(card.pictures) < min(count, len(row.examples)) for card, (row, count) in zip(cards, wanted, strict=True)
    )
    has_records = bool(answerer.revision.saved.archive.records)
    if not has_records:
        log.warning("The audit has no crops, since the model keeps no records of its photos.")
    elif is_short:
        log.warning("The audit lacks crops of photos whose files are gone or changed, or that came from memory.")

    by_class = collections.defaultdict(list)
    for card in cards:
        by_class[card.row.label].append(card)
    suspects = [it for it in cards if it.row.looks and it.row.share >= _LEAST_SUSPECT_SHARE]
    suspects.sort(key=lambda it: -it.row.share)
    confusions = [
        (count, name, other) for name, it in score.classes.items() for other, count in it.mistaken_for.items()
    ]
    confusions.sort(key=lambda it: -it[0])
    page = _template().render(
        title=title,
        score=score,
        classes=by_class,
        suspects=suspects[:_MOST_SUSPECTS_DRAWN],
        further_suspects=suspects[_MOST_SUSPECTS_DRAWN:],
        confusions=confusions[:_MOST_CONFUSIONS],
        ignored=answerer.model.state.info["ignored"],
        has_records=has_records,
        is_short=is_short,
    )
    storage.write_text(path, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"counted": counted, "percent": "{:.0%}".format}
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    return environment.from_string(source, {"voters": VOTERS})


def _crop_count(row: ClassMotif, classes: int) -> int:
    """Shares the crops out by the motifs' shares, so that the page of a large model can still be sent."""
    return min(max(round(_CROPS_IN_ALL * row.share / classes), _FEWEST_CROPS), _MOST_CROPS)


def _card(crops: Crops, row: ClassMotif, count: int) -> _Card:
    """Draws the first `count` examples whose files are there."""
    pictures: list[_Picture] = []
    for example in row.examples:
        if len(pictures) < count and (found := crops.photo(example, _LOADED_SIDE)):
            pictures.append(_picture(example, _cropped(*found, is_marked=row.kind == "part")))
    return _Card(row, pictures)


def _cropped(photo: Image.Image, box: Sequence[float], is_marked: bool) -> Image.Image:
    """Cuts out a box with what lies around it, as squarely as the photo allows."""
    corners = np.reshape(box, (2, 2))
    sides = np.minimum(max(_CONTEXT * np.ptp(corners, axis=0).max(), min(photo.size) / 4), photo.size)
    start = np.clip(corners.mean(axis=0) - sides / 2, 0, photo.size - sides)
    scale = _SIDE / sides.max()
    width, height = np.maximum(sides * scale, 1).round().astype(int).tolist()
    end = np.minimum(start + sides, photo.size)
    crop = photo.resize((width, height), Image.Resampling.BICUBIC, (*start, *end), reducing_gap=2)
    if is_marked:
        left, top, right, bottom = np.clip((corners - start) * scale, 1, [width - 2, height - 2]).round().ravel()
        draw = ImageDraw.Draw(crop)
        draw.rectangle((left - 1, top - 1, right + 1, bottom + 1), outline="black")  # So that it shows on yellow too.
        draw.rectangle((left, top, right, bottom), outline="#ffe14d", width=2)
    return crop


def _picture(example: Crop, crop: Image.Image) -> _Picture:
    """Encodes a crop, with none of its file's tags."""
    stream = io.BytesIO()
    crop.save(stream, "JPEG", quality=70, optimize=True, comment="")
    name = PureWindowsPath(example.path or "").name  # That knows both kinds of slash.
    return _Picture(name, f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}")
