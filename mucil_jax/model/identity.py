"""Telling whether two models give the same answers. A revision's number cannot: every model has a revision 1."""

import dataclasses
import hashlib
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mucil_jax.model.folder import Revision
from mucil_jax.model.model import Model
from mucil_jax.model.saving import SavedModel

_known: "weakref.WeakKeyDictionary[SavedModel, str]" = weakref.WeakKeyDictionary()


def of_answers(revision: Revision) -> str:
    """Hashes all that a revision's answers rest on. A copy in another folder gives the same."""
    if revision.saved not in _known:
        model = revision.saved.model
        parts = [of_features(model), model.state.model, model.known, model.catalog.classes, model.calibration]
        _known[revision.saved] = _digest([revision.number, model.catalog.is_multi_label, *parts])
    return _known[revision.saved]


def of_features(model: Model) -> str:
    """Hashes all that the features of a photo rest on. Later lessons leave it as it is."""
    settings = dataclasses.replace(model.config.image_encoder, name="")  # The encoder may have moved.
    fingerprint = model.encoders.get("image", {}).get("fingerprint")
    return _digest([model.config.method, settings, fingerprint, model.tuned_encoder])


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[bytes]:
    """Yields the bytes of a tree of dataclasses, mappings, sequences, arrays and plain values."""
    if dataclasses.is_dataclass(value):
        value = {it.name: getattr(value, it.name) for it in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda it: str(it[0]))
    if isinstance(value, list | tuple):
        yield f"{len(value)} items;".encode()
        for item in value:
            yield from _pieces(item)
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield f"{array.dtype} {array.shape};".encode()
        yield array.tobytes()
    else:
        yield f"{value!a};".encode()
