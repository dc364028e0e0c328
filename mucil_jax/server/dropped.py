"""Reading the classes of photos that were dropped on the page from their paths, with the reader of class folders."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mucil_jax.errors import InputError, listing
from mucil_jax.files import folders, names, splits
from mucil_jax.files.image_formats import has_image_suffix, without_raw_twins
from mucil_jax.files.layouts import class_folders, unreadable, yolo
from mucil_jax.files.layouts.claims import Given
from mucil_jax.files.sorted_folder import MARKER
from mucil_jax.files.sorted_names import is_unnamed
from mucil_jax.runtime.wording import counted

_DEEPEST = 50
_MOST_WARNINGS = 3
_LEVELS = 4


@dataclasses.dataclass(frozen=True)
class Offer:
    """How a dropped folder was read.

    Attributes:
        classes: The class to offer for each path that has one.
        warnings: Why other photos have none.
        others: Other ways to read it, each like `classes`. Each takes the folders at one depth for the classes.
    """

    classes: dict[str, str]
    warnings: list[str]
    others: list[dict[str, str]] = dataclasses.field(default_factory=list)


class _Listed(folders.Tree):
    """A folder that is known only by the paths in it. Nothing is looked up on the disk."""

    def __init__(self, path: Path, below: Iterable[Sequence[str]]) -> None:
        super().__init__(path)
        inside: dict[str, list[Sequence[str]]] = collections.defaultdict(list)
        for name, *rest in below:
            inside[name] += [rest] if rest else []
        self.entries = [_Listed(path / name, own) if own else path / name for name, own in sorted(inside.items())]
        own = without_raw_twins(it for it in self.files if has_image_suffix(it.name) or not it.suffix)
        self.images = own + [path for it in self.holders for path in it.images]

    def has(self, name: str) -> bool:
        return self.path / name in self.files


def offer(paths: Sequence[str], starts: Mapping[str, str], known: Iterable[str]) -> Offer:
    """Says which class each dropped photo is to be offered with.

    Args:
        paths: All the dropped files, each from the dropped folder down, with forward slashes.
        starts: How the text files among them start, by path.
        known: The model's classes.
    """
    if bad := [it for it in paths if {"", ".", ".."} & set(it.split("/")) or it.count("/") > _DEEPEST]:
        raise InputError(f"Give relative paths such as gull/1.jpg, at most {_DEEPEST} deep; not {listing(bad, 1)}.")
    tree = _Listed(Path(), (it.split("/") for it in paths if not any(map(folders.is_hidden, it.split("/")))))
    given = Given(tree, lambda: dict.fromkeys(known, 0))
    is_sorted = any(Path(it).name == MARKER for it in paths)  # Any table there is only about the sorting.
    found = class_folders.find(tree, given)
    rows = class_folders.labelled(found)
    # Whoever drops one folder means to use it, as whoever names it in a command does.
    chosen = splits.of_folder(tree.holders[0].name) if len(tree.holders) == 1 else ""
    held_out = {row.path for row in rows if row.split in splits.HELD_OUT and row.split != chosen}
    readings = _by_depth([it for it in tree.images if it not in held_out], is_sorted)
    if not is_sorted and (files := _label_files(given, starts)):
        warning = (
            f"These photos have no class yet, because their classes may be in {listing(files, 3)}, which the page "
            "cannot use. Learn the folder with mucil learn, unless the folders' names are the classes."
        )
        return Offer({}, [warning], readings)
    named = splits.class_names(list({row.labels[0] for row in rows}))
    offered = {name for name in named if not (is_sorted and is_unnamed(name))}
    classes = {row.path: row.labels[0] for row in rows if row.labels[0] in offered and row.path not in held_out}
    others = sorted({it.parent.as_posix() for it in tree.images if it not in classes and it not in held_out} - {"."})
    warnings = [f"Giving no class to {counted(len(held_out), 'photo')} for testing or validation."] * bool(held_out)
    warnings += [f"Giving no class to the photos in {listing(others, 3)}: that is no class folder."] * bool(others)
    for folder in found:
        if folder.name in offered and len(inside := class_folders.named_inside(folder)) > 1:
            warnings.append(f"Offering {folder.name!r} as one class, with its folders {listing(inside, 3)}.")
    first = {path.as_posix(): name for path, name in classes.items()}
    return Offer(first, warnings[:_MOST_WARNINGS], [it for it in readings if it != first])


def _by_depth(photos: Sequence[Path], is_sorted: bool) -> list[dict[str, str]]:
    """Reads photos with the outermost folders as classes, then with the next, and last with each photo's own."""
    readings: list[dict[str, str]] = []
    for depth in (*range(_LEVELS), _DEEPEST):
        # A photo that lies higher up stays in its own folder's class.
        folder_of = {it: it.parts[min(depth, len(it.parts) - 2)] for it in photos if len(it.parts) > 1}
        reading = {
            path.as_posix(): names.spaced(folder) or folder
            for path, folder in folder_of.items()
            if not (is_sorted and is_unnamed(folder))
        }
        if reading and reading not in readings:
            readings.append(reading)
    return readings


def _label_files(given: Given, starts: Mapping[str, str]) -> list[str]:
    """Lists the annotation files, and the tables that name the photos or whose contents are not known."""
    tables = set(given.tables)

    def gives_labels(file: Path) -> bool:
        text = starts.get(file.as_posix(), "").replace("\0", "").lstrip("\ufeff\ufffd \t\r\n")
        start = text.encode(errors="replace")
        if unreadable.kind_of(file, start, given):
            return True
        is_text = file.suffix.lower() == ".txt"
        if is_text and file.name.partition(".")[0].casefold() in given.stems:
            return yolo.starts_with_box(start)
        is_table = len(given.photos_in(start)) > 1 if text else not is_text
        return (file in tables or is_text) and is_table and "concept" not in file.name.lower()

    return [file.as_posix() for file in given.other_files if gives_labels(file)]
