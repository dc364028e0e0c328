"""How well concept scores agree with people's answers on single photos, as the area under the ROC curve (AUC).

An answer is +1 for present, -1 for absent and 0 for unknown.
"""

import numpy as np
from jaxtyping import Float, Int, Int8

MIN_PHOTOS = 10  # A concept counts if it has this many photos on each side.


def concept_aucs(
    scores: Float[np.ndarray, "image concept"],
    answers: Int8[np.ndarray, "image concept"],
    groups: Int[np.ndarray, " image"] | None = None,
    min_photos: int = MIN_PHOTOS,
) -> list[float | None]:
    """Returns, for each concept, the chance that a photo which shows it scores higher than one which does not.

    Ties count half. With `groups`, only pairs of photos from one group count, and each such pair counts equally. A
    concept gets None if it has no pair, or fewer than `min_photos` on a side over all groups.
    """
    numbered = np.zeros(len(scores), int) if groups is None else np.unique(groups, return_inverse=True)[1]
    aucs: list[float | None] = []
    for column, said in zip(scores.T, answers.T, strict=True):
        is_known = said != 0
        is_present = said[is_known] > 0
        has_enough = min(is_present.sum(), (~is_present).sum()) >= max(min_photos, 1)
        aucs.append(_auc(column[is_known], is_present, numbered[is_known]) if has_enough else None)
    return aucs


def _auc(scores: np.ndarray, is_present: np.ndarray, groups: np.ndarray) -> float | None:
    """Counts the pairs that are in the right order from ranks, without listing them (Mann and Whitney's U)."""
    # One number that orders the photos by group, and within a group by score.
    keys = groups * len(scores) + np.unique(scores, return_inverse=True)[1]
    absent = np.sort(keys[~is_present])
    group_starts = groups[is_present] * len(scores)
    first, end = np.searchsorted(absent, [group_starts, group_starts + len(scores)])
    below = np.searchsorted(absent, keys[is_present], "left") - first
    not_above = np.searchsorted(absent, keys[is_present], "right") - first
    pairs = (end - first).sum()
    return float((below + not_above).sum() / 2 / pairs) if pairs else None
