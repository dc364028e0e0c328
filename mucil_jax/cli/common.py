"""What all commands share: `--config.KEY=VALUE` flags, and errors without tracebacks."""

import argparse
import gc
import io
import os
import stat
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mucil_jax.cli.wording import TerminalWording
from mucil_jax.config import presets
from mucil_jax.config.resolving import FlagText, check_names, keys
from mucil_jax.errors import ConfigError, InputError, Message, MucilError
from mucil_jax.runtime import stores
from mucil_jax.runtime.progress import worded_by
from mucil_jax.runtime.stopping import Stopped
from mucil_jax.runtime.storage import user_path
from mucil_jax.runtime.wording import printable

if TYPE_CHECKING:
    from mucil_jax.learner.learner import Learner
    from mucil_jax.runtime.chat import Chat

Flags = dict[str, FlagText]

_PREFIX = "--config."

API_KEY = "MUCIL_API_KEY"
BOXES_HELP = "a table of path, left, top, right, bottom; or MegaDetector's JSON"
OVERRIDES_HELP = "Any config key can be set with --config.KEY=VALUE, for example --config.train.epochs=1."


def split_flags(arguments: Sequence[str]) -> tuple[list[str], Flags]:
    """Separates the config flags from the other arguments, and returns (other arguments, flags).

    A config flag is `--config.KEY=VALUE`, `--config.KEY VALUE`, or a bare `--config.KEY` for a boolean.
    """
    pending = list(arguments)
    rest = []
    flags = {}
    while pending:
        argument = pending.pop(0)
        if not argument.startswith(_PREFIX):
            rest.append(argument)
            continue
        key, has_value, value = argument.removeprefix(_PREFIX).partition("=")
        check_names({key: value})
        if not has_value and pending and not pending[0].startswith("--"):
            value = pending.pop(0)
        elif not has_value:
            if key in keys() and keys()[key].type is not bool:
                raise ConfigError(f"{argument} needs a value: {argument}=VALUE.")
            value = "true"
        flags[key] = FlagText(value)
    return rest, flags


