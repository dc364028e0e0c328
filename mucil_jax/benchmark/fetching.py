"""Downloading what runs need ahead of time, and naming all that is missing when nothing can be downloaded."""

from collections.abc import Sequence

from mucil_jax.benchmark.inputs import benchmark_for
from mucil_jax.config.schema import Config
from mucil_jax.encoders.pair import Download
from mucil_jax.errors import Message, MucilError, ResourceError, joined
from mucil_jax.methods.abilities import Downloading
from mucil_jax.model.components import Components
from mucil_jax.runtime.progress import log


def fetch(configs: Sequence[Config]) -> list[str]:
    """Downloads and test-loads all that the runs need, and returns the names. One failure does not stop the rest."""
    downloads = {download.key: download for config in configs for download in _downloads(config)}
    names = list(dict.fromkeys(download.name for download in downloads.values()))
    problems = []
    for key in list(downloads):
        download = downloads.pop(key)  # So that a model is freed once it has been tried.
        log.info("Loading %s.", download.name)
        try:
            download.load()
        except MucilError as error:
            problems.append(Message(f"- {download.name[0].upper()}{download.name[1:]}: ", error))
    if problems:
        raise ResourceError(joined("\n", ["These are missing or cannot be loaded:", *dict.fromkeys(problems)]))
    return names


def _downloads(config: Config) -> list[Download]:
    components = Components.of(config)

    def try_data() -> None:
        benchmark = benchmark_for(components)
        for split in (benchmark.train, benchmark.test):
            split.images[0].load()

    data = Download((config.data, components.encoders.reads_texts), f"the data set {config.data.name}", try_data)
    own = components.method.own_downloads() if isinstance(components.method, Downloading) else []
    return [data, *components.encoders.downloads(), *own]
