"""The public object through which a person teaches a model and asks it about images."""

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar, overload

from mucil_jax.encoders.image_settings import settings_of
from mucil_jax.errors import Argument, Fix, InputError
from mucil_jax.files import label_lists
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.files.listing import unlabelled
from mucil_jax.files.photos import Picture, Pictures, labelled, listed, one_photo
from mucil_jax.learner import (
    audit_page,
    auditing,
    class_lists,
    clicks,
    contents,
    edits,
    keeping,
    lessons,
    look_trial,
    motif_edits,
    next_photos,
    photo_answers,
    predicting,
    purging,
    reading,
    reviewing,
    scores,
    setting_aside,
    several,
    sorting,
    timelapse,
)
from mucil_jax.learner.answering import Answerer
from mucil_jax.learner.boxes import Boxes
from mucil_jax.learner.burst_groups import Grouping, Groups, table_apart
from mucil_jax.learner.class_lists import Concepts
from mucil_jax.learner.clicks import Points
from mucil_jax.learner.contents import Label, Point
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.explaining import Explainer
from mucil_jax.learner.finding import Finder, check_picture_name
from mucil_jax.learner.first_method import first_config
from mucil_jax.learner.given_boxes import AnyBoxes, GivenBoxes
from mucil_jax.learner.loaded import Loaded
from mucil_jax.learner.memo import Memo
from mucil_jax.learner.motif_edits import MotifId
from mucil_jax.learner.new_groups import Candidates, Namer
from mucil_jax.learner.outputs import (
    Answer,
    Change,
    ClassMotif,
    ConceptMap,
    Explanation,
    Finding,
    LearnedPhoto,
    Placement,
    Score,
    Suggestion,
    Suspect,
    Written,
    counting_later,
)
from mucil_jax.learner.photo_answers import PhotoConcepts
from mucil_jax.learner.steps.add import Given
from mucil_jax.learner.steps.calibrate import calibrate
from mucil_jax.learner.steps.solve import solve
from mucil_jax.methods.abilities import Seeing
from mucil_jax.methods.votes import unnamed
from mucil_jax.model import export, sentences
from mucil_jax.model.events import Event
from mucil_jax.model.folder import ModelFolder, Revision
from mucil_jax.model.history import History
from mucil_jax.model.looking import Choice
from mucil_jax.model.model import Model
from mucil_jax.model.settings import given_settings, model_config
from mucil_jax.runtime import cluster, parallel, progress, stopping
from mucil_jax.runtime.progress import Listener
from mucil_jax.runtime.storage import user_path

T = TypeVar("T")


