"""Writing a whole model as one ONNX file. docs/export.md lists its outputs and its metadata."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from mucil_jax.encoders import quick
from mucil_jax.encoders.details import detailed
from mucil_jax.encoders.kinds import POOLED, Kind
from mucil_jax.errors import Argument, Call, Fix, InputError, Message, ResourceError, Setting, UnsupportedError
from mucil_jax.methods.abilities import Voting
from mucil_jax.methods.forward import OneForward
from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.model import status
from mucil_jax.model.components import Components
from mucil_jax.model.folder import Revision
from mucil_jax.model.model import Model
from mucil_jax.runtime import graphs, storage
from mucil_jax.runtime.graphs import Graph
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.tracing import Traced


def write(path: Path, revision: Revision, components: Components, int8: bool) -> None:
    """Writes the file, whole or not at all."""
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise InputError(f"Cannot export to {path}. Name a file that ends in .onnx.")
    contents = _contents(revision, components, int8)
    try:
        with storage.staged(path) as staging:
            staging.write_bytes(contents)
    except OSError as error:
        raise ResourceError(f"Cannot write {path}: {error.strerror}. Make room, or name another file.") from error


def _contents(revision: Revision, components: Components, int8: bool) -> bytes:
    from mucil_jax.encoders import vision_graph  # It needs Flax, which is slow to import.

    model = revision.saved.model
    if not isinstance(method := components.method, OneForward):
        raise UnsupportedError(
            f"{model.config.method} cannot be exported: its network has no ONNX form.",
            Fix("Learn a model with ", Setting("method", "region_votes"), " or ", Setting("method", "ridge_cbm"), "."),
        )
    graphs.require_installed()
    encoder = components.encoders.frozen().tuned_image()
    network = vision_graph.VisionGraph.of(encoder, int8)
    if network is None:
        raise UnsupportedError("A plug-in's image encoder cannot be exported. Learn a model with a pretrained one.")
    if int8 and (error := quick.int8_error(encoder)) > quick.MOST_ERROR:
        log.warning("In 8 bits this encoder's features are off by %.0f%%, so many answers may change.", 100 * error)

    if model.second_look.is_on:
        cause = "The file takes no second look at large photos, and this model does. It answers as "
        log.warning(Message(cause, Call("predict"), " does with ", Argument("second_look"), " off."))

    if network.preprocessing.drafts:
        cause = "The file resizes whole pictures, and this model decodes large JPEGs at a smaller scale, as "
        log.warning(Message(cause, Setting("image_encoder.resize", "draft"), " says. Close calls may differ."))

    graph = Graph()
    pixels = graph.input("pixels", np.uint8, ["batch", "height", "width", 3])
    preprocessing = network.preprocessing
    resized = vision_graph.resized(pixels, preprocessing)
    count, width = encoder.token_shape
    attended = Traced(network.attended(resized), np.ones((1, count, width + 1), np.float32))
    seen = Traced(resized, np.ones((1, preprocessing.size, preprocessing.size, 3), np.float32))
    _add_answers(model, method, components.encoders.frozen().kind, attended, seen)
    settings = components.config.image_encoder
    aside = model.calibration.aside
    metadata = {
        "classes": model.known.classes,
        "concepts": model.known.concepts,
        "class_concepts": [np.flatnonzero(row).tolist() for row in model.known.matrix],
        "multi_label": model.catalog.is_multi_label,
        "statuses": status.STATUSES,
        "set_aside": aside and {"label": aside.label, "miss_rate": aside.miss_rate, "threshold": aside.threshold},
        "view": {"share": preprocessing.size / preprocessing.resize, "square": preprocessing.short_side},
        "levels": {"black": settings.black_level, "white": settings.white_level} if settings.white_level > 0 else None,
        "page": settings.page or None,
        "method": model.config.method,
        "revision": revision.number,
        "lacks_second_look": model.second_look.is_on,
        "format_version": 1,
    }
    return graph.to_bytes({key: json.dumps(value) for key, value in metadata.items()})


def _add_answers(model: Model, method: OneForward, kind: Kind, attended: Any, pixels: Any) -> None:
    """Runs the code that answers for photos on `Traced` tokens, and declares its results as the file's outputs."""
    attended = attended.astype(np.float16)
    plain = attended[..., :-1]
    tokens = detailed(attended, pixels) if kind.is_detailed else plain
    weights = model.state.model
    concepts = len(model.known.concepts)
    if isinstance(method, Voting) and not concepts:  # ONNX cannot reshape an empty array, so one is made and cut off.
        weights = {**weights, "detectors": Detectors.blind(1, len(weights["mean"]))._asdict()}
    found = method.forward(weights, model.known, kind.compute(tokens), tokens)
    verdict = status.judge(model.calibration, found.class_logits, POOLED.compute(plain))
    assert found.maps is not None
    side = math.isqrt(tokens.shape[1] - 1)
    classes = len(model.known.classes)
    outputs: dict[str, Any] = {
        **verdict._asdict(),
        "concept_scores": np.clip(found.concept_scores, 0, 1),
        "maps": found.maps.reshape(*found.maps.shape[:2], side, side),
        "seen": found.seen,
    }
    if model.catalog.is_multi_label:
        outputs["present"] = verdict.probabilities >= status.PRESENT
    if not concepts:
        outputs |= {name: outputs[name][:, :0] for name in ("concept_scores", "maps", "seen")}
    if isinstance(method, Voting) and found.class_maps is not None:
        outputs["evidence"] = found.class_maps.reshape(-1, classes, side, side)
    for name, traced in outputs.items():
        if traced is not None:
            traced.declare_output(name)
