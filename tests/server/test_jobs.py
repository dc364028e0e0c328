"""Jobs outlast the server that started them."""

import re
import shutil
import subprocess
import sys

import pytest

from mucil_jax.learner import lessons
from mucil_jax.runtime.progress import Progress
from mucil_jax.server.jobs import Job
from tests.server.conftest import Client, Pause


def start_lesson(client, colours):
    (photo,) = client.add_photos({"a.png": colours / "test/red/00.png"})
    return client.post("/api/learn", json={"labels": {photo: "red"}}).json()["id"]


@pytest.mark.parametrize("step", ["solve", "_second_stage"])
@pytest.mark.slow
def test_a_lesson_goes_on_after_a_restart_and_its_end_is_kept(serve, learner, colours, monkeypatch, step):
    pause = Pause(monkeypatch, lessons, step)
    client = serve()
    job = start_lesson(client, colours)
    pause.wait()
    client.stop()
    assert learner.revision == 1
    pause.go_on.set()
    client = serve()
    (ended,) = client.settled()
    assert (ended["id"], ended["kind"], ended["state"], ended["result"]) == (job, "learn", "done", None)
    assert ended["summary"] == ["Learned 1 image of 1 class."]
    client.stop()
    client = serve()
    assert client.settled() == [ended | {"progress": None}]
    assert client.read(f"jobs/{job}")["result"]["revision"] == learner.revision == 2


@pytest.mark.slow
def test_a_lesson_is_not_started_again_on_a_model_that_has_moved_on(serve, learner, colours, monkeypatch):
    pause = Pause(monkeypatch, lessons, "solve")
    client = serve()
    start_lesson(client, colours)
    pause.wait()
    client.stop()
    pause.go_on.set()
    learner.edit(rename={"red": "crimson"})
    (job,) = serve().settled()
    assert (job["state"], learner.revision, len(learner.photos)) == ("interrupted", 2, 30)
    assert "the model has changed since" in job["error"]


@pytest.mark.slow
def test_a_cancelled_lesson_stays_cancelled(serve, learner, colours, monkeypatch):
    pause = Pause(monkeypatch, lessons, "solve")
    client = serve()
    job = start_lesson(client, colours)
    pause.wait()
    client.delete(f"/api/jobs/{job}")
    client.stop()
    pause.go_on.set()
    assert [it["state"] for it in serve().settled()] == ["cancelled"]
    assert learner.revision == 1


@pytest.mark.slow
def test_a_job_that_keeps_killing_the_server_is_given_up(serve, learner, colours, tmp_path, monkeypatch):
    work = tmp_path / "uploads" / ".work" / "work.sqlite"
    pause = Pause(monkeypatch, lessons, "solve")
    client = serve()
    start_lesson(client, colours)
    for _ in range(3):
        pause.wait()
        shutil.copy(work, tmp_path / "as a kill leaves it")
        client.stop()
        shutil.copy(tmp_path / "as a kill leaves it", work)
        pause.has_begun.clear()
        client = serve()
    (job,) = client.read("state")["jobs"]
    assert job["state"] == "interrupted"
    assert "3 times" in job["error"]


@pytest.mark.slow
def test_only_the_last_jobs_are_kept(serve, learner):
    client = serve()
    ids = [client.ended(client.post("/api/next"))["id"] for _ in range(13)]
    client.stop()
    assert [it["id"] for it in serve().settled()] == ids[2:]


def test_progress_is_in_plain_words_and_has_no_count_that_stands_still():
    job = Job(id="", kind="learn", title="", is_change=True, stamp="", started="")
    steps = []
    for done in (0, 8, 18):
        job.note(Progress(message="Showing photos to SigLIP", done=done, total=18))
        steps.append((job.progress.message, job.progress.done))
    assert steps == [("Finding words for what is in the photos", it) for it in (None, 8, None)]


@pytest.mark.slow
def test_a_lesson_that_is_killed_between_its_stages_is_completed(serve, learner, colours, tmp_path):
    program = (
        "import os, sys; from mucil_jax.cli.commands import main; "
        "from mucil_jax.methods.closed_form import ridge; ridge.WIDTH = 100; "
        "from mucil_jax.methods.votes.region_votes import RegionVotes; "
        "RegionVotes.described = lambda *_: os._exit(9); sys.exit(main())"
    )
    command = [sys.executable, "-c", program, "serve", tmp_path / "model", "--port=0", f"--uploads={tmp_path}/uploads"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            job = start_lesson(Client(re.search(r"(http://127\.0\.0\.1:\d+)/$", server.stdout.readline())[1]), colours)
            assert server.wait(60) == 9
        finally:
            server.kill()
    assert learner.timeline.unfinished == (2,)
    assert [(it["id"], it["state"]) for it in serve().settled()] == [(job, "done")]
    assert (learner.revision, learner.timeline.unfinished) == (2, ())
