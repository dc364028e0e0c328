"""Whole runs of the methods that learn from an image and its text."""

import json
import signal

import jax
import numpy as np
import pytest

import mucil_jax
from mucil_jax import Learner, MucilError
from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.benchmark.report.comparison import compare
from mucil_jax.config.resolving import flatten, nest
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.methods.image_text import compression, learned_mask, packing
from mucil_jax.methods.protocol import Examples
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.model import checkpoints
from mucil_jax.model.components import Components
from mucil_jax.model.settings import saved_config
from mucil_jax.runtime.arrays import count_bytes
from mucil_jax.training.monitor import Monitor
from mucil_jax.training.step import Batch
from tests import tiny


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tiny.write_colours(tmp_path_factory.mktemp("captioned"))


@pytest.fixture(scope="module")
def run(data, encoders):
    """Returns a function that gives a method's results and workdir, and runs each method only once."""

    def run(method):
        if not (data / method).exists():
            mucil_jax.run(tiny.captioned_settings(data, encoders, method), data / method)
        return json.loads((data / method / "results.json").read_text()), data / method

    return run


def state_of(workdir):
    """Loads the last state of a run of two experiences."""
    return checkpoints.load(workdir / "checkpoints" / "experience_01", with_memory=True).state


def built(data, encoders, method, **more):
    """Returns a method that has learned nothing, and its training samples."""
    config = resolve_config(tiny.captioned_settings(data, encoders, method, **more))
    components = Components.of(config)
    return components.method, RunInputs(components).train.features


@pytest.mark.parametrize("method", ["ssf", "exemplar_masking", "finetune", "mrdc", "cim"])
def test_methods_with_exemplars_learn_within_one_budget(run, method):
    results, workdir = run(method)
    assert results["faa"] >= 0.8
    assert count_bytes(state_of(workdir).memory) == results["memory_bytes"] <= results["budget_bytes"]
    # Two samples a class, each of nine patches, its longest text, a label, a grid and three ends. "red" is short.
    assert results["budget_bytes"] == 5 * 2 * (9 * 48 + 4 * 10 + 20) - 2 * 4
    assert results["budget_bytes"] == run("ssf")[0]["budget_bytes"]


@pytest.mark.parametrize("method", ["l2p", "dual_prompt", "ease"])
def test_methods_without_exemplars_learn(run, method):
    """Each learns an experience's classes only against each other."""
    results, workdir = run(method)
    assert results["accuracy_matrix"][0][0] >= 0.8
    last = np.load(workdir / "scores" / "experience_01" / "predictions.npz")
    assert last["class_logits"][last["labels"] >= 3, 3:].argmax(axis=1).tolist() == [0, 0, 0, 1, 1, 1]
    assert (results["stored_exemplars"], results["memory_bytes"]) == (0, 0)


def test_masking_stores_more_and_the_report_shows_what(run):
    (results, workdir) = run("exemplar_masking")
    (whole, _) = run("ssf")
    assert results["stored_exemplars"] >= 1.5 * whole["stored_exemplars"] == 15
    assert results["modalities"]["image_only"] > results["modalities"]["text_only"]
    for example in results["masks"]:
        assert 0 < np.sum(example["patches"]) < 9
        assert (example["words"][0], example["words"][-1]) == (["[CLS]", True], ["[SEP]", True])
    page = (workdir / "report.html").read_text()
    assert page.count("<figcaption>Discarded") == len(results["masks"]) == 6
    assert "<del>" in page


def test_only_finetuning_changes_the_backbone(run, data, encoders):
    pretrained = built(data, encoders, "ssf")[0].backbone.params["patches"]["kernel"]
    assert 0 < np.abs(state_of(run("finetune")[1]).model["backbone"]["patches"]["kernel"] - pretrained).max() < 1e-3
    assert set(state_of(run("ssf")[1]).model) == {"tuning", "head"}


