"""The files of a pretrained checkpoint, from a folder or the Hugging Face hub."""

import errno
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mucil_jax.errors import MucilError
from mucil_jax.runtime import download
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.storage import user_path


class HubModel:
    """A hub name or a folder. Files that are on disk already are used without asking the network.

    Attributes:
        name: As the user gave it.
        key: The config key that names it, for messages.
        revision: The hub commit that every file comes from; "" for a folder.
        folder: Where the files are, or will be once asked for.
        config: Its `config.json`.
    """

    def __init__(self, name: str, revision: str, key: str) -> None:
        self.name, self.key, self.revision = name, key, revision
        self.folder = user_path(name)
        self._is_local = bool(name) and self.folder.is_dir()
        if self._is_local:
            self.revision = ""
        elif not name or self.folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
            raise MucilError(f"{key} {name!r} is not a folder. Set `{key}` to a folder or a Hugging Face name.")
        path = self.require(["config.json"])
        if not self._is_local:
            self.folder, self.revision = path.parent, path.parent.name
        self.config: dict[str, Any] = self.read_json(path)

    def require(self, choices: Sequence[str]) -> Path:
        """The first of `choices` that is on disk, or else the first that can be downloaded."""
        for find in (self._on_disk, self._download):
            for file in choices:
                if path := find(file):
                    return path
        raise MucilError(f"{self.name} has no {' or '.join(choices)}. Set `{self.key}` to a whole checkpoint.")

    def optional(self, file: str) -> Path | None:
        try:
            return self._on_disk(file) or self._download(file)
        except _UnreachableError:
            log.warning("Cannot ask the hub whether %s has a %s; going on without one.", self.name, file)
            return None

    def optional_json(self, file: str) -> Any:
        path = self.optional(file)
        return self.read_json(path) if path else None

    def read_json(self, path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise MucilError(f"{path} is damaged ({error}). Delete it and download {self.name} again.") from error

    def _on_disk(self, file: str) -> Path | None:
        if self._is_local:
            return self.folder / file if (self.folder / file).is_file() else None
        cached = self._cached(file)
        return Path(cached) if isinstance(cached, str) else None

    def _cached(self, file: str) -> Any:
        """A path; None if unknown; or a marker, if the hub has said before that there is no such file."""
        import huggingface_hub

        try:
            return huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.revision or None)
        except ValueError as error:
            raise MucilError(f"{self.key} {self.name!r} is neither a folder nor a Hugging Face name.") from error

    def _download(self, file: str) -> Path | None:
        import huggingface_hub

        if self._is_local or self._cached(file) is not None:
            return None
        if download.is_offline():
            raise _UnreachableError(str(download.offline_error(f"{file} of {self.name}")))
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self.revision or None))
        except huggingface_hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # The client lets its HTTP library's errors through, and has changed that library.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise MucilError(
                    f"Cannot store {self.name}: {error.strerror}. Make room, or set HF_HOME to another folder."
                ) from error
            # A mirror may answer with a bare 404. Once config.json has come, that can only mean this file.
            statuses = [getattr(getattr(it, "response", None), "status_code", 0) for it in (error, error.__cause__)]
            if 404 in statuses and file != "config.json":
                return None
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:160].removesuffix(": None.")
            raise _UnreachableError(
                f"Cannot download {file} of {self.name} from Hugging Face ({cause}). Check the name and the "
                f"connection, or set `{self.key}` to another model or to a folder with a copy."
            ) from error


class _UnreachableError(MucilError):
    pass
