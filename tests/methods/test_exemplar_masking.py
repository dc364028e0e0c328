"""Masks worked by hand, the packed buffer, and the ways to store an exemplar."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mucil_jax.methods.image_text import compression, ease, packing
from mucil_jax.methods.image_text.base import adamw
from mucil_jax.methods.image_text.masking import Rule, masks
from mucil_jax.methods.image_text.samples import to_patches
from mucil_jax.methods.image_text.single_stream import Samples, StreamSpec, ssf_shapes
from mucil_jax.methods.registry import resolve_config
from mucil_jax.nn.block import BlockSpec
from mucil_jax.runtime.arrays import count_bytes
from mucil_jax.training.replay import buffer

# The tokens are [CLS], three words, [SEP], four patches and padding. Only the rows and columns that count are filled.
WORDS = np.isin(range(10), [1, 2, 3])
PATCHES = np.isin(range(10), [5, 6, 7, 8])
ATTENTION = np.zeros((10, 10))
ATTENTION[0] = [0.1, 0.02, 0.03, 0.10, 0.35, 0.20, 0.11, 0.06, 0.03, 9]  # Patches: mean 0.1, deviation 0.0644.
ATTENTION[5:9, 1:5] = [[0.5, 0.1, 0.1, 9], [0.3, 0.1, 0.2, 9], [0.1, 0.4, 0.1, 9], [0.1, 0.2, 0.4, 9]]
ATTENTION[1:4, 5:9] = [[0.1, 0.1, 0.1, 0.5], [0.1, 0.1, 0.5, 0.1], [0.1, 0.4, 0.1, 0.1]]


@pytest.mark.parametrize(
    ("rule", "patches", "words"),
    [
        (Rule(), [5, 6], [2, 3]),  # The discarded patches give the words 0.1, 0.3 and 0.25.
        (Rule(relevant=True), [5, 6], [1]),  # The kept ones give 0.4, 0.1 and 0.15.
        (Rule(deviations=0.25), [5], [2, 3]),
        (Rule(deviations=-0.75), [5, 6, 7], [3]),
        (Rule(deviations=5), [5], [2, 3]),
        (Rule(image_threshold=0.05, text_threshold=0.15), [5, 6, 7], [2, 3]),
        (Rule(text_first=True), [7, 8], [3]),
        (Rule(text_first=True, relevant=True), [6], [3]),
    ],
)
def test_masks_worked_by_hand(rule, patches, words):
    kept = masks(ATTENTION, PATCHES, WORDS, 0, rule)
    assert (np.flatnonzero(kept.patches).tolist(), np.flatnonzero(kept.words).tolist()) == (patches, words)


def test_uniform_attention_discards_no_patch_and_all_of_them_score_the_words():
    attention = ATTENTION.copy()
    attention[0] = 0.1
    kept = masks(attention, PATCHES, WORDS, 0, Rule())
    assert (kept.patches == PATCHES).all()
    assert np.flatnonzero(kept.words).tolist() == [1]  # 0.25, 0.2 and 0.2.


@pytest.mark.parametrize("text_first", [False, True])
def test_an_empty_text_leaves_the_patches_to_the_cls(text_first):
    kept = masks(jax.numpy.asarray(ATTENTION), PATCHES, np.zeros(10, bool), 0, Rule(text_first=text_first))
    assert (np.flatnonzero(kept.patches).tolist(), kept.words.any()) == ([5, 6], False)


def test_ssf_on_vilt_has_the_papers_parameter_count():
    spec = StreamSpec(BlockSpec(768, 12, 3072), 12, 32, 12, 30522, 128, True, True)
    assert sum(leaf.size for leaf in jax.tree.leaves(ssf_shapes(spec))) == 205_824


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(2, 5)), min_size=1, max_size=9), st.integers(0, 300))
def test_packing_stays_within_the_bytes_and_loses_nothing(sizes, budget):
    random = np.random.RandomState(0)
    candidates = [
        {"patches": random.randint(1, 256, (patches, 6), np.uint8), "words": random.randint(1, 99, words, np.int32)}
        for patches, words in sizes
    ]
    kept = packing.within(budget, candidates)
    packed = packing.pack(kept, np.arange(len(kept)) // 2)
    assert count_bytes(packed) == sum(map(packing.cost, kept)) <= budget
    assert all(packing.cost(it) > budget - count_bytes(packed) for it in candidates if not any(it is k for k in kept))
    np.testing.assert_equal(packing.unpack(packed)[0], kept)


def test_exemplars_are_read_on_the_device_with_their_padding():
    words = [np.int32([1, 2]), np.int32([3]), np.int32([4, 5, 6])]
    packed = packing.pack([{"words": it} for it in words], [1, 0, 1])
    rows = np.array([2, 0, 1])
    assert packing.read(packed, "words", rows, 4, -1).tolist() == [[4, 5, 6, -1], [3, -1, -1, -1], [1, 2, -1, -1]]
    assert packing.positions(packed, "words", rows, 3).tolist() == [[0, 1, 2], [0, -1, -1], [0, 1, -1]]
    assert packing.classmates(packed, np.array([0, 0, 1, 2]), np.array([0, 0.99, 0.7, 0.2])).tolist() == [0, 0, 2, 1]


def test_herding_follows_its_definition():
    features = np.random.RandomState(0).randn(12, 3) + 1
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    expected = []
    while len(expected) < 12:
        left = [row for row in range(12) if row not in expected]
        expected.append(min(left, key=lambda row: np.linalg.norm(unit[[*expected, row]].mean(0) - unit.mean(0))))
    assert buffer.herding(features).tolist() == expected != buffer.nearest_to_mean(features).tolist()


@pytest.fixture
def sample():
    """A smooth picture of 3 x 4 patches."""
    pixels = np.uint8(np.indices((24, 32, 3)).T @ [4, 3, 20]).transpose(2, 1, 0)
    return Samples(to_patches(pixels, 8), np.arange(12), np.array([3, 4]), np.int32([2, 7, 3]), np.arange(3))


def test_a_box_stays_sharp_and_the_rest_takes_a_quarter_of_the_bytes(sample):
    heat = np.zeros(12)
    heat[[5, 10, 0]] = 1, 0.6, 0.59
    stored = compression.as_box(sample, heat, 8, 0.6)
    assert stored["sharp"].nbytes + stored["coarse"].nbytes == (4 + 8 // 4) * 192
    errors = np.abs(compression.from_box(stored, 8).astype(int) - sample.patches).max(axis=1)
    assert np.flatnonzero(errors == 0).tolist() == [5, 6, 9, 10]
    assert errors.max() <= 4


def test_a_jpeg_exemplar_is_smaller_and_close(sample):
    stored = compression.as_jpeg(sample, 8, 50)
    assert packing.cost(stored) < packing.cost(compression.whole(sample)) / 2
    assert np.abs(compression.from_jpeg(stored, 8).astype(int) - sample.patches).mean() < 3


def test_ease_completes_and_scores_as_worked_by_hand():
    old = np.float32([[[1, 0]]])
    new = np.float32([[[2, 0], [4, 0]], [[0, 3], [0, 4]]])
    means = ease.completed(old, np.array([0]), new)
    np.testing.assert_allclose(means[0, 1], 4 * np.array([np.e, 1]) / (np.e + 1), rtol=1e-6)
    scores = ease.class_scores(np.float32([[[5, 0], [0, 5]]]), means, np.array([0, 1, 1]), 0.1)
    np.testing.assert_allclose(scores, [[1 + 0.1 / np.hypot(np.e, 1), 0.1, 1]], rtol=1e-6)


def test_the_rate_warms_up_for_a_tenth_and_falls_to_nothing():
    optimizer = adamw(resolve_config({"method": "ssf"}).train, {"head": 1e-3}, 20)
    rates = []
    state = optimizer.init({"head": np.zeros(1)})
    for _ in range(20):
        update, state = optimizer.update({"head": np.ones(1)}, state, {"head": np.zeros(1)})
        rates.append(-1e3 * update["head"].item())
    np.testing.assert_allclose(rates, [0.5, *np.arange(19, 0, -1) / 19], rtol=1e-3)
