"""Puts events into sentences. Nothing reads these back: a program has the fields."""

from collections.abc import Mapping, Sequence
from typing import assert_never

from mucil_jax.errors import PYTHON, ImageName, Wording, listing
from mucil_jax.model import events
from mucil_jax.runtime.wording import counted, percent

_MOST_CLASSES = 5
_MOST_RECALLED = 4  # Of the sentences about a change that is undone or redone.


def of_event(event: events.Event, wording: Wording = PYTHON) -> str:
    """Says what happened. `wording` writes an image's path."""
    match event:
        case events.ImagesLearned():
            return f"Learned {counted(event.images, 'image')} of {counted(event.classes, 'class')}."
        case events.ImageRelabelled():
            return f"Relabelled {_image(event, wording)} from {event.old!r} to {event.new!r}."
        case events.ImageForgotten():
            return f"Forgot {_image(event, wording)}."
        case events.ClicksForgotten():
            return f"Forgot the clicks on {_image(event, wording)}."
        case events.BoxesForgotten():
            return f"Forgot the boxes to ignore on {_image(event, wording)}."
        case events.LabelKept():
            return f"Kept {_image(event, wording)} as {event.label!r}."
        case events.LabelsConflict():
            until = f"it is {event.kept!r} until you review it, and not {event.other!r}"
            return f"The models disagree on {_image(event, wording)}: {until}."
        case events.ModelsCombined():
            size = f"{counted(event.images, 'image')} of {counted(event.classes, 'class')}"
            shared = f" {counted(event.shared, 'image')} that several had will count once." if event.shared else ""
            return f"Combined {listing(event.names)}: {size}.{shared}"
        case events.ImagesMoved():
            return f"Noted a new path or group for {counted(event.images, 'image')}."
        case events.CorrectionsConfirmed():
            return f"Noted that {counted(event.images, 'image')} came with the corrected label."
        case events.BoxesNoted():
            return f"Noted the boxes in {counted(event.images, 'image')}."
        case events.AbsencesNoted():
            return f"Noted which of the newer classes are absent from {counted(event.images, 'image')}."
        case events.SeveralLabelsAllowed():
            return "A photo may show several classes, or none."
        case events.ClassesAdded():
            return f"Added {counted(len(event.names), 'class')}: {listing(event.names)}."
        case events.ClassRemoved():
            images = f"with its {counted(event.images, 'image')}" if event.images else "which has no images left"
            if event.kept:
                images = (
                    f"with {counted(event.images, 'image')} of it alone, and from {event.kept:,} of other classes too"
                )
            return f"Removed the class {event.name!r}, {images}."
        case events.ClassMerged():
            return f"Merged {event.name!r} into {event.target!r}."
        case events.ClassRenamed():
            return f"Renamed {event.old!r} to {event.new!r}."
        case events.NameReleased():
            return f"Released the former name {event.name!r}."
        case events.ConceptsAdded():
            unlisted = "" if event.listed else " that no class lists"
            return f"Added {counted(len(event.concepts), 'concept')}{unlisted}: {listing(event.concepts)}."
        case events.ConceptsChosen():
            return f"Chose for {event.name!r}: {'; '.join(event.concepts)}."
        case events.ConceptsGained():
            return f"{event.name!r} now also has {listing(event.concepts)}."
        case events.ConceptsLost():
            return f"{event.name!r} no longer has {listing(event.concepts)}."
        case events.ConceptsAnswered():
            return f"Noted which concepts are in {counted(event.images, 'photo')}."
        case events.PartLearned():
            use = f", for {listing(event.concepts, 3)}" if event.concepts else ""
            return f"Learned where {event.part!r} is from {counted(event.images, 'photo')}{use}."
        case events.MotifNamed():
            motif = f"motif {event.motif} of {event.label!r}"
            return f"Named {motif} {event.name!r}." if event.name else f"Took the given name from {motif}."
        case events.MotifIgnored():
            name = f", {event.name!r}" if event.name else ""
            return f"Ignored motif {event.motif} of {event.label!r}{name}. {_losses(event.images)}"
        case events.BoxesIgnored():
            return f"Ignored what is in the boxes on {counted(event.boxed, 'photo')}. {_losses(event.images)}"
        case events.RulesRemade():
            lost = f" Deleted {counted(event.lost, 'rule')} that only those showed." if event.lost else ""
            return f"Made {counted(event.rules, 'rule')} for ignoring again, without the dropped images.{lost}"
        case events.NamingCompleted():
            return "Completed the concepts and the motifs' names."
        case events.SubjectChanged():
            return f"The photos are of {event.about!r}." if event.about else "The photos' subject is inferred again."
        case events.SetAsideChosen():
            if event.miss_rate is None:
                return "No class is set aside."
            return f"{event.name!r} is to be set aside, at a miss rate of {percent(event.miss_rate)}."
        case events.RecordsSwitched():
            return "It keeps records from now on." if event.keeps_records else "It keeps no records."
        case events.EncoderTried():
            return _of_trial(event)
        case events.SecondLookSet():
            why = "as held-out photos decide" if event.choice == "auto" else "by your choice"
            return f"The second look at large photos is {'on' if event.is_on else 'off'}, {why}."
        case events.SecondLookTried():
            return f"The second look at large photos is {_of_second_look(event)}."
        case events.BoxesTried():
            return (
                f"Tried a second look at the boxes: {_right_answers(event, 'them')}. New photos would need boxes too."
            )
        case events.Purged():
            others = counted(event.revisions, "other revision")
            return f"Purged {others}, and the cache of dropped images. This cannot be undone."
        case events.Undone():
            return f"Undid revision {event.revision}{_recalled(event.events, wording)}"
        case events.Redone():
            return f"Redid revision {event.revision}{_recalled(event.events, wording)}"
        case events.Noted():
            return event.text
    assert_never(event)


