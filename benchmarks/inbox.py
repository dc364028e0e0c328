"""Times a real server on a large inbox folder, from its first start to the zip of its results.

    python benchmarks/inbox.py MODEL FOLDER [--accept N]

It works on a copy of the model. The server and its client share one process, so the CPU seconds are of both.
"""

import argparse
import contextlib
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests
import uvicorn

from mucil_jax import Learner
from mucil_jax.server import inviting, running
from mucil_jax.server.app import make_app
from mucil_jax.server.library import Library

TOKEN = "benchmark"
REPEATS = 100


@contextlib.contextmanager
def timed(what: str, count: int = 1) -> Iterator[None]:
    """Prints how long the block takes, for each of `count` things that it does."""
    wall = time.perf_counter()
    cpu = time.process_time()
    yield
    wall = (time.perf_counter() - wall) / count
    cpu = (time.process_time() - cpu) / count
    print(f"{what:44} {1000 * wall:10,.1f} ms, {1000 * cpu:10,.1f} ms of CPU", flush=True)


class Client:
    """Talks to a server's API."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.headers["Authorization"] = f"Bearer {TOKEN}"

    def ask(self, route: str, **more: Any) -> requests.Response:
        """Posts if there is something to send, and else gets."""
        response = self._session.request("POST" if more else "GET", f"{self._address}api/{route}", **more)
        response.raise_for_status()
        return response

    def wait(self) -> None:
        """Returns once the last job is done."""
        while (job := self.ask("state").json()["jobs"][-1])["state"] == "running":
            time.sleep(0.2)
        if job["state"] != "done":
            raise RuntimeError(job["error"])


@contextlib.contextmanager
def serving(scratch: Path, folder: Path) -> Iterator[Client]:
    """Runs a server on loopback."""
    library = Library(Learner(scratch / "model"), "model", scratch / "uploads", inbox=folder)
    with running.listening("127.0.0.1", 0) as listener:
        server = uvicorn.Server(uvicorn.Config(make_app(library, TOKEN), log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield Client(inviting.address_of(listener))
        finally:
            server.should_exit = True
            thread.join()


def browse(client: Client) -> None:
    """Times what a page asks for all the time."""
    with timed("the first list of photos"):
        photos = [it for it in client.ask("photos").json() if it["source"] == "folder"]
    print(f"({len(photos):,} photos in the inbox)")
    with timed("a poll", REPEATS):
        for _ in range(REPEATS):
            client.ask("state")
    with timed("a thumbnail", len(photos[:REPEATS])):
        for photo in photos[:REPEATS]:
            client.ask(f"photos/{photo['id']}")
    files = [("images", (it["name"], Path(it["path"]).read_bytes())) for it in photos[:10]]
    with timed("an upload of one photo", len(files)):
        for file in files:
            client.ask("photos", files=[file])


def sort_and_accept(client: Client, count: int) -> None:
    """Times a sort, and learning from its surest groups."""
    with timed("a sort"):
        client.ask("sort", json={})
        client.wait()
    with timed("the sorted inbox"):
        groups = client.ask("inbox").json()["groups"]
    pairs = [(it["id"], group["labels"][0]) for group in groups if group["labels"] for it in group["photos"]][:count]
    if pairs:
        with timed(f"accepting {len(pairs):,} photos"):
            client.ask("learn", json={"labels": dict(pairs), "overrule": False})
            client.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--accept", type=int, help="sort the inbox too, and accept so many of its photos")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        shutil.copytree(arguments.model, scratch / "model")
        with timed("the first start, with all previews"), serving(scratch, arguments.folder) as client:
            client.wait()
        with contextlib.ExitStack() as stack:
            with timed("a later start, with its scan"):
                client = stack.enter_context(serving(scratch, arguments.folder))
                client.wait()
            browse(client)
            if arguments.accept is not None:
                sort_and_accept(client, arguments.accept)
            for route in ("results.csv", "results.zip"):
                with timed(route):
                    client.ask(route)


if __name__ == "__main__":
    main()
