"""Nothing is lost: kills, full disks, second writers, damage and moves."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mucil_jax import Learner, MucilError
from mucil_jax.model.folder import ModelFolder
from mucil_jax.runtime import storage
from tests import tiny

FIXTURES = Path(__file__).parents[1] / "fixtures"

# Learns a copy of the model again and again, and dies one rename later each time. JAX has not started when it forks.
KILLER = """
import itertools, os, shutil, signal, sys
import orbax.checkpoint
from mucil_jax import Learner

model, images, concepts = sys.argv[1:]
for count in itertools.count():
    shutil.copytree(model, f"{model}-{count}")
    if not (child := os.fork()):
        replace, calls = os.replace, itertools.count()

        def dying(source, target):
            is_rows = os.path.dirname(target).endswith("shared") and str(target).endswith(".json")
            is_ours = is_rows or os.path.dirname(target).endswith((f"-{count}", "revisions"))
            if is_ours and next(calls) == count:
                os.kill(os.getpid(), signal.SIGKILL)
            replace(source, target)

        os.replace = dying
        Learner(f"{model}-{count}").learn(images, concepts=concepts)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        sys.exit(status)
"""


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.slow
def test_a_kill_at_each_rename_leaves_the_old_model_or_the_new(new, lesson, colours, tmp_path):
    learner, concepts = new(), colours / "concepts.json"
    for name in ("red", "blue"):
        learner.learn(lesson(name, name), concepts=concepts)
    subprocess.run([sys.executable, "-c", KILLER, tmp_path / "model", colours / "train", concepts], check=True)
    copies = [Learner(path) for path in sorted(tmp_path.glob("model-*"))]
    assert [(it.revision, len(it.classes)) for it in copies] == [(2, 2)] * (len(copies) - 1) + [(3, 5)]
    assert len(copies) >= 4
    for number, copy in enumerate(copies):
        copy.learn(colours / "train", concepts=concepts)
        tiny.assert_same_answers(copy, copies[-1])
        assert sorted(it.name for it in tmp_path.glob(f"model-{number}/revisions/*")) == ["0001", "0002", "0003"]


@pytest.mark.slow
def test_a_disk_that_takes_no_large_file_leaves_the_model_as_it_was(taught, tmp_path):
    before = files(tmp_path / "model")
    program = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, 8_000))\n"
        "from mucil_jax.cli.commands import main; sys.exit(main())"
    )
    done = subprocess.run(
        [sys.executable, "-B", "-c", program, "edit", tmp_path / "model", "--remove=red"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "The model is as it was" in done.stderr
    assert "Traceback" not in done.stderr
    assert files(tmp_path / "model") == before


def test_a_disk_that_fills_at_the_last_write_leaves_the_model_as_it_was(taught, tmp_path, monkeypatch):
    def full(path, text, write=storage.write_text):
        if path.name == "model.json":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, text)

    before = files(tmp_path / "model")
    monkeypatch.setattr(storage, "write_text", full)
    with pytest.raises(MucilError, match=r"No space left on device\. The model is as it was"):
        taught.edit(remove=["red"])
    assert files(tmp_path / "model") == before


def test_a_damaged_image_is_named_and_skipped_only_on_request(new, colours, tmp_path, log):
    (colours / "train" / "red" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(MucilError, match=r"(?s)cut\.jpg.*`skip_damaged`"):
        new().learn(colours / "train", concepts=tiny.CONCEPTS)
    assert not (tmp_path / "model").exists()
    assert new().learn(colours / "train", concepts=tiny.CONCEPTS, skip_damaged=True).score.images == 30
    assert "cut.jpg" in log.text
    with pytest.raises(MucilError, match=r"cut\.jpg"):
        new().predict(colours / "train" / "red")
    assert len(new().predict(colours / "train" / "red", skip_damaged=True)) == 6


def test_a_second_writer_is_refused_and_a_reader_is_not(taught, colours, tmp_path):
    with storage.locked(tmp_path / "model", "test", "stop"):
        with pytest.raises(MucilError, match="Another command is using"):
            taught.edit(remove=["red"])
        assert taught.predict(colours / "test" / "red")[0].label == "red"


def test_a_folder_of_other_things_is_not_made_into_a_model(colours, encoders):
    before = files(colours)
    with pytest.raises(MucilError, match="is not a model"):
        Learner(colours, tiny.learner_settings(encoders)).learn(colours / "train", concepts=tiny.CONCEPTS)
    assert files(colours) == before


@pytest.mark.parametrize("harm", ["delete", "cut", "flip"])
def test_damage_to_any_file_is_an_error_or_harmless(copied, tmp_path, harm):
    """Every tree of arrays is read by one function, so Orbax's own files are tried in one tree only."""
    model, refused = tmp_path / "model", 0
    for name, data in files(model).items():
        if "arrays" in name.parts and "statistics" not in name.parts:
            continue
        if harm == "flip" and (name.name == "model.json" or name.name.startswith("_") or not data):
            continue
        copy = Path(shutil.copytree(model, tmp_path / "copy"))
        middle = len(data) // 2
        (copy / name).unlink()
        if harm != "delete":
            (copy / name).write_bytes(
                data[:middle] + (bytes([data[middle] ^ 1]) + data[middle + 1 :]) * (harm == "flip")
            )
        try:
            ModelFolder(copy).current().saved.whole()
        except MucilError as error:
            refused += 1
            assert str(copy) in str(error)  # noqa: PT017
            assert (copy / "revisions" / "0001").is_dir()
        else:
            tiny.assert_same_answers(Learner(copy), copied, 1e-9)
        shutil.rmtree(copy)
    assert refused >= 5


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.json", {"format_version": 4}, "format 4.*Upgrade"),
        ("model.json", {"current": "../elsewhere"}, "damaged"),
        ("revisions/0001/revision.json", {"format_version": 4}, "format 4.*Upgrade"),
        ("revisions/0001/revision.json", {"assessment": []}, "damaged"),
        ("revisions/0001/checkpoint/checkpoint.json", {"classes": []}, "damaged"),
        ("revisions/0001/checkpoint/checkpoint.json", {"config": {"method": "os.system"}}, "damaged"),
    ],
)
def test_a_newer_or_altered_model_is_refused(copied, tmp_path, name, change, message):
    path = tmp_path / "model" / name
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(MucilError, match=message):
        Learner(tmp_path / "model").predict(tiny.mixed_colours())


