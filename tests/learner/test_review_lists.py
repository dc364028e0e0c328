"""What `review` makes of labels that combined models disagreed on, and of those that a person has kept."""

import dataclasses
from types import SimpleNamespace

import pytest
from PIL import Image

from mucil_jax.learner import reviewing
from mucil_jax.model.folder import ModelFolder


@pytest.fixture
def wrong(copied, colours, tmp_path):
    """A near-duplicate of a red photo, which the model has learned as blue."""
    photo = Image.open(colours / "train" / "red" / "00.png")
    photo.putpixel((0, 0), tuple(value ^ 1 for value in photo.getpixel((0, 0))))
    photo.save(path := tmp_path / "twin.png")
    copied.learn([path], ["blue"])
    return str(path)


def reviewed_with(folder, fields_by_position):
    """Reviews a model as if some of its records had other fields."""

    def review(revision):
        records = revision.saved.archive.records
        changes = {at: dataclasses.replace(records[at], **own) for at, own in fields_by_position.items()}
        archive = dataclasses.replace(revision.saved.archive, records=records.amended(changes))
        return reviewing.of_revision(
            SimpleNamespace(saved=SimpleNamespace(model=revision.saved.model, archive=archive))
        )

    return ModelFolder(folder).read(review)


def test_conflicts_come_first_and_once_under_their_present_names_unless_they_are_settled(copied, wrong, tmp_path):
    copied.edit(rename={"green": "lime"})
    records = ModelFolder(tmp_path / "model").read(lambda it: list(it.saved.archive.records))
    catalog = ModelFolder(tmp_path / "model").read(lambda it: it.saved.model.catalog)
    red = [at for at, it in enumerate(records) if it.class_id == catalog.require("red")]
    lime = next(at for at, it in enumerate(records) if it.class_id == catalog.require("lime"))
    disputes = {red[0]: [["red"], ["green"]], red[1]: [["gone"]], red[2]: [["blue"]], lime: [["green"]]}
    fields = {at: {"disputes": tuple(map(tuple, own)), "is_kept": at == red[2]} for at, own in disputes.items()}

    found = reviewed_with(tmp_path / "model", fields)
    assert [(it.path, it.kind, it.suggested, it.rival) for it in found[:3]] == [
        (records[red[0]].path, "conflict", "lime", "lime"),
        (records[red[1]].path, "conflict", None, "gone"),
        (wrong, "mislabelled", "red", "red"),
    ]
    at_wrong = next(at for at, it in enumerate(records) if it.path == wrong)
    found = reviewed_with(tmp_path / "model", {at_wrong: {"disputes": (("red",),)}})
    assert [it.kind for it in found if it.path == wrong] == ["conflict"]


def test_a_kept_photo_is_not_listed_but_is_still_the_twin_of_another(copied, wrong):
    assert copied.review()[0].path == wrong
    copied.edit(keep=[wrong])
    found = copied.review()
    assert wrong not in [it.path for it in found]
    assert {(it.twin.path, it.suggested) for it in found if it.twin} == {(wrong, "blue")}
