"""A person's correction outlives everything but another correction."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from mucil_jax import InputError, Learner
from tests import tiny
from tests.folders import snapshot


def labels(learner):
    """Returns each learned photo's class, by its folder and name."""
    return {"/".join(Path(it.path).parts[-2:]): it.label for it in learner.photos}


def table(path, *rows):
    path.write_text("path,label\n" + "".join(f"{image},{label}\n" for image, label in rows))
    return path


@pytest.fixture
def train(colours):
    return colours / "train"


def test_corrections_hold_when_the_folder_is_learned_again(taught, train, tmp_path, log):
    taught.edit(relabel={train / "red/00.png": "blue"}, forget=train / "green/00.png", remove="yellow")
    corrected = labels(taught)
    tiny.write_image(train / "red" / "new.png", seed=500)
    tiny.write_image(train / "yellow" / "new.png", tiny.COLOURS["yellow"], seed=501)
    assert Learner(tmp_path / "model").learn(train).summary == ["Learned 1 image of 1 class."]
    assert labels(taught) == corrected | {"red/new.png": "red"}
    for notice in ("corrections of 1 image", "7 images that you had the model forget", "1 image of a class that you"):
        assert notice in log.text

    taught.learn(train.rename(train.with_name("elsewhere")))
    assert labels(taught) == corrected | {"red/new.png": "red"}
    taught.learn(train.with_name("elsewhere"), concepts=tiny.CONCEPTS, overrule=True)
    assert len(labels(taught)) == 32
    assert all(name.startswith(label) for name, label in labels(taught).items())


def test_a_photo_that_is_moved_to_another_class_follows_its_folder(taught, train):
    photo = train / "red" / "00.png"
    taught.edit(relabel={photo: "blue"}, forget=train / "green/00.png")
    (train / "green/00.png").rename(train / "white/found.png")
    for folder in ("green", "red", "blue", "red"):
        photo = photo.rename(train / folder / "moved.png")
        taught.learn(train)
        assert labels(taught)[f"{folder}/moved.png"] == folder
    assert labels(taught)["white/found.png"] == "white"


def test_a_correction_in_a_copy_of_the_folder_holds_against_the_original(taught, train, tmp_path):
    copy = shutil.copytree(train, tmp_path / "copy")
    (copy / "red/00.png").rename(copy / "blue/was_red.png")
    taught.learn(copy)
    (copy / "blue/was_red.png").unlink()
    taught.learn(train)
    assert labels(taught)["red/00.png"] == "blue"


def test_an_older_copy_of_the_folder_does_not_undo_a_move(taught, train, tmp_path):
    backup = shutil.copytree(train, tmp_path / "backup")
    (train / "red/00.png").rename(train / "green/was_red.png")
    for folder in (train, backup):
        taught.learn(folder)
        assert [it.label for it in taught.photos].count("green") == 7


@pytest.mark.parametrize("edits", [[], [{"rename": {"red": "crimson"}}, {"release": "red"}]])
def test_corrections_hold_when_their_class_folder_is_renamed(taught, train, edits):
    for edit in [{"relabel": {train / "red/00.png": "green"}, "forget": train / "red/01.png"}, *edits]:
        taught.edit(**edit)
    (train / "red").rename(train / "crimson")
    for _ in range(2):
        taught.learn(train, concepts={"crimson": ["reddish", "warm"]})
        found = [labels(taught).get(f"crimson/0{number}.png") for number in range(4)]
        assert found == ["green", None, "crimson", "crimson"]


def test_corrections_hold_when_a_photo_manager_turns_the_photos(taught, train):
    turned = Image.Exif()
    turned[0x0112] = 6
    taught.edit(relabel={train / "red/00.png": "green"}, forget=train / "red/01.png")
    before = labels(taught)
    for path in train.glob("red/0[01].png"):
        Image.open(path).copy().save(path, exif=turned)
    assert taught.learn(train).summary == []
    assert labels(taught) == before


def test_a_table_of_guesses_changes_only_its_corrected_rows_and_only_once(taught, train, tmp_path, mucil):
    taught.edit(relabel={train / "red/00.png": "white"})
    heading = "path,label,status,probability,predicted\n"
    rows = [("red/00.png", "red", "ok"), ("red/01.png", "green", "ok"), ("../test/red/00.png", "red", "uncertain")]
    text = heading + "".join(f"{train / name},{label},{status},0.5,red\n" for name, label, status in rows)
    for name in ("answers.csv", "answers (1).csv"):
        (tmp_path / name).write_text(text)
    assert len(taught.learn(tmp_path / "answers.csv").summary) == 1
    assert (labels(taught)["red/00.png"], labels(taught)["red/01.png"], len(taught.photos)) == ("white", "green", 30)
    taught.edit(relabel={train / "red/01.png": "blue"})
    assert taught.learn(tmp_path / "answers (1).csv").summary == []
    mucil("learn", "model", "answers.csv", "--overrule")
    assert (labels(taught)["red/00.png"], labels(taught)["red/01.png"]) == ("red", "green")


