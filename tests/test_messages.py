"""Errors, notices and events keep their fields, and only the edges put settings and arguments into words."""

import ast
import contextlib
import dataclasses
import functools
import inspect
import io
import json
import pickle
import re
import typing
from pathlib import Path

import pytest

import mucil_jax
from mucil_jax.cli.commands import main
from mucil_jax.cli.wording import TerminalWording
from mucil_jax.config.resolving import OPTIONS, keys
from mucil_jax.errors import (
    Argument,
    Call,
    ConfigError,
    Fix,
    ImageName,
    InputError,
    Message,
    Setting,
    Wording,
    joined,
)
from mucil_jax.model import events, sentences
from mucil_jax.runtime.progress import listening, log, notices, worded_by
from mucil_jax.server.page_words import PAGE

PACKAGE = Path(mucil_jax.__file__).parent
EDGES = ("cli/", "server/", "main.py", "errors.py")
ONLY_IN_PYTHON = ("methods/checking/",)
# No route reads a user's folders or tables of labels, asks a language model, or runs a benchmark.
NOT_SERVED = (*ONLY_IN_PYTHON, "benchmark/", "datasets/", "runtime/chat.py")
# What no route passes or needs, so that the page can do without advice about it.
NOT_IN_THE_PAGE = {
    *map(Argument, ("out", "layout", "concepts_layout", "points", "photo_concepts", "name", "ignore_boxes")),
    *map(Argument, ("boxes", "second_look", "ray", "link")),
    Call("predict"),
    Call("Learner.classes"),
    Call("edit", "drop_records", "True"),
}
ARGUMENTS = {
    name
    for _, it in inspect.getmembers(mucil_jax.Learner, inspect.isfunction)
    for name in inspect.signature(it).parameters
}
SKIP = Fix("To go on, use ", Argument("skip_damaged"), ".")


@functools.cache
def modules():
    """Returns the nodes of each module below the edges."""
    paths = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    return {
        name: list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        for name, path in paths.items()
        if not name.startswith(EDGES)
    }


