"""Draws how much of a class is set aside against how much of the others is lost."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from mucil_jax.evaluation import drawing
from mucil_jax.learner.outputs import SetAside
from mucil_jax.runtime import storage
from mucil_jax.runtime.wording import percent


def draw(path: Path, found: SetAside) -> None:
    """Saves the curve, with the model's own threshold on it, in the format that the file's name gives."""
    points = found.curve[::-1]
    shares = [it.set_aside for it in points]
    lost = [it.lost for it in points]
    rates = [it.miss_rate for it in points] if found.is_held_out else []
    right = min(1.0, 1.15 * max(found.miss_rate, *lost, *rates))
    with drawing.style():
        figure = Figure(figsize=(6, 3.8), layout="constrained")
        axes = figure.subplots()
        photos = "held-out photos" if found.is_held_out else "these photos"
        axes.step([*lost, right], [*shares, shares[-1]], where="post", color=drawing.BLUE, label=f"Lost, of {photos}")
        if rates:
            steps = [rates[0], *rates, right], [0, *shares, shares[-1]]
            axes.step(*steps, where="post", color=drawing.GREY, label="The rate that can be promised for new ones")
        axes.axvline(found.miss_rate, color=drawing.ORANGE, ls=":", label=f"Your rate, {percent(found.miss_rate)}")
        own = "Nothing is set aside" if found.threshold is None else f"The model's threshold, {found.threshold:.3f}"
        axes.plot(found.lost or 0, found.share or 0, "o", color=drawing.ORANGE, clip_on=False, label=own)
        axes.set(xlim=(-0.01 * right, right), ylim=(0, 1.02), xlabel="Photos of other classes that are lost")
        axes.set_ylabel(f"Photos of {drawing.short(found.label, 24)} that are set aside")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside lower center", ncols=2)
        with storage.staged(path) as staging:
            figure.savefig(staging, format=path.suffix.lower()[1:], dpi=150)
