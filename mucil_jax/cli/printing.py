"""Formats what a `Learner` returns as lines for a terminal, as CSV or as JSON."""

import collections
import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from mucil_jax.files import label_lists
from mucil_jax.files.sorted_names import UNCERTAIN, is_unnamed
from mucil_jax.learner.outputs import (
    Answer,
    Change,
    Effect,
    Evidence,
    Explanation,
    Finding,
    Placement,
    Score,
    SetAside,
    Suggestion,
    Suspect,
    Written,
    to_review_if_quick,
)
from mucil_jax.learner.rows import csv_text
from mucil_jax.runtime.wording import HEADS, aligned, counted, percent

_MAX_CHANGES = 30
_MAX_CLASSES_AFTER_CHANGE = 10
_MAX_CONFUSIONS = 5
_MAX_CONCEPTS_IN_TABLE = 3
POINT_COLUMNS = ("path", "part", "x", "y")
REVIEW_COLUMNS = ("path", "label", "suggested", "reason", "digest", "learned")
_STATUS = {
    "ok": "ok",
    "uncertain": "uncertain",
    "unfamiliar": "unfamiliar: it is unlike the learned images, and may be of no known class",
}


def as_json(value: Any) -> str:
    """Returns indented JSON, in which dataclasses are objects."""
    return json.dumps(value, indent=2, default=dataclasses.asdict) + "\n"


def change(result: Change) -> list[str]:
    """Describes what a lesson or an edit changed, and the model's score after it."""
    if not result.summary:
        return [f"Nothing has changed. The model is at revision {result.revision}."]
    lines = list(result.summary[:_MAX_CHANGES])
    if len(result.summary) > _MAX_CHANGES:
        lines.append(f"And {len(result.summary) - _MAX_CHANGES} more; mucil info lists them.")
    return [*lines, f"The model is at revision {result.revision}.", "", *score(result.score, _MAX_CLASSES_AFTER_CHANGE)]


def lesson(result: Change) -> list[str]:
    """Describes what a lesson changed, and says how many photos deserve a look if they are quickly counted."""
    lines = change(result)
    if (count := to_review_if_quick(result)) is None:
        lines += ["", "mucil review lists the photos to look at again."]
    elif count:
        lines += ["", f"To look at again: {counted(count, 'photo')}. mucil review lists them."]
    return lines


def score(result: Score, max_classes: int) -> list[str]:
    """Describes a score: the accuracy, the recall of the `max_classes` weakest classes, and the main confusions."""
    left_out = [f"Not scored: {counted(count, 'image')}, {reason}." for reason, count in result.left_out.items()]
    if result.accuracy is None:
        return [f"There is no score: {result.basis}.", *left_out, *_set_aside(result.set_aside)]
    images = counted(result.images, "image")
    if result.is_multi_label:
        headline = f"All labels right {result.accuracy:.3f} and mAP {_share(result.mean_average_precision, 3)}"
    else:
        headline = f"Accuracy {result.accuracy:.3f} and mean recall {result.mean_recall:.3f}"
    lines = [
        f"{headline}, on {images}.",
        f"Those are {result.basis}.",
        *result.caveats,
        *left_out,
        "",
    ]
    weakest_first = sorted(result.classes.items(), key=lambda item: (item[1].recall is None, item[1].recall))
    rows = [
        [name, _share(it.recall), f"{it.correct}/{it.images}", _share(it.precision), _share(it.average_precision)]
        for name, it in weakest_first
    ]
    table = [["Class", "Recall", "Right", "Precision", "AP"], *rows[:max_classes]]
    lines += aligned([row if result.is_multi_label else row[:3] for row in table])
    if len(rows) > max_classes:
        lines.append(f"And {counted(len(rows) - max_classes, 'class')} more; mucil evaluate lists all.")
    confusions = [(count, name, other) for name, tally in weakest_first for other, count in tally.mistaken_for.items()]
    confusions.sort(key=lambda confusion: -confusion[0])
    if confusions:
        lines += ["", "Main confusions:"]
        lines += [f"  {count} x {name} taken for {other}" for count, name, other in confusions[:_MAX_CONFUSIONS]]
    return lines + _set_aside(result.set_aside)


