"""`mucil caption`, which asks a vision model to write a text for each image."""

import argparse
from pathlib import Path

from mucil_jax.cli.common import API_KEY, Flags, add_chat_arguments, open_chat, refuse_flags, show
from mucil_jax.errors import InputError
from mucil_jax.runtime.storage import user_path


def add_caption_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil caption`."""
    parser.description = (
        f"Sends each image to a vision model, and writes a table for --config.data.texts. Key: {API_KEY}."
    )
    parser.add_argument("images", type=Path, metavar="FOLDER", help="all images in it count, at any depth")
    add_chat_arguments(parser, "the vision model's name on that server")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.csv", help="rows that are in it stay")
    parser.add_argument("--prompt", default="", metavar="TEXT", help="what to ask about each image")
    parser.add_argument("--jobs", type=int, default=1, help="requests at once (default: 1)")
    parser.set_defaults(command=_caption)


def _caption(arguments: argparse.Namespace, flags: Flags) -> None:
    """Adds the missing captions to the table, and fails at the end if any image was left out."""
    from mucil_jax.datasets import captioning
    from mucil_jax.runtime.progress import notices
    from mucil_jax.runtime.wording import counted

    refuse_flags(flags)
    if not 1 <= arguments.jobs <= 256:
        raise InputError("--jobs must be from 1 to 256.")
    chat = open_chat(arguments)
    prompt = arguments.prompt or captioning.PROMPT
    with notices():
        added, failed = captioning.caption(
            user_path(arguments.images), user_path(arguments.out), chat, prompt, arguments.jobs
        )
    show([f"Added {counted(added, 'model-written caption')} to {arguments.out}."])
    if failed:
        raise captioning.left_out_error(failed)