def test_a_stopped_run_resumes_exactly_and_an_edited_text_is_refused(run, data, encoders, tmp_path):
    values = tiny.captioned_settings(data, encoders, "exemplar_masking")
    log = Monitor.log

    def stopping(self, step, scalars):
        if self.steps and step == 5:
            signal.raise_signal(signal.SIGTERM)
        log(self, step, scalars)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Monitor, "log", stopping)
        with pytest.raises(SystemExit):
            mucil_jax.run(values, tmp_path / "run")
    assert mucil_jax.run(values, tmp_path / "run")["resumed_from"] == {"experience": 1, "step": 7}
    np.testing.assert_equal(vars(state_of(tmp_path / "run")), vars(state_of(run("exemplar_masking")[1])))
    (tmp_path / "other.csv").write_text((data / "texts.csv").read_text().replace("re one", "re two"))
    with pytest.raises(MucilError, match="training images changed"):
        mucil_jax.run(values | {"data.texts": str(tmp_path / "other.csv")}, tmp_path / "run")


def test_a_masked_exemplar_keeps_its_positions_and_swaps_texts_within_its_class(data, encoders):
    method, samples = built(data, encoders, "exemplar_masking")
    whole = samples.take([0, 1, 2])
    kept = np.arange(9) % 3 == 1, (whole.word_places[0] >= 0) & (np.arange(whole.words.shape[1]) != 2)
    rows = [jax.tree.map(lambda leaf, at=at: leaf[at], whole) for at in range(3)]
    buffer = packing.pack([compression.masked(it, kept[0], kept[1]) for it in rows], [0, 0, 1])
    seeds = jax.random.key_data(jax.random.split(jax.random.key(0), 40))
    batch = Batch({"inputs": samples.blank(40), "exemplar": np.repeat([0, 2], 20)}, None, None, seeds)
    drawn = method.samples(buffer, batch)
    texts = [tuple(np.asarray(words)[np.asarray(places) >= 0]) for words, places in zip(*drawn[3:], strict=True)]
    assert [set(texts[:20]), set(texts[20:])] == [
        {tuple(whole.words[at][kept[1]]) for at in it} for it in ([0, 1], [2])
    ]
    assert len(set(texts[:20])) == 2
    hidden = whole._replace(
        places=np.where(kept[0], whole.places, -1), word_places=np.where(kept[1], whole.word_places, -1)
    )
    features = method.mapped(method.features, {})
    np.testing.assert_allclose(features(drawn)[20], features(hidden)[2], atol=1e-5)
    assert np.abs(features(whole)[2] - features(hidden)[2]).max() > 1e-3


@pytest.mark.parametrize(("options", "head"), [({}, None), ({"options.cls": "text", "options.head": 2}, 1)])
def test_the_masks_follow_the_chosen_cls_and_head(data, encoders, options, head):
    method, samples = built(data, encoders, "exemplar_masking", **options)
    taken = samples.take([0, 7, 20])
    backbone = method.backbone
    (attention,) = np.asarray(jax.jit(lambda it: backbone.apply(backbone.params, it, {}, head=head).attention)(taken))
    kept = method.masker({})(taken)
    for row, weights in enumerate(attention):
        scores = weights[0 if options else -10, -9:]
        length = (taken.word_places[row] >= 0).sum()
        words = weights[-9:][scores < scores.mean(), 1 : length - 1].mean(axis=0)
        assert kept.patches[row].tolist() == (scores >= scores.mean()).tolist()
        assert kept.words[row, :length].tolist() == [True, *(words >= words.mean()), True]


def test_cims_heat_finds_a_planted_colour(run, data, encoders):
    method, samples = built(data, encoders, "cim")
    model = state_of(run("cim")[1]).model | {"activation": learned_mask.IDENTITY}
    taken = samples.take([0, 6, 12, 18, 24])
    peaks = []
    for label in range(5):
        scenes = jax.tree.map(lambda leaf, label=label: np.delete(leaf, label, axis=0), taken)
        scenes.patches[:, 5] = taken.patches[label, 5]
        peaks += method.annotated(model, scenes, label, None).argmax(axis=1).tolist()
    assert peaks.count(5) >= 12  # Of 20, where chance gives two.


def test_a_prompted_answer_does_not_depend_on_the_rest_of_the_batch(run, data, encoders):
    for name in ("l2p", "dual_prompt"):
        method, samples = built(data, encoders, name)
        predict = method.predictor(state_of(run(name)[1]).model, None)
        answers = [predict(samples.take([0, *others])).class_logits[0] for others in ([1, 2, 3], [27, 28, 29])]
        np.testing.assert_allclose(*answers, atol=1e-5)


