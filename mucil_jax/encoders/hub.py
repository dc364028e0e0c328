"""Finding a pretrained checkpoint's files in a folder, or downloading them from the Hugging Face hub."""

import contextlib
import errno
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mucil_jax.errors import ConfigError, DamagedError, Fix, ResourceError, Setting, UnsupportedError
from mucil_jax.runtime import download, storage
from mucil_jax.runtime.progress import log

# A checkpoint needs one file of each list. The smaller and safer formats come first.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "flax_model.msgpack",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json")

_MEGABYTE = 10**6
_ANOTHER_SOURCE = "another model or to a folder with a copy"


class HubModel:
    """A checkpoint, given by a hub name or a folder. Files that are on disk are used without asking the network.

    A file counts as absent only if the folder lacks it, or the hub has said that the commit does. Any failure to find
    out is a `ResourceError`.

    Attributes:
        name: The name or folder, as the user gave it.
        setting: The one that holds the name, for messages.
        revision: The hub commit that every file comes from; "" for a folder.
        folder: Where the files are, or will be once downloaded.
        config: The contents of its `config.json`.
    """

    def __init__(self, name: str, revision: str, key: str) -> None:
        self.name = name
        self.setting = Setting(key)
        self.revision = revision
        self.folder = storage.user_path(name)
        self._is_local = bool(name) and self.folder.is_dir()
        if self._is_local:
            self.revision = ""
        elif not name or self.folder.is_absolute() or name.startswith(".") or name.count("/") > 1:
            raise ConfigError(f"{name!r} is not a folder.", self._fix("Set", "a folder or a Hugging Face name"))
        path = self.require(["config.json"])
        if not self._is_local:
            self.folder = path.parent
            self.revision = path.parent.name
        self.config: dict[str, Any] = self.read_json(path)

    def require(self, choices: Sequence[str]) -> Path:
        """Returns the first of `choices` that is on disk, or else downloads the first that the hub has."""
        for find in (self._on_disk, self._download):
            for file in choices:
                if path := find(file):
                    return path
        raise self._missing(choices)

    def optional(self, file: str) -> Path | None:
        """Returns a file, downloaded if need be; or None if the checkpoint has none, which is then remembered."""
        if path := self._on_disk(file):
            return path
        if self._is_known_absent(file):
            return None
        try:
            path = self._download(file)
        except ResourceError as error:
            fix = self._fix(f"If you know that {self.name} has no {file}, set", f"the folder {self.folder}")
            raise ResourceError(error, fix) from error
        if path is None:
            with contextlib.suppress(ResourceError), storage.cache_errors():  # Without a cache it is asked again.
                storage.write_json(self._absence_note(file), [self.name, self.revision, file])
        return path

    def optional_json(self, file: str) -> Any:
        """Returns the contents of an `optional` JSON file, or None."""
        path = self.optional(file)
        return self.read_json(path) if path else None

    def read_json(self, path: Path) -> Any:
        """Parses one of the checkpoint's JSON files."""
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise DamagedError(f"{path} is damaged ({error}). Delete it and download {self.name} again.") from error

    def weight_paths(self) -> list[Path]:
        """Returns the weight file, or all its shards, downloaded if need be."""
        return [self.require([file]) for file in self.weight_files()]

    def weight_files(self) -> list[str]:
        """Names the weight file, or all its shards, without downloading them."""
        file = self.choose(WEIGHT_FILES)
        if not file.endswith(".index.json"):
            return [file]
        path = self.require([file])
        index = self.read_json(path)
        try:
            return sorted(set(index["weight_map"].values()))
        except (KeyError, TypeError, AttributeError) as error:
            raise DamagedError(f"{path} lists no weights. Delete it and download {self.name} again.") from error

    def choose(self, choices: Sequence[str]) -> str:
        """Names the file that `require` would return, without downloading it."""
        for find in (self._on_disk, self._ask_hub):
            for file in choices:
                if find(file):
                    return file
        raise self._missing(choices)

    def bytes_to_download(self, file: str) -> int:
        """Returns the size of a file that is still to be downloaded, or 0 if it is on disk."""
        if self._on_disk(file):
            return 0
        found = self._ask_hub(file)
        if found is None:
            raise self._missing([file])
        return found.file_size if found.will_download else 0

    def unsupported(self, feature: str) -> UnsupportedError:
        """Builds the error for a checkpoint that uses something that is not implemented."""
        return self.unusable(f"uses {feature}, which is not supported")

    def unusable(self, problem: str) -> UnsupportedError:
        """Builds the error for a checkpoint that cannot serve. `problem` continues a sentence after its name."""
        return UnsupportedError(f"{self.name} {problem}.", self._fix("Set", "another model"))

    def _fix(self, opening: str, value: str) -> Fix:
        return Fix(f"{opening} ", self.setting, f" to {value}.")

    def _missing(self, choices: Sequence[str]) -> DamagedError:
        return DamagedError(f"{self.name} has no {' or '.join(choices)}.", self._fix("Set", "a whole checkpoint"))

    def _on_disk(self, file: str) -> Path | None:
        """Looks for a file in the folder, or in the hub's cache."""
        if self._is_local:
            return self.folder / file if (self.folder / file).is_file() else None
        cached = self._cached(file)
        return Path(cached) if isinstance(cached, str) else None

    def _cached(self, file: str) -> Any:
        """Returns the file's path in the hub's cache; a marker if it is known not to exist; or else None."""
        import huggingface_hub

        try:
            return huggingface_hub.try_to_load_from_cache(self.name, file, revision=self.revision or None)
        except ValueError as error:
            raise ConfigError(self.setting, f" {self.name!r} is neither a folder nor a Hugging Face name.") from error

    def _absence_note(self, file: str) -> Path:
        """Names the note that this commit has no such file. The hub's client keeps none of a mirror's answer."""
        key = hashlib.sha256(json.dumps([self.name, self.revision, file]).encode()).hexdigest()
        return storage.cache_dir() / "absent" / f"{key[:32]}.json"

    def _is_known_absent(self, file: str) -> bool:
        """Tells, without the network, whether a file that is not on disk is known to be no part of the checkpoint."""
        if self._is_local or self._cached(file) is not None:
            return True
        listed = self._listed_files()
        return self._absence_note(file).exists() if listed is None else file not in listed

    def _listed_files(self) -> set[str] | None:
        """Returns all the commit's files, if `hf download` has left a list of them. Older clients leave none."""
        import huggingface_hub

        if read_list := getattr(huggingface_hub, "get_cached_repo_tree", None):
            with contextlib.suppress(huggingface_hub.errors.CachedRepoTreeNotFoundError):
                return {it.path for it in read_list(self.name, revision=self.revision or None)}
        return None

    def _download(self, file: str) -> Path | None:
        """Downloads a file, and first says so if it is large. Returns None if the hub has no such file."""
        import huggingface_hub

        found = self._ask_hub(file)
        if found is None:
            return None
        if found.will_download and found.file_size >= _MEGABYTE:
            log.info("Downloading %s (%d MB): %s", self.name, round(found.file_size / _MEGABYTE), file)
        with self._hub_errors(file):
            return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self.revision or None))

    def _ask_hub(self, file: str) -> Any:
        """Returns the hub's facts about a file that is not on disk, such as its size; or None if there is none."""
        import huggingface_hub

        if self._is_known_absent(file):
            return None
        if download.is_offline():
            raise download.offline_error(f"{file} of {self.name}")
        with self._hub_errors(file):
            try:
                return huggingface_hub.hf_hub_download(self.name, file, revision=self.revision or None, dry_run=True)
            except huggingface_hub.errors.RemoteEntryNotFoundError:
                return None
            except Exception as error:
                is_404 = 404 in (_status(error), _status(error.__cause__))
                if not is_404 or file == "config.json" or self._listed_files():
                    raise
                # A mirror may say no more than 404, and so may a broken proxy. Only the mirror still has config.json.
                url = huggingface_hub.hf_hub_url(self.name, "config.json", revision=self.revision)
                if huggingface_hub.get_hf_file_metadata(url).commit_hash != self.revision:
                    raise
                return None

    @contextlib.contextmanager
    def _hub_errors(self, file: str) -> Iterator[None]:
        """Turns any failure to get a file into advice."""
        try:
            yield
        except Exception as error:  # The client lets its HTTP library's errors through, and has changed that library.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise ResourceError(
                    f"Cannot store {self.name}: {error.strerror}. Make room, or set HF_HOME to another folder."
                ) from error
            if advice := _access_advice(self.name, error) or _access_advice(self.name, error.__cause__):
                raise ResourceError(
                    f"Cannot download {file} of {self.name} from Hugging Face{advice}",
                    self._fix("Or set", _ANOTHER_SOURCE),
                ) from error
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:160].removesuffix(": None.")
            raise ResourceError(
                f"Cannot download {file} of {self.name} from Hugging Face ({cause}).",
                self._fix("Check the name and the connection and try again, or set", _ANOTHER_SOURCE),
            ) from error


