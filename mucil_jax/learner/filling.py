"""`sort`'s copying: adding the photos that a folder lacks, with their companions, and saying what is left behind."""

import collections
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mucil_jax.errors import listing
from mucil_jax.files import sorted_names
from mucil_jax.files.contents import Content
from mucil_jax.files.inbox import Inbox, name_beside
from mucil_jax.files.listing import path_at
from mucil_jax.files.sorted_folder import SortedFolder
from mucil_jax.learner.new_groups import contact_sheet
from mucil_jax.learner.outputs import Placement
from mucil_jax.learner.placing import Decision
from mucil_jax.runtime import cluster
from mucil_jax.runtime.disk_dict import Database
from mucil_jax.runtime.progress import in_threads, log, progress
from mucil_jax.runtime.wording import counted, printable

_MOST_NAMED = 20
_LEFT_BEHIND = "left-behind.txt"


def fill(folder: SortedFolder, inbox: Inbox, decision: Decision, link: bool) -> list[Placement]:
    """Puts each photo into its folders, unless it is there already, and returns where each is."""
    survey = decision.survey
    paths = survey.photos.paths
    if cluster.is_on():
        folder.compare_on_cluster(survey.photos, map(survey.digest, range(len(paths))))

    pixels = np.zeros(len(paths), "S64")

    def looked_up(row: int) -> str | None:
        content = folder.content(photo := path_at(paths[row]), survey.digest(row))
        pixels[row] = content.pixels
        earlier = folder.copies(photo, content)
        return sys.intern(folder.subfolder_of(earlier[0])) if earlier else None

    def content_of(row: int) -> Content:
        return Content(survey.digest(row), pixels[row].decode())

    places = in_threads("Comparing the photos", looked_up, range(len(paths)))
    decision = decision.with_folders(folder.class_folders(decision.all_classes), places, folder)
    order = np.argsort(pixels, kind="stable")  # In the index's own order, each of its pages is written once.
    is_gone = np.zeros(len(paths), bool)

    def coming() -> Iterator[tuple[Content, str]]:
        for row in (row for row in map(int, order) if not places[row]):
            is_gone[row] = bool(folder.original_name(content := content_of(row)))
            yield content, "/".join(name for name, _ in decision.folders(row))

    folder.mark(decision.folder_of, coming())
    copier = _Copier(folder, decision, inbox.companions(), _are_repeated(pixels, order), link)
    found = []
    with progress("Sorting", len(paths)) as advance:
        for row, path in enumerate(paths):
            found += copier.place(row, path, content_of(row))
            advance()
    left = inbox.rest(set(paths), copier.companions()) | copier.left
    folder.add_sheets(_sheets(decision, left))

    if earlier := len(places) - places.count(None):
        log.info("Leaving %s where an earlier sort, or you, put them.", counted(earlier, "photo"))
    if gone := [paths[row] for row in np.flatnonzero(is_gone).tolist()]:
        log.warning(
            "Added %s again that had been deleted from %s, or moved out: %s. To stop that, take it out of the inbox.",
            counted(len(gone), "photo"),
            folder.path,
            listing(gone, _MOST_NAMED),
        )
    if copier.links:
        log.info("Made copies of %s.", counted(copier.links, "link"))
    if renamed := copier.renamed:
        log.info("Gave %s another name: %s.", counted(len(renamed), "copy"), listing(renamed, _MOST_NAMED))
    _report(left)
    return found