def test_missing_and_long_texts_are_reported(colours, encoders, tmp_path, log):
    values = tiny.captioned_settings(colours, encoders, "ssf", **{"data.text_tokens": 9, "train.epochs": 1})
    lines = (colours / "texts.csv").read_text().splitlines()
    (colours / "texts.csv").write_text("\n".join(lines[:-2]))
    results = mucil_jax.run(values | {"num_experiences": 1, "eval.yardsticks": True}, tmp_path / "run")
    assert results["texts"] == {"missing": 2, "cut": sum(len(line.split()[1]) == 4 for line in lines[1:-2])}
    assert "train/yellow/05.png" in log.text
    assert results["yardsticks"]["ridge"] > 0.8
    with pytest.raises(MucilError, match="runs only as a benchmark"):
        Learner(tmp_path / "run").predict(colours / "test")
    with pytest.raises(MucilError, match="None of these images has a text"):
        mucil_jax.run(values | {"data.texts": ""}, tmp_path / "none")


def test_a_run_may_read_one_modality(colours, encoders, tmp_path):
    values = tiny.captioned_settings(colours, encoders, "exemplar_masking")
    assert mucil_jax.run(values | {"data.modality": "image", "data.texts": ""}, tmp_path / "image")["faa"] >= 0.8
    for path in colours.glob("*/*/*.png"):
        tiny.write_image(path)
    assert mucil_jax.run(values | {"data.modality": "text", "train.epochs": 20}, tmp_path / "text")["faa"] > 0.4


@pytest.mark.parametrize("thinning", ["attention", "random"])
def test_thinned_exemplars_for_mucil_fill_the_bytes_of_whole_ones(settings, tmp_path, thinning):
    plain = {"method": "mucil_plus", "options.statistics": False, "replay.strategy": "er", "replay.balanced": True}
    thin = {"options.sampled_patches": 1, "options.thinning": thinning, "options.sampled_concepts": 0}
    results = mucil_jax.run(settings | plain | thin, tmp_path / "run")
    assert results["stored_exemplars"] == 20
    assert results["memory_bytes"] <= 10 * (5 * tiny.WIDTH * 2 + 4)
    config = resolve_config(settings | plain | thin)
    method = METHODS["mucil_plus"](config)
    inputs = RunInputs(Components.of(config))
    state = state_of(tmp_path / "run")
    known = checkpoints.load(tmp_path / "run" / "checkpoints" / "experience_01").known
    tokens = inputs.train.features.take(np.arange(30))
    maps = method.concept_locator(state.model, known, None, None)(tokens).concepts
    is_best = []
    for (cls, patch), label in zip(state.memory["buffer"]["inputs"], state.memory["buffer"]["labels"], strict=True):
        (row,) = np.flatnonzero((tokens[:, 0] == cls).all(axis=1))
        if label >= 3:  # These were thinned by the last model.
            is_best.append((tokens[row, 1 + maps[row, known.matrix[label]].mean(axis=0).argmax()] == patch).all())
    assert all(is_best) == (thinning == "attention")


def test_the_rational_activation():
    activation = np.array([1.0, 2, 0, 0, 0, 1, -1, 0, 0, 0.5])
    np.testing.assert_allclose(learned_mask.rational(activation, np.array([2.0, 1])), [37 / 7, 4 / 1.5])
    np.testing.assert_allclose(learned_mask.rational(learned_mask.IDENTITY, np.array([-3.0, 0.5])), [-3, 0.5])


def test_the_look_ahead_rates_a_step_on_compressed_samples_by_whole_ones():
    head = {"kernel": np.zeros((1, 2)), "bias": np.zeros(2)}
    compressed = (np.array([[2.0]]), np.array([0]))
    # The step makes the kernel (1, -1) and the bias (0.5, -0.5), so the whole sample's logits differ by 3.
    found = learned_mask.look_ahead_loss(head, compressed, (np.array([[1.0]]), np.array([0])), rate=1.0)
    assert found == pytest.approx(np.log(1 + np.exp(-3)) + 0.2 * np.log(2))


def test_cims_learned_mask_has_a_lower_outer_loss_than_grad_cam(run, data, encoders):
    method, samples = built(data, encoders, "cim")
    state = state_of(run("cim")[1])
    train = Examples(samples, np.repeat(np.arange(5), 6)).of_classes(range(3, 5))
    batches = [method.mask_batch(train, np.random.RandomState(seed)) for seed in range(4)]
    loss = jax.jit(method.mask_loss)
    plain, learned = (
        np.mean([loss(activation, method.frozen(), state.model, batch) for batch in batches])
        for activation in (learned_mask.IDENTITY, np.float32(state.info["activation"]))
    )
    assert learned < plain