def _set_aside(found: SetAside | None) -> list[str]:
    """Says what is set aside and lost; or why nothing is, and what it would take."""
    if found is None:
        return []
    rate = percent(found.miss_rate)
    if found.groups is None:
        return ["", f"Nothing is set aside: the model has changed, and has no records to promise {rate} from."]
    groups = f"{counted(found.groups, 'held-out group')} of classes other than {found.label!r}"
    if found.threshold is None:
        lines = [
            f"Nothing is set aside: there are too few photos to promise a miss rate of {rate}.",
            f"That takes {counted(found.groups_needed, 'group')}, such as bursts, and there are {groups}.",
            f"Teach it at least {found.groups_needed - found.groups:,} more.",
        ]
        if found.groups:
            lines[-1] += f" Or choose a --miss-rate of {math.ceil(1e4 / (found.groups + 1)) / 1e4:g} or more."
    else:
        own, lost = ("an unknown share" if it is None else percent(it) for it in (found.share, found.lost))
        lines = [
            f"Set aside: familiar photos that it calls {found.label!r}, with a probability over {found.threshold:.3f}.",
            f"Of the scored photos, that takes {own} of {found.label!r}, and loses {lost} of the others.",
            f"Of new photos like the learned ones, it loses at most {rate} on average, going by {groups}.",
        ]
    if not found.are_groups_given:
        lines.append("Some photos have no group or time, so a burst of those counts as one only if they look alike.")
    return ["", *lines]