class Learner:
    """A model that lives in a folder. Every change is saved there at once, whole or not at all.

    An image is a path, the bytes of an image file, a PIL image or an array. A method that cannot do what is asked
    raises a subclass of `MucilError`, and then changes nothing. The encoders stay loaded from one call to the next.
    Threads may share a learner; a second change at the same time raises `BusyError`.

    Args:
        folder: A model, a benchmark's workdir, or where a new model is to be.
        config: Settings for a new model, such as `{"method": "mucil_plus"}` or `{"preset": "quick"}`. For an existing
            one, `image_encoder.name` and `text_encoder.name` may say where an encoder has moved to.

    Example:
        >>> from PIL import Image
        >>> from mucil_jax import Learner
        >>> photos = [Image.new("RGB", (32, 32), colour) for colour in ("red", "crimson", "blue", "navy")]
        >>> concepts = {"tomato": ["red skin"], "plum": ["blue skin"]}
        >>> learner = Learner("fruit", {"method": "ridge_cbm"})
        >>> learner.learn(photos, ["tomato", "tomato", "plum", "plum"], concepts=concepts).summary[0]
        "Added 2 classes: 'tomato', 'plum'."
        >>> learner.predict(photos[0])[0].label
        'tomato'
        >>> learner.explain(photos[0]).supporting[0].concepts
        ['red skin']
        >>> learner.edit(rename={"plum": "damson"}).revision
        2
        >>> list(learner.evaluate().classes)
        ['tomato', 'damson']
        >>> learner.undo().summary
        ["Undid revision 2: Renamed 'plum' to 'damson'."]
    """

    def __init__(self, folder: str | os.PathLike[str], config: Mapping[str, Any] | None = None) -> None:
        self._folder = ModelFolder(folder)
        self._given = given_settings(config or {})
        self._loaded = Loaded(self._given)
        self._memo = Memo()
        weakref.finalize(self, self._loaded.free_all).atexit = False

    @property
    def revision(self) -> int:
        """The number of the model's current version. Numbers are never used twice."""
        return self._folder.read(lambda revision: revision.number)

    @property
    def classes(self) -> dict[str, list[str]]:
        """Each class's concepts."""
        return self._folder.read(lambda revision: revision.saved.model.catalog.lists_by_name())

    @property
    def history(self) -> list[dict[str, Any]]:
        """Each change's `revision`, `time`, `summary` and `events`, and whether it was `undone`."""
        return [
            dataclasses.asdict(change) | {"summary": list(map(sentences.of_event, change.events))}
            for change in self._folder.history()
        ]

    @property
    def timeline(self) -> History:
        """The numbers of the `current` revision and of those to `undo` and `redo`, and a `stamp` that changes alter."""
        return self._folder.timeline()

    @property
    def photos(self) -> list[LearnedPhoto]:
        """The images that the model has records of."""
        return self._folder.read(contents.photos)

    def learned_as(self, pixel_digests: Sequence[str]) -> dict[str, str]:
        """Maps images' pixel digests to the `digest` of the learned photo that has the same pixels, where one has."""
        return self._folder.read(lambda revision: contents.digests(revision, pixel_digests))

    @property
    def labels(self) -> list[Label]:
        """Every class, box, click and concept answer in the model's records, each with where it came from."""
        return self._folder.read(contents.labels)

    @property
    def points(self) -> list[Point]:
        """The clicks on image files, as (path, part, x, y). Another model takes them with `edit(points=...)`."""
        return self._folder.read(contents.points)

    @property
    def ignored(self) -> list[auditing.Ignored]:
        """The motifs and the boxed things that may not vote, the oldest first."""
        return self._folder.read(auditing.ignored)

    @property
    def image_settings(self) -> ImageSettings:
        """The `page`, `black_level` and `white_level` that the model reads images with. 0 means not chosen yet."""
        model = self._folder.read(lambda revision: revision.saved.model) if self._folder.current() else None
        return settings_of(model_config(self._given, model))

    @property
    def is_multi_label(self) -> bool:
        """Whether an image may show several classes, or none. It is False before the first lesson."""
        return bool(self._folder.current()) and self._folder.read(lambda it: it.saved.model.catalog.is_multi_label)

    @property
    def takes_second_look(self) -> bool:
        """Whether the model looks at large photos again, from closer, unless a call says otherwise."""
        return self._folder.read(lambda revision: revision.saved.model.second_look.is_on)

    @property
    def can_see(self) -> bool:
        """Whether the model can tell what is seen in a photo, look for any phrase, and choose its own concepts."""
        return isinstance(self._folder.read(self._loaded.answerer).method, Seeing)

    def learn(
        self,
        images: Pictures,
        labels: Iterable[Any] | None = None,
        *,
        concepts: Concepts | None = None,
        groups: Groups | None = None,
        bursts: bool | None = None,
        burst_gap: float | None = None,
        skip_damaged: bool = False,
        keep_records: bool | None = None,
        photo_concepts: PhotoConcepts | None = None,
        about: str | None = None,
        layout: str | None = None,
        concepts_layout: str | None = None,
        multi_label: bool = False,
        overrule: bool = False,
        as_renamed: Iterable[str] = (),
        set_aside: str | None = None,
        miss_rate: float | None = None,
        boxes: AnyBoxes | None = None,
        second_look: Choice | None = None,
        ray: str | None = None,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Change:
        """Learns new classes, or more images of old ones. It needs none of the earlier images.

        Args:
            images: With `labels`, the images. Without, class folders, a table of path and label, or a tool's export.
            labels: Each image's class. For a multi-label model, a list of classes, which may be empty; or a dict from
                class to 0 or 1.
            concepts: A concept file, or each class's list; old classes gain what it adds. Without it `region_votes`
                and `grounded_cbm` choose the new classes' concepts. Given one list with no classes, they use that.
            groups: Images that share a group, such as a burst or a patient, are held out together for scores.
                Without `labels`, it is the path of a table of path and group, or of path and time.
            bursts: Whether the other images are grouped by capture time. By default they are, except those without
                a time and long runs that look like a sitting. With True, a missing time is an error.
            burst_gap: The longest pause within a burst, in seconds. By default 60.
            skip_damaged: Whether to go on without the images that cannot be read.
            keep_records: Whether the model keeps a record of each image from now on. A new model does.
                One that has records refuses False: `edit` drops them.
            photo_concepts: A table of which concepts single photos show, or a dict from each photo's path to a dict
                from concept to True or False. These labels outrank the classes' lists.
            about: What the photos are of, such as "a bird", for those two methods. By default, or if "", they infer it.
            layout: The name of the reader for a folder or table. By default, the one that recognises it.
            concepts_layout: The same for the concept file.
            multi_label: Whether an image may show several classes, or none. It needs `region_votes`, and the model
                remembers it.
            overrule: Whether the lesson may undo earlier corrections, even by a guess. By default they hold.
            as_renamed: Former names under which new images may enter their renamed or merged classes.
            set_aside: The class to set aside, as in `edit`.
            miss_rate: Its miss rate, as in `edit`.
            boxes: Where the images' subjects are, as in `predict`. They go into the records, and the lesson says what
                a second look at them gains.
            second_look: Whether the model takes one at large photos from now on: `on`, `off`, or as at first `auto`,
                which turns it on if held-out photos show a clear gain.
            ray: A Ray cluster whose workers read and encode the images: `local`, `auto` or HOST:PORT.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`, and the model is as it was.
        """
        with _working(on_progress, cancel), cluster.using(ray):
            self._folder.history()  # Refuses a folder that is no model, as when it and the images are swapped.
            groups, table = table_apart(groups, labels)
            multi_label = multi_label or self.is_multi_label
            photos = labelled(images, labels, groups, True, self._class_ids, layout, is_multi_label=multi_label)
            with self._drafting() as draft:
                photos = Grouping(bursts, burst_gap, table).apply(photos, draft.old_records, draft.catalog)
                lists = class_lists.read(concepts, concepts_layout, draft, photos=photos)
                settings = self._with_subject(about)
                if draft.old:
                    config = model_config(settings, draft.old)
                else:
                    config = first_config(settings, keep_records is not False, lists)
                config = reading.with_white_level(config, photos, draft.old)
                components = self._loaded.components_for(draft.old, config)
                draft = look_trial.with_choice(draft, components, second_look, boxes)
                photos = reading.as_read_by(config, photos)
                given = Given(
                    photos=photos,
                    lists=lists,
                    answers=photo_answers.read(photo_concepts, components),
                    overrule=overrule,
                    as_renamed=_names(as_renamed),
                    set_aside=set_aside,
                    miss_rate=miss_rate,
                    boxes=None if boxes is None else GivenBoxes(boxes, config),
                )
                draft = edits.keep_records(edits.reword(draft, components), components, keep_records)
                if multi_label:
                    draft = several.allowed(draft, components)
                outcome = lessons.learn(self._folder, draft, components, given, skip_damaged)
                self._loaded.components = outcome.components
                change = self._change(outcome.events)
            count = functools.partial(reviewing.count, self._folder.path)
            return counting_later(change, count) if outcome.has_changed else change

    def edit(
        self,
        *,
        rename: Mapping[str, str] | None = None,
        merge: Mapping[str, str] | None = None,
        remove: Iterable[str] = (),
        relabel: Mapping[Any, str | Sequence[str]] | Iterable[tuple[Picture, str | Sequence[str]]] = (),
        forget: Pictures = (),
        keep: Pictures = (),
        release: Iterable[str] = (),
        concepts: Concepts | None = None,
        photo_concepts: PhotoConcepts | None = None,
        points: Points | None = None,
        name: Mapping[Any, str] | None = None,
        ignore: Iterable[MotifId] = (),
        ignore_boxes: Boxes | None = None,
        about: str | None = None,
        concepts_layout: str | None = None,
        set_aside: str | None = None,
        miss_rate: float | None = None,
        drop_records: bool = False,
        purge: bool = False,
        second_look: Choice | None = None,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Change:
        """Corrects the model without its photos, as one revision. A model that cannot do so says why.

        Args:
            rename: Old class name to new.
            merge: Each class to the one that it joins, which gets the concepts of both.
            remove: Classes to drop, with their images.
            relabel: Each learned image to its right class. A file that is gone is found by the path that it had.
                For a multi-label model, to a list of all its classes.
            forget: Learned images to drop.
            keep: Learned images whose labels are right. `review` leaves them out until they are relabelled.
            release: Former names of renamed or merged classes, which are then free for new ones.
            concepts: A concept file, or lists, to replace those of the classes that it names.
            photo_concepts: Which concepts single learned photos show, as in `learn`.
            points: Clicks on parts, as a table or as (image, part, x, y) in pixels of the upright photo. A click on
                "wing" serves every concept that names a wing. The photos need not have been learned.
            name: Each motif's id, as `audit` lists it, to your own words for it. "" takes those away again.
            ignore: The ids of motifs. Regions that are like one no longer vote, for any class, now or later.
            ignore_boxes: Boxes around something to ignore likewise, as a table or as (image, left, top, right, bottom)
                in pixels of the upright photo. A few photos are enough, and they need not have been learned.
            about: What the photos are of, as in `learn`.
            concepts_layout: The name of the reader for the concept file, as in `learn`.
            set_aside: The class whose images nobody needs to see, such as "empty"; or "" for none. Answers then say
                which images are set aside, and `sort` puts only those into its folder.
            miss_rate: The share of the other classes' images that may be set aside with it, on average; at first 0.01.
                Held-out groups give the threshold, after every change. If they are too few, nothing is set aside.
            drop_records: Whether to drop the records of all images, and keep none from now on.
            purge: Whether to delete every trace of the images that have been forgotten or removed, now or before: all
                other revisions, and their features in the cache. Rules for ignoring are made again without them.
                That cannot be undone.
            second_look: `auto`, `on` or `off`, as in `learn`.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`, and the model is as it was.
        """
        given = relabel.items() if isinstance(relabel, Mapping) else relabel
        pairs = [(image, label_lists.of_value(own)) for image, own in given]
        rename = _as_text(rename)
        self._folder.read(lambda _: None)  # There must be a model.
        with _working(on_progress, cancel), self._drafting() as draft:
            components = self._loaded.components_for(draft.old, model_config(self._with_subject(about), draft.old))
            new_names = [*rename.values(), *(name for _, own in pairs for name in own)]
            lists = class_lists.read(concepts, concepts_layout, draft, new_names)
            draft = edits.reword(draft, components)
            draft = edits.forget(draft, components, listed(forget))
            draft = edits.remove(draft, components, _names(remove))
            draft = edits.merge(draft, _as_text(merge))
            draft = edits.rename(draft, rename)
            draft = edits.release(draft, _names(release))
            draft = edits.relabel(draft, components, pairs, lists)
            draft = edits.remove_emptied_classes(draft)
            draft = keeping.keep(draft, components, listed(keep))
            if lists:
                draft = class_lists.replace(draft, lists)
                draft = photo_answers.note_listed(draft, components, lists, is_correction=True)
            draft = photo_answers.note(draft, photo_answers.read(photo_concepts, components), is_correction=True)
            if points is not None:
                draft = clicks.note(draft, components, points)
            draft = motif_edits.name(draft, components, name)
            draft = motif_edits.ignore(draft, components, ignore)
            draft = motif_edits.ignore_boxes(draft, components, ignore_boxes)
            draft = look_trial.with_choice(draft, components, second_look)
            if purge:
                self._memo.clear()
                draft = purging.remake_rules(draft)
            draft = setting_aside.choose(draft, components, set_aside, miss_rate)
            if drop_records:
                draft = edits.drop_records(draft, components)
            model = calibrate(solve(draft, components), draft, components) if draft.events else None
            if model and draft.is_unnamed:
                progress.log.warning(unnamed.NOTICE)
            change = self._commit(model, draft.events)
            return self._change([*draft.events, purging.purge(self._folder)]) if purge else change

    def combine(
        self,
        models: Iterable[str | os.PathLike[str]],
        *,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Change:
        """Makes this model, which must be new, from others that were taught apart. It needs none of their photos.

        Classes are matched by name, and a photo that several have counts once. `review` lists those whose labels
        conflict. Concepts, clicks, named motifs and what is ignored come along.

        Args:
            models: The folders of two or more, the most trusted first. They must have records, the same method and
                the same encoders. They stay as they are.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`, and no model is made.
        """
        from mucil_jax.learner.combining.joining import combine  # Answering starts sooner without it.

        with _working(on_progress, cancel):
            return self._change(combine(self._folder, models, self._given))

    def undo(self) -> Change:
        """Goes back to the revision before the last change. It can be repeated, for up to 20 changes."""
        with self._folder.writing():
            return self._change([self._folder.undo()])

    def redo(self) -> Change:
        """Makes the change again that was last undone. It can be repeated, until there is a new change."""
        with self._folder.writing():
            return self._change([self._folder.redo()])

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other writers out during a `with` block, so that this thread can look at the model, then change it."""
        return self._folder.writing()

    @overload
    def predict(self, images: Pictures, *, out: None = None, **options: Any) -> list[Answer]: ...

    @overload
    def predict(self, images: Pictures, *, out: predicting.Out, **options: Any) -> Written: ...

    def predict(  # type: ignore[misc]
        self,
        images: Pictures,
        *,
        out: predicting.Out | None = None,
        probabilities: bool = False,
        bursts: bool = False,
        burst_gap: float | None = None,
        groups: Groups | None = None,
        skip_damaged: bool = False,
        xmp: bool = False,
        boxes: AnyBoxes | None = None,
        second_look: Literal["on", "off"] | None = None,
        ray: str | None = None,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Answer] | Written:
        """Returns an answer for each image, in order; or with `bursts`, a `Burst` for each event.

        With `out` it keeps no answer in memory, and returns only their numbers, as `Written`.

        Args:
            images: One image or several. A folder stands for all the images in it.
            out: A .csv, .jsonl or .parquet file, which is written as the answers come. The same call goes on from where
                it was stopped. Or a `learner.predicting.Receiver`, which is handed a few answers at a time.
            probabilities: Whether a .csv file gets a column for each class's probability.
            bursts: Whether to join frames into events, by folder and capture time, and to read videos too.
            burst_gap: The longest pause within an event, in seconds. By default 60. It implies `bursts`.
            groups: Each image's event, or the path of a table of path and group, or of path and time. Images that
                get no group are joined by time. It implies `bursts`.
            skip_damaged: Whether to go on without the images that cannot be read.
            xmp: Whether to write each answer, as a marked keyword, to an XMP sidecar beside its file.
            boxes: Where to take a second look: a table of path, left, top, right and bottom; MegaDetector's file or
                its bytes; or rows of (image, left, top, right, bottom), in pixels of the upright photo.
            second_look: Whether large photos without boxes get one: `on` or `off`. By default, as the model has it.
            ray: A Ray cluster that does the work, as in `learn`.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`.
        """
        with _working(on_progress, cancel), cluster.using(ray):
            bursts = bursts or burst_gap is not None or groups is not None
            if isinstance(groups, Iterator):
                groups = list(groups)
            photos = unlabelled(images, with_videos=bursts)
            answerer = self._folder.read(self._loaded.answerer).looking(second_look, boxes)
            call = predicting.Call(answerer, photos, bursts, burst_gap, groups, skip_damaged, xmp)
            if out is None:
                return call.as_list()
            return call.write(out, probabilities) if isinstance(out, str | os.PathLike) else call.hand_to(out)

    def as_timelapse(
        self, answers: Iterable[Answer], root: str | os.PathLike[str] | None = None, *, images: Pictures = ()
    ) -> dict[str, Any]:
        """Returns answers as the recognition file that Timelapse imports, for `json.dump`.

        Args:
            answers: What `predict` has returned for some files.
            root: The folder at which the paths start, and in which to save the file. By default, the nearest that
                holds all the photos.
            images: Only if the answers' paths are mere names, as those of uploads are: the images of those names.
        """
        with _working(None, None):
            model = self._folder.read(lambda revision: revision.saved.model)
            return timelapse.recognitions(model, list(answers), user_path(root) if root else None, listed(images))

    def explain(
        self,
        image: Picture,
        *,
        on: Iterable[str] = (),
        off: Iterable[str] = (),
        head: str | None = None,
        out: str | os.PathLike[str] | None = None,
        maps: Iterable[str] = (),
        with_maps: bool = False,
        block: int | None = None,
        attention_head: int | None = None,
        boxes: AnyBoxes | None = None,
        second_look: Literal["on", "off"] | None = None,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Explanation:
        """Explains one image's class: the evidence for it, and the concepts.

        Args:
            image: The image.
            on: Concepts to set on, to see what the class becomes.
            off: Concepts to set off. With `region_votes`, both also take motifs' names.
            head: What turns concepts into a class: `own`, `probe` or `match`. By default the first that there is.
            out: A PNG, SVG or PDF file to draw the explanation in, with heat maps.
            maps: The concepts to draw or return heat maps of; by default those that count most.
            with_maps: Whether the explanation also holds heat maps, as numbers. The image is still encoded once.
            block: Draws this block's attention alone, for a method that has attention.
            attention_head: Draws this head's attention alone, likewise.
            boxes: Where to take a second look, as in `predict`.
            second_look: `on` or `off`, as in `predict`.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`.
        """
        photo = one_photo(image)
        on, off, maps = map(_names, (on, off, maps))

        def explained(answerer: Answerer) -> Explanation:
            explainer = Explainer(answerer.looking(second_look, boxes), photo)
            found = explainer.explain(on, off, head)
            if out is not None:
                explainer.draw(user_path(out), found, maps, block, attention_head)
            return dataclasses.replace(found, maps=explainer.maps_to_show(found, maps)) if with_maps else found

        with _working(on_progress, cancel):
            return self._asking(explained, shows_motifs=True)

    def find(
        self,
        images: Pictures,
        concepts: Iterable[str] | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
        skip_damaged: bool = False,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Finding]:
        """Looks for concepts in images, and returns a finding for each image and concept.

        It needs the method `region_votes` or `grounded_cbm`.

        Args:
            images: One image or several. A folder stands for all the images in it.
            concepts: Any phrases; by default the model's concepts. One that is new to the model needs SigLIP.
            out: A PNG, SVG or PDF file in which to draw each concept's maps, on the photos where it is best seen.
            skip_damaged: Whether to go on without the images that cannot be read.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`.
        """
        with _working(on_progress, cancel):
            if out is not None:
                check_picture_name(user_path(out))
            answerer = self._folder.read(self._loaded.answerer).looking("off")
            finder = Finder(answerer, [] if concepts is None else _names(concepts))
            found = finder.find(unlabelled(images), skip_damaged)
            if out is not None and found:
                finder.draw(user_path(out))
            return found

    def evaluate(
        self,
        images: Pictures | None = None,
        labels: Iterable[Any] | None = None,
        *,
        groups: Groups | None = None,
        bursts: bool | None = None,
        burst_gap: float | None = None,
        skip_damaged: bool = False,
        layout: str | None = None,
        curve: str | os.PathLike[str] | None = None,
        boxes: AnyBoxes | None = None,
        second_look: Literal["on", "off"] | None = None,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Score:
        """Scores the model on labelled images; or, without any, returns its held-out score.

        Images that it has learned, their near-duplicates and their groups are left out, and counted.

        Args:
            images: With `labels`, the images. Without, class folders, a table of path and label, or a tool's export.
            labels: Each image's class.
            groups: Each image's burst or patient, or a table of them, as in `learn`.
            bursts: Whether capture times tell which images are of a learned burst, as in `learn`.
            burst_gap: The longest pause within a burst, in seconds. By default 60.
            skip_damaged: Whether to go on without the images that cannot be read.
            layout: The name of the reader for a folder or table, as in `learn`.
            curve: A PNG, SVG or PDF file in which to draw the curve of the score's `set_aside`.
            boxes: Where to take a second look, as in `predict`.
            second_look: `on` or `off`, as in `predict`.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`.
        """
        if curve is not None:
            check_picture_name(user_path(curve))
            setting_aside.require_class(self.evaluate())
        if images is None:
            if boxes is not None or second_look:
                raise InputError("The held-out score is of the first look alone. Give images to score a second one on.")
            score = self._folder.read(_held_out_score)
        else:
            with _working(on_progress, cancel):
                groups, table = table_apart(groups, labels)
                grouping = Grouping(bursts, burst_gap, table)
                photos = labelled(images, labels, groups, False, self._class_ids, layout, self.is_multi_label)
                score = self._asking(
                    lambda it: scores.evaluate(it.looking(second_look, boxes), photos, grouping, skip_damaged)
                )
        if curve is not None:
            setting_aside.draw(user_path(curve), score)
        return score

    def maps(self, image: Picture, concepts: Iterable[str]) -> list[ConceptMap]:
        """Returns the heat maps that `explain` draws, as numbers.

        Args:
            image: The image.
            concepts: Some of the model's concepts. There is a map for each, in order.
        """
        with _working(None, None):
            answerer = self._folder.read(self._loaded.answerer).looking("off")
            return Explainer(answerer, one_photo(image)).maps(_names(concepts))

    def audit(
        self,
        out: str | os.PathLike[str] | None = None,
        *,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> list[ClassMotif]:
        """Lists what each class rests on: its motifs, the largest first. It needs `region_votes`, but no image.

        A motif with under 1% of its class's votes is left out, unless a person has named it.

        Args:
            out: An HTML file to write them to, beside the score and the confusions. It needs no other file, and holds
                crops of those learned images whose files are still there.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`.
        """

        def audited(answerer: Answerer) -> list[ClassMotif]:
            rows = auditing.audit(answerer)
            if out is not None:
                title = self._folder.path.resolve().name
                audit_page.write(user_path(out), title, answerer, rows, _held_out_score(answerer.revision))
            return rows

        with _working(on_progress, cancel):
            if out is not None:
                audit_page.check_name(user_path(out))
            return self._asking(audited, shows_motifs=True)

    def review(self) -> list[Suspect]:
        """Lists the learned images that deserve a look, the most suspect first. It needs the records, but no image."""
        return self._folder.read(reviewing.of_revision)

    def sort(
        self,
        images: Pictures,
        out: str | os.PathLike[str] | None = None,
        *,
        names: Candidates | None = None,
        link: bool = False,
        skip_damaged: bool = False,
        boxes: AnyBoxes | None = None,
        second_look: Literal["on", "off"] | None = None,
        ray: str | None = None,
        on_disk: bool = False,
        on_answers: sorting.OnAnswers | None = None,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> Sequence[Placement]:
        """Sorts image files by class, with the uncertain ones apart, and groups those of no known class.

        Args:
            images: Files, or folders of them. None is moved or changed.
            out: The folder to copy them into. An image that is there already stays as it is. Without it, nothing is
                written.
            names: Candidates for the new groups' names, or a file with one on each line. That needs SigLIP.
            link: Whether to make symbolic links in place of copies.
            skip_damaged: Whether to go on without the images that cannot be read.
            boxes: Where to take a second look, as in `predict`.
            second_look: `on` or `off`, as in `predict`.
            ray: A Ray cluster that judges the images, as in `learn`.
            on_disk: Whether to return a read-only sequence that lies in a temporary file, and not a list.
            on_answers: Called with the images' answers, a few at a time. Those have no concepts and no boxes.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`.
        """
        with _working(on_progress, cancel), cluster.using(ray):
            answerer = self._folder.read(self._loaded.answerer)
            namer = None if names is None else Namer(names, answerer.model.config, answerer.encoders)
            folder = None if out is None else user_path(out)
            if folder and folder.resolve() == self._folder.path.resolve():
                raise InputError(
                    f"{folder} is the model's own folder.", Fix("Name another one as ", Argument("out"), ".")
                )
            images = listed(images)
            placements = self._asking(
                lambda it: sorting.sort(
                    it.looking(second_look, boxes), images, folder, namer, link, skip_damaged, on_answers
                )
            )
            return placements if on_disk else list(placements)

    def next(
        self,
        images: Pictures,
        count: int = 20,
        *,
        skip_damaged: bool = False,
        on_progress: Listener | None = None,
        cancel: threading.Event | None = None,
    ) -> list[Suggestion]:
        """Picks the images whose labels would teach the model most, the most useful first.

        They are those that it doubts, and that are unlike each other and the learned ones. No burst gives a second
        frame until each has given one.

        Args:
            images: Files, or folders of them. Those that the model has learned, or was told to forget, are left out.
            count: How many to pick, if there are so many.
            skip_damaged: Whether to go on without the images that cannot be read.
            on_progress: Called with each `Progress`, which is then not printed.
            cancel: Once it is set, the call raises `CancelledError`.
        """
        with _working(on_progress, cancel):
            images = listed(images)
            return self._asking(lambda answerer: next_photos.suggest(answerer, images, count, skip_damaged))

    def export(self, out: str | os.PathLike[str], *, int8: bool = False, on_progress: Listener | None = None) -> None:
        """Writes the whole model as one ONNX file, which answers without this package. It needs the extra `export`.

        Args:
            out: The file, whose name ends in `.onnx`. One that is there is replaced.
            int8: Whether the encoder is in 8 bits. The file is then a third of the size, and runs faster on a CPU.
            on_progress: Called with each `Progress`, which is then not printed.
        """
        with _working(on_progress, None):
            revision = self._folder.read(lambda it: it)
            model = revision.saved.model
            components = self._loaded.components_for(model, model_config(self._given, model))
            export.write(user_path(out), revision, components, int8)

    def free_memory(self) -> None:
        """Unloads the text encoder, which by default is SigLIP, and gives its memory back to the system.

        Answers do not need it. A lesson or a new phrase loads it again, and gets the same results.
        """
        self._loaded.free_text_encoder()

    def _class_ids(self) -> dict[str, int]:
        return self._folder.read(lambda it: it.saved.model.catalog.all_names()) if self._folder.current() else {}

    def _with_subject(self, about: str | None) -> dict[str, Any]:
        return self._given if about is None else self._given | {"options.about": about}

    def _asking(self, ask: Callable[[Answerer], T], shows_motifs: bool = False) -> T:
        """Does work that reads records as it goes. If a writer deletes them meanwhile, it is done again."""

        def asked(revision: Revision) -> T:
            answerer = self._loaded.answerer(revision)
            answerer.memo = self._memo
            return ask(answerer)

        return self._folder.read(asked, shows_motifs)

    @contextlib.contextmanager
    def _drafting(self) -> Iterator[Draft]:
        """Locks the folder, and yields a draft that changes nothing yet."""
        with self._folder.writing():
            revision = self._folder.current()
            if revision is None:
                yield Draft()
            else:
                saved = revision.saved
                yield Draft.of(self._folder.with_archive(saved), functools.partial(self._folder.whole, saved))

    def _commit(self, model: Model | None, happened: Sequence[Event]) -> Change:
        """Saves the next revision, if there is a new model."""
        if model:
            stopping.check_cancelled()
            self._folder.commit(model, happened)
        return self._change(happened)

    def _change(self, happened: Sequence[Event]) -> Change:
        score = self.evaluate()
        return Change(revision=score.revision, score=score, events=list(happened))


@contextlib.contextmanager
def _working(on_progress: Listener | None, cancel: threading.Event | None) -> Iterator[None]:
    parallel.limit_compiled_code()
    with progress.notices(), progress.listening(on_progress), stopping.cancellable(cancel), parallel.memory_errors():
        yield


def _held_out_score(revision: Revision) -> Score:
    model = revision.saved.model
    score = scores.score_of(model.calibration.tally, model.catalog.classes, revision.number)
    return dataclasses.replace(score, set_aside=setting_aside.held_out(model))


def _names(given: Iterable[str]) -> list[str]:
    """Returns one name or several as a list."""
    return list(map(str, given)) if isinstance(given, Iterable) and not isinstance(given, str) else [str(given)]


def _as_text(pairs: Mapping[str, str] | None) -> dict[str, str]:
    return {str(old): str(new) for old, new in (pairs or {}).items()}