def test_a_cim_run_from_before_the_learned_mask_goes_on_without_it(data, encoders):
    saved = nest(flatten(resolve_config(tiny.captioned_settings(data, encoders, "cim"))))
    assert saved_config(saved, data).options["mask_steps"] == 20
    del saved["options"]["mask_steps"]
    assert saved_config(saved, data).options["mask_steps"] == 0


def test_black_boxes_on_images_alone_stand_in_one_table_with_concept_methods(data, encoders, tmp_path):
    shared = tiny.settings(data, encoders) | {"num_experiences": 1}
    runs = {tmp_path: mucil_jax.run(shared | {"method": "ridge_cbm", "options.width": 100}, tmp_path / "ridge")}
    alone = {"text_encoder.name": "", "data.modality": "image", "train.learning_rate": 0.03, "train.epochs": 10}
    for method in ("l2p", "dual_prompt", "ease"):
        runs[tmp_path / method] = mucil_jax.run(shared | alone | {"method": method}, tmp_path / method)
    table = compare(runs)
    assert table.warnings == []
    assert min(row.figures[0].mean for row in table.rows) >= 0.8
    with pytest.raises(MucilError, match=r"Set `data\.modality=image`"):
        mucil_jax.run(shared | {"method": "l2p", "text_encoder.name": ""}, tmp_path / "refused")


def test_with_no_text_model_the_backbone_is_the_image_encoder(data, encoders):
    method, samples = built(data, encoders, "ease", **{"text_encoder.name": "", "data.modality": "image"})
    encoder = load_image_encoder(method.config.image_encoder)
    expected = encoder.apply(encoder.params, encoder.preprocess(samples.images[0].load())[None])[:, 0]
    found = jax.jit(method.backbone.apply)(method.backbone.params, samples.take([0]), {}).features
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert Components.of(method.config).encoders.token_shape[0] == 1 + 9


def test_contextual_words_are_read_by_the_text_model_at_their_own_places(data, encoders):
    method, samples = built(data, encoders, "ssf", **{"text_encoder.contextual": True, "data.modality": "text"})
    backbone = method.backbone
    taken = samples.take([0])
    expected = load_text_encoder(method.config.text_encoder).encode(["a bl one"])
    apply = jax.jit(backbone.apply)
    found = apply(backbone.params, taken, {}).features
    np.testing.assert_allclose(found, 2 * expected / np.sqrt(np.mean(expected**2)), atol=1e-4)
    dropped = taken._replace(word_places=np.where(taken.word_places == 2, -1, taken.word_places))
    packed = taken._replace(
        words=np.delete(taken.words, 2, axis=1), word_places=np.delete(taken.word_places, 2, axis=1)
    )
    with_gap, without = (apply(backbone.params, it, {}).features for it in (dropped, packed))
    np.testing.assert_allclose(with_gap, without, atol=1e-5)
    assert np.abs(with_gap - found).max() > 0.01


def test_contextual_words_together_draw_the_attention_of_one_token(data, encoders):
    """With all weights at zero, attention is even: the words, the image's CLS and nine patches get 1/11 each."""
    method, samples = built(data, encoders, "ssf", **{"text_encoder.contextual": True})
    taken = samples.take([0])
    zeros = jax.tree.map(np.zeros_like, method.backbone.params)
    attention = jax.jit(method.backbone.apply)(zeros, taken, {}).attention
    words = taken.words.shape[1]
    assert (taken.word_places >= 0).sum() > 1
    np.testing.assert_allclose(attention[..., :words].sum(axis=-1), 1 / 11, atol=1e-6)
    np.testing.assert_allclose(attention[..., words:], 1 / 11, atol=1e-6)


def test_with_contextual_words_the_text_alone_tells_the_class(data, encoders, tmp_path):
    settings = tiny.captioned_settings(data, encoders, "exemplar_masking", num_experiences=1)
    results = mucil_jax.run(
        settings | {"text_encoder.contextual": True, "data.modality": "text", "train.epochs": 60}, tmp_path
    )
    assert results["faa"] >= 0.8
