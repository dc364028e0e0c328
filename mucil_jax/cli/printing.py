"""A learner's outputs as lines for a terminal, CSV or JSON."""

import csv
import dataclasses
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from mucil_jax.files.tables import escaped
from mucil_jax.learner.outputs import Answer, Change, Effect, Explanation, Score
from mucil_jax.runtime.wording import HEADS, aligned, counted, printable

_CHANGES = 20
_WEAKEST = 10
_CONFUSIONS = 5
_STATUS = {
    "ok": "ok",
    "uncertain": "uncertain",
    "unfamiliar": "unfamiliar: it is unlike the learned images, and may be of no known class",
}


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, default=dataclasses.asdict) + "\n"


def change(made: Change) -> list[str]:
    if not made.summary:
        return [f"Nothing has changed. The model is at revision {made.revision}."]
    more = [f"And {len(made.summary) - _CHANGES} more; model.json lists them."] * (len(made.summary) > _CHANGES)
    return [
        *made.summary[:_CHANGES],
        *more,
        f"The model is at revision {made.revision}.",
        "",
        *score(made.score, _WEAKEST),
    ]


def score(found: Score, classes: int) -> list[str]:
    """With the `classes` weakest ones."""
    left_out = [f"Not scored: {counted(count, 'image')}, {reason}." for reason, count in found.left_out.items()]
    if found.accuracy is None:
        return [f"There is no score: {found.basis}.", *left_out]
    lines = [
        f"Accuracy {found.accuracy:.3f} and mean recall {found.mean_recall:.3f}, on {counted(found.images, 'image')}.",
        f"Those are {found.basis}.",
        *left_out,
    ]
    ranked = sorted(found.classes.items(), key=lambda item: 2 if item[1].recall is None else item[1].recall)
    rows = [
        [name, "-" if it.recall is None else f"{it.recall:.2f}", f"{it.correct}/{it.images}"] for name, it in ranked
    ]
    lines += ["", *aligned([["Class", "Recall", "Right"], *rows[:classes]])]
    lines += [f"And {counted(len(rows) - classes, 'class')} more; mucil evaluate lists all."] * (len(rows) > classes)
    mistakes = [(count, name, other) for name, it in ranked for other, count in it.mistaken_for.items()]
    main = sorted(mistakes, key=lambda mistake: -mistake[0])[:_CONFUSIONS]
    return (
        lines + ["", "Main confusions:"] * bool(main) + [f"  {n} x {name} taken for {other}" for n, name, other in main]
    )


def model(revision: int, classes: Mapping[str, Sequence[str]], history: Sequence[Mapping[str, Any]]) -> list[str]:
    concepts = {concept for own in classes.values() for concept in own}
    lines = [f"Revision {revision}: {counted(len(classes), 'class')} and {counted(len(concepts), 'concept')}.", ""]
    lines += aligned([["Class", "Concepts"], *([name, "; ".join(own)] for name, own in classes.items())])
    for entry in history:
        lines += ["", f"Revision {entry['revision']}, {entry['time']}{', undone' if entry['undone'] else ''}:"]
        lines += [f"  {line}" for line in entry["summary"]]
    return lines


def answers(found: Sequence[Answer]) -> list[str]:
    rows = [[str(it.path), it.label, f"{it.probability:.2f}", it.status, "; ".join([*it.concepts][:3])] for it in found]
    return [*aligned([["Image", "Class", "Probability", "Status", "Concepts"], *rows]), f"Revision {found[0].revision}"]


def answers_csv(found: Sequence[Answer]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, Mapping):  # Not semicolons: some spreadsheets would start a cell after one.
            value = " | ".join(value)
        return escaped(printable(value)) if isinstance(value, str) else round(value, 4) if value else value

    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(field.name for field in dataclasses.fields(Answer))
    writer.writerows(map(cell, vars(answer).values()) for answer in found)
    return stream.getvalue()


def explanation(found: Explanation) -> list[str]:
    answer, (first, *_) = found.answer, found.before
    lines = [f"Class: {answer.label} ({answer.probability:.2f})"]
    lines += [f"Runner-up: {answer.runner_up} ({answer.runner_up_probability:.2f})"] if answer.runner_up else []
    lines += [f"Status: {_STATUS[answer.status]}", f"Revision: {answer.revision}", ""]
    lines += [f"Head: {found.head} ({HEADS[found.head]}). It says {', and then '.join(found.before)}."]
    for title, effects in (("For", found.supporting), ("Against", found.opposing)):
        lines += [f"{title} {first}:", *map(_effect, effects)] if effects else []
    shown = [*found.supporting, *found.opposing]
    if any(len(effect.concepts) > 1 for effect in shown):
        lines += ["Concepts on one line belong to the same classes, so the model cannot tell them apart."]
    if any(effect.only_typical for effect in shown):
        lines += ["* Only typical of the likely classes: the model has not looked for it in this photo."]
    else:
        lines += ["Concepts are learned from class lists: a high score may only mean typical of the class."]
    if found.after is not None:
        lines += ["", f"Before the intervention: {_ranking(found.before)}"]
        lines += [f"After the intervention: {_ranking(found.after)}"]
    lines += ["", "Nearest training photos:"] if found.nearest else []
    return lines + [f"  {it.similarity:.2f}  {it.path or 'an image from memory'} ({it.label})" for it in found.nearest]


def _effect(effect: Effect) -> str:
    mark = " *" if effect.only_typical else ""
    return f"  {effect.contribution:+6.2f}  {'; '.join(effect.concepts)} (score {effect.score:.2f}){mark}"


def _ranking(classes: Mapping[str, float]) -> str:
    return ", then ".join(f"{name} ({probability:.2f})" for name, probability in classes.items())
