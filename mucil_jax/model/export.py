"""Writing a whole model as one ONNX file. docs/export.md lists its outputs and its metadata."""

import json
import math
from pathlib import Path

import numpy as np

from mucil_jax.encoders import quick
from mucil_jax.errors import InputError, ResourceError, UnsupportedError
from mucil_jax.methods.abilities import Exporting, GraphOutputs
from mucil_jax.methods.closed_form.graph import unit_features
from mucil_jax.model.components import Components
from mucil_jax.model.familiarity import Familiarity
from mucil_jax.model.folder import Revision
from mucil_jax.model.model import SURE, Model
from mucil_jax.runtime import graphs, storage
from mucil_jax.runtime.graphs import Graph, Value
from mucil_jax.runtime.progress import log

STATUSES = ("ok", "uncertain", "unfamiliar")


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
    if not isinstance(components.method, Exporting):
        raise UnsupportedError(
            f"{model.config.method} cannot be exported: its network has no ONNX form. "
            "Learn a model with `method=grounded_cbm` or `method=ridge_cbm`."
        )
    graphs.require_installed()
    encoder = components.encoders.frozen().tuned_image()
    network = vision_graph.VisionGraph.of(encoder, int8)
    if network is None:
        raise UnsupportedError("A plug-in's image encoder cannot be exported. Learn a model with a pretrained one.")
    if int8 and (error := quick.int8_error(encoder)) > quick.MOST_ERROR:
        log.warning("In 8 bits this encoder's features are off by %.0f%%, so many answers may change.", 100 * error)

    graph = Graph()
    pixels = graph.input("pixels", np.uint8, ["batch", "height", "width", 3])
    tokens = network.tokens(vision_graph.resized(pixels, network.preprocessing))
    found = components.method.graph(model.state.model, model.known, tokens)
    _add_outputs(model, tokens, found, side=math.isqrt(encoder.token_shape[0] - 1))
    preprocessing = network.preprocessing
    settings = components.config.image_encoder
    metadata = {
        "classes": model.known.classes,
        "concepts": model.known.concepts,
        "class_concepts": [np.flatnonzero(row).tolist() for row in model.known.matrix],
        "statuses": STATUSES,
        "view": {"share": preprocessing.size / preprocessing.resize, "square": preprocessing.short_side},
        "levels": {"black": settings.black_level, "white": settings.white_level} if settings.white_level > 0 else None,
        "page": settings.page or None,
        "method": model.config.method,
        "revision": revision.number,
        "format_version": 1,
    }
    return graph.to_bytes({key: json.dumps(value) for key, value in metadata.items()})


def _add_outputs(model: Model, tokens: Value, found: GraphOutputs, side: int) -> None:
    graph = tokens.graph
    calibration = model.calibration
    classes, concepts = model.known.matrix.shape
    probabilities = (calibration.scale * found.class_logits).softmax()
    confidence = probabilities.max(axis=1)
    if calibration.familiarity:
        unfamiliarity = _unfamiliarity(calibration.familiarity, unit_features(tokens))
    else:
        unfamiliarity = confidence * 0 - 1
    is_sure = confidence >= (SURE if calibration.is_trusted else np.inf)
    status = (unfamiliarity > 0).op("Where", np.int64(2), is_sure.op("Not").astype(np.int64))

    graph.output("probabilities", probabilities, np.float32, ["batch", classes])
    graph.output("label", probabilities.op("ArgMax", axis=1, keepdims=0), np.int64, ["batch"])
    graph.output("status", status, np.int64, ["batch"])
    graph.output("unfamiliarity", unfamiliarity, np.float32, ["batch"])
    scores = found.concept_scores.op("Clip", np.float32(0), np.float32(1))
    graph.output("concept_scores", scores, np.float32, ["batch", concepts])
    graph.output("maps", found.maps.reshape(0, 0, side, side), np.float32, ["batch", concepts, side, side])
    if found.seen:
        graph.output("seen", found.seen, np.bool_, ["batch", concepts])


def _unfamiliarity(familiarity: Familiarity, features: Value) -> Value:
    """Returns `Familiarity.strangeness` less its threshold."""
    x = (features - familiarity.centre) @ familiarity.whitening
    gain = (x @ (2 * familiarity.means.T) - (familiarity.means**2).sum(axis=1)).max(axis=1)
    between = x @ familiarity.between
    factors = familiarity.limit.factors
    first = ((x * x).sum(axis=1) - gain) * factors[0]
    second = ((between * between).sum(axis=1) - gain) * factors[1]
    return first + second - familiarity.limit.threshold
