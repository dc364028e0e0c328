"""Running a benchmark: for each experience, learn, save and score."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from mucil_jax.benchmark.estimate import warn_if_slow
from mucil_jax.benchmark.fetching import fetch
from mucil_jax.benchmark.inputs import RunInputs
from mucil_jax.benchmark.plugins import code_versions
from mucil_jax.benchmark.protocol import Benchmark
from mucil_jax.benchmark.report.page import write_report
from mucil_jax.benchmark.results import write_results
from mucil_jax.benchmark.scoring import Scorer, Scores, saved_scores
from mucil_jax.benchmark.workdir import Workdir, defining_settings
from mucil_jax.config.resolving import flatten
from mucil_jax.config.schema import Config
from mucil_jax.encoders.image_settings import config_with
from mucil_jax.encoders.tuned import tuned_fingerprint
from mucil_jax.errors import ConfigError, InputError, MucilError
from mucil_jax.evaluation import accuracy
from mucil_jax.files.conversions import ImageSettings
from mucil_jax.methods.registry import resolve_config
from mucil_jax.methods.unused_settings import chosen_keys, warn_of_unused
from mucil_jax.model import events, sentences, step
from mucil_jax.model.adaptation import Sample
from mucil_jax.model.components import Components
from mucil_jax.model.model import Model
from mucil_jax.runtime import download, hosts, parallel, stopping
from mucil_jax.runtime.progress import log, notices
from mucil_jax.training.monitor import Monitor

Plot = Callable[[int, Mapping[str, float]], None]  # Takes a step and some scalars for TensorBoard.


def run(config: Any, workdir: str | Path, mode: Literal["train", "eval"] = "train") -> dict[str, Any]:
    """Runs a benchmark, or goes on with the one in `workdir`, and returns what it writes to `results.json`.

    Args:
        config: From `load_config` or `default_config`; or a dict, nested or with keys such as `train.epochs`.
            For `eval`, whatever it leaves out is as the run had it, and it may be None.
        workdir: The folder for checkpoints, results and the report.
        mode: `eval` learns nothing, and scores the saved checkpoints afresh.

    Raises:
        MucilError: For a mistake in the config or the inputs, or a loss that is not finite.
        SystemExit: After SIGTERM, once the work so far is saved.

    Example:
        >>> import mucil_jax
        >>> config = mucil_jax.load_config("demo")
        >>> config.method = "ridge_cbm"
        >>> config.data.update(num_classes=4, train_per_class=5, test_per_class=5)
        >>> config.num_experiences = 2
        >>> results = mucil_jax.run(config, "runs/small")
        >>> [len(row) for row in results["accuracy_matrix"]]
        [1, 2]
    """
    if mode not in ("train", "eval"):
        raise InputError(f"mode must be train or eval, not {mode!r}.")
    folder = Workdir(workdir)
    values = flatten(config or {})
    settings = resolve_config((folder.saved_values() if mode == "eval" else {}) | values)
    if mode == "train" and not hosts.index():
        with notices():
            warn_of_unused([(settings, chosen_keys(values))])
    return run_resolved(settings, folder, mode)


def run_resolved(settings: Config, folder: Workdir, mode: Literal["train", "eval"] = "train") -> dict[str, Any]:
    """Does the work of `run`, for settings that have been checked."""
    with notices():
        if kept := folder.kept_settings(settings):
            settings = resolve_config(flatten(settings) | kept)
    components = hosts.together(lambda: Components.of(settings))
    folder.check_settings(settings)
    with notices(), parallel.memory_errors():
        so_far = folder.image_settings(settings)
        inputs = hosts.together(lambda: _read_inputs(components, so_far))
        _require_one_run(inputs, mode)
        with folder.locked(), folder.disk_errors(), stopping.deferred():
            return _train(folder, inputs) if mode == "train" else _score_again(folder, inputs)


def _read_inputs(components: Components, so_far: ImageSettings | None) -> RunInputs:
    try:
        return RunInputs(components, so_far)
    except MucilError:
        if download.is_offline():  # A job may queue for hours, so it must not find its missing files one by one.
            fetch([components.config])
        raise


def _require_one_run(inputs: RunInputs, mode: str) -> None:
    """Raises unless all hosts have the same settings and files."""
    config = inputs.components.config
    steering = {"mode": mode, "eval": config.eval, "image_encoder.cache": config.image_encoder.cache}
    steering |= {"how images are read": inputs.settings}
    code = {"plug-in code": code_versions(config)}
    views = hosts.gather(defining_settings(config) | steering | inputs.content() | code)
    for host, view in enumerate(views):
        if names := [name for name in view if view[name] != views[0].get(name)]:
            raise ConfigError(
                f"Hosts 0 and {host} differ in: {', '.join(names)}. Give all the same settings and files."
            )


def _train(folder: Workdir, inputs: RunInputs) -> dict[str, Any]:
    """Learns and scores the lessons that are left. It writes nothing before the last check has passed."""
    config = inputs.components.config
    folder.check_inputs(config, inputs.content())
    folder.check_code(config, is_training=True)
    finished = folder.finished()
    lessons = inputs.benchmark.lessons
    model = folder.load(finished - 1, with_memory=finished < lessons) if finished else None
    folder.claim(config, inputs.content(), inputs.components.encoders.versions())
    warn_if_slow(inputs, finished)
    inputs = _encoded(inputs, model)
    if config.image_encoder.adapt and not finished:
        folder.claim_adapters(tuned_fingerprint("", inputs.components.encoders.tuned))
    scores = []
    for index in range(finished):
        is_last = index == lessons - 1
        saved = saved_scores(folder.scores(index), inputs, is_last)
        scores.append(saved or _score_checkpoint(folder, inputs, index, is_last))
    if finished == lessons:
        log.info("%s is trained already.", folder.path)
    else:
        scores += _learn_the_rest(folder, inputs, model)
    return _publish(folder, inputs, scores)


def _score_again(folder: Workdir, inputs: RunInputs) -> dict[str, Any]:
    """Scores every checkpoint afresh, perhaps on other test images. The newest counts as the run's last."""
    config = inputs.components.config
    folder.check_inputs(config, {name: digest for name, digest in inputs.content().items() if name != "test images"})
    folder.check_code(config, is_training=False)
    finished = folder.finished()
    inputs = _encoded(inputs, folder.load(finished - 1))
    scores = [_score_checkpoint(folder, inputs, index, index == finished - 1) for index in range(finished)]
    if finished < inputs.benchmark.lessons:
        whole = finished // inputs.benchmark.lessons_each
        log.warning("Only %d of %d experiences are learned so far.", whole, len(inputs.benchmark.experiences))
    return _publish(folder, inputs, scores)