def texts(nodes):
    """Yields each text that is no docstring, with X for whatever is filled in."""
    pieces = {piece for it in nodes if isinstance(it, ast.JoinedStr) for piece in it.values}
    docstrings = {it.value for it in nodes if isinstance(it, ast.Expr)}
    for node in set(nodes) - pieces - docstrings:
        if isinstance(node, ast.JoinedStr):
            yield "".join(it.value if isinstance(it, ast.Constant) else "X" for it in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def names_as_text(text):
    """Lists the arguments, flags, commands and settings that a text spells out."""
    found = re.findall(r"`[\w.]+[^`\s]*`", text)
    if " " in text and "\n" not in text.strip():  # A key by itself is no message, and nor is a program.
        found += re.findall(r"(?<!\S)--[a-z][\w-]*|\bmucil (?:learn|edit|info|review|fetch|run|report)\b", text)
        for word in re.findall(r"\w+\.\w+|\w+_\w+", text):  # A plain word, such as "out", cannot be told from prose.
            if word in keys() or word.startswith(OPTIONS) or word in ARGUMENTS:
                found.append(word)
    return found


def named(kind, skipping=()):
    """Returns the parts of one kind that the package makes with a literal name. A computed value is left out."""
    return {
        kind(*(it.value for it in node.args if isinstance(it, ast.Constant)))
        for name, nodes in modules().items()
        if not name.startswith(skipping)
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == kind.__name__
        if isinstance(node.args[0], ast.Constant)
    }


@functools.cache
def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, pytest.raises(SystemExit) as ended:
        main([*command, "--help"])
    assert ended.value.code == 0, f"There is no command {command}."
    return printed.getvalue()


def flags_of(*command):
    return set(re.findall(r"--[\w-]+", help_of(*command)))


@pytest.mark.parametrize(
    "text",
    [
        "Use `overrule`.",
        "`X`",
        "Add --overrule.",
        "Use skip_damaged.",
        "Lower replay.size.",
        "Set options.about",
        "Run mucil fetch.",
    ],
)
def test_a_name_in_plain_text_is_noticed(text):
    assert names_as_text(text)


def test_no_message_below_the_edges_spells_out_a_name():
    found = [(name, text) for name, nodes in modules().items() for text in texts(nodes) if names_as_text(text)]
    assert found == [], "Name these with a Setting, an Argument or a Call."


def test_every_named_setting_exists():
    used = {it.key for it in named(Setting)}
    assert "data.path" in used
    assert {key for key in used if key not in keys() and not key.startswith(OPTIONS)} == set()


def test_every_named_argument_and_call_is_a_flag_or_a_command():
    wording = TerminalWording()
    commands = ("next", "learn", "edit", "sort", "caption", "run", "sweep")
    flags = set().union(*map(flags_of, commands))
    assert Argument("skip_damaged") in named(Argument)
    assert {wording.argument(it) for it in named(Argument, skipping=ONLY_IN_PYTHON)} <= flags
    assert Call("edit", "release") in named(Call)
    for call in named(Call):
        program, command, *given = wording.call(call).split()
        assert program == "mucil"
        assert set(given) <= flags_of(command)


def test_every_named_argument_and_call_has_advice_for_the_page():
    names = named(Argument, skipping=NOT_SERVED) | named(Call, skipping=NOT_SERVED)
    advice = {name: PAGE.fix(Fix("Use ", name, ".")) for name in names}
    assert {name for name in names if not advice[name]} == NOT_IN_THE_PAGE, "Word these in server/page_words.py."
    assert [text for text in advice.values() if names_as_text(text)] == []


def test_a_command_leaves_a_name_with_backticks_as_it_is(tmp_path, capsys):
    model = tmp_path / "my `learn` {model}"
    assert main(["info", str(model)]) == 1
    assert (
        capsys.readouterr().err
        == f"Error: There is no model in {model}. Check the path, or make one with mucil learn.\n"
    )


def test_each_reader_gets_its_own_words_and_the_users_text_stays():
    own = "my `overrule` {0} %s --photo.jpg"
    fix = Fix("Set ", Setting("train.epochs", 1), ", or ", Call("edit", "drop_records", "True"), ".")
    error = InputError(f"Cannot read {own}.", SKIP, fix, "Or wait.")
    assert str(error) == (
        f"Cannot read {own}. To go on, use `skip_damaged`. Set `train.epochs=1`, or `edit(drop_records=True)`. Or wait."
    )
    assert error.message.worded(TerminalWording()) == (
        f"Cannot read {own}. To go on, use --skip-damaged. "
        "Set --config.train.epochs=1, or mucil edit --drop-records. Or wait."
    )


def test_the_subject_has_its_own_flag_only_where_the_command_takes_it():
    message = Message(Setting("options.about"))
    assert message.worded(TerminalWording(["about"])) == "--about"
    assert message.worded(TerminalWording()) == "--config.options.about"


def test_a_command_is_not_told_of_a_flag_for_inputs_that_it_lacks():
    message = Message("It fits two layouts.", Fix("Choose one with ", Argument("layout"), "."))
    assert message.worded(TerminalWording(["layout"])) == "It fits two layouts. Choose one with --layout."
    assert message.worded(TerminalWording(["workdir"])) == "It fits two layouts."


def test_an_error_keeps_its_parts_when_it_is_wrapped_and_pickled():
    inner = InputError("Cannot read ", ImageName("a.jpg", position=2), ".\n", SKIP)
    error = pickle.loads(pickle.dumps(ConfigError("On host 1: ", inner)))
    assert type(error) is ConfigError
    assert error.args == ("On host 1: Cannot read a.jpg.\nTo go on, use `skip_damaged`.",)
    assert json.loads(json.dumps(error.message.to_json())) == {
        "text": str(error),
        "cause": "On host 1: Cannot read a.jpg.",
        "names": [{"kind": "image", "name": "a.jpg", "position": 2}],
        "fixes": [{"text": "To go on, use `skip_damaged`.", "names": [{"kind": "argument", "name": "skip_damaged"}]}],
    }


def test_a_fix_that_a_reader_cannot_follow_leaves_no_gap():
    class Silent(Wording):
        def fix(self, fix):
            return ""

    message = Message("It is damaged.", SKIP, "Or replace it.", SKIP)
    assert message.worded(Silent()) == "It is damaged. Or replace it."
    assert message.to_json(Silent())["fixes"] == []
    assert str(joined(" or ", [Setting("seed"), Argument("out")])) == "`seed` or `out`"


def test_a_notice_keeps_its_parts_for_a_listener_and_for_the_terminal(capsys):
    notice = Message("100% of `out` is damaged.", SKIP)
    heard = []
    with listening(heard.append):
        log.warning(notice)
    assert [(it.message, it.notice.fixes, it.is_warning) for it in heard] == [(str(notice), [SKIP], True)]
    with notices(), worded_by(TerminalWording()):
        log.warning(notice)
    assert capsys.readouterr().err == "Warning: 100% of `out` is damaged. To go on, use --skip-damaged.\n"


def example(kind):
    """Makes an event of some kind, with a value of the right type in each field."""
    values = {
        "digest": "1a2b3c4d" * 8,
        "path": "/home/ann/cat.jpg",
        "events": [events.ImageForgotten(digest="1a2b3c4d", path=None)],
    }
    by_type = {"Mapping": {"a": 2}, "Sequence": ["a", "b"], "str": "a", "int": 2, "bool": True, "float": 0.5}
    by_type["Literal"] = "on"
    for field in dataclasses.fields(kind)[1:]:
        values.setdefault(field.name, next(value for name, value in by_type.items() if name in str(field.type)))
    return kind(**{field.name: values[field.name] for field in dataclasses.fields(kind)[1:]})


@pytest.mark.parametrize("kind", typing.get_args(events.Event))
def test_every_event_has_a_sentence_and_is_kept_as_json_without_a_path(kind):
    event = example(kind)
    assert events.from_json(json.loads(json.dumps(dataclasses.asdict(event)))) == event
    kept = events.for_history(event)
    assert not re.search("/home|1a2b3c4d1", json.dumps(dataclasses.asdict(kept)))
    assert sentences.of_event(kept) == sentences.of_event(event).replace("/home/ann/cat.jpg", "image 1a2b3c4d")


def test_an_undo_recalls_the_first_few_changes():
    renamed = [events.ClassRenamed(old=old, new=old.upper()) for old in "abcdef"]
    assert sentences.of_event(events.Undone(revision=3, events=renamed)) == (
        "Undid revision 3: Renamed 'a' to 'A'. Renamed 'b' to 'B'. Renamed 'c' to 'C'. Renamed 'd' to 'D'. And 2 more."
    )
    assert sentences.of_event(events.Redone(revision=3, events=[])) == "Redid revision 3."
