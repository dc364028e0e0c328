"""Which folders `sort` has decided on for each photo. A photo is known by its row in the survey."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from mucil_jax.files import label_lists
from mucil_jax.files.sorted_folder import SortedFolder
from mucil_jax.files.sorted_names import UNCERTAIN, is_unnamed
from mucil_jax.learner.new_groups import Group
from mucil_jax.learner.outputs import Placement
from mucil_jax.learner.survey import Survey


@dataclasses.dataclass(frozen=True)
class Decision:
    """The model's verdicts, whether each is trusted enough for its class's folder, and the new groups.

    Attributes:
        folder_of: Each class's folder. `with_folders` sets this and the following.
        places: The folder that each photo is in already, or None.
        named: The groups by their folders.
    """

    survey: Survey
    is_trusted: np.ndarray
    groups: Sequence[Group]
    folder_of: Mapping[str, str] = dataclasses.field(default_factory=dict)
    places: Sequence[str | None] = ()
    named: Mapping[str, Group] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.is_trusted)

    @property
    def is_multi_label(self) -> bool:
        return self.survey.revision.saved.model.catalog.is_multi_label

    @functools.cached_property
    def all_classes(self) -> list[str]:
        """The classes that may need a folder."""
        return [*self.survey.revision.saved.model.known.classes, *[label_lists.NO_CLASS] * self.is_multi_label]

    def classes(self, row: int) -> list[str]:
        """Returns the classes whose folders a photo belongs in, if it is trusted."""
        return [self.all_classes[it] for it in self.survey.present(row)] or [label_lists.NO_CLASS]

    def with_folders(
        self, folder_of: Mapping[str, str], places: Sequence[str | None], folder: SortedFolder | None
    ) -> Self:
        """Gives each group its folder, and drops its photos that lie in other folders already.

        A group goes on in the `new-` folder that it had, or in whichever holds half of it, which was perhaps renamed.
        """
        unused = folder.unused_groups() if folder else (f"new-{number + 1}" for number in range(len(self.groups)))
        named: dict[str, Group] = {}
        for group in self.groups:
            before = collections.Counter(places[row] for row in group.rows)
            name, count = next(((it, n) for it, n in before.most_common() if it and it != UNCERTAIN), ("", 0))
            if not (is_unnamed(name) or 2 * count >= len(group.rows)):
                if None not in before:
                    continue
                name = next(unused)
            parts = [named[name], group] if name in named else [group]
            rows = [row for it in parts for row in it.rows if places[row] in (name, None)]
            named[name] = parts[0]._replace(rows=rows, photos=self.survey.photos.at(rows))
        return dataclasses.replace(self, folder_of=folder_of, places=places, named=named)

    @functools.cached_property
    def _grouped(self) -> Mapping[int, str]:
        return {row: name for name, group in self.named.items() for row in group.rows}

    def folders(self, row: int) -> list[tuple[str, str]]:
        """Returns each folder that a photo goes into, or is in already, with the class that it has there."""
        classes = self.classes(row)
        own = self.folder_of[classes[0]]
        folder = self.places[row] or self._grouped.get(row) or (own if self.is_trusted[row] else UNCERTAIN)
        if self.places[row] or folder != own or not self.is_trusted[row]:
            return [(folder, classes[0])]
        return [(self.folder_of[it], it) for it in classes]

    def placement(self, row: int, folder: str, label: str, copy: str | None = None) -> Placement:
        group = self.named.get(folder) if is_unnamed(folder) else None
        name, seen = (group.name, group.seen) if group else (None, ())
        return Placement(path=self.survey.photos.path(row), folder=folder, label=label, name=name, seen=seen, copy=copy)
