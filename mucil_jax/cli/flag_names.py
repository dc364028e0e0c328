"""Rewords the library's messages for a terminal, where settings and arguments are flags."""

import re

from mucil_jax.config.resolving import OPTIONS, keys

_FLAGS = {
    "skip_damaged": "--skip-damaged",
    "keep_records": "--records",
    "edit(release=...)": "mucil edit --release",
    "edit(concepts=...)": "mucil edit --concepts",
    "edit(drop_records=True)": "mucil edit --drop-records",
    "as_renamed": "--as-renamed",
    "overrule": "--overrule",
    "concepts_layout": "--concepts-layout",
    "layout": "--layout",
    "Learner.classes": "mucil info --concepts",
    "photo_concepts": "--photo-concepts",
    **{
        name: f"--{name}"
        for name in ("points", "concepts", "workdir", "out", "timeout", "protocol", "seeds", "plugin", "preset")
    },
    **{name: f"mucil {name}" for name in ("learn", "fetch", "caption")},
}


def with_flags(message: str, takes_about: bool = False) -> str:
    """Replaces each setting, argument or call that a message has in backticks by its flag or command.

    `takes_about` says whether the command has `--about`. A benchmark has only the setting's own flag.
    """
    if takes_about:
        message = message.replace("`options.about`", "--about")

    def flag(found: re.Match[str]) -> str:
        key = found[1].partition("=")[0]
        if found[1] not in _FLAGS and (key in keys() or key.startswith(OPTIONS)):
            return f"--config.{found[1]}"
        return _FLAGS.get(found[1], found[0])

    return re.sub(r"`([\w.=()/-]+)`", flag, message)
