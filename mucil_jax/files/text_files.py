"""Reading a user's text file in the encoding that it was saved in."""

import contextlib
import io
from pathlib import Path

import chardet

from mucil_jax.errors import InputError
from mucil_jax.runtime import limits
from mucil_jax.runtime.progress import log

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Each further code page is also a further way to misread a short Western file. cp949, for one, takes in `20 °C`.
_CODE_PAGES = (
    "cp1252",  # Western European
    "cp1251",  # Cyrillic
    "koi8-r",  # Cyrillic
    "cp1253",  # Greek
    "cp1255",  # Hebrew
    "cp1256",  # Arabic
    "cp874",  # Thai
    "cp932",  # Japanese
    "gb18030",  # Simplified Chinese
    "big5hkscs",  # Traditional Chinese
    "euc_kr",  # Korean
)


def read_text(path: Path) -> str:
    """Reads a text file of at most `limits.FILE_BYTES`."""
    return decode(read_bytes(path), path)


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """Reads a file, and refuses one of more than `limit` bytes, which is `limits.FILE_BYTES` by default."""
    limit = limit or limits.FILE_BYTES
    try:
        with path.open("rb") as stream:
            if path.stat().st_size > limit:
                raise too_large(path, limit)
            data = stream.read(limit + 1)  # A pipe has no size.
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if len(data) > limit:
        raise too_large(path, limit)
    return data


def first_bytes(file: Path) -> bytes:
    """Returns the start of a file, to tell its kind by. Plain letters read the same there in any encoding."""
    with contextlib.suppress(OSError), file.open("rb") if file.is_file() else io.BytesIO() as stream:  # Not a pipe.
        return stream.read(2**16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return b""


def too_large(path: Path, limit: int) -> InputError:
    """Makes the error for a file that holds more than `limit` bytes."""
    return InputError(f"{path} holds more than the limit of {limit >> 20} MB. Check the path, or split it.")


def decode(data: bytes, path: Path) -> str:
    """Turns a file's bytes into text without a byte-order mark. A warning names any encoding but Unicode."""
    detected = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_UNICODE + _CODE_PAGES, compat_names=False
    )
    encoding = detected["encoding"] or "utf-8"  # chardet names none for a text with control characters.
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"In {path}, line {line}, there are bytes that are not {encoding} text. Check the path, or mend that line "
            "and save the file as UTF-8."
        ) from error
    if encoding not in _UNICODE:
        log.warning("%s is not UTF-8; reading it as %s. Save it as UTF-8 if letters come out wrong.", path, encoding)
    return text.lstrip("\ufeff")
