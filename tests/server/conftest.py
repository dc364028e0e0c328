import contextlib
import shutil
import threading
import time

import pytest
import requests
import uvicorn

from mucil_jax import Learner
from mucil_jax.methods.closed_form import ridge
from mucil_jax.runtime import stopping
from mucil_jax.server import inviting, running
from mucil_jax.server.app import make_app
from mucil_jax.server.library import Library
from tests import tiny

GUEST_TOKEN = "for-a-guest"
# Methods of JavaScript's own objects that came to Safari after 15.4, by MDN's tables.
NEWER_METHODS = (
    *("groupBy", "fromAsync", "toSorted", "toReversed", "toSpliced", "with", "withResolvers", "try", "toArray"),
    *("union", "intersection", "difference", "isSubsetOf", "requestSubmit", "showPicker", "checkVisibility"),
)


class Client(requests.Session):
    """Talks to one server of the test's own."""

    def __init__(self, address):
        super().__init__()
        self.address = address
        self.trust_env = False

    def request(self, method, path, **more):
        return super().request(method, self.address + path, timeout=60, **more)

    def ended(self, response):
        """Waits for the job that a request has started, and returns it."""
        assert response.status_code == 202, response.text
        job = response.json()
        while job["state"] == "running":
            time.sleep(0.02)
            job = self.get(f"/api/jobs/{job['id']}").json()
        return job

    def result(self, path, **body):
        job = self.ended(self.post(path, json=body))
        assert job["state"] == "done", job["error"]
        return job["result"]

    def upload(self, paths, route="/api/photos"):
        return self.post(route, files=[("images", (path.name, path.read_bytes())) for path in paths])

    def add_photos(self, files, **fields):
        """Uploads files, each under its owner's path, and returns their ids."""
        images = [("images", (path.name, path.read_bytes())) for path in files.values()]
        response = self.post("/api/photos", files=images, data={"paths": list(files), **fields})
        assert response.status_code == 200, response.text
        return [it["id"] for it in response.json()]

    def read(self, route):
        response = self.get(f"/api/{route}")
        assert response.status_code == 200, response.text
        return response.json()

    def settled(self):
        """Waits until no job is running, and returns them all."""
        while any(it["state"] == "running" for it in self.read("state")["jobs"]):
            time.sleep(0.02)
        return self.read("state")["jobs"]


class Pause:
    """Holds the thread that calls a function, until `go_on` is set or its job is cancelled."""

    def __init__(self, monkeypatch, owner, name):
        self.has_begun = threading.Event()
        self.go_on = threading.Event()
        function = getattr(owner, name)

        def paused(*given, **more):
            self.has_begun.set()
            while not self.go_on.wait(0.01):
                stopping.check_cancelled()
            return function(*given, **more)

        monkeypatch.setattr(owner, name, paused)

    def wait(self):
        assert self.has_begun.wait(60)


@pytest.fixture(autouse=True)
def _own_state(tmp_path_factory, monkeypatch):
    """Keeps a server's token out of the developer's own folders."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def serve(tmp_path, encoders, monkeypatch):
    """Starts a real server on loopback for the folder `model`, and returns a client."""
    monkeypatch.setattr(ridge, "WIDTH", 100)
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    with contextlib.ExitStack() as stack:

        def start(token="", is_read_only=False, settings=names, host="127.0.0.1", inbox=None):
            library = Library(Learner(tmp_path / "model", settings), "model", tmp_path / "uploads", is_read_only, inbox)
            listener = stack.enter_context(running.listening(host, 0))
            server = uvicorn.Server(uvicorn.Config(make_app(library, token, GUEST_TOKEN), log_level="warning"))
            thread = threading.Thread(target=server.run, args=([listener],))
            client = Client(inviting.address_of(listener).rstrip("/"))
            thread.start()

            def stop():
                server.should_exit = True
                thread.join()

            client.stop = stop  # For a restart, call this and then `serve` again.
            stack.callback(stop)
            while not server.started:  # Some tests change the process's account, which would break its start-up.
                assert thread.is_alive()
                time.sleep(0.005)
            return stack.enter_context(client)

        yield start


@pytest.fixture(scope="session")
def _learned_once(tmp_path_factory, encoders):
    folder = tmp_path_factory.mktemp("served")
    names = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ridge, "WIDTH", 100)
        Learner(folder / "model", names).learn(tiny.write_colours(folder) / "train", concepts=tiny.CONCEPTS)
    return folder / "model"


@pytest.fixture
def learner(_learned_once, tmp_path):
    """Puts a model of the five colours into the folder `model`. Its photos lie elsewhere, and must stay."""
    return Learner(shutil.copytree(_learned_once, tmp_path / "model"))
