"""Explicit tables of named parts: methods, data sets and encoders."""

import pkgutil
from collections.abc import Mapping
from typing import Generic, TypeVar

from mucil_jax.errors import ConfigError, suggest
from mucil_jax.runtime import plugin_code
from mucil_jax.runtime.progress import log

T = TypeVar("T")

_CODE: dict[tuple[str, str], str] = {}


def registered_code(kind: str, name: str) -> str | None:
    """Returns the version of a plug-in's code as it was when registered, or None for a built-in part."""
    return _CODE.get((kind, name))


class Registry(Generic[T]):
    """The built-in entries of one kind, and those that a user's program adds. An entry may be `module:name`."""

    def __init__(self, kind: str, entries: Mapping[str, T | str]) -> None:
        self._kind = kind
        self._entries = dict(entries)

    def register(self, name: str, entry: T) -> None:
        """Adds an entry. It replaces any other of that name, with a warning if that one is built in."""
        if name in self._entries and (self._kind, name) not in _CODE:
            log.warning("A plug-in replaces the built-in %s %r. To have both, rename yours.", self._kind, name)
        self._entries[name] = entry
        _CODE[self._kind, name] = plugin_code.version_of(entry)

    def names(self) -> list[str]:
        return sorted(self._entries)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            raise ConfigError(
                f"Unknown {self._kind} {name!r}.{suggest(name, self._entries)} "
                f"Choose one of: {', '.join(self.names())}; or register your own first."
            )
        entry = self._entries[name]
        return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