def _image(event: events.ImageEvent, wording: Wording) -> str:
    return wording.image(ImageName(event.path)) if event.path else f"image {event.digest[: events.SHORT_DIGEST]}"


def _losses(images: Mapping[str, int]) -> str:
    if not images:
        return "No learned photo lost a region."
    classes = [f"{count:,} of {name!r}" for name, count in images.items()]
    if len(classes) > _MOST_CLASSES:
        classes[_MOST_CLASSES:] = [f"and some of {counted(len(classes) - _MOST_CLASSES, 'other class')}"]
    return f"{counted(sum(images.values()), 'learned photo')} lost a region: {', '.join(classes)}."


def _of_second_look(trial: events.SecondLookTried) -> str:
    if not trial.images:
        return "off: there are too few photos or classes to try it on"
    if not trial.is_on:
        return f"off, for lack of a clear gain: {_right_answers(trial, 'it')}"
    return f"on: {_right_answers(trial, 'it')}. The model's own score is without it"


def _right_answers(trial: events.SecondLookTried | events.BoxesTried, tried: str) -> str:
    images = counted(trial.images, "held-out photo")
    return f"of {images}, {trial.right_with:,} right with {tried} and {trial.right_without:,} without"


def _recalled(changes: Sequence[events.Event], wording: Wording) -> str:
    lines = [of_event(it, wording) for it in changes[:_MOST_RECALLED]]
    if len(changes) > _MOST_RECALLED:
        lines.append(f"And {len(changes) - _MOST_RECALLED} more.")
    return f": {' '.join(lines)}" if lines else "."


def _of_trial(trial: events.EncoderTried) -> str:
    if trial.frozen is None:
        return "Kept the frozen image encoder: there are too few classes or images to adapt it and check the gain."
    outcome = "Adapted the image encoder" if trial.kept else "Kept the frozen image encoder, for lack of a gain"
    return (
        f"{outcome}: on {trial.images} held-out images, the precision in finding others of the same class is "
        f"{trial.adapted:.3f} with adapters and {trial.frozen:.3f} without."
    )