def _access_advice(name: str, error: BaseException | None) -> str:
    """Says how to get access, if the hub refused it; else returns ""."""
    from huggingface_hub import errors

    page = f"https://huggingface.co/{name}"
    if isinstance(error, errors.GatedRepoError):
        return (
            f": the model is gated. Accept its terms at {page}, wait until access is granted, and set HF_TOKEN to a "
            "token of that account."
        )
    if _status(error) == 401:  # The hub does not tell a stranger whether a private model exists.
        return (
            " (401). Check the name. If the model is private or gated, accept any terms on its page, and set HF_TOKEN "
            "to a valid token that may read it."
        )
    if _status(error) == 403:  # A fine-grained token may lack the permission to read gated models.
        return (
            " (403). If the model is gated, accept its terms, and set HF_TOKEN to a token that may read gated models. "
            "Otherwise a proxy or mirror may be refusing it."
        )
    return ""


def _status(error: BaseException | None) -> int | None:
    """Returns the HTTP status that an error carries, if any."""
    return getattr(getattr(error, "response", None), "status_code", None)


def download_size(name: str, revision: str = "", *, text: bool = False, key: str = "image_encoder.name") -> int:
    """Counts the bytes of weights that loading a checkpoint would download: 0 for a folder or a cached copy.

    It fetches only `config.json` and any index of shards, and asks the network nothing about files that are on disk.

    Args:
        name: A Hugging Face name or a folder.
        revision: A commit, branch or tag; "" for the default branch.
        text: Whether to count the tokenizer's vocabulary too.
        key: The config key that holds the name, for messages.

    Raises:
        ResourceError: A file is not on disk, and the hub cannot be reached.
    """
    checkpoint = HubModel(name, revision, key)
    files = checkpoint.weight_files()
    if text:
        files.append(checkpoint.choose(VOCABULARY_FILES))
    return sum(checkpoint.bytes_to_download(file) for file in files)
