"""Starting the server: its socket, its token, and the demo's photos."""

import contextlib
import importlib
import secrets
import socket
import sys

import uvicorn
from PIL import Image

from mucil_jax.datasets import demo_photos
from mucil_jax.errors import InputError, MucilError, ResourceError
from mucil_jax.files.images import file_image
from mucil_jax.server import accounts, inviting
from mucil_jax.server.app import make_app
from mucil_jax.server.guard import is_loopback
from mucil_jax.server.library import Library

# Importing these would double the time of the first change.
_FOR_CHANGES = ("flax", "scipy.linalg", "scipy.optimize", "scipy.sparse.csgraph", "scipy.special")
_DEMO_CLASSES = ("bird", "fish", "hoofed_animal")


class _Server(uvicorn.Server):
    """A server that deletes the token's files as it stops. After SIGTERM, uvicorn never returns."""

    def __init__(self, config: uvicorn.Config, files: contextlib.ExitStack) -> None:
        super().__init__(config)
        self._files = files

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._files.close()
        await super().shutdown(sockets)


def listening(host: str, port: int) -> socket.socket:
    """Opens the server's socket, so that an address which cannot be had is refused before any slow work."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise ResourceError(f"Cannot listen on {host}, port {port} ({error}). Name another port or address.") from error


def start_demo(library: Library) -> None:
    """Teaches a new model three kinds of animals, and puts more of them into its inbox, with hammers and windmills."""
    if library.has_model:
        return
    if library.is_read_only:
        raise InputError("A read-only server cannot start the demo. Start it once as one that may learn.")
    labels = {}
    for path in sorted(demo_photos.FOLDER.glob("*/*/*.jpg")):
        own = library.add(file_image(path, path.name))
        if path.parent.name in _DEMO_CLASSES and path.parent.parent.name == "train":
            labels[own] = path.parent.name.replace("_", " ")
    library.learner.learn([str(entry.path) for entry in library.chosen(labels)], list(labels.values()))


def serve(library: Library, listener: socket.socket, given_token: str, opens_browser: bool) -> None:
    """Prints the page's address, and serves until the process is stopped. If no token is given, it makes one up."""
    _warm_up(library)
    host, port = listener.getsockname()[:2]
    token = given_token or secrets.token_urlsafe(24)
    is_local = is_loopback(host) and not given_token
    knows_owner = is_local and accounts.is_own_socket((host, port), ("::" if ":" in host else "0.0.0.0", 0))
    address = inviting.address_of(listener)
    app = make_app(library, guest_token=token) if is_local else make_app(library, token)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(inviting.private_file(f"token-{port}", f"Authorization: Bearer {token}\n"))
        is_shown = not (given_token or knows_owner) and inviting.close_output_to_others()
        if given_token:
            print("Add ?token= and the value of MUCIL_TOKEN to the address, once. Write any # in it as %23.")
        print(f"Serving {library.name} at {inviting.with_token(address, token) if is_shown else address}")
        print(f"Uploaded photos are kept in {library.uploads}")
        if library.inbox:
            print(f"The photos in {library.inbox.path} are in the inbox. That folder is only read.")
        if knows_owner:  # The token is then seldom needed, and so stays out of logs.
            guests = f": {inviting.with_token(address, token)}" if sys.stdout.isatty() else "."
            print(f"Only your account is let in. Anyone else needs the token{guests}")
        if file:
            print(f"The token is kept in {file}, as a header for curl -H @FILE")
        sys.stdout.flush()
        if opens_browser:
            stack.enter_context(inviting.browser_at(address, "" if knows_owner else token))
        settings = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=10)
        with contextlib.suppress(KeyboardInterrupt):
            _Server(settings, stack).run(sockets=[listener])


def _warm_up(library: Library) -> None:
    """Loads what the first requests would have to wait for."""
    library.store.rows("jobs")  # It raises if the file is damaged.
    if library.has_model:
        with contextlib.suppress(MucilError):  # A request will tell of it.
            library.learner.predict(Image.new("RGB", (64, 64)))
    elif library.is_read_only:
        _ = library.learner.revision  # It raises, since there is nothing to serve.
    if not library.is_read_only:
        for module in _FOR_CHANGES:
            importlib.import_module(module)
