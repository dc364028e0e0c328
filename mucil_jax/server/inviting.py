"""Handing the server's address and token to its owner, by ways that no other account can read."""

import contextlib
import html
import os
import socket
import stat
import sys
import urllib.parse
import webbrowser
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log


def address_of(listener: socket.socket) -> str:
    """Returns the page's address."""
    host, port = listener.getsockname()[:2]
    name = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{name}:{port}/"


def with_token(address: str, token: str) -> str:
    """Returns the address that lets a browser in."""
    return f"{address}?{urllib.parse.urlencode({'token': token}, errors='surrogateescape')}"


def close_output_to_others() -> bool:
    """Makes standard output private if it is a file, such as a job's log. Returns whether a token may now go there."""
    try:
        mode = os.fstat(sys.stdout.fileno()).st_mode
    except (OSError, ValueError):  # It is no file of the system's.
        return True
    if sys.platform == "win32" or not (stat.S_ISREG(mode) and mode & 0o044):
        return True
    with contextlib.suppress(OSError):
        os.fchmod(sys.stdout.fileno(), 0o600)
    return not os.fstat(sys.stdout.fileno()).st_mode & 0o044


@contextlib.contextmanager
def private_file(name: str, text: str) -> Iterator[Path | None]:
    """Keeps a file that only this account can read, for as long as the block lasts. It yields None if it cannot."""
    file = platformdirs.user_state_path("mucil_jax") / name
    is_kept = False
    try:
        storage.make_private(file.parent)
        with storage.staged(file) as staging:
            staging.touch(0o600, exist_ok=False)
            staging.write_text(text, encoding="utf-8", errors="surrogateescape")
        is_kept = True
    except OSError as error:
        log.warning("Cannot keep the token in %s: %s.", file.parent, error.strerror)
    try:
        yield file if is_kept else None
    finally:
        with contextlib.suppress(OSError):
            file.unlink()


@contextlib.contextmanager
def browser_at(address: str, token: str) -> Iterator[None]:
    """Opens the page. Any account can read a browser's command line, so a token goes by way of a private file."""
    if not token:
        webbrowser.open(address)
        yield
        return
    target = html.escape(with_token(address, token))
    page = f'<!doctype html><meta http-equiv="refresh" content="0;url={target}"><a href="{target}">Open the page</a>\n'
    with private_file(f"open-{urllib.parse.urlsplit(address).port}.html", page) as file:
        webbrowser.open(file.as_uri() if file else address)
        yield
