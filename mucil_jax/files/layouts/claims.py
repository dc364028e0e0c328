"""What every reader is given, and what it returns if it recognises that: a claim to know the photos' classes."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from mucil_jax.errors import InputError
from mucil_jax.files import splits
from mucil_jax.files.boxes import Box
from mucil_jax.files.folders import Tree
from mucil_jax.runtime.progress import Progress

# `guessed` is a model's answer that nobody has changed, and `corrected` is one that a person has changed.
Authority = Literal["listed", "guessed", "corrected"]
# Gives the id of the class that each present or former name means, in the model at hand. It is called only if needed.
ClassIds = Callable[[], Mapping[str, int]]

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")
_OF_A_MODEL = ("model.json", "revisions", "shared")


class NoLabelsError(InputError):
    """A file gives the photos at hand no classes. It does not keep another reader from reading them."""


class NoPhotosError(NoLabelsError):
    """A file is no table of photos at all."""


class Labelled(NamedTuple):
    """What a reader says of one photo. `group`, `split` and `line` are empty where they are not known."""

    path: Path
    labels: Sequence[str]
    source: Path  # The file that says so.
    line: int = 0
    group: str = ""
    split: str = ""
    authority: Authority = "listed"
    left_out: str = ""  # Why it is not to be used, in words that follow "Leaving out 3 images".
    fault: str = ""  # The error to raise, if the photo turns out to be wanted.
    boxes: Sequence[Box] = ()


class Claim(NamedTuple):
    """The photos that the reader `layout` has found in a file or a folder. With none, it declines."""

    layout: str
    place: Path
    rows: Sequence[Labelled]
    is_sure: bool = True  # If not, the file may well be someone's notes on the photos.
    headings: frozenset[str] = frozenset()  # Those of a table's columns of classes.
    notices: Sequence[Progress] = ()  # What to tell the user if the claim is used.


class Given:
    """A folder or a file that a user has named. `tree` is the folder, or else the one that holds the file.

    If it `is_multi_label`, a photo may have several classes, or none.
    """

    def __init__(self, source: Path | Tree, class_ids: ClassIds = dict, is_multi_label: bool = False) -> None:
        self.is_multi_label = is_multi_label
        self.path = source.path if isinstance(source, Tree) else source
        self.class_ids = class_ids
        self.is_folder = isinstance(source, Tree) or source.is_dir()
        self.tree = source if isinstance(source, Tree) else Tree(source if self.is_folder else source.parent)

    @functools.cached_property
    def other_files(self) -> list[Path]:
        """The files below `tree` that are not images, and not those of a model that is kept there."""
        images = set(self.tree.images)
        return [path for path in _users_files(self.tree) if path not in images]

    @functools.cached_property
    def tables(self) -> list[Path]:
        """The files that may label many photos. Those that are named after single photos are only their sidecars."""
        if not self.is_folder:
            return [self.path]
        stems = {path.name.partition(".")[0] for path in self.tree.images} - splits.WORDS.keys()
        found = [it for it in self.other_files if it.suffix.lower() in _TABLE_SUFFIXES or it.name == "labels.txt"]
        sidecars = {it for it in found if it.name.partition(".")[0] in stems}
        found = [it for it in found if it not in sidecars or (len(sidecars) < 10 and it.suffix.lower() != ".json")]
        found = [it for it in found if not any(name.lower() in ("backup", "backups") for name in self.folders_to(it))]
        return [it for it in found if "submission" not in it.name.lower() and not it.name.startswith("~$")]

    @functools.cached_property
    def stems(self) -> set[str]:
        """The photos' names up to the first dot, in lower case."""
        return {path.name.partition(".")[0].casefold() for path in self.tree.images}

    def photos_in(self, start: bytes) -> set[str]:
        """Returns those of `stems` that the start of a file names."""
        cells = re.split(r"""[,;|\t\r\n"'/\\<>]""", start.decode(errors="replace").casefold())
        return self.stems & {cell.partition(".")[0].strip() for cell in cells}

    def folders_to(self, path: Path) -> Sequence[str]:
        """Names the folders on the way from the given one down to a file."""
        return path.relative_to(self.path).parts[:-1] if path.is_relative_to(self.path) else ()

    def split_of(self, file: Path) -> str:
        """Returns the split that a table is for, by its name or its folder. One that was given alone has none."""
        return splits.named_in(file.stem) or splits.of_folders(self.folders_to(file)) if self.is_folder else ""

    def around(self, file: Path) -> Tree | None:
        """Returns the nearest folder above a file that holds images, or None if that file alone was given."""
        tree = self.tree
        for name in self.folders_to(file):
            tree = next((it for it in tree.holders if it.name == name), tree)
        return tree if self.is_folder else None


def _users_files(tree: Tree) -> Iterator[Path]:
    """Yields the files at any depth, without a saved model's. Its records would pass for tables of labels."""
    is_model = {"model.json", "revisions"} <= {entry.name for entry in tree.entries}
    for entry in tree.entries:
        if not (is_model and entry.name in _OF_A_MODEL):
            yield from _users_files(entry) if isinstance(entry, Tree) else [entry]