def test_a_model_and_its_encoder_may_move_but_the_encoder_may_not_change(new, colours, encoders, tmp_path):
    encoder = shutil.copytree(encoders / "vit", tmp_path / "vit")
    new(**{"image_encoder.name": str(encoder)}).learn(colours / "train", concepts=tiny.CONCEPTS)
    before = Learner(tmp_path / "model").predict(tiny.mixed_colours())
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    tiny.write_vit(encoder, seed=1)
    with pytest.raises(MucilError, match=r"image encoder .* has changed since"):
        Learner(moved).predict(tiny.mixed_colours())
    assert Learner(moved, {"image_encoder.name": str(encoders / "vit")}).predict(tiny.mixed_colours()) == before
    with pytest.raises(MucilError, match=r"options\.width` is 100, and cannot change"):
        Learner(moved, {"options.width": 5}).predict(tiny.mixed_colours())


def test_a_damaged_cache_is_rebuilt(new, colours, empty_cache, log):
    new("sound").learn(colours / "train", concepts=tiny.CONCEPTS)
    for path in [*empty_cache.rglob("pooled.npy"), *empty_cache.rglob("anchors/*")]:
        data = path.read_bytes()
        path.write_bytes(data[:200] + bytes(64) + data[264:])
    new().learn(colours / "train", concepts=tiny.CONCEPTS)
    assert "a checksum differs" in log.text
    tiny.assert_same_answers(new(), new("sound"), 1e-9)
    assert sum(len(np.load(path)) for path in empty_cache.rglob("pooled.npy")) == 30


def test_a_model_of_format_1_predicts_and_learns_as_it_did(tmp_path, encoders, colours):
    """The fixture is never made again. Every later release must pass this."""
    expected = json.loads((FIXTURES / "model_format_1_answers.json").read_text())
    config = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "bert")}
    learner = Learner(shutil.copytree(FIXTURES / "model_format_1", tmp_path / "model"), config)
    images = [*tiny.mixed_colours(), *sorted(colours.glob("test/*/00.png"))]
    for answer, saved in zip(learner.predict(images), expected, strict=True):
        assert (answer.label, answer.status, answer.class_id, answer.revision) == tuple(saved["exact"])
        assert [answer.probability, *answer.concepts.values()] == pytest.approx(saved["close"], abs=0.01)
    assert learner.evaluate().images == 24
    assert [it.label for it in learner.explain(colours / "test" / "red" / "00.png").nearest] == ["crimson"] * 3
    assert learner.undo().revision == 1
    assert learner.learn(colours / "train", concepts=tiny.CONCEPTS).summary[1] == "Learned 6 images of 1 class."
