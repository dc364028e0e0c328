"""The loop over experiences."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from mucil_jax.benchmark.estimate import warn_if_slow
from mucil_jax.benchmark.fetching import fetch
from mucil_jax.benchmark.inputs import Inputs, load_inputs
from mucil_jax.benchmark.report.page import write_report
from mucil_jax.benchmark.results import write_results
from mucil_jax.benchmark.scoring import Scorer, Scores, saved_scores
from mucil_jax.benchmark.workdir import Workdir, defining_settings
from mucil_jax.config.resolving import flatten
from mucil_jax.config.schema import Config
from mucil_jax.errors import MucilError
from mucil_jax.evaluation import accuracy
from mucil_jax.methods.protocol import Experience, Method
from mucil_jax.methods.registry import METHODS, resolve_config
from mucil_jax.model.checkpoints import Checkpoint
from mucil_jax.runtime import download, hosts, parallel, stopping
from mucil_jax.runtime.progress import log, notices
from mucil_jax.training.monitor import Monitor

Log = Callable[[int, Mapping[str, float]], None]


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
    """
    if mode not in ("train", "eval"):
        raise MucilError(f"mode must be train or eval, not {mode!r}.")
    folder = Workdir(workdir)
    settings = resolve_config((folder.saved_values() if mode == "eval" else {}) | flatten(config or {}))
    method = hosts.together(lambda: METHODS[settings.method](settings))
    folder.check_settings(settings)
    if mode == "eval" and not folder.finished():
        raise MucilError(f"The run in {folder.path} has not finished an experience yet. Train it first.")
    with notices(), parallel.memory_errors():
        inputs = hosts.together(lambda: _inputs(settings, method))
        _require_one_run(settings, inputs, mode)
        with folder.locked(), folder.disk_errors(), stopping.deferred():
            if mode == "eval":
                folder.check_model(settings, inputs.content())
            else:
                folder.claim(settings, inputs.content(), inputs.encoders())
                folder.tidy()
                warn_if_slow(settings, method, inputs, folder.finished())
            inputs.encode()
            scores = list(_scores_so_far(settings, folder, method, inputs, afresh=mode == "eval"))
            if mode == "train":
                scores += _learn(settings, folder, method, inputs)
            elif len(scores) < settings.num_experiences:
                log.warning("Only %d of %d experiences are learned so far.", len(scores), settings.num_experiences)
            return _publish(settings, folder, inputs, scores)


def _inputs(config: Config, method: Method) -> Inputs:
    try:
        return load_inputs(config, method)
    except MucilError:
        if download.is_offline():  # A job may queue for hours, so it must not find its missing files one by one.
            fetch([config])
        raise


def _require_one_run(config: Config, inputs: Inputs, mode: str) -> None:
    steering = {"mode": mode, "eval": config.eval, "image_encoder.cache": config.image_encoder.cache}
    views = hosts.gather(defining_settings(config) | steering | inputs.content())
    for host, view in enumerate(views):
        if names := [name for name in view if view[name] != views[0].get(name)]:
            raise MucilError(f"Hosts 0 and {host} differ in: {', '.join(names)}. Give all the same settings and files.")


@hosts.leading
def _publish(config: Config, folder: Workdir, inputs: Inputs, scores: list[Scores]) -> dict[str, Any]:
    results = write_results(config, folder, inputs, scores)
    write_report(results, folder.path / "report.html")
    return results


def _scores_so_far(config: Config, folder: Workdir, method: Method, inputs: Inputs, afresh: bool) -> Iterator[Scores]:
    """For each experience that has a checkpoint. With `afresh`, the last of those counts as the run's last."""
    last = (folder.finished() if afresh else config.num_experiences) - 1
    for index in range(folder.finished()):
        scores = None if afresh else saved_scores(folder.scores(index), config, inputs, index == last)
        if scores is None:
            parallel.limit_compiled_code(hosts.gather)
            scorer = Scorer(config, method, folder.load(index), inputs, index)
            scores = scorer.write(folder.scores(index), index == last)
        yield scores


def _learn(config: Config, folder: Workdir, method: Method, inputs: Inputs) -> Iterator[Scores]:
    """Learns the experiences that are left, and yields the scores of each."""
    experiences, first = inputs.benchmark.experiences, folder.finished()
    if first == len(experiences):
        log.info("%s is trained already.", folder.path)
        return
    last = folder.load(first - 1, with_memory=True) if first else None
    step = Monitor(folder=folder.partial(first)).saved_step()
    if first or step:
        log.info("Resuming at experience %d, step %d.", first + 1, step)
        folder.note_resume(first, step)
    state, steps = (last.state, last.steps) if last else (None, 0)
    with _tensorboard(folder.path / "tensorboard") as record:
        for index, classes in list(enumerate(experiences))[first:]:
            parallel.limit_compiled_code(hosts.gather)
            title, known = f"Experience {index + 1}/{len(experiences)}", inputs.known(index)
            monitor = Monitor(title, folder.partial(index), steps, _prefixed(record, "train"))
            train, validation = inputs.train.of_classes(classes), inputs.validation.of_classes(classes)
            state = method.learn(
                state, Experience(index, known, train, validation, monitor, len(inputs.benchmark.bank.concepts))
            )
            steps = monitor.steps
            checkpoint = Checkpoint(config, inputs.encoders(), known, state, steps, monitor.seconds())
            folder.save(index, checkpoint)
            scorer = Scorer(config, method, checkpoint, inputs, index)
            scores = scorer.write(folder.scores(index), is_last=index == len(experiences) - 1)
            _report_progress(title, scores["accuracy"], _prefixed(record, config.data.score_on))
            yield scores


def _report_progress(title: str, row: list[float | None], record: Log) -> None:
    if (average := accuracy.mean(row)) is not None:
        each = {f"accuracy_on_experience_{i + 1}": value for i, value in enumerate(row) if value is not None}
        record(len(row), each | {"average_accuracy": average})
        shown = " ".join("-" if value is None else f"{value:.2f}" for value in row)
        log.info("%s: average accuracy %.3f (%s)", title, average, shown)


def _prefixed(log: Log, prefix: str) -> Log:
    return lambda step, scalars: log(step, {f"{prefix}/{name}": value for name, value in scalars.items()})


@contextlib.contextmanager
def _tensorboard(folder: Path) -> Iterator[Log]:
    if hosts.index():
        yield lambda step, scalars: None
        return
    from tensorboardX import SummaryWriter

    # An absolute path, because the writer takes a leading "s3:" or "gs:" for a bucket.
    with SummaryWriter(str(folder.absolute()), flush_secs=10) as writer:

        def log(step: int, scalars: Mapping[str, float]) -> None:
            for name, value in scalars.items():
                writer.add_scalar(name, value, step)

        yield log
