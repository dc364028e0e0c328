"""The command `mucil serve`."""

import argparse
import os
from pathlib import Path

from mucil_jax.cli.common import OVERRIDES_HELP, Flags, add_model_arguments, add_preset_argument, open_learner
from mucil_jax.errors import InputError
from mucil_jax.runtime.storage import user_path

TOKEN = "MUCIL_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines the arguments of `mucil serve`."""
    parser.description = (
        "Serves a page to teach a model in, and its HTTP API. On Linux and on loopback, your own account is let in. "
        f"Otherwise a token is needed, which is made up and printed. If you set one in {TOKEN}, everyone needs it."
    )
    parser.epilog = OVERRIDES_HELP
    add_model_arguments(parser, "its folder, which may be a new one")
    add_preset_argument(parser)
    parser.add_argument("--host", default="127.0.0.1", metavar="H", help="the address to listen on (default: loopback)")
    parser.add_argument("--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes a free one")
    parser.add_argument("--read-only", action="store_true", help="answer, but change nothing and keep no upload")
    parser.add_argument("--uploads", type=Path, metavar="DIR", help="where uploads are kept (default: MODEL-uploads)")
    parser.add_argument("--inbox", type=Path, metavar="DIR", help="a folder of photos to sort, which is only read")
    parser.add_argument("--open", action="store_true", help="open the page in a browser")
    parser.add_argument("--demo", action="store_true", help="start a new model on the package's photos, and open it")
    parser.set_defaults(command=_serve)


def _serve(arguments: argparse.Namespace, flags: Flags) -> None:
    """Serves the model until the process is stopped."""
    from mucil_jax.server import running
    from mucil_jax.server.library import Library

    model = user_path(arguments.model).resolve()
    uploads = user_path(arguments.uploads).absolute() if arguments.uploads else Path(f"{model}-uploads")
    inbox = _checked_inbox(user_path(arguments.inbox), model, uploads) if arguments.inbox else None
    library = Library(open_learner(arguments, flags), model.name, uploads, arguments.read_only, inbox)
    with running.listening(arguments.host, arguments.port) as listener:
        if arguments.demo:
            running.start_demo(library)
        token = os.environ.get(TOKEN, "").strip()
        running.serve(library, listener, token, opens_browser=arguments.open or arguments.demo)


def _checked_inbox(inbox: Path, model: Path, uploads: Path) -> Path:
    """Refuses an inbox that is no folder, or that the server would write to."""
    if not inbox.is_dir():
        raise InputError(f"{inbox} is not a folder on this machine. Give --inbox the folder that holds the photos.")
    for own, what in ((model, "The model"), (uploads.resolve(), "The folder of the uploads")):
        if own.is_relative_to(inbox.resolve()):
            raise InputError(
                f"{what}, {own}, lies in the inbox {inbox}, which is never written to. "
                "Keep the model and --uploads outside it, or name a folder further down as --inbox."
            )
    return inbox