def _encoded(inputs: RunInputs, model: Model | None) -> RunInputs:
    """Encodes the images. First the encoder is adapted if the config says so, or gets the adapters of `model`."""
    if model:
        components = inputs.components.tuned_as(model)
    else:
        first = inputs.of_lessons([0])
        lesson = Sample(first.features.images, first.features.digests, first.labels, [""] * len(first))
        components = inputs.components.tuned_on(lesson)
    if components.adaptation:
        log.info(sentences.of_event(events.EncoderTried(**components.adaptation.figures())))
    inputs = inputs.with_components(components)
    inputs.encode()
    return inputs


def _learn_the_rest(folder: Workdir, inputs: RunInputs, model: Model | None) -> Iterator[Scores]:
    """Learns the lessons that come after `model`, and yields the scores of each."""
    config = inputs.components.config
    benchmark = inputs.benchmark
    first = model.lessons if model else 0
    saved_step = Monitor(folder=folder.partial(first)).saved_step()
    if first or saved_step:
        log.info("Resuming at experience %d, step %d.", benchmark.experiences_begun(first + 1), saved_step)
        folder.note_resume(first, saved_step)
    with _tensorboard(folder.path / "tensorboard") as plot:
        for index in range(first, benchmark.lessons):
            parallel.limit_compiled_code(hosts.gather)
            title = _title(benchmark, index)
            lesson = inputs.lesson(index)
            monitor = Monitor(title, folder.partial(index), model.steps if model else 0, _prefixed(plot, "train"))
            model = step.learn(model, lesson, inputs.components, monitor)
            folder.save(index, dataclasses.replace(model, config=config_with(model.config, inputs.settings)))
            scores = Scorer(model, inputs).write(folder.scores(index), is_last=index == benchmark.lessons - 1)
            _report_accuracy(title, index + 1, scores["accuracy"], _prefixed(plot, config.data.score_on))
            yield scores


def _title(benchmark: Benchmark, index: int) -> str:
    """Names a lesson in progress bars and notices."""
    experience, lesson = divmod(index, benchmark.lessons_each)
    title = f"Experience {experience + 1}/{len(benchmark.experiences)}"
    return f"{title}, lesson {lesson + 1}/{benchmark.lessons_each}" if benchmark.lessons_each > 1 else title


def _score_checkpoint(folder: Workdir, inputs: RunInputs, index: int, is_last: bool) -> Scores:
    parallel.limit_compiled_code(hosts.gather)
    return Scorer(folder.load(index), inputs).write(folder.scores(index), is_last)


@hosts.leading
def _publish(folder: Workdir, inputs: RunInputs, scores: list[Scores]) -> dict[str, Any]:
    results = write_results(folder, inputs, scores)
    write_report(results, folder.path / "report.html")
    return results


def _report_accuracy(title: str, lessons: int, row: list[float | None], plot: Plot) -> None:
    average = accuracy.mean(row)
    if average is not None:
        each = {f"accuracy_on_experience_{i + 1}": value for i, value in enumerate(row) if value is not None}
        plot(lessons, each | {"average_accuracy": average})
        shown = " ".join("-" if value is None else f"{value:.2f}" for value in row)
        log.info("%s: average accuracy %.3f (%s)", title, average, shown)


def _prefixed(plot: Plot, prefix: str) -> Plot:
    return lambda step, scalars: plot(step, {f"{prefix}/{name}": value for name, value in scalars.items()})


@contextlib.contextmanager
def _tensorboard(folder: Path) -> Iterator[Plot]:
    """Yields a function that writes scalars for TensorBoard, on the leading host."""
    if hosts.index():
        yield lambda step, scalars: None
        return
    from tensorboardX import SummaryWriter

    # An absolute path, because the writer takes a leading "s3:" or "gs:" for a bucket.
    with SummaryWriter(str(folder.absolute()), flush_secs=10) as writer:

        def plot(step: int, scalars: Mapping[str, float]) -> None:
            for name, value in scalars.items():
                writer.add_scalar(name, value, step)

        yield plot
