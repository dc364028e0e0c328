"""Every config key, with its type, default and allowed values.

A field without a default depends on the method: it is a placeholder until `resolve` fills it in.
"""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal


@dataclasses.dataclass(frozen=True)
class Range:
    """The allowed values of a number: `low <= value < high`."""

    low: float
    high: float = float("inf")


Count = Annotated[int, Range(0, 2**31)]
Positive = Annotated[int, Range(1, 2**31)]
Amount = Annotated[float, Range(0)]
Precision = Literal["float32", "bfloat16"]
EncoderPrecision = Literal["float32", "bfloat16", "int8"]
Scenario = Literal["class", "task", "domain", "online"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """The `data` section: which data set to read, and how to order and split it."""

    name: str = "folder"
    path: str = ""
    concepts: str = ""
    photo_concepts: str = ""
    texts: str = ""
    text_tokens: Annotated[int, Range(2, 4097)] = 128
    captions: Annotated[int, Range(1, 11)] = 1
    modality: Literal["both", "image", "text"] = "both"
    tfds: str = ""
    num_classes: Count = 0
    train_per_class: Count = 0
    test_per_class: Count = 0
    shuffle_classes: bool = False
    shuffle_concepts: bool = False
    class_order: tuple[str, ...] = ()
    domain_order: tuple[str, ...] = ()
    attribute_threshold: Annotated[float, Range(0, 100.001)] = 0.0
    validation_fraction: Annotated[float, Range(0, 1)] = 0.0
    score_on: Literal["test", "validation"] = "test"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageEncoderConfig:
    """The `image_encoder` section: the pretrained model that turns images into features."""

    name: str = "google/vit-base-patch16-224-in21k"
    revision: str = ""
    size: Count = 0
    resize: Literal["checkpoint", "bicubic", "draft"] = "checkpoint"
    cache: bool = True
    fast: bool = False  # Has no effect. Saved models hold it.
    precision: EncoderPrecision = "float32"
    adapt: bool = False
    adapt_steps: Annotated[int, Range(1, 100_001)] = 96
    adapt_distillation: Amount = 5.0
    page: Count = 0
    black_level: float = 0.0
    white_level: Annotated[float, Range(-1)] = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextEncoderConfig:
    """The `text_encoder` section: the pretrained model that embeds class names and concepts."""

    name: str = "facebook/flava-full"
    revision: str = ""
    contextual: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The `model` section: the size and form of the network that is trained."""

    width: Positive = 768
    depth: Positive = 2
    heads: Positive = 12
    hidden: Positive = 2304
    attention: Literal["softmax", "linear"] = "softmax"
    norm: Literal["pre", "post"] = "pre"
    cls_token: bool = True
    class_pooling: Literal["mean", "sum"] = "mean"
    logit_scale: Amount = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The `loss` section: the weights and form of the concept and grounding losses."""

    concept_weight: Amount
    grounding_weight: Amount
    concept_form: Literal["code", "paper"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayConfig:
    """The `replay` section: how many examples of earlier experiences are kept, and how they are used."""

    strategy: Literal["none", "er", "agem", "derpp", "derpp_frozen"]
    size: Count = 500
    budget: Amount = 5.0
    balanced: bool = False
    concepts: bool = True
    distill_weight: Amount


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The `train` section: the optimiser and the gradient loop."""

    epochs: Positive
    batch_size: Positive
    learning_rate: Amount
    final_learning_rate: Amount
    weight_decay: Amount
    clip_norm: Amount
    muon_width: Count
    tuning_scale: Amount = 1.0
    keep: Literal["last", "best"] = "last"
    precision: Precision = "float32"
    micro_batch_size: Count = 0
    checkpoint_seconds: Amount = 300.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """The `eval` section: what is measured besides accuracy. `yardsticks` turns the reference classifiers on."""

    concepts: bool = True
    yardsticks: bool = True
    probe_per_class: Count = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """All of a run's settings, checked. `options` holds those that only the chosen method has."""

    seed: Count = 0
    scenario: Scenario = "class"
    num_experiences: Positive = 5
    first_classes: Count = 0
    online_lessons: Positive = 5
    method: str = "mucil"
    data: DataConfig
    image_encoder: ImageEncoderConfig
    text_encoder: TextEncoderConfig
    model: ModelConfig
    loss: LossConfig
    replay: ReplayConfig
    train: TrainConfig
    eval: EvalConfig
    options: Mapping[str, Any]
