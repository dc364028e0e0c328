"""`sort`: putting photos into a folder for each class, with the uncertain ones and the unknown groups apart."""

import collections
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.errors import InputError, listing
from mucil_jax.files import label_lists, sorted_folder
from mucil_jax.files.inbox import Inbox, name_beside
from mucil_jax.files.photos import Photo, Pictures, listed
from mucil_jax.files.sorted_folder import UNCERTAIN, SortedFolder
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.new_groups import Group, Namer, contact_sheet, describe
from mucil_jax.learner.outputs import Answer, Placement
from mucil_jax.model import discovery, neighbours, presence
from mucil_jax.model.status import are_sure
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import counted, printable

_MOST_NAMED = 20
_LEFT_BEHIND = "left-behind.txt"


@dataclasses.dataclass(frozen=True)
class _Decision:
    """The model's answers, whether each is trusted enough for its class's folder, and the new groups."""

    answers: Sequence[Answer]
    is_trusted: Sequence[bool]
    groups: Sequence[Group]
    is_multi_label: bool = False

    def classes(self, row: int) -> list[str]:
        """Returns the classes whose folders a photo belongs in, if it is trusted."""
        answer = self.answers[row]
        return [it.label for it in answer.labels] or [label_lists.NO_CLASS] if self.is_multi_label else [answer.label]

    def with_further(self, row: int, first: Placement, folder_of: Mapping[str, str]) -> list[Placement]:
        """Adds a placement for each other class of a photo that goes into its first class's folder."""
        if not (self.is_trusted[row] and first.folder == folder_of[first.label]):
            return [first]
        return [Placement(path=first.path, folder=folder_of[it], label=it) for it in self.classes(row)]

    def placements(
        self, folder_of: Mapping[str, str], groups: Mapping[str, Group], places: Sequence[str | None]
    ) -> list[Placement]:
        """Gives each photo a folder, unless `places` has the one that it is in already."""
        grouped = {row: name for name, group in groups.items() for row in group.rows}
        found = []
        for row, (answer, place) in enumerate(zip(self.answers, places, strict=True)):
            label = self.classes(row)[0]
            folder = place or grouped.get(row) or (folder_of[label] if self.is_trusted[row] else UNCERTAIN)
            placement = Placement(path=str(answer.path), folder=folder, label=label)
            new = groups.get(folder) if sorted_folder.is_unnamed(folder) else None
            found.append(dataclasses.replace(placement, name=new.name, seen=new.seen) if new else placement)
        return found


def sort(
    answerer: Answerer, given: Pictures, out: Path | None, namer: Namer | None, link: bool, skip_damaged: bool
) -> list[Placement]:
    """Decides where each photo goes, and then puts it there if there is a folder `out`."""
    paths = listed(given)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("Only files can be sorted. Give their paths.")
    folder = None if out is None else SortedFolder(out)
    inbox = Inbox(list(map(user_path, paths)), out)
    photos, answers, pooled = _read(answerer, list(map(Photo.of_file, inbox.photos)), skip_damaged)
    decision = _decide(answerer, photos, answers, pooled, namer)
    is_multi_label = answerer.model.catalog.is_multi_label
    decision = dataclasses.replace(decision, is_multi_label=is_multi_label)
    classes = [*answerer.model.known.classes, *[label_lists.NO_CLASS] * is_multi_label]
    if folder:
        with folder.writing():
            return _fill(folder, inbox, decision, folder.class_folders(classes), link)
    places = [None] * len(photos)
    folder_of = sorted_folder.class_folders(classes)
    firsts = decision.placements(folder_of, _named(decision.groups, places, None), places)
    return [it for row, first in enumerate(firsts) for it in decision.with_further(row, first, folder_of)]


def _read(
    answerer: Answerer, photos: Sequence[Photo], skip_damaged: bool
) -> tuple[list[Photo], list[Answer], np.ndarray]:
    sound: list[Photo] = []
    answers: list[Answer] = []
    pooled = []
    for reading in answerer.read(photos, skip_damaged):
        sound += reading.photos
        answers += reading.answers
        pooled.append(reading.pooled)
    return sound, answers, np.concatenate(pooled)


