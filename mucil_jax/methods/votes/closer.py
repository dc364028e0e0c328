"""The votes of a photo that is also seen from closer: where to look, and one set of regions from all the looks.

The looks' regions are grouped again into as many as one look has. So they vote as any regions do, by the same weights.

Each look has the same attention in all.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mucil_jax.encoders.details import Detailed
from mucil_jax.methods.grounded.sketches import CLUSTERS, cluster
from mucil_jax.methods.votes.regions import Scene, Summaries, summarise
from mucil_jax.methods.votes.voting import NO_VOTE, Ballot, Classifier

# What the encoder sees in each look at one photo, in its pixels. The first look is at the whole photo.
Views = Float[np.ndarray, "look 4"]


def strongest_box(classifier: Classifier, summary: np.ndarray, empty: Sequence[int]) -> Float[np.ndarray, " 4"]:
    """Returns the box of a photo's region with the largest vote, but for the classes that mean `empty`.

    So a frame that seems empty is looked at where it is most like an animal.
    """
    scene = Scene.of(summary[None], np.float64)
    log_votes = classifier.log_votes(scene)[0, :CLUSTERS]
    if len(empty) < log_votes.shape[1]:
        log_votes[:, list(empty)] = 2 * NO_VOTE
    return scene.boxes[0, log_votes.max(axis=1).argmax()]


def _grouping(scene: Scene) -> Float[np.ndarray, "region look*region"]:
    """Returns the attention that each of the looks' regions brings to each joined region. Every look counts alike."""
    attention = scene.attention.ravel() / len(scene.attention)
    is_used = attention > 0
    grouping = np.zeros((CLUSTERS, len(attention)), np.float32)
    grouping[:, is_used] = cluster(np.concatenate(scene.tokens)[None, is_used])[0][0] > 0
    return grouping * attention


def _averaging(grouping: np.ndarray) -> np.ndarray:
    return grouping / np.maximum(grouping.sum(axis=1, keepdims=True), 1e-30)


def joined(summaries: Summaries, views: Views) -> Float[np.ndarray, "row width+17"]:
    """Makes one summary of all the looks at a photo. The subject as a whole is that of the first.

    A region has the box of the part that brings it most attention, in shares of the first look's view.
    """
    scene = Scene.of(summaries)
    grouping = _grouping(scene)
    averaging = _averaging(grouping)
    corners = np.tile(views[:, None, :2], 2)
    sides = np.tile(views[:, None, 2:], 2) - corners
    boxes = (corners + scene.boxes * sides - corners[0]) / sides[0]
    regions = [
        averaging @ np.concatenate(scene.tokens),
        (grouping > 0) @ scene.areas.reshape(-1, 1) / len(views),
        grouping.sum(axis=1, keepdims=True),
        np.concatenate(boxes)[grouping.argmax(axis=1)],
        averaging @ np.concatenate(scene.colours),
    ]
    return np.concatenate([summaries[0, :2], np.concatenate(regions, axis=1).astype(np.float16)])


def ballot(classifier: Classifier, tokens: Detailed, views: Views) -> Ballot:
    """Counts the votes of all the looks at one photo. The ballot's patches are those of each look in turn."""
    summaries = summarise(tokens)
    apart = Ballot.of(classifier, tokens, summaries).spreads
    looks, _, patches = apart.shape
    averaging = _averaging(_grouping(Scene.of(summaries))).reshape(CLUSTERS, looks, CLUSTERS)
    regions = np.einsum("jlr,lrp->jlp", averaging, apart[:, :CLUSTERS]).reshape(CLUSTERS, -1)
    others = np.pad(apart[0, CLUSTERS:], [(0, 0), (0, (looks - 1) * patches)])
    scene = Scene.of(joined(summaries, views)[None], np.float64)
    return Ballot(
        scene=scene,
        is_ignored=classifier.rules.match(scene.tokens),
        log_votes=classifier.log_votes(scene),
        spreads=np.concatenate([regions, others])[None],
        leanings=classifier.leanings(np.concatenate([tokens[0, :1], *tokens[:, 1:]])[None]),
    )
