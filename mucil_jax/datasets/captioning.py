"""Captioning a folder of images with a vision model, into a table that grows row by row.

To serve SmolVLM on a CPU with `transformers serve`, turn off `do_image_splitting` in its `preprocessor_config.json`.
"""

import base64
import codecs
import csv
import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from mucil_jax.errors import Argument, Fix, InputError, Message, ResourceError, listing
from mucil_jax.files import folders, names
from mucil_jax.files.images import file_image
from mucil_jax.files.photo_tables import read_rows
from mucil_jax.files.tables import escaped
from mucil_jax.runtime import limits
from mucil_jax.runtime.chat import Chat, RefusedError, Reply
from mucil_jax.runtime.progress import log, progress
from mucil_jax.runtime.wording import counted

PROMPT = "Describe this image in a few sentences: its main subject, and what is around it."

_HEADER = b"file,text"
_LONGEST_SIDE = 768
_MAX_FAILURES_IN_A_ROW = 50
_NO_REPLY = Reply(text="", is_cut=False)


def caption(root: Path, table: Path, chat: Chat, prompt: str, jobs: int) -> tuple[int, list[str]]:
    """Adds a row to `table` for each image under `root` that has none, with `jobs` requests at once.

    The model sees pixels alone: no file or folder name, which could give the class away.

    Returns:
        How many rows were added, and the images that got no caption.
    """
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Name the folder that holds the images.")
    images = [path.relative_to(root).as_posix() for path in folders.Tree(root).images]
    if not images:
        raise InputError(f"There are no images in {root}. Check the path.")
    done = _already_captioned(table)
    remaining = [name for name in images if names.spaced(name) not in done]
    failed = []
    cut_count = 0
    failures_in_a_row = 0
    with progress("Captioning", len(images), len(images) - len(remaining)) as advance:
        for name, reply in _replies(root, remaining, chat, prompt, jobs):
            if text := names.spaced(reply.text.replace("\0", " ")):
                _append_row(table, name, text)
                cut_count += reply.is_cut
                failures_in_a_row = 0
            else:
                failed.append(name)
                failures_in_a_row += 1
            if failures_in_a_row == _MAX_FAILURES_IN_A_ROW:
                raise ResourceError(
                    f"No caption for {failures_in_a_row} images in a row, up to {name!r}. Can that model see?"
                )
            advance()
    if cut_count:
        log.info("The server's token limit cut %s short.", counted(cut_count, "caption"))
    return len(remaining) - len(failed), failed


def _already_captioned(table: Path) -> set[str]:
    """Returns the images that have a caption in the table. It refuses a file that is not such a table."""
    if not table.exists() or not table.stat().st_size:
        return set()
    with table.open("rb") as stream:
        first_line = stream.readline(100).removeprefix(codecs.BOM_UTF8).strip().replace(b'"', b"")
    if first_line != _HEADER:
        fix = Fix("Choose another ", Argument("out"), ".")
        raise InputError(f"{table} does not start with the line file,text, so it is left alone.", fix)
    rows = read_rows(table, lambda cell: cell == "file", limits.TEXT_TABLE_BYTES)
    return {names.spaced(row.at(0)) for row in rows[1:] if row.at(1)}


def _replies(root: Path, images: Sequence[str], chat: Chat, prompt: str, jobs: int) -> Iterator[tuple[str, Reply]]:
    """Yields each image's name and reply. The reply is empty if the image cannot be read or the server refuses it."""

    def ask(name: str) -> Reply:
        try:
            url = _data_url(file_image(root / name, name).load())
        except InputError as error:
            log.warning(error.message)
            return _NO_REPLY
        content = [{"type": "text", "text": prompt}, {"type": "image_url", "image_url": {"url": url}}]
        try:
            return chat.ask([{"role": "user", "content": content}])
        except RefusedError as error:
            log.warning(Message(f"For {name}: ", error))
            return _NO_REPLY

    with ThreadPoolExecutor(jobs) as threads:
        for start in range(0, len(images), jobs):
            futures = {name: threads.submit(ask, name) for name in images[start : start + jobs]}
            # Failures go last, so that the replies that did come are kept.
            for name in sorted(futures, key=lambda name: futures[name].exception() is not None):
                yield name, futures[name].result()


def _data_url(image: Image.Image) -> str:
    """Shrinks an image in place, and encodes it as a JPEG in a URL."""
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _append_row(table: Path, name: str, text: str) -> None:
    """Appends a row, whole or not at all. A new table gets its header first."""
    row = io.StringIO()
    csv.writer(row, lineterminator="\n").writerow([escaped(name), escaped(text)])
    data = row.getvalue().encode(errors="replace")
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("ab+", buffering=0) as stream:
        size = stream.seek(0, os.SEEK_END)
        stream.seek(max(size - 1, 0))
        if not size:
            data = codecs.BOM_UTF8 + _HEADER + b"\n" + data  # The mark tells Excel the encoding.
        elif stream.read(1) != b"\n":
            data = b"\n" + data
        if stream.write(data) != len(data):
            stream.truncate(size)
            raise ResourceError(f"There is no room for more of {table}. Make some, and run it again.")


def left_out_error(failed: Sequence[str]) -> InputError:
    """Makes the error that names the images that got no caption."""
    return InputError(
        f"No caption for {listing(failed)}: unreadable, refused, or an empty reply. Running it again retries them."
    )
