"""Captioning a folder of images with a vision model, into a table that grows row by row."""

import base64
import csv
import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mucil_jax.errors import MucilError, listing
from mucil_jax.files import folders, names
from mucil_jax.files.images import file_image, is_image
from mucil_jax.files.tables import escaped, read_rows
from mucil_jax.runtime import limits
from mucil_jax.runtime.chat import Chat, RefusedError, Reply
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.wording import counted

PROMPT = "Describe this image in a few sentences: its main subject, and what is around it."

_HEADER = b"file,text"
_LONGEST_SIDE = 768
_FAILURES_IN_A_ROW = 50


def caption(root: Path, table: Path, chat: Chat, prompt: str, jobs: int) -> tuple[int, list[str]]:
    """Adds a row for each image under `root` that has none. Returns how many were added, and the images left out.

    The model sees pixels alone: no file or folder name, which could give the class away.
    """
    if not root.is_dir():
        raise MucilError(f"{root} is not a folder. Name the folder that holds the images.")
    images = [path.relative_to(root).as_posix() for path in folders.files(root) if is_image(path)]
    if not images:
        raise MucilError(f"There are no images in {root}. Check the path.")
    done = _captioned(table)
    todo, failed = [name for name in images if names.spaced(name) not in done], []
    cut = in_a_row = 0
    with progress("Captioning", len(images), len(images) - len(todo)) as advance:
        for name, reply in _replies(root, todo, chat, prompt, jobs):
            if text := names.spaced(reply.text.replace("\0", " ")):
                _append(table, name, text)
            else:
                failed.append(name)
            cut, in_a_row = cut + bool(text and reply.is_cut), 0 if text else in_a_row + 1
            if in_a_row == _FAILURES_IN_A_ROW:
                raise MucilError(f"No caption for {in_a_row} images in a row, up to {name!r}. Can that model see?")
            advance()
    if cut:
        log.info("The server's token limit cut %s short.", counted(cut, "caption"))
    return len(todo) - len(failed), failed


def _captioned(table: Path) -> set[str]:
    if not table.exists() or not table.stat().st_size:
        return set()
    with table.open("rb") as stream:
        first = stream.readline(100).removeprefix(b"\xef\xbb\xbf").strip().replace(b'"', b"")
    if first != _HEADER:
        raise MucilError(f"{table} does not start with the line file,text, so it is left alone. Choose another --out.")
    return {
        names.spaced(row.at(0)) for row in read_rows(table, "file".__eq__, limits.TEXT_TABLE_BYTES)[1:] if row.at(1)
    }


def _replies(root: Path, todo: Sequence[str], chat: Chat, prompt: str, jobs: int) -> Iterator[tuple[str, Reply]]:
    """Each image's reply, which is empty if it cannot be read or is refused."""

    def ask(name: str) -> Reply:
        try:
            image = file_image(root / name, name).load()
        except MucilError as error:
            log.warning("%s", error)
            return Reply("", False)
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        image.save(stream := io.BytesIO(), "JPEG", quality=90)
        url = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
        content = [{"type": "text", "text": prompt}, {"type": "image_url", "image_url": {"url": url}}]
        try:
            return chat.ask([{"role": "user", "content": content}])
        except RefusedError as error:
            log.warning("For %s: %s", name, error)
            return Reply("", False)

    with ThreadPoolExecutor(jobs) as threads:
        for start in range(0, len(todo), jobs):
            asked = {name: threads.submit(ask, name) for name in todo[start : start + jobs]}
            # The replies that did come are kept before a failure ends the command.
            for name in sorted(asked, key=lambda name: asked[name].exception() is not None):
                yield name, asked[name].result()


def _append(table: Path, name: str, text: str) -> None:
    """A row is written whole or not at all."""
    csv.writer(row := io.StringIO(), lineterminator="\n").writerow([escaped(name), escaped(text)])
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("ab+", buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - 1, 0))
        start = _HEADER + b"\n" if not size else b"" if stream.read(1) == b"\n" else b"\n"
        data = start + row.getvalue().encode(errors="replace")
        if stream.write(data) != len(data):
            stream.truncate(size)
            raise MucilError(f"There is no room for more of {table}. Make some, and run the same command again.")


def left_out_error(failed: Sequence[str]) -> MucilError:
    return MucilError(
        f"No caption for {listing(failed)}: unreadable, refused, or an empty reply. The same command retries."
    )
