"""Writes an audit as one page that needs no other file. It holds crops of the learned photos, and names no folder."""

import base64
import collections
import io
import statistics
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import jinja2
from PIL import Image

from mucil_jax.errors import InputError
from mucil_jax.learner import marking
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.crops import Crops
from mucil_jax.learner.outputs import ClassMotif, Crop, Score
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import in_threads, log
from mucil_jax.runtime.wording import VOTERS, counted

_CROPS_IN_ALL = 700
_FEWEST_CROPS = 2
_MOST_CROPS = 6
_WIDE_BOX = 0.2  # Of a photo.
_MOST_OUTLINED = 12
_LEAST_SUSPECT_SHARE = 0.05
_MOST_SUSPECTS_DRAWN = 8
_MOST_CONFUSIONS = 10


class _Picture(NamedTuple):
    file_name: str
    uri: str


class _Card(NamedTuple):
    """A motif with the pictures of its examples, of which there is room for `wanted`."""

    row: ClassMotif
    pictures: Sequence[_Picture]
    wanted: int


def check_name(path: Path) -> None:
    """Raises unless the page can be saved under this name."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"An audit is a web page, which {path} is no name for. End it in .html.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the audit.")


def write(path: Path, title: str, answerer: Answerer, rows: Sequence[ClassMotif], score: Score) -> None:
    """Writes the page for a model that is called `title`."""
    crops = Crops(answerer)
    outlined = _widest(answerer, rows)

    def card_for(row: ClassMotif) -> _Card:
        return _card(crops, row, _crop_count(row, len(score.classes)), row.motif in outlined)

    cards = in_threads("Cropping the examples", card_for, rows)
    is_short = any(len(it.pictures) < min(it.wanted, len(it.row.examples)) for it in cards)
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
        whole_votes=any(it.kind == "whole" and it.share > 0 for it in rows),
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


def _widest(answerer: Answerer, rows: Sequence[ClassMotif]) -> set[int]:
    """Picks the motifs whose boxes say least, since they hold much else. Outlining those takes an encoding a crop."""
    wide = set()
    for motif in Motifs.of(answerer.model.state).all:
        areas = [(right - left) * (bottom - top) for left, top, right, bottom in (it.box for it in motif.examples)]
        if motif.kind == "part" and areas and statistics.mean(areas) > _WIDE_BOX:
            wide.add(motif.id)
    ranked = sorted(rows, key=lambda it: (not it.looks, -it.share))
    return set([it.motif for it in ranked if it.motif in wide][:_MOST_OUTLINED])


def _card(crops: Crops, row: ClassMotif, count: int, is_outlined: bool) -> _Card:
    """Draws the first `count` examples whose files are there."""
    pictures: list[_Picture] = []
    for example in row.examples:
        if len(pictures) < count and (found := crops.photo(example, marking.PHOTO_SIDE)):
            if is_outlined:
                crop = marking.outlined(*found, crops.mask(example, found[0]))
            else:
                crop = marking.boxed(*found) if row.kind == "part" else marking.plain(*found)
            pictures.append(_picture(example, crop))
    return _Card(row, pictures, count)


def _picture(example: Crop, crop: Image.Image) -> _Picture:
    """Encodes a crop, with none of its file's tags."""
    stream = io.BytesIO()
    crop.save(stream, "JPEG", quality=70, optimize=True, comment="")
    name = PureWindowsPath(example.path or "").name  # That knows both kinds of slash.
    return _Picture(name, f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}")