def test_a_wrong_guess_neither_replaces_a_label_nor_brings_a_photo_back(taught, train, tmp_path):
    taught.edit(forget=train / "red/01.png")
    before = labels(taught)
    rows = "".join(f"{train / name},blue,ok,0.9,blue\n" for name in ("red/00.png", "red/01.png"))
    (tmp_path / "answers.csv").write_text("path,label,status,probability,predicted\n" + rows)
    assert taught.learn(tmp_path / "answers.csv").summary == []
    assert labels(taught) == before


def test_a_table_changes_a_label_only_where_the_table_has_changed(taught, train, tmp_path):
    photo = train / "red" / "00.png"
    steps = [
        (lambda: taught.learn(table(tmp_path / "a.csv", (photo, "blue"))), "blue"),
        (lambda: taught.learn(train), "blue"),
        (lambda: taught.edit(relabel={photo: "green"}), "green"),
        (lambda: taught.learn(tmp_path / "a.csv"), "green"),
        (lambda: taught.learn(table(tmp_path / "copy.csv", (photo, "blue"))), "green"),
        (lambda: taught.learn(table(tmp_path / "a.csv", (photo, "green"))), "green"),
        (lambda: taught.learn(table(tmp_path / "a.csv", (photo, "red"))), "red"),
    ]
    for number, (step, expected) in enumerate(steps):
        step()
        assert labels(taught)["red/00.png"] == expected, number


def test_a_program_that_is_run_again_keeps_the_corrections(new, train):
    learner = new()
    paths = sorted(train.glob("*/*"))
    given = [path.parent.name for path in paths]
    learner.learn(paths, given, concepts=tiny.CONCEPTS)
    learner.edit(relabel={paths[0]: "red"}, forget=paths[1])
    assert learner.learn(paths, given, concepts=tiny.CONCEPTS).summary == []
    learner.learn(paths[:1], "green")
    assert labels(learner)["blue/00.png"] == "green"


def test_a_removed_class_can_be_taught_anew_from_other_photos(taught, colours):
    taught.edit(remove="yellow")
    change = taught.learn(list(colours.glob("test/yellow/*")), "yellow", concepts=tiny.CONCEPTS)
    assert change.summary[:2] == ["Added 1 class: 'yellow'.", "Learned 3 images of 1 class."]


def test_a_concept_that_was_taken_from_a_class_stays_out(taught, train, tmp_path):
    taught.edit(concepts={"red": ["reddish"]})
    assert Learner(tmp_path / "model").learn(train, concepts=tiny.CONCEPTS).summary == []
    taught.learn(train, concepts=tiny.CONCEPTS, overrule=True)
    assert taught.classes["red"] == ["reddish", "warm"]


def test_a_corrected_label_of_a_single_photo_holds(default, train, tmp_path, log):
    photo = train / "red" / "00.png"
    lesson = {"concepts": tiny.CONCEPTS, "photo_concepts": {photo: {"warm": True}}}
    default().learn(train, **lesson)
    default().edit(photo_concepts={photo: {"warm": False}})
    assert default().learn(train, **lesson).summary == []
    assert "corrections of 1 label" in log.text
    assert default().learn(train, **lesson, overrule=True).summary == ["Noted which concepts are in 1 photo."]


@pytest.mark.parametrize("edit", [{"rename": {"red": "crimson"}}, {"merge": {"red": "white"}}])
def test_a_former_name_takes_no_new_photo_until_the_user_says_what_it_means(taught, train, tmp_path, edit):
    taught.edit(**edit)
    (now,) = next(iter(edit.values())).values()
    assert taught.learn(train).summary == []
    tiny.write_image(train / "red" / "new.png", seed=500)
    tiny.write_image(train / "blue" / "new.png", tiny.COLOURS["blue"], seed=501)
    before = snapshot(tmp_path / "model")
    with pytest.raises(InputError, match=f"'red' is a former name of the class '{now}', and is given to 1 image"):
        taught.learn(train)
    with pytest.raises(InputError, match="former name"):
        taught.edit(relabel={train / "blue/00.png": "Red"})
    assert snapshot(tmp_path / "model") == before

    taught.learn(train, as_renamed="red")
    assert labels(taught)["red/new.png"] == now
    taught.undo()
    taught.edit(release="red")
    taught.learn(train, concepts=tiny.CONCEPTS)
    assert (labels(taught)["red/new.png"], labels(taught)["red/00.png"]) == ("red", now)


def test_a_lesson_never_erases_records_and_the_edit_that_does_can_be_undone(copied, colours, tmp_path, mucil):
    before = snapshot(tmp_path / "model")
    assert "mucil edit --drop-records" in mucil("learn", "model", colours / "test", "--no-records", status=1)
    assert snapshot(tmp_path / "model") == before
    mucil("edit", "model", "--drop-records")
    assert copied.photos == []
    mucil("edit", "model", "--undo")
    assert len(copied.photos) == 30
