"""Running the common checks on a method, and reporting those that fail."""

import traceback
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, get_args

from mucil_jax.config.resolving import check_names, flatten
from mucil_jax.errors import Argument, ConfigError, Fix, InputError, Message, MucilError, Setting, joined, suggest
from mucil_jax.methods.abilities import Downloading, Seeing
from mucil_jax.methods.checking import toy
from mucil_jax.methods.checking.checks import CHECKS
from mucil_jax.methods.checking.trial import CheckFailedError, Trial, require
from mucil_jax.methods.protocol import Input, Method
from mucil_jax.methods.registry import METHODS
from mucil_jax.methods.tags import ALL_SCENARIOS, scenarios_of, tags_of
from mucil_jax.runtime import parallel
from mucil_jax.runtime.progress import listening

_SMALL = {"model.width": 16, "model.depth": 1, "model.heads": 2, "model.hidden": 32, "replay.size": 20}
_LONG_ENOUGH = {"train.epochs": 30, "train.batch_size": 12, "train.learning_rate": 0.01}  # For a method that has them.
_NEEDED_BY_THE_REST = ("learning", "predictions")
_COMPARING_RUNS = ("resuming", "settings")  # These can tell nothing of a method that fails "same_seed".


def check_method(
    method: type[Method] | str, config: Mapping[str, Any] | None = None, *, skip: Collection[str] = ()
) -> list[str]:
    """Runs the checks that every method should pass, and those for what it declares. Call it from a test.

    The method learns two experiences of small drawn images, through tiny encoders, so nothing is downloaded. Its
    `model` section and its buffer are made small, and a gradient loop gets 30 epochs at a learning rate of 0.01.

    | Check | Passes if |
    |---|---|
    | `declaration` | `input`, `defaults`, `scenarios` and `tags` are valid, and the method can be built. |
    | `learning` | `learn` returns a `State` for each experience. |
    | `predictions` | They are finite, have a column for each known class and concept, and scores near 0 to 1. |
    | `accuracy` | It tells at least 70% of the images of an experience's classes apart, right after learning them. |
    | `unchanged_arguments` | Learning and predicting leave the state and the experience as they were. |
    | `same_seed` | A second run predicts the same. |
    | `saving`, `resuming` | From a saved state, a new instance predicts the same, and learns on to the same end. |
    | `batch_independence` | An image's prediction does not depend on the images beside it. |
    | `settings` | The settings that its tags leave out have no effect. |
    | `scenarios` | It learns from a known class that comes again, if it claims `domain` or `online`. |
    | `bare_classes`, `restates_class` | It does what those tags say. |
    | `heat_maps` | Its `concept_locator`, if it has one, gives a map of each concept that is never negative. |

    The operations that only built-in methods offer have checks too.

    Args:
        method: The class, which need not be registered; or a registered name.
        config: Settings for the trial, flat or nested. They may name other encoders.
        skip: The names of checks to leave out.

    Returns:
        The names of the checks that it passed.

    Raises:
        InputError: It failed some. The message has a line for each, and the first failure is the error's cause.

    Example:
        >>> import numpy as np
        >>> from mucil_jax import InputError, Prediction, State, check_method
        >>> class Dice:
        ...     input = "pooled"
        ...     defaults = {"replay.strategy": "none"}
        ...
        ...     def __init__(self, config):
        ...         pass
        ...
        ...     def learn(self, state, experience):
        ...         return State(np.random.rand(len(experience.known.classes)))
        ...
        ...     def predictor(self, model, known):
        ...         return lambda pooled: Prediction(np.tile(model, (len(pooled), 1)))
        >>> try:
        ...     check_method(Dice, skip=["accuracy"])
        ... except InputError as error:
        ...     print(error)
        Dice failed these checks:
        - same_seed: Two runs with one seed predict differently. Draw all random numbers from the config's seed.
    """
    method_class = METHODS[method] if isinstance(method, str) else method
    if not isinstance(method_class, type):
        raise InputError(Argument("method"), f" must be a class or a name, not a {type(method).__name__}.")
    for name in skip:
        if name not in CHECKS:
            raise InputError(Argument("skip"), f" takes names of checks, and {name!r} is none.{suggest(name, CHECKS)}")
    given = flatten(config or {})
    check_names(given)
    name = method if isinstance(method, str) else method.__name__
    _require_encoders(name, method_class, given)
    parallel.keep_compiled_code()  # The checks train the same network several times.
    with listening(lambda _: None):
        outcomes = _outcomes(method_class, {"method": name} | given, skip)
    failures = {check: error for check, error in outcomes.items() if error is not None}
    if failures:
        lines = [Message(f"- {check}: ", _described(error)) for check, error in failures.items()]
        raise InputError(joined("\n", [f"{name} failed these checks:", *lines])) from next(iter(failures.values()))
    return list(outcomes)


