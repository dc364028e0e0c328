"""Which folders `sort` decides on for each photo. A photo is known by its row among all that were given."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mucil_jax.files import label_lists
from mucil_jax.files.contents import Content
from mucil_jax.files.sorted_names import UNCERTAIN, is_unnamed
from mucil_jax.learner.new_groups import Group
from mucil_jax.learner.outputs import Placement
from mucil_jax.runtime.disk_list import zeros


class Judged(NamedTuple):
    """One photo, with what the model makes of it.

    Attributes:
        classes: Those whose folders it belongs in, if it `is_trusted`. The likeliest is first.
        pixels: The digest of its pixels, once it has been compared with the sorted folder.
        place: Likewise, the subfolder that it is in already, or None.
    """

    row: int
    path: str
    digest: str
    classes: Sequence[str]
    is_trusted: bool
    pixels: str = ""
    place: str | None = None

    @property
    def content(self) -> Content:
        return Content(self.digest, self.pixels)


def all_classes(known: Sequence[str], is_multi_label: bool) -> list[str]:
    """Lists the classes that may need a folder."""
    return [*known, *[label_lists.NO_CLASS] * is_multi_label]


class Plan:
    """The folders of the classes, and once they are known, of the new groups.

    Attributes:
        folder_of: Each class's folder.
        named: The groups by their folders.
    """

    def __init__(self, folder_of: Mapping[str, str], count: int) -> None:
        self.folder_of = folder_of
        self.named: dict[str, Group] = {}
        self._names: list[str | None] = [None]
        self._grouped = zeros(count, np.uint16)  # Each photo's group, as a position in `_names`.

    def name_groups(self, groups: Sequence[Group], members: Iterable[Judged], unused: Iterator[str]) -> None:
        """Gives each group its folder, and drops its photos that lie in other folders already.

        A group goes on in the `new-` folder that it had, or in whichever holds half of it, which was perhaps renamed.

        Args:
            groups: The new groups.
            members: Their photos, and any others.
            unused: The names that are free.
        """
        numbers: dict[str | None, int] = {None: 0}
        places = zeros(len(self._grouped), np.uint32)
        for photo in members:
            places[photo.row] = numbers.setdefault(photo.place, len(numbers))
        names = list(numbers)
        for group in groups:
            before = collections.Counter(names[it] for it in places[group.rows])
            name, count = next(((it, n) for it, n in before.most_common() if it and it != UNCERTAIN), ("", 0))
            if not (is_unnamed(name) or 2 * count >= len(group.rows)):
                if None not in before:
                    continue
                name = next(unused)
            parts = [self.named[name], group] if name in self.named else [group]
            rows = np.concatenate([it.rows for it in parts])
            self.named[name] = parts[0]._replace(rows=rows[np.isin(places[rows], [numbers.get(name, 0), 0])])
        for name, group in self.named.items():
            self._grouped[group.rows] = len(self._names)
            self._names.append(name)

    def folders(self, photo: Judged) -> list[tuple[str, str]]:
        """Returns each folder that a photo goes into, or is in already, with the class that it has there."""
        own = self.folder_of[photo.classes[0]]
        folder = photo.place or self._names[self._grouped[photo.row]] or (own if photo.is_trusted else UNCERTAIN)
        if photo.place or folder != own or not photo.is_trusted:
            return [(folder, photo.classes[0])]
        return [(self.folder_of[it], it) for it in photo.classes]

    def placement(self, photo: Judged, folder: str, label: str, copy: str | None = None) -> Placement:
        group = self.named.get(folder) if is_unnamed(folder) else None
        name, seen = (group.name, group.seen) if group else (None, ())
        return Placement(path=photo.path, folder=folder, label=label, name=name, seen=seen, copy=copy)
