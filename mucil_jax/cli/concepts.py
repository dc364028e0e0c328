"""`mucil concepts check` and `mucil concepts suggest`."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mucil_jax.cli.common import (
    API_KEY,
    Flags,
    add_chat_arguments,
    add_plugin_argument,
    load_plugin,
    open_chat,
    refuse_flags,
    show,
)
from mucil_jax.concepts import LAYOUTS
from mucil_jax.errors import InputError, listing, suggest
from mucil_jax.files.layouts import NAMES
from mucil_jax.runtime.storage import user_path

_IMAGES_HELP = "a folder of class folders, or a table of path and label"
_PAIRS = 40


def add_concepts_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    check = commands.add_parser("check", help="find what is wrong with a concept file", allow_abbrev=False)
    check.description = "Fails if a class has no list, or if two classes have the same concepts."
    check.add_argument("file", type=Path, metavar="FILE")
    check.add_argument("images", type=Path, nargs="?", metavar="IMAGES", help=_IMAGES_HELP)
    check.add_argument("--model", type=Path, help="check the file together with this model's classes and concepts")
    check.add_argument("--concepts-layout", choices=LAYOUTS, help="how FILE is laid out, if that is not recognised")
    check.set_defaults(command=_check)
    draft = commands.add_parser("suggest", help="draft a concept file with a language model", allow_abbrev=False)
    draft.description = f"It sends class and concept names, and no images. An API key is read from {API_KEY}."
    draft.add_argument("images", type=Path, metavar="IMAGES", help=_IMAGES_HELP)
    add_chat_arguments(draft, "the language model's name on that server")
    draft.add_argument("--out", required=True, type=Path, metavar="FILE.json", help="lists that are in it stay")
    draft.add_argument("--model", type=Path, help="reuse this model's concepts, and leave out its classes")
    draft.add_argument("--about", default="", metavar="TEXT", help="what the photos show, such as 'birds'")
    draft.set_defaults(command=_suggest)
    for command in (check, draft):
        command.add_argument("--layout", choices=NAMES, help="how IMAGES is laid out, if that is not recognised")
        add_plugin_argument(command)


class _Context(NamedTuple):
    """What both commands work from: the images' classes, the model's lists, and a function from phrases to vectors."""

    classes: list[str]
    learned: dict[str, list[str]]
    encode: Callable[[Sequence[str]], Any]


def _context(arguments: argparse.Namespace, flags: Flags) -> _Context:
    # The similarity limits are for a sentence encoder, whichever one the model itself has.
    encoder = flags.pop("text_encoder.name", None)
    refuse_flags(flags)
    load_plugin(arguments)

    from mucil_jax.files.photos import labelled
    from mucil_jax.model.components import Components
    from mucil_jax.model.folder import ModelFolder
    from mucil_jax.model.settings import model_config

    photos = (
        labelled(arguments.images, None, None, is_training=True, layout=arguments.layout) if arguments.images else []
    )
    classes = list(dict.fromkeys(photo.label for photo in photos))
    learned = {}
    if arguments.model:
        catalog = ModelFolder(arguments.model).read(lambda revision: revision.saved.model.catalog)
        learned = catalog.lists_by_name()
        found = catalog.find(classes)
        classes = [catalog.classes[found[name]] if name in found else name for name in classes]
    config = model_config({"method": "ridge_cbm"} | ({"text_encoder.name": encoder} if encoder else {}), None)
    encoders = Components.of(config).encoders.frozen()
    return _Context(classes, learned, lambda phrases: encoders.text.encode(phrases))


def _check(arguments: argparse.Namespace, flags: Flags) -> None:
    from mucil_jax.concepts.checking import check
    from mucil_jax.concepts.reading import read_concept_file
    from mucil_jax.runtime.progress import notices
    from mucil_jax.runtime.wording import counted

    with notices():
        classes, learned, encode = _context(arguments, flags)
        lists = read_concept_file(user_path(arguments.file), [*classes, *learned], layout=arguments.concepts_layout)
        found = check(lists, classes, learned, encode)
    concepts = {concept for own in found.lists.values() for concept in own}
    lines = [f"{counted(len(found.lists), 'class')} and {counted(len(concepts), 'concept')}."]
    lines += [f"Missing: {name!r} has no list.{suggest(name, found.unused)}" for name in found.missing]
    lines += [f"Cannot be told apart: {listing(group, 20)} have the same concepts." for group in found.alike]
    lines += [f"Empty: {name!r} can only be a background class, of ridge_cbm or mucil_plus." for name in found.bare]
    lines += [f"Near-duplicates: {one!r} and {other!r} ({cosine:.2f})" for one, other, cosine in found.near[:_PAIRS]]
    if len(found.near) > _PAIRS:
        lines.append(f"And {len(found.near) - _PAIRS} more near-duplicates.")
    if found.unused:
        lines.append(f"Not used yet: {listing(found.unused)}.")
    show(lines if len(lines) > 1 else [*lines, "Nothing is wrong."])
    if found.missing or found.alike:
        raise InputError(f"{arguments.file} cannot serve these classes as it is. Add concepts for those named above.")


def _suggest(arguments: argparse.Namespace, flags: Flags) -> None:
    from mucil_jax.concepts import suggesting
    from mucil_jax.runtime.progress import notices
    from mucil_jax.runtime.wording import counted

    client = open_chat(arguments)
    with notices():
        classes, learned, encode = _context(arguments, flags)
        drafted = suggesting.suggest(classes, learned, user_path(arguments.out), client, encode, arguments.about)
    if not drafted:
        return show(["Every class has concepts already."])
    concepts = {concept for own in drafted.values() for concept in own}
    reused = concepts.intersection(concept for own in learned.values() for concept in own)
    made = f"{counted(len(concepts), 'concept')} for {counted(len(drafted), 'class')}"
    return show(
        [
            f"Wrote {made} to {arguments.out}{f'; {len(reused)} are from the model' if learned else ''}.",
            "They are model-written, and were not checked against any image. Read them before you learn from them.",
        ]
    )
