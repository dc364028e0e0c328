import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mucil_jax.config.schema import ModelConfig
from mucil_jax.nn.block import Block, BlockSpec
from mucil_jax.nn.gradients import written_out
from mucil_jax.nn.layers import LayerNorm
from mucil_jax.nn.mucil import Mucil, MultimodalEncoder

SMALL = ModelConfig(width=8, heads=2, hidden=12)
RANDOM = np.random.RandomState(0)
IMAGE, CONCEPTS, CLASSES = (RANDOM.randn(*shape).astype(np.float32) for shape in ((3, 5, 8), (4, 8), (2, 8)))


def lively(module, *inputs):
    """Weights large enough that attention is far from uniform."""
    random = np.random.RandomState(1)
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return jax.tree.map(lambda leaf: 0.5 * random.randn(*leaf.shape).astype(np.float32), shapes)


@pytest.mark.parametrize(("concepts", "classes"), [(1, 1), (925, 100), (10_000, 1000)])
def test_the_papers_model_has_12_408_577_parameters_whatever_it_knows(concepts, classes):
    inputs = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((1, 197, 768), (concepts, 768), (classes, 768))]
    params = jax.eval_shape(Mucil(ModelConfig()).init, jax.random.key(0), *inputs)
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == 12_408_577


def plain_encoder(config, params, image, concepts):
    """One sequence, every row through every block, and each attention matrix written out."""
    cls = [jnp.tile(params["cls"], (len(image), 1, 1))] if config.cls_token else []
    x = jnp.concatenate([*cls, image, jnp.tile(concepts, (len(image), 1, 1))], axis=1)
    rows = []
    for index in range(config.depth):
        spec = BlockSpec(config.width, config.heads, config.hidden, config.norm)
        block = Block(spec).bind({"params": params[f"block_{index}"]})
        queries, keys, values = block.project(x)
        if config.attention == "softmax":
            weights = jax.nn.softmax(queries @ keys.mT / np.sqrt(queries.shape[-1]))
        else:
            weights = (jax.nn.elu(queries) + 1) @ (jax.nn.elu(keys) + 1).mT
            weights /= weights.sum(axis=-1, keepdims=True) + 1e-6
        x = block.finish(x, weights @ values)
        rows.append(weights[..., -len(concepts) :, len(cls) : -len(concepts)])
    if config.norm == "pre":
        x = LayerNorm(1e-12).apply({"params": params["output_norm"]}, x)
    return x[:, -len(concepts) :], jnp.stack(rows, axis=1)


@pytest.mark.parametrize(
    "changes", [{}, {"depth": 3, "cls_token": False}, {"attention": "linear"}, {"attention": "linear", "norm": "post"}]
)
@written_out()
def test_the_savings_change_neither_outputs_nor_gradients(changes):
    config = dataclasses.replace(SMALL, **changes)
    module = MultimodalEncoder(config)
    params = lively(module, IMAGE, CONCEPTS)["params"]

    def differentiated(encode):
        def loss(params, image, concepts):
            outputs = encode(params, image, concepts)
            return jnp.sin(outputs[0]).sum(), outputs

        return jax.jit(jax.grad(loss, argnums=(0, 1, 2), has_aux=True))(params, IMAGE, CONCEPTS)

    ours = differentiated(lambda params, *inputs: module.apply({"params": params}, *inputs))
    plain = differentiated(lambda *inputs: plain_encoder(config, *inputs))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=5e-5, rtol=1e-4), ours, plain)


@pytest.mark.parametrize("attention", ["softmax", "linear"])
def test_a_prediction_depends_on_neither_the_batch_nor_the_order_of_concepts(attention):
    module = Mucil(dataclasses.replace(SMALL, attention=attention))
    params = lively(module, IMAGE, CONCEPTS, CLASSES)
    whole = jax.jit(module.apply)(params, IMAGE, CONCEPTS, CLASSES)
    alone = jax.jit(module.apply)(params, IMAGE[1:2], CONCEPTS[::-1], CLASSES)
    np.testing.assert_allclose(alone.class_logits[0], whole.class_logits[1], atol=1e-5)
    np.testing.assert_allclose(alone.concept_logits[0, ::-1], whole.concept_logits[1], atol=1e-5)
    assert np.abs(whole.class_logits[0] - whole.class_logits[1]).max() > 1e-3


@pytest.mark.parametrize("attention", ["softmax", "linear"])
def test_a_decoupled_concept_ignores_other_concepts_and_the_number_of_patches(attention):
    module = Mucil(dataclasses.replace(SMALL, attention=attention), decoupled=True, whitened=True)
    params = lively(module, IMAGE, CONCEPTS, CLASSES)
    apply = jax.jit(module.apply)
    whole = apply(params, IMAGE, CONCEPTS, CLASSES)
    chosen = np.array([[3, 1], [0, 2], [2, 2]])
    every_patch_twice = np.concatenate([IMAGE, IMAGE[:, 1:]], axis=1)
    some = apply(params, every_patch_twice, CONCEPTS, CLASSES, chosen, np.full((3, 2), 2.0))
    np.testing.assert_allclose(some.concept_logits, np.take_along_axis(whole.concept_logits, chosen, 1), atol=1e-4)
    np.testing.assert_allclose(some.class_logits[2], whole.embeddings[2, 2] @ CLASSES.T, atol=1e-4)


@pytest.mark.parametrize(("pooling", "reduce"), [("mean", np.mean), ("sum", np.sum)])
def test_a_class_logit_pools_each_concepts_product_with_the_class_anchor(pooling, reduce):
    module = Mucil(dataclasses.replace(SMALL, class_pooling=pooling, logit_scale=0.5))
    outputs = jax.jit(module.apply)(lively(module, IMAGE, CONCEPTS, CLASSES), IMAGE, CONCEPTS, CLASSES)
    np.testing.assert_allclose(outputs.class_logits, 0.5 * reduce(outputs.embeddings @ CLASSES.T, axis=1), atol=1e-5)
