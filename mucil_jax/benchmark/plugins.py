"""Which plug-ins a run uses, and whether their code is still what the run recorded."""

from collections.abc import Mapping
from pathlib import Path

from mucil_jax.config.schema import Config
from mucil_jax.runtime.plugin_code import UNKNOWN
from mucil_jax.runtime.progress import log
from mucil_jax.runtime.registry import registered_code


def code_versions(config: Config) -> dict[str, str]:
    """Maps each part of a run that comes from a plug-in to the version of its code."""
    names = {
        "method": config.method,
        "data set": config.data.name,
        "image encoder": config.image_encoder.name,
        "text encoder": config.text_encoder.name,
    }
    return {part: version for part, name in names.items() if (version := registered_code(part, name))}


def edited_parts(config: Config, saved: Mapping[str, str]) -> list[str]:
    """Lists the parts whose code is known to differ from the `saved` versions. A built-in part has no version."""
    now = code_versions(config)
    comparable = [part for part in {**saved, **now} if not saved.get(part, "").startswith(UNKNOWN)]
    return [part for part in comparable if saved.get(part) != now.get(part)]


def warn_if_unknown(config: Config, saved: Mapping[str, str], workdir: Path) -> None:
    """Warns that edits cannot be noticed, for a run that could not record the version of a plug-in."""
    if parts := [part for part in code_versions(config) if saved.get(part, "").startswith(UNKNOWN)]:
        log.warning(
            "%s does not record the code of its %s. If that was edited since the run began, move the folder away.",
            workdir,
            " or ".join(parts),
        )
