"""Image classifiers that learn new classes over time and explain each prediction in named concepts.

The names listed here are the public interface; all else is private. They load on first use, because JAX is slow to
import.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_PUBLIC = {
    "errors": ["MucilError"],
    "config.files": ["default_config", "load_config"],
    "benchmark.running": ["run"],
    "learner.learner": ["Learner"],
    "learner.outputs": ["Answer", "Change", "Effect", "Explanation", "Neighbour", "Recall", "Score"],
    "concepts.lists": ["ConceptLists"],
    "datasets.dataset": ["Dataset", "Split"],
    "files.images": ["ArrayImage", "ImageSource", "file_image"],
    "datasets.registry": ["register_dataset"],
    "encoders.protocols": ["ImageEncoder", "TextEncoder"],
    "encoders.registry": ["register_image_encoder", "register_text_encoder"],
    "methods.protocol": ["Experience", "Known", "Method", "State"],
    "methods.registry": ["register_method"],
    "nn.outputs": ["Prediction"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
