"""Reading a user's text file in whatever encoding it was saved."""

import json
from pathlib import Path

import charset_normalizer

from mucil_jax.errors import MucilError
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log


def read_bytes(path: Path, limit: int = 0) -> bytes:
    limit = limit or limits.FILE_BYTES
    try:
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except OSError as error:
        raise MucilError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > limit:
        raise too_large(path, limit)
    return data


def too_large(path: Path, limit: int = 0) -> MucilError:
    megabytes = (limit or limits.FILE_BYTES) >> 20
    return MucilError(f"{path} holds more than the limit of {megabytes} MB. Check the path, or split it.")


def decode(data: bytes, path: Path) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, with or without a byte-order mark.
    except UnicodeDecodeError:
        pass
    guesses = [name for guess in charset_normalizer.from_bytes(data) for name in guess.could_be_from_charset]
    # Single-byte encodings are hard to tell apart, and this one is by far the most common.
    encoding = "cp1252" if "cp1252" in guesses or not guesses else guesses[0]
    log.warning("%s is not UTF-8; reading it as %s. Save it as UTF-8 if letters come out wrong.", path, encoding)
    return data.decode(encoding, errors="replace")


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)
