"""The votes, their fit and their motifs, on made-up tokens in which each class's evidence is known."""

import numpy as np
import pytest

from mucil_jax.concepts.wording import COLOURS
from mucil_jax.encoders.details import DETAILS
from mucil_jax.methods.grounded.detectors import Detectors
from mucil_jax.methods.grounded.memory import Photos
from mucil_jax.methods.votes import fitting, ignoring, solving, trials
from mucil_jax.methods.votes.motifs import Motifs
from mucil_jax.methods.votes.regions import Scene, boxes_of, summarise, widened
from mucil_jax.methods.votes.switching import Switchboard
from mucil_jax.methods.votes.voting import NOTHING, WHOLE, Ballot, Classifier, View, Weights, class_logits, shares_of
from mucil_jax.nn.squashing import softmax
from mucil_jax.nn.vectors import unit_length

WIDTH = 64
SIDE = 6
MARK = [20, 21]  # The patches that show the class.
CORNER = [0, 1]
THINGS = np.random.RandomState(0).randn(12, WIDTH)
STICKER = THINGS[-1]
NO_RULES = ignoring.Rules.none(WIDTH)


def photos(labels, seed=0, mark=1.0, whole=0.0, stickered=False):
    """Returns detailed tokens. A sticker also moves every other token a little, as it does in a transformer."""
    random = np.random.RandomState(seed)
    tokens = THINGS[random.randint(6, 10, (len(labels), 1 + SIDE**2))] + 0.3 * random.randn(len(labels), 37, WIDTH)
    patches = tokens[:, 1:]
    patches[:, MARK] += mark * (THINGS[labels, None] - patches[:, MARK] + 0.5 * random.randn(len(labels), 1, WIDTH))
    tokens[:, 0] = whole * THINGS[labels] + random.randn(len(labels), WIDTH)
    rows = np.flatnonzero(np.broadcast_to(stickered, len(labels)))
    tokens[rows] += 0.8 * THINGS[-2]
    patches[np.ix_(rows, CORNER)] = STICKER + 0.05 * random.randn(len(rows), 2, WIDTH)
    return np.concatenate([tokens, np.ones((*tokens.shape[:2], DETAILS))], axis=2).astype(np.float16)


def training(tokens, labels):
    return fitting.Training(Scene.of(summarise(tokens)), labels, labels.max() + 1)


def answers(classifier, tokens):
    return class_logits(classifier.log_votes(Scene.of(summarise(tokens)))).argmax(axis=1)


LABELS = np.arange(36) % 3


def test_a_vote_is_the_root_of_attention_times_the_exponential_of_the_product():
    scene = Scene.of(summarise(photos(LABELS[:1])), np.float64)
    scene.attention[:] = [0.64, 0.36, *[0] * 14]
    scene.tokens[0, :2] = 5 * np.eye(WIDTH)[:2]
    kernel = np.log(3) * np.eye(WIDTH)[:, :2]
    view = View(np.zeros(WIDTH), np.eye(WIDTH))
    log_votes = Classifier(NO_RULES, view, Weights(kernel, np.zeros(2), np.zeros(2))).log_votes(scene)
    expected = np.zeros((18, 2))
    expected[[0, 1, NOTHING]] = [[3 * 4 / 7, 4 / 7], [3 / 7, 3 * 3 / 7], [0.3, 0.3]]
    np.testing.assert_allclose(np.exp(log_votes[0]), expected, atol=1e-12)
    np.testing.assert_allclose(softmax(class_logits(log_votes))[0], expected.sum(axis=0) / expected.sum())


def test_the_heat_lies_where_the_class_shows_and_sums_to_one():
    classifier = fitting.fit(training(photos(LABELS), LABELS), NO_RULES)
    ballot = Ballot.of(classifier, photos(LABELS, seed=1))
    heat = ballot.heat(shares_of(ballot.log_votes))
    assert (class_logits(ballot.log_votes).argmax(axis=1) == LABELS).all()
    np.testing.assert_allclose(heat.sum(axis=2), 1, atol=1e-5)
    own = heat[np.arange(len(LABELS)), LABELS]
    assert (np.sort(own.argsort(axis=1)[:, -2:]) == MARK).all()
    assert own[:, MARK].sum(axis=1).min() > 0.5  # They are 2 patches of 36.
    assert own[:, MARK].sum(axis=1).mean() > 0.8


