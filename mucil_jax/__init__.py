"""Image classifiers that learn new classes over time and explain each prediction in named concepts.

The names listed here are the public interface; all else is private. They load on first use, because JAX is slow to
import.
"""

import importlib
from typing import TYPE_CHECKING, Any

from mucil_jax.runtime import telemetry as _telemetry

__version__ = "0.2.0"

_telemetry.turn_off()  # Here, because every way into the package passes here before it loads another library.

_PUBLIC = {
    "benchmark.running": ["run"],
    "concepts.lists": ["ConceptLists"],
    "config.files": ["default_config", "load_config"],
    "datasets.dataset": ["Dataset", "Split"],
    "datasets.registry": ["register_dataset"],
    "encoders.protocols": ["ImageEncoder", "TextEncoder"],
    "encoders.registry": ["register_image_encoder", "register_text_encoder"],
    "errors": [
        "BusyError",
        "CancelledError",
        "ConfigError",
        "DamagedError",
        "InputError",
        "MucilError",
        "NotFoundError",
        "ResourceError",
        "UnsupportedError",
    ],
    "files.images": ["ArrayImage", "ImageSource", "file_image"],
    "learner.auditing": ["Ignored"],
    "learner.contents": ["Label"],
    "learner.joining": ["count_by_day"],
    "learner.learner": ["Learner"],
    "learner.outputs": [
        "Answer",
        "Burst",
        "Change",
        "ClassMotif",
        "ConceptMap",
        "Crop",
        "DayCount",
        "Effect",
        "Evidence",
        "Explanation",
        "Finding",
        "LearnedPhoto",
        "Neighbour",
        "Placement",
        "Presence",
        "Recall",
        "Score",
        "SetAside",
        "Suggestion",
        "Suspect",
        "Written",
    ],
    "methods.abilities": ["HeatMaps"],
    "methods.bottlenecks.cbm": ["imbalance_ratios"],
    "methods.building_blocks": ["TrainingBatch", "refill_buffer", "train_with_replay"],
    "methods.checking.running": ["check_method"],
    "methods.multimodal.mucil": ["MucilBase"],
    "methods.pixels": ["PixelsBase"],
    "methods.protocol": ["Experience", "Known", "Method", "State"],
    "methods.registry": ["register_method"],
    "methods.tags": ["Tags"],
    "model.miss_rate": ["Tradeoff"],
    "nn.bottleneck": ["grad_cam", "grown", "linear"],
    "nn.losses": ["class_loss", "code_concept_loss", "grounding_loss", "paper_concept_loss"],
    "nn.mucil": ["Mucil", "MucilOutputs"],
    "nn.outputs": ["Prediction"],
    "runtime.progress": ["Progress"],
    "training.augmentation": ["augment"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = [
    "Answer",
    "ArrayImage",
    "Burst",
    "BusyError",
    "CancelledError",
    "Change",
    "ClassMotif",
    "ConceptLists",
    "ConceptMap",
    "ConfigError",
    "Crop",
    "DamagedError",
    "Dataset",
    "DayCount",
    "Effect",
    "Evidence",
    "Experience",
    "Explanation",
    "Finding",
    "HeatMaps",
    "Ignored",
    "ImageEncoder",
    "ImageSource",
    "InputError",
    "Known",
    "Label",
    "LearnedPhoto",
    "Learner",
    "Method",
    "Mucil",
    "MucilBase",
    "MucilError",
    "MucilOutputs",
    "Neighbour",
    "NotFoundError",
    "PixelsBase",
    "Placement",
    "Prediction",
    "Presence",
    "Progress",
    "Recall",
    "ResourceError",
    "Score",
    "SetAside",
    "Split",
    "State",
    "Suggestion",
    "Suspect",
    "Tags",
    "TextEncoder",
    "Tradeoff",
    "TrainingBatch",
    "UnsupportedError",
    "Written",
    "augment",
    "check_method",
    "class_loss",
    "code_concept_loss",
    "count_by_day",
    "default_config",
    "file_image",
    "grad_cam",
    "grounding_loss",
    "grown",
    "imbalance_ratios",
    "linear",
    "load_config",
    "paper_concept_loss",
    "refill_buffer",
    "register_dataset",
    "register_image_encoder",
    "register_method",
    "register_text_encoder",
    "run",
    "train_with_replay",
]

if TYPE_CHECKING:  # What type checkers and editors see.
    from mucil_jax.benchmark.running import run
    from mucil_jax.concepts.lists import ConceptLists
    from mucil_jax.config.files import default_config, load_config
    from mucil_jax.datasets.dataset import Dataset, Split
    from mucil_jax.datasets.registry import register_dataset
    from mucil_jax.encoders.protocols import ImageEncoder, TextEncoder
    from mucil_jax.encoders.registry import register_image_encoder, register_text_encoder
    from mucil_jax.errors import (
        BusyError,
        CancelledError,
        ConfigError,
        DamagedError,
        InputError,
        MucilError,
        NotFoundError,
        ResourceError,
        UnsupportedError,
    )
    from mucil_jax.files.images import ArrayImage, ImageSource, file_image
    from mucil_jax.learner.auditing import Ignored
    from mucil_jax.learner.contents import Label
    from mucil_jax.learner.joining import count_by_day
    from mucil_jax.learner.learner import Learner
    from mucil_jax.learner.outputs import (
        Answer,
        Burst,
        Change,
        ClassMotif,
        ConceptMap,
        Crop,
        DayCount,
        Effect,
        Evidence,
        Explanation,
        Finding,
        LearnedPhoto,
        Neighbour,
        Placement,
        Presence,
        Recall,
        Score,
        SetAside,
        Suggestion,
        Suspect,
        Written,
    )
    from mucil_jax.methods.abilities import HeatMaps
    from mucil_jax.methods.bottlenecks.cbm import imbalance_ratios
    from mucil_jax.methods.building_blocks import TrainingBatch, refill_buffer, train_with_replay
    from mucil_jax.methods.checking.running import check_method
    from mucil_jax.methods.multimodal.mucil import MucilBase
    from mucil_jax.methods.pixels import PixelsBase
    from mucil_jax.methods.protocol import Experience, Known, Method, State
    from mucil_jax.methods.registry import register_method
    from mucil_jax.methods.tags import Tags
    from mucil_jax.model.miss_rate import Tradeoff
    from mucil_jax.nn.bottleneck import grad_cam, grown, linear
    from mucil_jax.nn.losses import class_loss, code_concept_loss, grounding_loss, paper_concept_loss
    from mucil_jax.nn.mucil import Mucil, MucilOutputs
    from mucil_jax.nn.outputs import Prediction
    from mucil_jax.runtime.progress import Progress
    from mucil_jax.training.augmentation import augment
else:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
