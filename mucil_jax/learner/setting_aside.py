"""Choosing the class that a model sets aside, and reporting what that costs. `model/miss_rate.py` has the rule."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mucil_jax.errors import Argument, Call, Fix, InputError, Setting, UnsupportedError
from mucil_jax.learner.draft import Draft
from mucil_jax.learner.outputs import Answer, Score, SetAside
from mucil_jax.methods.abilities import ClosedForm
from mucil_jax.model import events, holdout, miss_rate
from mucil_jax.model.components import Components
from mucil_jax.model.miss_rate import Aside
from mucil_jax.model.model import Model
from mucil_jax.model.records import Record
from mucil_jax.runtime.progress import log

_NOT_WITH_SEVERAL = "A multi-label model cannot set a class aside, since a photo of that class may show others too."


def choose(draft: Draft, components: Components, name: str | None, rate: float | None) -> Draft:
    """Notes the class to set aside, or its miss rate, or both. The name "" stands for no class."""
    if draft.aside and draft.catalog.is_multi_label and name != "":
        raise UnsupportedError(_NOT_WITH_SEVERAL, Fix("First give ", Argument("set_aside"), ' as "".'))
    if name is None and rate is None:
        return draft
    if rate is not None and not (isinstance(rate, numbers.Real) and 1e-6 <= float(rate) < 1):
        raise InputError(Argument("miss_rate"), f" is a share from 0.000001 to under 1: 0.01 for 1%. It is {rate!r}.")
    before = _following_merges(draft)
    if name == "" or (name is None and before is None):
        if rate is not None:
            raise InputError("A miss rate needs a class to set aside.", Fix("Name it as ", Argument("set_aside"), "."))
        return dataclasses.replace(draft, aside=None).noting(events.SetAsideChosen()) if before else draft

    wanted = before or Aside(class_id=-1, miss_rate=miss_rate.USUAL_RATE)
    class_id = wanted.class_id if name is None else draft.catalog.require(str(name))
    wanted = dataclasses.replace(wanted, class_id=class_id, miss_rate=wanted.miss_rate if rate is None else float(rate))
    if wanted == before:
        return draft
    if not (before and before.class_id == class_id):
        _require_held_out_answers(draft, components)
        wanted = dataclasses.replace(wanted, curve=None)
    event = events.SetAsideChosen(name=draft.catalog.classes[class_id], miss_rate=wanted.miss_rate)
    return dataclasses.replace(draft, aside=wanted).noting(event)


def _require_held_out_answers(draft: Draft, components: Components) -> None:
    if draft.catalog.is_multi_label:
        raise UnsupportedError(f"{_NOT_WITH_SEVERAL} Learn a model with one class a photo.")
    if not isinstance(components.method, ClosedForm):
        raise UnsupportedError(
            f"{components.config.method} cannot promise a miss rate: it cannot score each photo as if held out.",
            Fix("Learn a model with ", Setting("method", "region_votes"), "."),
        )
    if not draft.is_all_recorded:
        raise UnsupportedError(
            "This model cannot promise a miss rate: it has no records of all its images. Learn a new one, with records."
        )


def _following_merges(draft: Draft) -> Aside | None:
    """Returns the draft's choice, for the class that its own was merged into; None if that is removed."""
    if draft.aside is None:
        return None
    class_id = draft.merged.get(draft.aside.class_id, draft.aside.class_id)
    return dataclasses.replace(draft.aside, class_id=class_id) if class_id in draft.catalog.classes else None


def of_draft(draft: Draft, keeps_curve: bool) -> Aside | None:
    """Returns what the new model is to set aside. Its curve is stale unless the answers and labels are as before."""
    aside = _following_merges(draft)
    if aside is None:
        if draft.aside:
            log.warning("The class that was set aside is gone, so nothing is set aside now.")
        return None
    label = list(draft.catalog.classes).index(aside.class_id)
    return dataclasses.replace(aside, label=label, curve=aside.curve if keeps_curve else None)


def held_out(model: Model) -> SetAside | None:
    """Reports what the model's threshold does to its held-out photos; None if it sets no class aside."""
    aside = model.calibration.aside
    return _report(aside, model.catalog.classes, aside.curve, is_held_out=True) if aside else None


def on_photos(model: Model, given: Sequence[Record], answers: Sequence[Answer]) -> SetAside | None:
    """Reports what the model's threshold does to some labelled photos, from their answers."""
    aside = model.calibration.aside
    if aside is None:
        return None
    may_go = [it.class_id == aside.class_id and it.status != "unfamiliar" for it in answers]
    scores = np.where(may_go, [it.probability for it in answers], 0.0)
    is_wanted = np.array([it.class_id != aside.class_id for it in given], bool)
    groups = [it.group for it in given]
    curve = miss_rate.curve_of(scores, is_wanted, holdout.numbered(groups), all(groups))
    is_aside = np.array([it.set_aside for it in answers], bool)
    own, lost = (float(is_aside[rows].mean()) if rows.any() else None for rows in (~is_wanted, is_wanted))
    return dataclasses.replace(_report(aside, model.catalog.classes, curve, is_held_out=False), share=own, lost=lost)


def require_class(score: Score) -> SetAside:
    """Returns what a score says of the class that is set aside, or raises if there is none."""
    if score.set_aside is None:
        fix = Fix("Choose one with ", Call("edit", "set_aside"), ".")
        raise InputError("There is no curve, since the model sets no class aside.", fix)
    return score.set_aside


def draw(path: Path, score: Score) -> None:
    """Saves a picture of a score's curve."""
    from mucil_jax.learner import curve_figure  # Matplotlib is slow to import.

    found = require_class(score)
    if not (found.curve and score.images) or None in (found.share, found.lost):
        raise InputError(f"There is no curve: that takes scored images of {found.label!r}, and of another class.")
    curve_figure.draw(path, found)


def _report(aside: Aside, classes: Mapping[int, str], curve: miss_rate.Curve | None, is_held_out: bool) -> SetAside:
    chosen = aside.chosen
    return SetAside(
        label=classes[aside.class_id],
        miss_rate=aside.miss_rate,
        threshold=chosen.threshold if chosen else None,
        share=chosen.set_aside if chosen else 0.0,
        lost=chosen.lost if chosen else 0.0,
        groups=aside.curve.groups if aside.curve else None,
        groups_needed=miss_rate.groups_needed(aside.miss_rate),
        are_groups_given=bool(aside.curve and aside.curve.are_groups_given),
        is_held_out=is_held_out,
        curve=list(curve.points) if curve else [],
    )
