"""A server that a test can stop, start again at the same address, and hold in the middle of a job."""

import contextlib
import threading

import uvicorn

from mucil_jax import Learner
from mucil_jax.errors import CancelledError
from mucil_jax.server import inviting, running
from mucil_jax.server.app import make_app
from mucil_jax.server.library import Library
from tests.server.conftest import Client


class Site:
    """Serves `folder/model`, with its uploads in `folder/uploads`. `client` talks to it as a program does."""

    def __init__(self, folder, encoders, monkeypatch):
        self.client = None
        self.settings = {"image_encoder.name": str(encoders / "vit"), "text_encoder.name": str(encoders / "siglip")}
        self._folder = folder
        self._monkeypatch = monkeypatch
        self._port = 0
        self._stack = contextlib.ExitStack()

    def start(self, token="", **library_options):
        learner = Learner(self._folder / "model", self.settings)
        library = Library(learner, "model", self._folder / "uploads", **library_options)
        listener = self._stack.enter_context(running.listening("127.0.0.1", self._port))
        self._port = listener.getsockname()[1]
        self.client = self._stack.enter_context(Client(inviting.address_of(listener).rstrip("/")))
        server = uvicorn.Server(uvicorn.Config(make_app(library, token, "for-a-guest"), log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        return self.client

    def stop(self):
        self._stack.close()

    def hold(self, method):
        """Makes a method of `Learner` wait until the returned event is set, or its job is cancelled."""
        may_go_on = threading.Event()
        real = getattr(Learner, method)

        def held(*given, cancel=None, **more):
            while cancel and not may_go_on.wait(0.02):
                if cancel.is_set():
                    raise CancelledError("Cancelled.")
            return real(*given, cancel=cancel, **more)

        self._monkeypatch.setattr(Learner, method, held)
        return may_go_on