def _decide(
    answerer: Answerer, photos: Sequence[Photo], answers: Sequence[Answer], pooled: np.ndarray, namer: Namer | None
) -> _Decision:
    familiarity = answerer.model.calibration.familiarity
    if familiarity is None:
        log.warning("The model has too few photos to be sure of any, or to tell new classes. Teach it more.")
        return _Decision(answers, [False] * len(photos), [])
    label_of = {name: label for label, name in enumerate(answerer.model.known.classes)}
    is_sure = are_sure(answerer.model.calibration, np.array([list(it.probabilities.values()) for it in answers]))
    sure = np.where(is_sure, [label_of[it.label] if it.labels else len(label_of) for it in answers], discovery.UNSURE)
    found = discovery.discover(pooled, sure, familiarity, _learned(answerer))
    # A photo that is unfamiliar alone is trusted if its neighbours are familiar.
    is_trusted = [
        it.status == "ok" or (is_clear and own <= 0)
        for it, is_clear, own in zip(answers, is_sure, found.novelty, strict=True)
    ]
    if aside := answerer.model.calibration.aside:  # That class's folder gets only what the miss rate allows.
        pairs = zip(answers, is_trusted, strict=True)
        is_trusted = [it.set_aside if it.class_id == aside.class_id else own for it, own in pairs]
    groups = []
    with progress("Describing new groups", len(found.groups)) as advance:
        for rows in found.groups:
            groups.append(describe(answerer, rows.tolist(), [photos[row] for row in rows], namer))
            advance()
    return _Decision(answers, is_trusted, groups)


def _learned(answerer: Answerer) -> discovery.Learned | None:
    archive = answerer.revision.saved.archive
    if not archive.is_complete:
        return None
    labels = presence.one_label_each(archive.records, answerer.model.catalog)
    return discovery.Learned(neighbours.pooled_of(archive.records), labels)


def _named(groups: Sequence[Group], places: Sequence[str | None], folder: SortedFolder | None) -> dict[str, Group]:
    """Gives each group its folder, and drops its photos that lie in other folders already.

    A group goes on in the `new-` folder that it had, or in whichever holds half of it, since that was perhaps renamed.
    """
    unused = folder.unused_groups() if folder else (f"new-{number + 1}" for number in range(len(groups)))
    by_name: dict[str, Group] = {}
    for group in groups:
        before = collections.Counter(places[row] for row in group.rows)
        name, count = next(((it, n) for it, n in before.most_common() if it and it != UNCERTAIN), ("", 0))
        if not (sorted_folder.is_unnamed(name) or 2 * count >= len(group.rows)):
            if None not in before:
                continue
            name = next(unused)
        parts = [by_name[name], group] if name in by_name else [group]
        own = [pair for it in parts for pair in zip(it.rows, it.photos, strict=True) if places[pair[0]] in (name, None)]
        by_name[name] = parts[0]._replace(rows=[row for row, _ in own], photos=[photo for _, photo in own])
    return by_name


