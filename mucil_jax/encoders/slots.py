"""Holding an encoder that is loaded at its first use, can be unloaded, and must be the same one each time."""

from collections.abc import Callable, Mapping
from typing import Generic, Self, TypeVar

from mucil_jax.encoders.protocols import ImageEncoder, TextEncoder
from mucil_jax.errors import ConfigError, Fix, Setting

Version = Mapping[str, str]  # An encoder's name, revision and fingerprint.
Encoder = TypeVar("Encoder", ImageEncoder, TextEncoder)


class Slot(Generic[Encoder]):
    """The place of one encoder.

    Args:
        role: "image" or "text".
        name: What the config calls the encoder.
        load: Loads it. This must not refer to the slot's owner, or the two would keep each other in memory.
        expected: The version that a saved model was trained with. An encoder with another fingerprint is refused.

    Attributes:
        version: That of the encoder, once it has been loaded; until then, `expected`.
    """

    def __init__(self, role: str, name: str, load: Callable[[], Encoder], expected: Version | None) -> None:
        self.version = expected
        self._role = role
        self._name = name
        self._load: Callable[[], Encoder] = load
        self._encoder: Encoder | None = None

    def get(self) -> Encoder:
        """Returns the encoder, after loading it if need be."""
        encoder = self._encoder
        if encoder is None:
            encoder = self._load()
            if self.version and self.version["fingerprint"] != encoder.fingerprint:
                raise ConfigError(
                    f"The {self._role} encoder {self._name} has changed since this model was trained: its weights or "
                    "its settings differ.",
                    Fix("Put the old one back, or name a copy of it with ", Setting(f"{self._role}_encoder.name"), "."),
                )
            self._hold(encoder)
        return encoder

    def reuse(self, other: Self) -> None:
        """Takes the encoder that another slot has loaded, unless this one expects a different encoder."""
        encoder = other._encoder
        if encoder is not None and (not self.version or self.version["fingerprint"] == encoder.fingerprint):
            self._hold(encoder)

    def unload(self) -> None:
        """Lets go of the encoder. Work that is using it keeps it until that ends."""
        self._encoder = None

    def _hold(self, encoder: Encoder) -> None:
        self.version = {"name": self._name, "revision": encoder.revision, "fingerprint": encoder.fingerprint}
        self._encoder = encoder