def _require_encoders(name: str, method: Any, given: Mapping[str, Any]) -> None:
    """Refuses to give the toy encoders to a method that works inside a pretrained model, or learns from one."""
    needs_more = getattr(method, "input", None) == "samples" or isinstance(method, Seeing | Downloading)
    if needs_more and not given.keys() >= {"image_encoder.name", "text_encoder.name"}:
        fix = Fix("Set ", Setting("image_encoder.name"), " and ", Setting("text_encoder.name"), ".")
        raise ConfigError(f"{name} can be checked only with pretrained encoders.", fix)


def _outcomes(method: Any, given: Mapping[str, Any], skip: Collection[str]) -> dict[str, Exception | None]:
    """Runs the checks that apply, and returns what each has raised, or None."""
    try:
        _check_declaration(method)
        trial = _trial(method, given)
    except Exception as error:  # The method is the user's program.
        return {"declaration": error}
    outcomes: dict[str, Exception | None] = {"declaration": None}
    for name, check in CHECKS.items():
        if name in skip or not check.applies(trial.method) or (name in _COMPARING_RUNS and outcomes.get("same_seed")):
            continue
        try:
            check.run(trial)
            outcomes[name] = None
        except Exception as error:
            outcomes[name] = error
            if name in _NEEDED_BY_THE_REST:
                break
    return outcomes


def _check_declaration(method: Any) -> None:
    for member in ("input", "defaults", "learn", "predictor"):
        require(hasattr(method, member), f"Its class has no {member!r}.")
    require(method.input in get_args(Input), f"Its 'input' is {method.input!r}, not one of {get_args(Input)}.")
    require(isinstance(method.defaults, Mapping), "Its 'defaults' must map flat keys to values.")
    tags_of(method)
    served = set(scenarios_of(method))
    require(served and served <= set(ALL_SCENARIOS), f"Its 'scenarios' must be some of {ALL_SCENARIOS}.")


def _trial(method: Any, given: Mapping[str, Any]) -> Trial:
    """Builds a small trial, in the first scenario that the method serves."""
    toy.register_encoders()
    scenario = given.get("scenario") or min(scenarios_of(method), key=ALL_SCENARIOS.index)
    training = {key: value for key, value in _LONG_ENOUGH.items() if key in method.defaults}
    if scenario == "online":
        training.pop("train.epochs", None)
    encoders = {"image_encoder.name": toy.ENCODER, "text_encoder.name": toy.ENCODER}
    return Trial(method, {"scenario": scenario, **encoders, **_SMALL, **training, **given})


def _described(error: Exception) -> Message:
    """Words a failure. Any error but our own comes with its type and the line that raised it."""
    if isinstance(error, CheckFailedError | MucilError):
        return Message(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "site-packages" not in Path(frame.filename).parts] or frames
    return Message(f"{type(error).__name__} at {Path(own[-1].filename).name}, line {own[-1].lineno}: {error}")
