"""Downloading what runs need ahead of time, and naming all that is missing when nothing can be downloaded."""

from collections.abc import Callable, Iterable, Sequence

from mucil_jax.config.schema import Config
from mucil_jax.console import log
from mucil_jax.data.benchmark import load_benchmark
from mucil_jax.encoders.registry import load_image_encoder, load_text_encoder
from mucil_jax.errors import MucilError
from mucil_jax.methods.abilities import TakesBareClasses
from mucil_jax.methods.registry import METHODS


def _needs(config: Config) -> dict[object, tuple[str, Callable[[], object]]]:
    """By the settings that decide it: each thing's name, and a function that loads and tries it."""

    def data() -> None:
        benchmark = load_benchmark(config, allow_bare=isinstance(METHODS[config.method](config), TakesBareClasses))
        for split in (benchmark.train, benchmark.test):
            split.images[0].load()

    image, text = config.image_encoder, config.text_encoder
    return {
        config.data: (f"the data set {config.data.name}", data),
        image: (f"the image encoder {image.name}", lambda: load_image_encoder(image)),
        text: (f"the text encoder {text.name}", lambda: load_text_encoder(text).encode(["a test"])),
    }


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