def test_a_runs_switch_removes_no_vote_for_a_colour_that_the_pixels_lack():
    summaries = summarise(photos(LABELS))
    summaries[::2, :, -len(COLOURS) :] = 0
    detectors = Detectors.blind(1, WIDTH)._replace(where=unit_length(THINGS[:3].sum(axis=0))[None] * 9)
    detectors.colour[0, 0] = True
    detectors.check_bias[0] = 0.01
    model = fitting.fit(training(photos(LABELS), LABELS), NO_RULES).as_model()
    model |= {"detectors": detectors._asdict(), "mean": np.zeros(WIDTH), "typical_votes": np.zeros((1, 3))}
    assert Switchboard.of(model, summaries).showing.any(axis=(1, 2)).tolist() == [False, True] * 18


def test_a_class_gets_a_head_start_by_how_few_distinct_photos_it_has():
    labels = np.repeat([0, 1, 2], [12, 12, 1])
    learned = training(photos(labels), labels)
    learned.scene.whole[:] = np.eye(WIDTH)[[*range(12), *[12, 13, 14] * 4, 15]]
    np.testing.assert_allclose(fitting.head_starts(learned), np.log1p(50 / np.array([12, 3, 1])), rtol=1e-3)


def test_a_class_of_two_photos_is_not_lost_to_those_of_many(monkeypatch):
    def in_own_light(labels, seed):
        tokens = photos(labels, seed)
        tokens[..., :WIDTH] += 1.2 * np.random.RandomState(seed + 2).randn(len(labels), 1, WIDTH)
        return tokens

    labels = np.repeat([0, 1, 2], [30, 30, 2])
    learned = training(in_own_light(labels, 0), labels)
    truth = np.arange(90) % 3
    new = in_own_light(truth, 1)
    is_right = answers(fitting.fit(learned, NO_RULES), new) == truth
    monkeypatch.setattr(fitting, "head_starts", lambda training: 0)
    was_right = answers(fitting.fit(learned, NO_RULES), new) == truth
    assert is_right[truth == 2].mean() > was_right[truth == 2].mean() + 0.3
    assert is_right.mean() > was_right.mean() + 0.1


def test_an_even_block_of_attention_gets_its_own_box_without_a_stray_patch():
    spread = np.zeros((8, 8))
    spread[2:4, 5:8] = spread[7, 0] = 1 / 7
    np.testing.assert_allclose(boxes_of(spread.reshape(1, 1, -1))[0, 0], [5 / 8, 2 / 8, 1, 4 / 8], atol=1e-6)


@pytest.mark.parametrize(("mark", "whole", "helps"), [(1, 0, False), (0, 1, True), (0, 0, False)])
def test_the_whole_subject_votes_only_if_it_knows_more_than_the_regions(mark, whole, helps):
    assert (trials.wholes_share(training(photos(LABELS, mark=mark, whole=whole), LABELS), NO_RULES) > 0) == helps


def test_the_whole_subject_has_just_its_share_of_the_votes():
    learned = training(photos(LABELS, whole=3), LABELS)
    log_votes = fitting.with_whole(fitting.fit(learned, NO_RULES), learned, 1 / 3).log_votes(learned.scene)
    votes = softmax(log_votes.reshape(len(LABELS), -1)).reshape(log_votes.shape)
    np.testing.assert_allclose(votes[:, WHOLE].sum(axis=1), 1 / 3, atol=1e-5)


