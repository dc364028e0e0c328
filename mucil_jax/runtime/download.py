"""Fetching a data set's archive once, with its checksum."""

import dataclasses
import hashlib
import http.client
import os
import tarfile
import urllib.request
from pathlib import Path

import filelock

from mucil_jax.errors import MucilError
from mucil_jax.runtime import storage
from mucil_jax.runtime.progress import log, progress

_MEGABYTE = 10**6


@dataclasses.dataclass(frozen=True)
class Archive:
    name: str
    url: str
    size: int
    sha256: str


def is_offline() -> bool:
    """As `huggingface_hub` reads these variables."""
    value = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    return value.upper() in ("1", "ON", "YES", "TRUE")


def offline_error(what: str) -> MucilError:
    return MucilError(
        f"{what} is not on this disk, and HF_HUB_OFFLINE is set. Run `mucil fetch` where there is a network."
    )


def unpacked(archive: Archive) -> Path:
    """The folder with the archive's contents, which is downloaded if it is not there yet."""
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
            file = home / "download"
            try:
                _download(archive, file)
                with storage.staged(target) as staging, tarfile.open(file) as tar:
                    # Python has this filter from 3.11.4 on. Before that, the checksum vouches for the archive.
                    tar.extraction_filter = getattr(tarfile, "data_filter", None)
                    tar.extractall(staging)
            finally:
                storage.remove(file)
    return target


def _download(archive: Archive, file: Path) -> None:
    log.info("Downloading %s (%d MB) from %s", archive.name, archive.size // _MEGABYTE, archive.url)
    advice = "Try again, or download and unpack it yourself and set `data.path` to its folder."
    digest = hashlib.sha256()
    request = urllib.request.Request(archive.url, headers={"User-Agent": "mucil-jax"})
    try:
        with (
            urllib.request.urlopen(request, timeout=60) as response,
            file.open("wb") as stream,
            progress(f"Downloading {archive.name}, MB", -(-archive.size // _MEGABYTE)) as advance,
        ):
            while chunk := response.read(_MEGABYTE):
                stream.write(chunk)
                digest.update(chunk)
                advance()
    except (OSError, http.client.HTTPException) as error:
        raise MucilError(f"Cannot download {archive.url}: {error}. {advice}") from error
    if digest.hexdigest() != archive.sha256:
        raise MucilError(f"The download of {archive.url} has the wrong checksum: it is cut short or changed. {advice}")
