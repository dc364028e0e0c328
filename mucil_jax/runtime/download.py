"""Downloading and unpacking a data set's archive, once."""

import dataclasses
import hashlib
import math
import os
import tarfile
import tempfile
from pathlib import Path
from typing import IO

import filelock

from mucil_jax.errors import Call, DamagedError, Fix, ResourceError, Setting
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log, progress

_MEGABYTE = 10**6


@dataclasses.dataclass(frozen=True)
class Archive:
    """A tar file on the web.

    Attributes:
        name: The data set's name, which is also that of its folder in the cache.
        url: Where to download it from.
        size: Its length in bytes, for showing progress.
        sha256: Its checksum.
    """

    name: str
    url: str
    size: int
    sha256: str


def is_offline() -> bool:
    """Tells whether the environment forbids downloads, by the variables that `huggingface_hub` reads."""
    value = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    return value.upper() in ("1", "ON", "YES", "TRUE")


def offline_error(what: str) -> ResourceError:
    """Makes the error for something that would have to be downloaded while downloads are forbidden."""
    return ResourceError(
        f"{what} is not on this disk, and HF_HUB_OFFLINE is set.",
        Fix("Run ", Call("fetch"), " where there is a network, or unset it."),
    )


def unpacked(archive: Archive) -> Path:
    """Returns the cache folder with an archive's contents, after downloading them if they are not there yet."""
    home = storage.cache_dir() / "datasets" / archive.name
    target = home / "unpacked"
    if target.is_dir():
        return target
    if is_offline():
        raise offline_error(f"The archive of {archive.name}")
    # Jobs of one sweep start together; one downloads and the rest wait.
    with storage.cache_errors(), filelock.FileLock(home / "lock"):
        if not target.is_dir():
            storage.remove_staging(home)
            with storage.staged(target) as staging:
                _download_and_unpack(archive, staging)
    return target


def _download_and_unpack(archive: Archive, folder: Path) -> None:
    """Fills a new folder. The archive is a nameless file on the same disk meanwhile, so a kill leaves none behind."""
    folder.mkdir()
    with tempfile.TemporaryFile(dir=folder) as file:
        _download(archive, file)
        file.seek(0)
        with tarfile.open(fileobj=file) as tar:
            # Python has this filter from 3.11.4 on. Before that, the checksum vouches for the archive.
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(folder)


def _download(archive: Archive, file: IO[bytes]) -> None:
    """Downloads an archive into a file, and checks its checksum."""
    import requests

    log.info("Downloading %s (%d MB) from %s", archive.name, archive.size // _MEGABYTE, archive.url)
    advice = Fix("Try again, or download and unpack it yourself and set ", Setting("data.path"), " to its folder.")
    headers = {"User-Agent": "mucil-jax", "Accept-Encoding": "identity"}
    checksum = hashlib.sha256()
    try:
        with (
            progress(f"Downloading {archive.name}, MB", math.ceil(archive.size / _MEGABYTE)) as advance,
            requests.get(archive.url, headers=headers, timeout=60, stream=True) as response,
        ):
            response.raise_for_status()
            for chunk in response.iter_content(_MEGABYTE):
                file.write(chunk)
                checksum.update(chunk)
                advance()
    except requests.RequestException as error:
        raise ResourceError(f"Cannot download {archive.url}: {error}.", advice) from error
    if checksum.hexdigest() != archive.sha256:
        raise DamagedError(f"The download of {archive.url} has the wrong checksum: it is cut short or changed.", advice)