def execute(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> int:
    """Parses the arguments, runs the chosen command, and returns the exit status.

    A user's mistake is printed as a message, without a traceback.
    """
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # A name that the terminal cannot show must not end the run.
            stream.reconfigure(errors="backslashreplace")
    sys.unraisablehook = _report_unraisable
    if arguments is None:  # The process is ours. Importing and tracing make many objects, and little garbage.
        gc.set_threshold(20_000)
    wording = TerminalWording()
    try:
        rest, flags = split_flags(sys.argv[1:] if arguments is None else arguments)
        parsed = parser.parse_args(rest)
        wording = TerminalWording(vars(parsed))
        with worded_by(wording):
            parsed.command(parsed, flags)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MucilError, OSError) as error:
        print("\n".join(map(printable, Message("Error: ", error).worded(wording).split("\n"))), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from what was last saved.", file=sys.stderr)
        return 130
    except Stopped:
        print("Stopped by SIGTERM, with the work so far saved. The same command goes on from there.", file=sys.stderr)
        raise
    return 0


def _report_unraisable(event: "sys.UnraisableHookArgs") -> None:
    """Prints an exception that cannot be raised, unless it is Orbax's "Event loop is closed".

    When one of Orbax's reads or writes fails, the others end in such tracebacks, which would bury our message.
    """
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def refuse_flags(flags: Flags) -> None:
    """Raises if config flags were given to a command that takes none."""
    if flags:
        raise ConfigError(f"{_PREFIX}{next(iter(flags))} has no effect on this command. Leave it out.")


def show(lines: Iterable[str]) -> None:
    """Prints lines on standard output, with their control characters escaped."""
    sys.stdout.writelines(printable(line) + "\n" for line in lines)


def write(text: str) -> None:
    """Writes data on standard output. A file or a pipe gets UTF-8, where Windows would choose its code page."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.stdout.write(text)


def write_csv(text: str, is_rest_ascii: bool = True) -> None:
    """Writes CSV on standard output. Excel reads more than ASCII rightly only if the file has a byte order mark."""
    is_ascii = is_rest_ascii and text.isascii()
    write("\N{BYTE ORDER MARK}" + text if not is_ascii and _is_output_a_new_file() else text)


def _is_output_a_new_file() -> bool:
    sys.stdout.flush()
    try:
        output = os.fstat(sys.stdout.fileno())
    except OSError:  # A notebook's output is no file of the system's.
        return False
    return stat.S_ISREG(output.st_mode) and not output.st_size


def add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    """Adds `--plugin`, which `load_plugin` reads."""
    parser.add_argument("--plugin", type=Path, metavar="FILE.py", help="run this first, to register your own parts")


def add_model_arguments(parser: argparse.ArgumentParser, summary: str = "a model's folder, or a run's workdir") -> None:
    """Adds MODEL and `--plugin`, which `open_learner` reads."""
    # For all the command's paths. `Path` would turn s3://bucket into the folder s3:/bucket.
    parser.register("type", Path, lambda text: stores.StorePath(text) if stores.is_address(text) else Path(text))
    parser.add_argument("model", type=Path, metavar="MODEL", help=summary)
    add_plugin_argument(parser)


def add_look_arguments(parser: argparse.ArgumentParser) -> None:
    """Defines `--boxes` and `--second-look`, for a command that answers for photos."""
    parser.add_argument("--boxes", type=Path, metavar="FILE", help=f"where to take a second look: {BOXES_HELP}")
    parser.add_argument(
        "--second-look", choices=("on", "off"), help="look at large photos again, from closer (default: as learned)"
    )


def looking(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns those two flags as a `Learner` takes them."""
    return {"boxes": arguments.boxes, "second_look": arguments.second_look}


def add_ray_argument(parser: argparse.ArgumentParser) -> None:
    """Adds `--ray`."""
    parser.add_argument("--ray", metavar="ADDRESS", help="encode on a Ray cluster: local, auto or HOST:PORT")


def add_preset_argument(parser: argparse.ArgumentParser) -> None:
    """Adds `--preset`, which `open_learner` reads."""
    parser.add_argument("--preset", choices=presets.NAMES, help="how a new model trades time for accuracy")


def add_group_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds `--burst-gap` and `--groups`, which `burst_options` reads."""
    parser.add_argument("--burst-gap", type=float, metavar="SECONDS", help="the longest pause in a burst (default: 60)")
    parser.add_argument("--groups", type=Path, metavar="FILE", help="a table of path and group, or of path and time")


def burst_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the arguments that say how photos are joined into bursts."""
    return {name: getattr(arguments, name) for name in ("bursts", "burst_gap", "groups")}


def load_plugin(arguments: argparse.Namespace) -> None:
    """Runs the file given with `--plugin`, if any, so that it registers its methods, data sets and encoders."""
    if arguments.plugin:
        from mucil_jax.config.files import call_file

        call_file(user_path(arguments.plugin), None)


def open_learner(arguments: argparse.Namespace, flags: Flags) -> "Learner":
    """Loads the plug-in, turns on the compile cache, and returns a `Learner` for MODEL."""
    from mucil_jax.learner.learner import Learner
    from mucil_jax.runtime import parallel

    parallel.keep_compiled_code()
    load_plugin(arguments)
    preset = getattr(arguments, presets.PRESET, None)
    return Learner(arguments.model, flags | {presets.PRESET: preset} if preset else flags)


def add_chat_arguments(parser: argparse.ArgumentParser, model: str) -> None:
    """Adds the flags that `open_chat` reads. `model` is the help text of `--llm`."""
    parser.add_argument("--endpoint", required=True, metavar="URL", help="an OpenAI-compatible server, up to its /v1")
    parser.add_argument("--llm", required=True, metavar="NAME", help=model)
    parser.add_argument("--timeout", type=float, default=120.0, metavar="SECONDS", help="for one reply (default: 120)")


def open_chat(arguments: argparse.Namespace) -> "Chat":
    """Returns a client for the language model that the flags name."""
    from mucil_jax.runtime.chat import Chat

    if not 0 < arguments.timeout < 1e6:
        raise InputError("--timeout must be a number of seconds above 0.")
    return Chat(arguments.endpoint, arguments.llm, os.environ.get(API_KEY, ""), arguments.timeout)
