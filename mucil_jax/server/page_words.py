"""Words the library's errors, notices and changes for the page and the API, where nobody can pass an argument."""

import dataclasses
from typing import Any

from mucil_jax.errors import Argument, Call, Fix, ImageName, MucilError, Name, Setting, Wording
from mucil_jax.learner.outputs import Change, to_review_if_quick
from mucil_jax.model import sentences
from mucil_jax.server.upload_folder import shown_name

# What to say in place of a fix that has such a name.
_ADVICE: dict[Name, str] = {
    Argument("skip_damaged"): "Leave those out, and try again.",
    Argument("groups"): "Use the camera's own files, or send a group for each.",
    Argument("bursts"): "Through the API, set the field bursts.",
    Argument("burst_gap"): "Through the API, send the gap in seconds.",
    Call("predict", "bursts", "True"): "Videos are read only through the API, with the field bursts.",
    Argument("concepts"): "Give each new class at least one concept.",
    Argument("as_renamed"): "If that class is meant, use its present name.",
    Argument("overrule"): "To change that, select the photos under Inbox or Classes and label them there.",
    Argument("multi_label"): "For several classes a photo, make the lesson multi-label through the API.",
    Call("learn", "multi_label", "True"): "For several classes a photo, make the lesson multi-label through the API.",
    Call("learn"): "Teach it some classes first, under Teach.",
    Call("audit"): "The audit lists the motifs as they are now.",
    Call("review"): "Review lists those first.",
    Call("edit", "merge"): "If they are one class, merge them under Classes.",
    Call("fetch"): "Whoever starts the server must download it first, or let the server reach the network.",
    Call("edit", "concepts"): "To change a class's concepts, press Concepts under Classes.",
    Call("edit", "points"): "To reword them, press Concepts under Classes.",
    Argument("count"): "Ask for one photo or more.",
    Argument("miss_rate"): "Give the rate as a share, such as 0.01.",
    Argument("set_aside"): "Name the class too.",
    Call("edit", "set_aside"): "Choose such a class first.",
    Call("edit", "release"): "To give the name to another class, first press Free a former name, under Classes.",
    Setting("image_encoder.page", 1): "Whoever starts the server can choose one for a new model.",
    Setting("method", "region_votes"): "That needs a new model, with the default method.",
}
# The arguments with which the server was started.
_SERVERS_OWN = {
    Argument("preset"): "the server's preset",
    Argument("plugin"): "the server's plug-in file",
    Argument("workdir"): "the model's folder",
}

# What the library calls its steps, and what they mean to someone who has never heard of an encoder.
_STEPS = {
    "Checking images": "Checking the photos",
    "Comparing images": "Looking for copies",
    "Measuring images": "Measuring the photos",
    "Encoding images": "Looking at the photos",
    "Looking up earlier answers": "Checking the photos",
    "Predicting": "Looking at the photos",
    "Encoding the boxes": "Looking at the boxes",
    "Embedding phrases": "Reading the concepts",
    "Showing photos to SigLIP": "Finding words for what is in the photos",
    "Showing motifs to SigLIP": "Naming what each class rests on",
    "Scoring each image as if it had been held out.": "Working out the score",
}


class _PageWording(Wording):
    """Names the page's own buttons, and shows a photo by its file's name."""

    def setting(self, setting: Setting) -> str:
        return f"the server's setting {setting.assignment()}"

    def argument(self, argument: Argument) -> str:
        return _SERVERS_OWN.get(argument, f"the {argument.name.replace('_', ' ')}")

    def call(self, call: Call) -> str:
        return call.name

    def image(self, image: ImageName) -> str:
        return shown_name(image.name)

    def fix(self, fix: Fix) -> str:
        """Gives the page's advice if there is any. A fix that only a program could follow is left out."""
        if advice := [_ADVICE[name] for name in fix.names if name in _ADVICE]:
            return " ".join(dict.fromkeys(advice))
        choices = [name for name in fix.names if not isinstance(name, ImageName)]
        if not all(isinstance(name, Setting) or name in _SERVERS_OWN for name in choices):
            return ""
        return fix.worded(self) + (" Only whoever starts the server can choose that." if choices else "")


PAGE = _PageWording()


def plain_step(text: str) -> str:
    """Says what a job is doing, in ordinary words."""
    return _STEPS.get(text, text.replace("SigLIP", "the model that finds words"))


def error_fields(error: MucilError) -> dict[str, Any]:
    """Returns an error's `type`, its whole `text`, its `cause`, the `names` in that, and its `fixes`."""
    return {"type": type(error).__name__, **error.message.to_json(PAGE)}


def change_fields(change: Change) -> dict[str, Any]:
    """Returns a change's fields, with its `summary` in the page's words. A large model's `to_review` is None."""
    count = to_review_if_quick(change)
    fields = dataclasses.asdict(dataclasses.replace(change, to_review=0))
    return fields | {"to_review": count, "summary": [sentences.of_event(it, PAGE) for it in change.events]}
