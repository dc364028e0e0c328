"""The public object."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mucil_jax.concepts.lists import ConceptLists
from mucil_jax.concepts.reading import given_concepts, read_concept_file
from mucil_jax.config.resolving import check_names, flatten
from mucil_jax.errors import MucilError
from mucil_jax.files import photos as own_images
from mucil_jax.files.photos import Picture, Pictures
from mucil_jax.learner import edits, fitting, lessons
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.explaining import Explainer
from mucil_jax.learner.fitting import Draft
from mucil_jax.learner.folder import ModelFolder
from mucil_jax.learner.outputs import Answer, Change, Explanation, Score
from mucil_jax.learner.tools import Tools
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import notices
from mucil_jax.runtime.storage import user_path

Concepts = str | os.PathLike[str] | Mapping[str, Sequence[str]]


class Learner:
    """A model that lives in a folder. Every change is saved there at once, whole or not at all.

    Images are paths, PIL images or arrays. Each method raises `MucilError` for bad input, and then changes nothing.

    Args:
        folder: A model, a benchmark's workdir, or where a new model is to be.
        config: Settings for a new model, such as `{"method": "mucil_plus"}`. For an existing one,
            `image_encoder.name` and `text_encoder.name` may say where an encoder has moved to.
    """

    def __init__(self, folder: str | os.PathLike[str], config: Mapping[str, Any] | None = None) -> None:
        self._folder, self._given = ModelFolder(folder), flatten(config or {})
        check_names(self._given)
        self._answerer: Answerer | None = None

    @property
    def revision(self) -> int:
        """The number of the model's current version. Numbers are never used twice."""
        return self._folder.required().number

    @property
    def classes(self) -> dict[str, list[str]]:
        """Each class's concepts."""
        syllabus = self._folder.required().syllabus
        return {name: list(syllabus.lists[number]) for number, name in syllabus.classes.items()}

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each change's `revision`, `time` and `summary`, and whether it was `undone`."""
        return self._folder.history()

    def learn(
        self,
        images: Pictures,
        labels: Iterable[Any] | None = None,
        *,
        concepts: Concepts | None = None,
        groups: Iterable[Any] | None = None,
        skip_damaged: bool = False,
        keep_records: bool | None = None,
    ) -> Change:
        """Learns new classes, or more images of old ones. It needs none of the earlier images.

        Args:
            images: With `labels`, the images. Without, a folder of class folders, or a table of path, label and group.
            labels: Each image's class.
            concepts: A concept file, or each class's list. New classes need it, and old ones gain what it adds.
            groups: Images that share a group, such as a burst or a patient, are held out together for scores.
            skip_damaged: Whether to go on without the images that cannot be read.
            keep_records: Whether the model keeps a record of each image from now on. A new model does.
        """
        with _working():
            photos = own_images.labelled(images, labels, groups, is_training=True)
            with self._drafting() as (draft, tools):
                if keep_records is not None and keep_records != draft.keeps_records:
                    draft.keeps_records = keep_records
                    draft.summary.append(f"It keeps {'records from now on' if keep_records else 'no records'}.")
                lists = _lists(concepts, [*draft.syllabus.names(), *dict.fromkeys(photo.label for photo in photos)])
                is_regrouped = lessons.plan(draft, tools, photos, lists, skip_damaged)
                return self._commit(draft, tools, is_regrouped)

    def edit(
        self,
        *,
        rename: Mapping[str, str] | None = None,
        merge: Mapping[str, str] | None = None,
        remove: Iterable[str] = (),
        relabel: Mapping[Any, str] | Iterable[tuple[Picture, str]] = (),
        forget: Pictures = (),
        release: Iterable[str] = (),
        concepts: Concepts | None = None,
    ) -> Change:
        """Corrects the model without its photos, as one revision. A model that cannot do so says why.

        Args:
            rename: Old class name to new.
            merge: Each class to the one that it joins, which gets the concepts of both.
            remove: Classes to drop, with their images.
            relabel: Each learned image to its right class. A file that is gone is found by the path that it had.
            forget: Learned images to drop.
            release: Former names of renamed or merged classes, which are then free for new ones.
            concepts: A concept file, or lists, to replace those of the classes that it names.
        """
        pairs = [(image, str(name)) for image, name in (relabel.items() if isinstance(relabel, Mapping) else relabel)]
        rename, merge = ({str(old): str(new) for old, new in (given or {}).items()} for given in (rename, merge))
        self._folder.required()
        with _working(), self._drafting() as (draft, tools):
            lists = _lists(concepts, [*draft.syllabus.names(), *rename.values(), *(name for _, name in pairs)])
            edits.forget(draft, tools, own_images.listed(forget))
            edits.remove(draft, _several(remove))
            edits.merge(draft, merge)
            edits.rename(draft, rename)
            edits.release(draft, _several(release))
            edits.relabel(draft, tools, pairs, lists)
            edits.remove_emptied_classes(draft)
            if lists:
                edits.replace_concepts(draft, lists)
            return self._commit(draft, tools)

    def undo(self) -> Change:
        """Goes back to the revision before the last change."""
        with self._folder.writing():
            undone = self._folder.undo()
            return Change(revision=self.revision, summary=[f"Undid revision {undone}."], score=self.evaluate())

    def predict(self, images: Pictures, *, skip_damaged: bool = False) -> list[Answer]:
        """An answer for each image, in order. A folder stands for all the images in it."""
        with _working():
            photos, answerer = own_images.unlabelled(images), self._current()
            readings = answerer.read(*answerer.tools.readable(photos, skip_damaged))
            return [answer for reading in readings for answer in reading.answers]

    def explain(
        self,
        image: Picture,
        *,
        on: Iterable[str] = (),
        off: Iterable[str] = (),
        head: str | None = None,
        out: str | os.PathLike[str] | None = None,
        maps: Iterable[str] = (),
        block: int | None = None,
        attention_head: int | None = None,
    ) -> Explanation:
        """Explains one image's class in concepts.

        Args:
            image: The image.
            on: Concepts to set on, to see what the class becomes.
            off: Concepts to set off.
            head: What turns concepts into a class: `own`, `probe` or `match`. By default the first that there is.
            out: A PNG, SVG or PDF file to draw the explanation in, with heat maps.
            maps: The concepts to draw heat maps of; by default those that count most.
            block: Draws this block's attention alone, for a method that has attention.
            attention_head: Likewise.
        """
        with _working():
            explainer = Explainer(self._current(), own_images.one_photo(image))
            found = explainer.explain(_several(on), _several(off), head)
            if out is not None:
                explainer.draw(user_path(out), found, _several(maps), block, attention_head)
            return found

    def evaluate(
        self,
        images: Pictures | None = None,
        labels: Iterable[Any] | None = None,
        *,
        groups: Iterable[Any] | None = None,
        skip_damaged: bool = False,
    ) -> Score:
        """Scores the model on labelled images, given as to `learn`; or, without any, returns its held-out score.

        Images that it has learned, their near-duplicates and their groups are left out, and counted.
        """
        if images is None:
            revision = self._folder.required()
            return revision.assessment.tally.score(revision.syllabus.classes, revision.number)
        with _working():
            photos = own_images.labelled(images, labels, groups, is_training=False)
            return self._current().evaluate(photos, skip_damaged)

    def _current(self) -> Answerer:
        revision = self._folder.required()
        if self._answerer is None or self._answerer.revision is not revision:
            self._answerer = Answerer(revision, Tools(self._given, revision.checkpoint))
        return self._answerer

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[tuple[Draft, Tools]]:
        with self._folder.writing():
            revision = self._folder.current()
            tools = Tools(self._given, revision.checkpoint if revision else None)
            yield Draft.of(revision.contents() if revision else None), tools

    def _commit(self, draft: Draft, tools: Tools, is_regrouped: bool = False) -> Change:
        if draft.summary or draft.old is None:
            self._folder.commit(fitting.finish(draft, tools, is_regrouped), draft.summary)
        return Change(revision=self.revision, summary=draft.summary, score=self.evaluate())


@contextlib.contextmanager
def _working() -> Iterator[None]:
    parallel.limit_compiled_code()
    with notices(), parallel.memory_errors():
        yield


def _several(given: Iterable[str]) -> list[str]:
    return list(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else [str(given)]


def _lists(concepts: Concepts | None, classes: Sequence[str]) -> ConceptLists | None:
    if concepts is None:
        return None
    if isinstance(concepts, Mapping):
        return given_concepts(concepts)
    if not isinstance(concepts, str | os.PathLike):
        raise MucilError("concepts must be the path of a file, or a dict from each class to a list of its concepts.")
    return read_concept_file(user_path(concepts), classes)