def _share(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def model(revision: int, classes: Mapping[str, Sequence[str]], history: Sequence[Mapping[str, Any]]) -> list[str]:
    """Describes a model: its classes with their concepts, and then its history."""
    concepts = {concept for own in classes.values() for concept in own}
    lines = [f"Revision {revision}: {counted(len(classes), 'class')} and {counted(len(concepts), 'concept')}.", ""]
    lines += aligned([["Class", "Concepts"], *([name, "; ".join(own)] for name, own in classes.items())])
    for entry in history:
        title = f"Revision {entry['revision']}"
        if entry.get("time"):
            title += f", {entry['time']}"
        if entry["undone"]:
            title += ", undone"
        lines += ["", f"{title}:"]
        lines += [f"  {line}" for line in entry["summary"]]
    return lines


def answers(results: Sequence[Answer]) -> list[str]:
    """Returns a table with a row for each answer, and then the model's revision."""
    rows = [["Image", "Class", "Probability", "Status", "Concepts" if results[0].seen is None else "Seen here"]]
    for answer in results:
        concepts = "; ".join(list(answer.concepts if answer.seen is None else answer.seen)[:_MAX_CONCEPTS_IN_TABLE])
        classes = label_lists.joined(it.label for it in answer.labels)
        probabilities = " | ".join(f"{it.probability:.2f}" for it in answer.labels) or "-"
        status = "set aside" if answer.set_aside else answer.status
        rows.append([str(answer.path), classes, probabilities, status, concepts if answer.labels else ""])
    return [*aligned(rows), f"Revision {results[0].revision}"]


def written(result: Written, out: str) -> list[str]:
    """Says what `predict` has written to a file."""
    lines = [f"{out} has {counted(result.rows, 'row')}: {result.new:,} new."]
    if result.damaged:
        lines.append(f"{counted(result.damaged, 'file')} could not be read: see the status damaged, and the error.")
    return lines


def findings(results: Sequence[Finding]) -> list[str]:
    """Returns a table of findings by concept, with the best photos first."""
    position = {concept: number for number, concept in enumerate(dict.fromkeys(it.concept for it in results))}
    rows = [
        [it.concept, str(it.path), f"{it.score:.2f}", f"at {it.x:.0f}, {it.y:.0f}" if it.seen else "no"]
        for it in sorted(results, key=lambda it: (position[it.concept], not it.seen, -it.score))
    ]
    return aligned([["Concept", "Image", "Score", "Seen"], *rows])


def suspects(results: Sequence[Suspect]) -> list[str]:
    """Returns a table of the photos to review."""
    rows = [[it.path or "an image from memory", it.label, it.suggested or "-", it.reason] for it in results]
    return aligned([["Image", "Class", "Suggested", "Reason"], *rows]) if rows else ["There is nothing to review."]


def suggestions(results: Sequence[Suggestion]) -> list[str]:
    """Returns a table of the photos to label."""
    rows = [[it.path, it.reason] for it in results]
    return aligned([["Image", "Reason"], *rows]) if rows else ["There is nothing new to label."]


def placements(results: Sequence[Placement]) -> list[str]:
    """Returns a table with a row for each folder: the classes, then the uncertain photos, and then the new groups."""
    counts = collections.Counter(it.folder for it in results)
    firsts = {it.folder: it for it in results}
    rows = [["Folder", "Photos", "Perhaps", "Seen"]]
    for name in sorted(counts, key=lambda it: (is_unnamed(it), is_unnamed(it) and (it != UNCERTAIN, len(it)), it)):
        rows.append([name, str(counts[name]), firsts[name].name or "", "; ".join(firsts[name].seen)])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines = aligned(list(zip(*columns, strict=True)))
    if any(is_unnamed(name) and name != UNCERTAIN for name in counts):
        lines.append(
            "Each new group has a contact sheet beside it. To make one a class, rename its folder and learn it."
        )
    return lines


def as_csv(results: Sequence[object], columns: Sequence[str] = ()) -> str:
    """Returns CSV with a row for each result. The columns are some of its fields; by default, all of them."""
    columns = columns or list(vars(results[0]))
    return csv_text([columns, *([getattr(it, column) for column in columns] for it in results)])


def explanation(result: Explanation) -> list[str]:
    """Describes an explanation: the answer, its evidence, the concepts, any intervention, and the nearest photos."""
    answer = result.answer
    lines = [f"{'Class' if answer.labels else 'No class. Likeliest'}: {answer.label} ({answer.probability:.2f})"]
    others = [it.label for it in answer.labels[1:]]
    lines += [f"Also: {it.label} ({it.probability:.2f})" for it in answer.labels[1:]]
    if answer.runner_up and answer.runner_up not in others:
        lines.append(f"Runner-up: {answer.runner_up} ({answer.runner_up_probability:.2f})")
    lines += [f"Status: {_STATUS[answer.status]}{', set aside' * answer.set_aside}", f"Revision: {answer.revision}"]
    lines += [*(f"Second look: at {', '.join(map(str, it))}" for it in result.second_look), ""]
    if result.evidence:
        lines += [f"Evidence for {answer.label}:", *_evidence(result.evidence), *result.caveats, ""]
    for name in others:
        lines += [f"Evidence for {name}:", *_evidence(result.evidence_by_label[name]), ""]
    if result.runner_up_evidence and answer.runner_up not in others:
        lines += [f"For {answer.runner_up}, as shares of its own votes:", *_evidence(result.runner_up_evidence), ""]
    if not result.evidence or result.head != "own":
        lines.append(f"Head: {result.head} ({HEADS[result.head]}). It says {', and then '.join(result.before)}.")
    top_class = next(iter(result.before))
    if result.seen is not None:
        places = [[f"  {it.concept}", f"at {it.x:.0f}, {it.y:.0f}"] for it in result.seen]
        lines += (
            ["Seen here, at x and y in pixels:", *aligned(places)] if places else ["Seen here: none of its concepts."]
        )
    if result.not_seen and not result.evidence:
        lines.append(f"Typical of {top_class}, but not seen here: {'; '.join(result.not_seen)}")
    mark = " *" if result.seen is None else ", not seen here"
    unnamed = {it.title for it in result.evidence} - {it.concept for it in result.seen or ()}
    supporting = [it for it in result.supporting if it.concepts[0] not in unnamed]  # Those are listed above.
    for title, effects in (("For", supporting), ("Against", result.opposing)):
        if effects:
            lines += [f"{title} {top_class}:", *(_effect(effect, mark) for effect in effects)]
    if not result.evidence:
        lines += result.caveats
    if result.after is not None:
        lines += ["", f"Before the intervention: {_ranking(result.before)}"]
        lines.append(f"After the intervention: {_ranking(result.after)}")
    if result.nearest:
        lines += ["", "Nearest training photos:"]
    for photo in result.nearest:
        lines.append(f"  {photo.similarity:.2f}  {photo.path or 'an image from memory'} ({photo.label})")
    return lines


def _evidence(reasons: Sequence[Evidence]) -> list[str]:
    """Returns a line for each reason, with its box, and below it one for the learned photo that shows it best."""
    lines = []
    for it in reasons:
        place = f", at {_box(it.box)}" if it.kind == "part" else ""
        lines.append(f"  {it.share:4.0%}  {it.title}{f' ({it.note})' if it.note else ''}{place}")
        lines += [f"        like {crop.path} at {_box(crop.box)}" for crop in it.examples if crop.path][:1]
    return lines


def _box(box: Sequence[float]) -> str:
    return "{:.0f}, {:.0f} to {:.0f}, {:.0f}".format(*box)


def _effect(effect: Effect, typical_mark: str) -> str:
    mark = typical_mark if effect.only_typical else ""
    return f"  {effect.contribution:+6.2f}  {'; '.join(effect.concepts)} (score {effect.score:.2f}){mark}"


def _ranking(classes: Mapping[str, float]) -> str:
    return ", then ".join(f"{name} ({probability:.2f})" for name, probability in classes.items())