def _are_repeated(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Tells which values occur more than once, given the order that sorts them."""
    in_order = values[order]
    same = np.flatnonzero(in_order[1:] == in_order[:-1])
    found = np.zeros(len(values), bool)
    found[order[same]] = found[order[same + 1]] = True
    return found


class _Renamed(NamedTuple):
    """A photo, and its copy of another name."""

    photo: str
    copy: str

    def __str__(self) -> str:
        return f"{self.photo} as {self.copy}"


class _Copier:
    """Places one photo after another. Only those that share their pixels with another, `has_twin`, can share a copy.

    Attributes:
        left: Why each duplicate, and each companion that differs from its copy, is left behind.
        renamed: The new copies whose names had to change.
        links: How many links have become copies.
    """

    def __init__(
        self,
        folder: SortedFolder,
        decision: Decision,
        companions: Mapping[str, Sequence[str]],
        has_twin: np.ndarray,
        link: bool,
    ) -> None:
        self._folder = folder
        self._decision = decision
        self._companions = companions
        self._has_twin = has_twin
        self._link = link
        database = Database()
        self._added = database.dict("added")  # By a file's digest, its new copies.
        self._owners = database.dict("owners")  # By a copy's path, the photo that it counts as the copy of.
        self._placed: list[str] = []
        self.left: dict[str, str] = {}
        self.renamed: list[_Renamed] = []
        self.links = 0

    def companions(self) -> Iterator[str]:
        """Yields the companions of the photos that have been placed."""
        return (it for photo in self._placed for it in self._companions[photo])

    def place(self, row: int, path: str, content: Content) -> list[Placement]:
        """Copies or links a photo and its companions, as far as the folder lacks them."""
        folder = self._folder
        decision = self._decision
        photo = path_at(path)
        companions = self._companions.get(path, ())
        is_new = not decision.places[row]
        has_twin = self._has_twin[row]
        if not is_new:
            copies = folder.copies(photo, content)
            self.links += sum(folder.make_real(it, photo) for it in copies if not self._link)
            if lacking := folder.lacking(content, copies):
                copies += folder.add(photo, content, lacking, self._link, bool(companions))
        elif not (copies := list(map(Path, self._added.get(content.digest, ()) if has_twin else ()))):
            copies = folder.add(photo, content, [it for it, _ in decision.folders(row)], self._link, bool(companions))
            if has_twin:
                self._added[content.digest] = list(map(str, copies))
        copies = folder.one_in_each_subfolder(copies) if decision.is_multi_label else copies[:1]

        if companions:
            self._placed.append(path)
        for name in companions:
            companion = path_at(name)
            targets = [copy.with_name(name_beside(companion, photo, copy)) for copy in copies]
            are_added = [folder.add_companion(companion, target, self._link) for target in targets]
            if not all(are_added):
                self.left[name] = "differing sidecar"
        first = copies[0]
        is_own = sorted_names.is_named_after(first, photo) or folder.original_name(content) == photo.name
        if not is_own or (has_twin and self._owners.setdefault(str(first), row) != row):
            self.left[path] = "duplicate"
        elif is_new and first.name != photo.name:
            self.renamed.append(_Renamed(path, str(first)))

        classes = decision.classes(row)
        class_in = {decision.folder_of[it]: it for it in classes}
        order = {name: at for at, name in enumerate(class_in)}
        places = sorted(
            ((sys.intern(folder.subfolder_of(it)), it) for it in copies), key=lambda it: order.get(it[0], -1)
        )
        return [decision.placement(row, place, class_in.get(place, classes[0]), str(copy)) for place, copy in places]


def _sheets(decision: Decision, left: Mapping[str, str]) -> dict[str, bytes]:
    """Returns the files that lie beside the subfolders, by name."""
    sheets = {}
    for name, group in decision.named.items():
        if sorted_names.is_unnamed(name):
            sheets[f"{name}.jpg"] = contact_sheet(name, group)
            sheets[f"{name}.txt"] = "".join(f"{line}\n" for line in group.lines(name)).encode()
    if len(left) > _MOST_NAMED:
        sheets[_LEFT_BEHIND] = "".join(f"{kind}: {printable(file)}\n" for file, kind in left.items()).encode()
    return sheets


def _report(left: Mapping[str, str]) -> None:
    """Counts and names each kind of file that is left behind."""
    by_kind = collections.defaultdict(list)
    for file, kind in left.items():
        by_kind[kind].append(file)
    for kind, files in by_kind.items():
        log.warning("Left behind %s: %s.", counted(len(files), kind), listing(files, _MOST_NAMED))
    if len(left) > _MOST_NAMED:
        log.warning("%s in the sorted folder lists all %s.", _LEFT_BEHIND, counted(len(left), "file"))
