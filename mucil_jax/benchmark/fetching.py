"""Downloading what runs need ahead of time, and naming all that is missing when nothing can be downloaded."""

from collections.abc import Callable, Iterable, Sequence

from mucil_jax.benchmark.inputs import benchmark_for
from mucil_jax.config.schema import Config
from mucil_jax.encoders.hub import HubModel
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.encoders.text_families import load_tokenizer
from mucil_jax.errors import MucilError
from mucil_jax.methods.image_text.backbone import load_backbone
from mucil_jax.methods.registry import METHODS
from mucil_jax.runtime.progress import log

_Needs = dict[object, tuple[str, Callable[[], object]]]


def _needs(config: Config) -> _Needs:
    """By the settings that decide it: each thing's name, and a function that loads and tries it."""

    method, image, text = METHODS[config.method](config), config.image_encoder, config.text_encoder
    is_stream = method.input == "samples"

    def data() -> None:
        benchmark = benchmark_for(config, method)
        for split in (benchmark.train, benchmark.test):
            split.images[0].load()

    needs: _Needs = {(config.data, is_stream): (f"the data set {config.data.name}", data)}
    if not is_stream:
        needs[image] = f"the image encoder {image.name}", lambda: load_image_encoder(image)
        needs[text] = f"the text encoder {text.name}", lambda: load_text_encoder(text).encode(["a test"])
        return needs

    def words() -> None:
        load_tokenizer(HubModel(text.name, text.revision, "text_encoder.name")).split(["a test"], 8)

    needs[image, text] = f"the backbone {image.name}", lambda: load_backbone(config)
    needs[text, "tokenizer"] = f"the tokenizer of {text.name}", words
    return needs


def fetch(configs: Sequence[Config]) -> list[str]:
    """Downloads and test-loads all that the runs need, and returns the names. One failure does not stop the rest."""
    needs = {key: need for config in configs for key, need in _needs(config).items()}
    _load_all(needs.values())
    return list(dict.fromkeys(name for name, _ in needs.values()))


def _load_all(needs: Iterable[tuple[str, Callable[[], object]]]) -> None:
    problems: dict[str, None] = {}
    for name, load in needs:
        log.info("Loading %s.", name)
        try:
            load()
        except MucilError as error:
            problems[f"- {name[0].upper()}{name[1:]}: {error}"] = None
    if problems:
        raise MucilError("\n".join(["These are missing or cannot be loaded:", *problems]))
