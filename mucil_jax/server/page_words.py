"""Rewords the library's messages for the page and the API, where nobody can pass an argument or a flag.

A message names those in backticks. `tests/server/test_page_words.py` fails for a name that has no wording here.
"""

import re

from mucil_jax.config.resolving import OPTIONS, keys

# What to say in place of a sentence that has such a name.
_ADVICE = {
    "skip_damaged": "Leave those out, and try again.",
    "learn": "Teach it some classes first, under Teach.",
    "concepts": "Give each new class at least one concept.",
    "edit(concepts=...)": "To change a class's concepts, press Concepts under Classes.",
    "edit(release=...)": "To give the name to another class, first press Free a former name, under Classes.",
    "as_renamed": "If that class is meant, use its present name.",
    "overrule": "To change that, select the photos under Inbox or Classes and label them there.",
    "image_encoder.page=1": "Whoever starts the server can choose one for a new model.",
    "method=grounded_cbm": "That needs a new model, with the default method.",
}
# What to say in place of the name alone.
_WORDS = {
    "preset": "the server's preset",
    "plugin": "the server's plug-in file",
    "workdir": "the model's folder",
}
_SETTINGS = "Only whoever starts the server can choose that."

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")(?!\w)"""  # A user's own text, which stays as it is.
_SENTENCE = re.compile(rf"""(?=\S)(?:{_QUOTED}|.)+?(?:(?:(?<=[.?!])|(?<=\.['"]))(?= [A-Z`])|$)""", re.MULTILINE)
_NAME = re.compile(rf"{_QUOTED}|`([^`\s]+)`")


def for_page(message: str) -> str:
    """Replaces advice that only works in Python or in a terminal by advice that works in the page."""
    return _SENTENCE.sub(lambda sentence: _reworded(sentence[0]), message) if "`" in message else message


def _reworded(sentence: str) -> str:
    if sentence.startswith("Cannot read the image "):  # Its file's name follows, in no quotes.
        return sentence
    for name in _NAME.findall(sentence):
        if name in _ADVICE:
            return _ADVICE[name]
    reworded = _NAME.sub(lambda found: _words(found[1] or "") or found[0], sentence)
    return sentence if reworded == sentence else f"{reworded[0].upper()}{reworded[1:]} {_SETTINGS}"


def _words(name: str) -> str | None:
    key = name.partition("=")[0]
    if key in keys() or key.startswith(OPTIONS):
        return f"the server's setting {name}"
    return _WORDS.get(name)