def _fill(
    folder: SortedFolder, inbox: Inbox, decision: _Decision, folder_of: Mapping[str, str], link: bool
) -> list[Placement]:
    """Adds the photos that are not in the folder yet, with their companions, and says what is left behind."""
    contents = folder.contents(Path(str(it.path)) for it in decision.answers)
    earlier = folder.copies(contents)
    places = [folder.subfolder_of(earlier[photo][0]) if photo in earlier else None for photo in contents]
    groups = _named(decision.groups, places, folder)
    placements = dict(zip(contents, decision.placements(folder_of, groups, places), strict=True))
    companions = inbox.companions()
    originals = {photo: name for photo, content in contents.items() if (name := folder.original_name(content))}
    further: dict[Path, list[Placement]] = {}
    for row, (photo, first) in enumerate(placements.items()):
        further[photo] = [] if photo in earlier else decision.with_further(row, first, folder_of)[1:]
    coming = {photo: [it.folder for it in (placements[photo], *further[photo])] for photo in contents}
    folder.mark(folder_of, [(contents[it], "/".join(own)) for it, own in coming.items() if it not in earlier])

    copies: dict[Path, Path] = {}
    added = {}
    further_copies: dict[Path, list[Path]] = {}
    outcomes: dict[Path, str | None] = {}  # Why a file is left behind, or None if it is not.
    links = 0
    with progress("Sorting", len(placements)) as advance:
        for photo, content in contents.items():
            if photo not in earlier and content not in added:
                added[content] = [folder.add(photo, content, it, link, bool(companions[photo])) for it in coming[photo]]
            own = earlier[photo] if photo in earlier else added[content]
            own = folder.one_in_each_subfolder(own) if decision.is_multi_label else own[:1]
            copies[photo], *further_copies[photo] = own
            links += sum(folder.make_real(it, photo) for it in earlier.get(photo, ()) if not link)
            for companion in companions[photo]:
                targets = [copy.with_name(name_beside(companion, photo, copy)) for copy in own]
                are_added = [folder.add_companion(companion, target, link) for target in targets]
                outcomes[companion] = None if all(are_added) else "differing sidecar"
            advance()
    outcomes |= _duplicates(copies, originals)
    left = inbox.rest(outcomes) | {file: reason for file, reason in outcomes.items() if reason}

    sheets = {}
    for name, group in groups.items():
        if sorted_folder.is_unnamed(name):
            sheets[f"{name}.jpg"] = contact_sheet(name, group)
            sheets[f"{name}.txt"] = "".join(f"{line}\n" for line in group.lines(name)).encode()
    if len(left) > _MOST_NAMED:
        sheets[_LEFT_BEHIND] = "".join(f"{kind}: {printable(str(file))}\n" for file, kind in left.items()).encode()
    folder.add_sheets(sheets)

    if earlier:
        log.info("Leaving %s where an earlier sort, or you, put them.", counted(len(earlier), "photo"))
    if gone := [photo for photo in originals if photo not in earlier]:
        log.warning(
            "Added %s again that had been deleted from %s, or moved out: %s. To stop that, take it out of the inbox.",
            counted(len(gone), "photo"),
            folder.path,
            listing(gone, _MOST_NAMED),
        )
    if links:
        log.info("Made copies of %s.", counted(links, "link"))
    _report({photo: copy for photo, copy in copies.items() if photo not in earlier and photo not in left}, left)
    found = []
    for row, (photo, first) in enumerate(placements.items()):
        class_in = {folder_of[it]: it for it in decision.classes(row)}
        order = {name: at for at, name in enumerate(class_in)}
        for copy in sorted(
            [copies[photo], *further_copies[photo]], key=lambda it: order.get(folder.subfolder_of(it), -1)
        ):
            place = folder.subfolder_of(copy)
            label = class_in.get(place, first.label)
            found.append(dataclasses.replace(first, folder=place, label=label, predicted=label, copy=str(copy)))
    return found


def _duplicates(copies: Mapping[Path, Path], originals: Mapping[Path, str]) -> dict[Path, str | None]:
    """Calls a photo a duplicate if its copy is another's, or was made from a file of another name."""
    owners: dict[Path, Path] = {}
    for photo, copy in copies.items():
        if originals.get(photo) == photo.name or sorted_folder.is_named_after(copy, photo):
            owners.setdefault(copy, photo)
    return {photo: None if owners.get(copy) == photo else "duplicate" for photo, copy in copies.items()}


def _report(new: Mapping[Path, Path], left: Mapping[Path, str]) -> None:
    """Names the new copies whose names had to change, and counts and names each kind of file that is left behind."""
    if renamed := [f"{photo} as {copy}" for photo, copy in new.items() if copy.name != photo.name]:
        log.info("Gave %s another name: %s.", counted(len(renamed), "copy"), listing(renamed, _MOST_NAMED))
    for kind in dict.fromkeys(left.values()):
        files = [file for file, own in left.items() if own == kind]
        log.warning("Left behind %s: %s.", counted(len(files), kind), listing(files, _MOST_NAMED))
    if len(left) > _MOST_NAMED:
        log.warning("%s in the sorted folder lists all %s.", _LEFT_BEHIND, counted(len(left), "file"))
