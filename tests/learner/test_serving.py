"""What a server needs of a learner: loaded encoders, bytes, progress, cancelling, threads and distinct errors."""

import ast
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mucil_jax
from mucil_jax import CancelledError, Learner
from mucil_jax.encoders import pair
from tests import tiny
from tests.folders import snapshot


def test_the_encoders_are_loaded_once_for_all_revisions(new, lesson, colours, monkeypatch):
    loads = []
    for name in ("load_image_encoder", "load_text_encoder"):
        load = getattr(pair, name)
        monkeypatch.setattr(pair, name, lambda config, load=load: loads.append(config.name) or load(config))
    learner = new()
    for name in ("red", "blue"):
        learner.learn(lesson(name, name), concepts=tiny.CONCEPTS)
        assert learner.predict(colours / "test" / name)[0].label == name
    learner.edit(concepts={"red": ["fiery"]})
    learner.undo()
    assert learner.explain(colours / "test" / "red" / "00.png").answer.revision == 2
    assert sorted(Path(name).name for name in loads) == ["bert", "vit"]


def test_an_images_bytes_are_the_same_image_as_its_file(copied, colours):
    path = colours / "train" / "red" / "00.png"
    (answer,) = copied.predict(path.read_bytes())
    assert (answer.path, answer.probability) == (None, copied.predict(path)[0].probability)
    assert copied.learn([path.read_bytes()], ["red"]).summary == []
    assert copied.edit(forget=path.read_bytes()).score.images == 29


def test_progress_and_notices_go_to_the_callback_and_not_to_the_terminal(new, colours, capfd, empty_cache):
    (colours / "train" / "red" / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    reports = []
    new().learn(colours / "train", concepts=tiny.CONCEPTS, skip_damaged=True, on_progress=reports.append)
    encoding = [(it.done, it.total) for it in reports if it.message == "Encoding images"]
    assert (encoding[0], encoding[-1], sorted(encoding)) == ((0, 30), (30, 30), encoding)
    assert any("cut.jpg" in it.message for it in reports if it.is_warning)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("stage", ["Checking images", "Encoding images", "Scoring each image"])
def test_a_cancelled_lesson_leaves_the_model_as_it_was(copied, colours, tmp_path, empty_cache, stage):
    before = snapshot(tmp_path / "model")
    cancel = threading.Event()
    with pytest.raises(CancelledError):
        copied.learn(colours / "test", cancel=cancel, on_progress=lambda it: stage in it.message and cancel.set())
    assert snapshot(tmp_path / "model") == before
    assert copied.learn(colours / "test").score.images == 45


def test_threads_share_a_learner_and_a_second_change_is_busy(copied, colours):
    expected = copied.predict(colours / "test")
    meanwhile = []

    def in_another_thread(report):
        if report.total and not meanwhile:
            with ThreadPoolExecutor(1) as thread:
                meanwhile.append(thread.submit(copied.predict, colours / "test").result())
                meanwhile.append(type(thread.submit(copied.edit, remove=["red"]).exception()))

    assert copied.learn(colours / "test", on_progress=in_another_thread).revision == 2
    assert meanwhile == [expected, mucil_jax.BusyError]


def test_a_caller_can_tell_errors_apart(copied, tmp_path):
    image = tiny.mixed_colours()[0]
    mistakes = {
        mucil_jax.InputError: lambda: copied.predict(b"not an image"),
        mucil_jax.NotFoundError: lambda: copied.explain(image, on="purple"),
        mucil_jax.UnsupportedError: lambda: copied.explain(image, head="probe"),
        mucil_jax.ConfigError: lambda: Learner(tmp_path / "model", {"method": "mucil"}).predict(image),
    }
    for kind, mistake in mistakes.items():
        with pytest.raises(kind):
            mistake()


def library_nodes():
    package = Path(mucil_jax.__file__).parent
    for path in package.rglob("*.py"):
        if path.parent.name != "cli" and path.name != "main.py":
            yield from ((path.name, node) for node in ast.walk(ast.parse(path.read_text())))


def test_the_library_raises_only_subclasses_and_names_no_flags():
    calls = [(name, ast.unparse(node)) for name, node in library_nodes() if isinstance(node, ast.Call)]
    messages = [(name, call) for name, call in calls if "Error(" in call or call.startswith("log.")]
    assert len(messages) > 200
    assert [it for it in messages if it[1].startswith("MucilError(") or " --" in it[1] or "mucil " in it[1]] == []
