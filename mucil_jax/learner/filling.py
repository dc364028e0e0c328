"""`sort`'s copying: adding the photos that a folder lacks, with their companions, and saying what is left behind."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mucil_jax.errors import listing
from mucil_jax.files import sorted_names
from mucil_jax.files.contents import Content
from mucil_jax.files.inbox import Inbox, name_beside
from mucil_jax.files.listing import path_at
from mucil_jax.files.sorted_folder import SortedFolder
from mucil_jax.learner.new_groups import Group, contact_sheet
from mucil_jax.learner.outputs import Placement
from mucil_jax.learner.placing import Judged, Plan
from mucil_jax.runtime import cluster
from mucil_jax.runtime.disk_list import DiskList, in_order, in_parts, zeros
from mucil_jax.runtime.progress import from_threads, log, progress
from mucil_jax.runtime.wording import counted, printable

_MOST_NAMED = 20
_LEFT_BEHIND = "left-behind.txt"
_SENT_AT_ONCE = 50_000  # To a cluster, whose workers start anew for each lot.


class Filler:
    """Puts photos into their folders, unless they are there already. What it must remember of each lies on disk."""

    def __init__(self, folder: SortedFolder, inbox: Inbox, plan: Plan, link: bool, is_multi_label: bool) -> None:
        self._folder = folder
        self._inbox = inbox
        self._plan = plan
        self._link = link
        self._is_multi_label = is_multi_label
        self._added = folder.scratch.dict("added")  # By pixels, and then by a file's digest, its new copies.
        self._owners = folder.scratch.dict("owners")  # By an earlier copy's path, the photo that it is the copy of.
        self._left = folder.scratch.dict("left_behind")  # By a duplicate or a companion, why.
        self._is_placed = zeros(len(inbox.photos), bool)
        self._placements = DiskList[tuple[int, Placement]]()
        self._renamed = DiskList[str]()
        self._gone = DiskList[tuple[int, str]]()
        self._earlier = 0
        self._links = 0

    def place(self, photos: Sequence[Judged], groups: Sequence[Group] = ()) -> None:
        """Places some photos, among which are all those of the new `groups`."""
        for part in in_parts(photos, _SENT_AT_ONCE) if cluster.is_on() else ():
            self._folder.compare_on_cluster(self._inbox.photos.at(it.row for it in part), (it.digest for it in part))
        photos = DiskList(from_threads("Comparing the photos", self._compared, photos))
        if groups:
            self._plan.name_groups(groups, photos, self._folder.unused_groups())
        self._folder.mark(self._plan.folder_of, self._coming(photos))
        with progress("Sorting", len(photos)) as advance:
            for photo in photos:
                self._placements.extend((photo.row, it) for it in self._place(photo))
                self._is_placed[photo.row] = True
                advance()

    def _compared(self, photo: Judged) -> Judged:
        content = self._folder.content(file := path_at(photo.path), photo.digest)
        earlier = self._folder.copies(file, content)
        return photo._replace(pixels=content.pixels, place=self._folder.subfolder_of(earlier[0]) if earlier else None)

    def _coming(self, photos: Iterable[Judged]) -> Iterator[tuple[Content, str]]:
        """Yields each new picture's subfolders. In the index's own order, each of its pages is written once."""
        new = in_order((it for it in photos if not it.place), key=lambda it: it.pixels)
        for pixels, twins in itertools.groupby(new, key=lambda it: it.pixels):
            if pixels not in self._added:
                first = next(twins)
                if self._folder.original_name(first.content):
                    self._gone.append((first.row, first.path))
                yield first.content, "/".join(name for name, _ in self._plan.folders(first))

    def _place(self, photo: Judged) -> list[Placement]:
        """Copies or links a photo and its companions, as far as the folder lacks them."""
        folder = self._folder
        file = path_at(photo.path)
        companions = self._inbox.take_companions(photo.path)
        add = self._complete if photo.place else self._add
        copies, is_own = add(photo, file, bool(companions))
        copies = folder.one_in_each_subfolder(copies) if self._is_multi_label else copies[:1]
        if not is_own:
            self._left[photo.path] = "duplicate"
        for name in companions:
            companion = path_at(name)
            targets = [copy.with_name(name_beside(companion, file, copy)) for copy in copies]
            are_added = [folder.add_companion(companion, target, self._link) for target in targets]
            if not all(are_added):
                self._left[name] = "differing sidecar"

        class_in = {self._plan.folder_of[it]: it for it in photo.classes}
        order = {name: at for at, name in enumerate(class_in)}
        places = sorted(((folder.subfolder_of(it), it) for it in copies), key=lambda it: order.get(it[0], -1))
        return [
            self._plan.placement(photo, place, class_in.get(place, photo.classes[0]), str(copy))
            for place, copy in places
        ]

    def _add(self, photo: Judged, file: Path, has_companions: bool) -> tuple[list[Path], bool]:
        """Adds a photo that the folder lacked. Returns its copies, and whether they are not those of a duplicate."""
        twins = self._added.get(photo.pixels, {})
        if photo.digest in twins:
            return list(map(Path, twins[photo.digest])), False
        if twins:  # Another round may judge it otherwise. But a picture has one guess, and elsewhere is a correction.
            subfolders = [self._folder.subfolder_of(Path(it)) for it in next(iter(twins.values()))]
        else:
            subfolders = [it for it, _ in self._plan.folders(photo)]
        copies = self._folder.add(file, photo.content, subfolders, self._link, has_companions)
        self._added[photo.pixels] = twins | {photo.digest: list(map(str, copies))}
        if copies[0].name != file.name:
            self._renamed.append(f"{photo.path} as {copies[0]}")
        return copies, True

    def _complete(self, photo: Judged, file: Path, has_companions: bool) -> tuple[list[Path], bool]:
        """Does the same for a photo that was there before this sort, to which it adds only what a stop left undone."""
        folder = self._folder
        self._earlier += 1
        copies = folder.copies(file, photo.content)
        self._links += sum(folder.make_real(it, file) for it in copies if not self._link)
        if lacking := folder.lacking(photo.content, copies):
            copies += folder.add(file, photo.content, lacking, self._link, has_companions)
        is_own = sorted_names.is_named_after(copies[0], file) or folder.original_name(photo.content) == file.name
        return copies, is_own and self._owners.setdefault(str(copies[0]), photo.row) == photo.row

    def finish(self) -> Sequence[tuple[int, Placement]]:
        """Writes the contact sheets, says what has happened, and returns where each photo is, with its row."""
        left: dict[str, DiskList[str]] = collections.defaultdict(DiskList)
        for file, kind in itertools.chain(self._inbox.rest(self._is_placed), self._left.items()):
            left[kind].append(file)
        count = sum(map(len, left.values()))
        sheets = _sheets(self._plan.named)
        if count > _MOST_NAMED:
            sheets[_LEFT_BEHIND] = DiskList(f"{kind}: {printable(it)}\n".encode() for kind in left for it in left[kind])
        self._folder.add_sheets(sheets)

        if self._earlier:
            log.info("Leaving %s where an earlier sort, or you, put them.", counted(self._earlier, "photo"))
        if gone := DiskList(path for _, path in in_order(self._gone)):
            log.warning(
                "Added %s again that had been deleted from %s, or moved out: %s. "
                "To stop that, take it out of the inbox.",
                counted(len(gone), "photo"),
                self._folder.path,
                listing(gone, _MOST_NAMED),
            )
        if self._links:
            log.info("Made copies of %s.", counted(self._links, "link"))
        if renamed := self._renamed:
            log.info("Gave %s another name: %s.", counted(len(renamed), "copy"), listing(renamed, _MOST_NAMED))
        for kind, files in left.items():
            log.warning("Left behind %s: %s.", counted(len(files), kind), listing(files, _MOST_NAMED))
        if count > _MOST_NAMED:
            log.warning("%s in the sorted folder lists all %s.", _LEFT_BEHIND, counted(count, "file"))
        return self._placements


def _sheets(named: Mapping[str, Group]) -> dict[str, Sequence[bytes]]:
    """Returns the parts of each file that describes a new group, by its name."""
    sheets: dict[str, Sequence[bytes]] = {}
    for name, group in named.items():
        if sorted_names.is_unnamed(name):
            sheets[f"{name}.jpg"] = [contact_sheet(name, group)]
            sheets[f"{name}.txt"] = [f"{line}\n".encode() for line in group.lines(name)]
    return sheets
