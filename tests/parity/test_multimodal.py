"""MuCIL's outputs, losses, gradients and updates against a PyTorch version built on `FlavaMultimodalModel`."""

import flax.traverse_util
import jax
import numpy as np
import optax
import pytest

from mucil_jax.methods.multimodal.mucil import MucilObjective
from mucil_jax.methods.multimodal.reading import Constants, forward
from mucil_jax.methods.registry import resolve_config
from mucil_jax.methods.rehearsal import LossSettings
from mucil_jax.nn.mucil import Mucil
from mucil_jax.training.step import Batch, make_optimizer

pytestmark = pytest.mark.parity


def reference_model(width, heads, hidden):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.FlavaMultimodalConfig(
        hidden_size=width, num_hidden_layers=2, num_attention_heads=heads, intermediate_size=hidden
    )
    parts = {
        "encoder": transformers.FlavaMultimodalModel(config, add_pooling_layer=False),
        "concept_neuron": torch.nn.Linear(width, 1),
        "grounding": torch.nn.Linear(width, width),
    }
    model = torch.nn.ModuleDict(parts)
    for parameter in model.parameters():
        parameter.data.add_(0.5 * width**-0.5 * torch.randn_like(parameter))
    return model


def as_flax(model, read):
    """The model's values or gradients, in our tree. Every PyTorch parameter is used once."""
    left = dict(model.named_parameters())
    flat = {"encoder/cls": read(left.pop("encoder.cls_token")).reshape(-1)}

    def take(ours, theirs):
        weight = read(left.pop(f"{theirs}.weight"))
        flat[f"{ours}/{'scale' if weight.ndim == 1 else 'kernel'}"] = weight.T
        flat[f"{ours}/bias"] = read(left.pop(f"{theirs}.bias"))

    for name in ("concept_neuron", "grounding"):
        take(name, name)
    take("encoder/output_norm", "encoder.layernorm")
    # Found by the ends of their names, which have stayed the same while transformers moved modules about.
    block = {
        "query": ("query", "q_proj"),
        "key": ("key", "k_proj"),
        "value": ("value", "v_proj"),
        "attention_out": ("attention.output.dense", "o_proj"),
        "mlp_in": ("intermediate.dense", "fc1"),
        "mlp_out": ("output.dense", "fc2"),
        "attention_norm": ("layernorm_before",),
        "mlp_norm": ("layernorm_after",),
    }
    for index in range(2):
        for ours, endings in block.items():
            modules = {name.rpartition(".")[0] for name in left if f".{index}." in name}
            (theirs,) = (module for module in modules if module.endswith(endings))
            take(f"encoder/block_{index}/{ours}", theirs)
    assert not left
    return flax.traverse_util.unflatten_dict(flat, sep="/")


def reference_losses(model, tokens, constants, labels, form):
    import torch
    from torch.nn import functional

    tokens, anchors, classes, matrix, labels = map(torch.as_tensor, (tokens, *constants, labels))
    sequence = torch.cat([tokens, anchors.expand(len(tokens), -1, -1)], dim=1)
    embeddings = model["encoder"](sequence).last_hidden_state[:, -len(anchors) :]
    class_logits = (embeddings @ classes.T).mean(dim=1)
    concept_logits = model["concept_neuron"](embeddings)[..., 0]
    active = matrix[labels]
    bce = functional.binary_cross_entropy(concept_logits.sigmoid(), active.float(), reduction="none")
    if form == "code":
        share = active.float().mean()
        concept = (1 - share) * bce[active].mean() + share * bce[~active].mean()
    else:
        shares = active.float().mean(dim=1, keepdim=True)
        concept = (torch.where(active, 1 - shares, shares) * bce).sum(dim=1).mean()
    losses = {
        "class_loss": functional.cross_entropy(class_logits, labels),
        "concept_loss": concept,
        "grounding_loss": -functional.cosine_similarity(model["grounding"](embeddings), anchors, dim=-1).mean(),
    }
    losses["loss"] = losses["class_loss"] + 5 * losses["concept_loss"] + 10 * losses["grounding_loss"]
    return (embeddings, class_logits, concept_logits), losses


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4, rtol=0), ours, theirs)


@pytest.mark.parametrize(
    ("width", "heads", "hidden", "tokens", "concepts", "form"),
    [(768, 12, 2304, 197, 925, "code"), (32, 4, 48, 9, 14, "code"), (32, 4, 48, 9, 14, "paper")],
)
def test_outputs_losses_and_gradients(width, heads, hidden, tokens, concepts, form):
    sizes = {"model.width": width, "model.heads": heads, "model.hidden": hidden}
    config = resolve_config(sizes | {"loss.concept_form": form})
    random = np.random.RandomState(0)
    images = random.randn(3, tokens, width).astype(np.float32)
    labels = np.array([0, 3, 1])
    anchors = random.randn(concepts, width)
    classes = random.randn(5, width) * 4 / width**0.5
    constants = Constants(anchors.astype(np.float32), classes.astype(np.float32), random.rand(5, concepts) < 0.3)
    model = reference_model(width, heads, hidden)
    params = as_flax(model, lambda parameter: parameter.detach().numpy())
    outputs, losses = reference_losses(model, images, constants, labels, form)
    losses["loss"].backward()

    objective = MucilObjective(LossSettings.of(config))
    batch = Batch({"inputs": images, "labels": labels}, np.ones(3, bool), np.zeros(3, bool), None)

    def loss(params, constants, batch):
        scalars = objective.losses(params, constants, batch, objective.totals(constants, batch))
        return scalars["loss"], scalars

    gradient, scalars = jax.jit(jax.grad(loss, has_aux=True))(params, constants, batch)
    found = jax.jit(forward, static_argnums=0)(Mucil(config.model), params, constants, images)
    assert_close(
        (found.embeddings, found.class_logits, found.concept_logits), tuple(x.detach().numpy() for x in outputs)
    )
    assert_close({name: scalars[name] for name in losses}, {name: value.item() for name, value in losses.items()})
    assert_close(gradient, as_flax(model, lambda parameter: parameter.grad.numpy()))
    assert np.abs(gradient["encoder"]["block_0"]["key"]["kernel"]).max() > 1e-3


def test_the_optimiser_is_pytorchs_adam_with_coupled_decay():
    import torch

    config = resolve_config({"train.weight_decay": 0.3, "train.learning_rate": 0.1, "train.clip_norm": 1.0}).train
    ours = np.float32([1, -2, 3])
    gradients = np.random.RandomState(0).randn(6, 3).astype(np.float32)
    theirs = torch.nn.Parameter(torch.tensor(ours))
    adam = torch.optim.Adam([theirs], lr=0.1, weight_decay=0.3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, T_max=6, eta_min=1e-4)
    optimizer = make_optimizer(config, steps=6)
    state = optimizer.init(ours)
    for gradient in gradients:
        theirs.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([theirs], 1.0)
        adam.step()
        schedule.step()
        update, state = optimizer.update(gradient, state, ours)
        ours = optax.apply_updates(ours, update)
    np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)
