"""Telling a model's guesses from a person's corrections, in a table that `predict`, `sort` or `review` has written."""

import collections
import functools
from collections.abc import Iterator, Sequence

from mucil_jax.files import label_lists, names, sorted_names
from mucil_jax.files.layouts.claims import ClassIds, Labelled
from mucil_jax.files.photo_tables import PhotoTable

_OWN_HEADINGS = ({"predicted"}, {"status", "probability"}, {"folder", "label", "seen"}, {"suggested", "reason"})
_UNSURE = "that the model was unsure of and nobody corrected (to use one, correct its label or set its status to ok)"
_MISPLACED = "whose column predicted was changed (correct the column label in its place)"
_NOT_IN_LIST = "whose column label was changed (correct the column labels in its place)"


def is_from_model(table: PhotoTable) -> bool:
    """Tells whether a table has the columns of one of these commands."""
    return any(own <= {cell.casefold() for cell in table.header.cells} for own in _OWN_HEADINGS)


def judged(rows: Sequence[Labelled], table: PhotoTable, class_ids: ClassIds) -> Iterator[Labelled]:
    """Says who stands behind each row's label, and leaves out the unsure guesses.

    The guess is in the column `predicted` or `learned`. A table without those may have its `class_id`, whose name is
    the model's, or else the usual label of the rows with that id.
    """
    cells = [{it.casefold(): row.at(column) for column, it in enumerate(table.header.cells)} for row in table.body]
    by_id: dict[str, list[str]] = collections.defaultdict(list)
    if "class_id" in cells[0] and "predicted" not in cells[0]:
        for name, class_id in class_ids().items():
            by_id[str(class_id)].append(name)
        for (own_id, name), _ in collections.Counter(
            (it["class_id"], it.get("label", "")) for it in cells
        ).most_common():
            by_id.setdefault(names.group_key(own_id), [name])
    id_of = functools.cache(lambda: {_key(name): str(class_id) for name, class_id in class_ids().items()})

    def meant(name: str) -> str:
        """Returns the id of the model's class by that present or former name, or else the name's own key."""
        return id_of().get(_key(name), f"?{_key(name)}")

    untouched = [it for it in cells if it.get("predicted") and it["predicted"] == it.get("label")]

    @functools.cache
    def has_models_ids() -> bool:
        return bool(untouched) and all(meant(it["label"]) == it.get("class_id") for it in untouched)

    for row, own in zip(rows, cells, strict=True):
        guess = own.get("predicted") or own.get("learned")
        guessed = [guess] if guess else by_id.get(names.group_key(own.get("class_id", "")), row.labels)
        folder = own.get("folder", "") if "seen" in own else ""
        is_unsure = own.get("status", "").casefold() in ("uncertain", "unfamiliar") or sorted_names.is_unnamed(folder)
        if not row.labels or (("reason" in own or own.get("source") == "labelled") and not guess):
            yield row
        elif list(row.labels) != list(guessed) and not set(map(meant, row.labels)) <= set(map(meant, guessed)):
            is_misplaced = meant(row.labels[0]) == own.get("class_id") and has_models_ids()
            yield row._replace(authority="corrected", left_out=_MISPLACED * is_misplaced)
        elif (
            guess
            and folder
            and not is_unsure
            and _key(folder.split(" (")[0]) != _key(sorted_names.safe_name(guess).split(" (")[0])
            and meant(folder) != meant(guess)
        ):
            yield row._replace(labels=[folder], authority="corrected")  # Someone has moved it, or named its group.
        else:
            yield row._replace(authority="guessed", left_out=_UNSURE * is_unsure)


def judged_lists(rows: Sequence[Labelled], table: PhotoTable, class_ids: ClassIds) -> Iterator[Labelled]:
    """The same for a multi-label model, whose guess lists the classes."""
    id_of = {_key(name): class_id for name, class_id in class_ids().items()}
    known = set(map(names.loose, class_ids()))

    def meant(labels: Sequence[str]) -> set[int | str]:
        return {id_of.get(_key(it), _key(it)) for it in labels}

    for row, cells in zip(rows, table.body, strict=True):
        own = {it.casefold(): cells.at(column) for column, it in enumerate(table.header.cells)}
        guess = own.get("predicted", own.get("learned"))
        guessed = row.labels if guess is None else label_lists.in_cell(guess, known)
        is_unsure = own.get("status", "").casefold() in ("uncertain", "unfamiliar")
        if meant(row.labels) != meant(guessed):
            yield row._replace(authority="corrected")
        elif "labels" in own and guessed and own.get("label", guessed[0]) != guessed[0]:
            yield row._replace(authority="corrected", left_out=_NOT_IN_LIST)
        else:
            is_unsure |= "seen" in own and sorted_names.is_unnamed(own.get("folder", ""))
            yield row._replace(authority="guessed", left_out=_UNSURE.replace("its label", "its labels") * is_unsure)


def _key(name: str) -> str:
    return names.loose(name.removesuffix(".0"))
