"""Finding and running config files, which are Python files whose `get_config()` returns a `ConfigDict`."""

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict, config_dict

from mucil_jax.config.resolving import check_names, flatten, keys, nest
from mucil_jax.errors import ConfigError, MucilError, suggest
from mucil_jax.runtime.storage import user_path

_PACKAGE = Path(__file__).parent.parent


def default_config() -> ConfigDict:
    """Returns a config to edit, with every key at its base default.

    A key whose default depends on the method is None until the run starts.

    Example:
        >>> import mucil_jax
        >>> config = mucil_jax.default_config()
        >>> config.method = "ridge_cbm"
        >>> config.num_experiences, config.train.epochs
        (5, None)
    """
    flat = {
        name: config_dict.placeholder(key.type) if key.default is None else key.default for name, key in keys().items()
    }
    # Types and names are checked when the run starts, with better messages than ConfigDict's own.
    return ConfigDict(nest(flat) | {"options": {}}, type_safe=False)


def shipped_configs() -> dict[str, Path]:
    """Maps each shipped config's name to its file. A wheel holds them inside the package, and a checkout beside it."""
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def find_config(name: str | Path) -> Path:
    """Returns the file that `name` means: a path, or else the name of a shipped config."""
    path = user_path(name)
    shipped = shipped_configs()
    if path.is_file():
        return path
    if path.stem in shipped and path.suffix in ("", ".py") and path.parent in (Path(), Path("configs")):
        return shipped[path.stem]
    raise ConfigError(
        f"There is no config {str(name)!r}.{suggest(path.stem, shipped)} "
        f"Give a Python file, or one of: {', '.join(shipped)}."
    )


def load_config(name: str | Path) -> ConfigDict:
    """Runs a config file and returns its config.

    Args:
        name: The path of a Python file that defines `get_config()`, or the name of a shipped config.

    Raises:
        ConfigError: There is no such file, it fails, or it sets an unknown key.

    Example:
        >>> import mucil_jax
        >>> mucil_jax.load_config("cifar100").data.name
        'cifar100'
    """
    path = find_config(name)
    config = call_file(path, "get_config")
    if not hasattr(config, "items"):
        raise ConfigError(f"{path} must define get_config(), and return from it an edited mucil_jax.default_config().")
    check_names(flatten(config))
    return config if isinstance(config, ConfigDict) else ConfigDict(nest(flatten(config)), type_safe=False)


def call_file(path: Path, function: str | None) -> Any:
    """Runs a user's Python file, calls its `function` and returns the result; or None if it has no such function."""
    if not path.exists():
        raise ConfigError(f"There is no file {path}. Check the path.")
    try:
        with _importable(path.resolve().parent):
            found = runpy.run_path(str(path)).get(function or "")
            return found() if callable(found) else None
    except MucilError:
        raise
    except Exception as error:  # The file is the user's program.
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise ConfigError(f"The file {path}{where} failed: {type(error).__name__}: {error}") from error


@contextlib.contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """Lets a config file import the modules beside it, such as a plug-in, from any working directory."""
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