def test_ignoring_a_sticker_also_removes_its_traces_in_the_other_regions():
    tokens = photos(LABELS, mark=0.45, stickered=LABELS == 0)
    learned = training(tokens, LABELS)
    fooled = fitting.fit(learned, NO_RULES)
    inside = np.isin(np.arange(SIDE**2), CORNER).astype(float)
    blanked = photos(LABELS, mark=0.45)
    boxed = [ignoring.Boxed(tokens[row], blanked[row], inside) for row in (0, 3, 6)]
    rules = ignoring.rule_for_boxes(boxed, fooled.view.mean, learned.scene)

    others = 1 + np.arange(40) % 2
    decoys = photos(others, seed=1, mark=0.45, stickered=True)
    without_votes = fitting.fit(learned, rules._replace(traces=NO_RULES.traces))
    assert (answers(fooled, decoys) == others).mean() < 0.3
    assert (answers(without_votes, decoys) == others).mean() < 0.6
    assert (answers(fitting.fit(learned, rules), decoys) == others).mean() > 0.9
    assert rules.match(learned.scene.tokens).any(axis=1).tolist() == (LABELS == 0).tolist()


def test_motifs_keep_their_ids_through_a_lesson_and_a_removal_that_renumbers_the_classes():
    labels = np.arange(40) % 4
    sample = Photos(np.arange(40), labels.astype(np.int32), summarise(photos(labels)), np.zeros((40, 0), np.int8))

    def largest(state):
        return [
            max((it for it in Motifs.of(state).all if it.label == own), key=lambda it: it.share) for own in range(3)
        ]

    first = solving.solve(None, sample.select(labels < 3), 3)
    second = solving.solve(first, sample, 4)
    rest = sample.select(labels > 0)
    third = solving.solve(second, rest._replace(labels=rest.labels - 1), 3)
    ids = [it.id for it in largest(first)]
    assert [it.id for it in largest(second)] == ids
    assert [it.id for it in largest(third)][:2] == ids[1:]
    assert largest(third)[2].id >= Motifs.of(first).next_id
    assert ids[0] not in [it.id for it in Motifs.of(third).all]
    for motif in largest(third):
        assert motif.share > 0.8
        np.testing.assert_allclose(motif.examples[0].box, [2 / 6, 3 / 6, 4 / 6, 4 / 6], atol=0.01)


@pytest.mark.parametrize(
    ("noise", "are_named", "expected"), [(0.2, False, True), (0.2, True, False), (3, False, False)]
)
def test_look_alikes_that_share_no_group_are_noticed_and_held_out_together(noise, are_named, expected):
    random = np.random.RandomState(0)
    objects = np.arange(60) // 3
    features = random.randn(20, WIDTH)[objects] + noise * random.randn(60, WIDTH)
    labels = objects % 2
    groups = objects if are_named else np.arange(60)
    assert trials._has_unnoticed_groups(features, labels, groups) == expected
    if noise < 1:
        keys = random.permutation(60)
        folds = trials._folds_of_clusters(features, keys, labels, groups, 5)
        assert len(set(folds)) == 5
        assert all(len(set(folds[objects == it])) == 1 for it in range(20))
        backwards = trials._folds_of_clusters(features[::-1], keys[::-1], 1 - labels[::-1], groups[::-1], 5)
        assert backwards[::-1].tolist() == folds.tolist()


def test_a_large_sample_is_fitted_in_a_few_passes_to_the_same_answers_in_any_order(monkeypatch):
    labels = np.append(np.arange(1500) % 5, [5] * 4)  # One class is tiny.
    few_passes = training(photos(labels, mark=0.6), labels)._replace(keys=np.arange(len(labels)) * 7919)
    rows = []
    loss = fitting._loss
    monkeypatch.setattr(fitting, "_loss", lambda *it: (rows.append(len(it[1])), loss(*it))[1])
    classifier = fitting.fit(few_passes, NO_RULES)
    assert sum(rows) < 15 * len(labels)

    true = np.arange(300) % 6
    new = photos(true, seed=1, mark=0.6)
    exact = fitting.fit(few_passes._replace(keys=None), NO_RULES)
    assert (answers(classifier, new) == true).mean() > (answers(exact, new) == true).mean() - 0.02 > 0.6
    backwards = fitting.fit(few_passes.select(np.arange(len(labels))[::-1]), NO_RULES)
    np.testing.assert_allclose(backwards.weights.kernel, classifier.weights.kernel, atol=0.01)


def test_widening_gives_every_finite_half_precision_number_exactly():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    tokens = every[np.isfinite(every)].reshape(31, 16, -1)[:, ::-1]
    assert widened(tokens).tobytes() == tokens.astype(np.float32).tobytes()
