"""Writes a run's `report.html`, a single page that needs no other files."""

from pathlib import Path

import jinja2

from mucil_jax.benchmark.report import concept_figures, figures
from mucil_jax.benchmark.report.figures import Results
from mucil_jax.benchmark.report.mask_figures import mask_pictures
from mucil_jax.config.resolving import flatten
from mucil_jax.evaluation import drawing
from mucil_jax.runtime import storage
from mucil_jax.runtime.wording import HEADS


def number(value: float | None) -> str:
    """Formats a score with three decimals, or as "n/a" if there is none."""
    return "n/a" if value is None else f"{value:.3f}"


def template(name: str) -> jinja2.Template:
    """Loads one of the pages beside this file. It escapes all that it is given."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    environment.filters["mask_pictures"] = mask_pictures
    environment.globals["heads"] = HEADS
    return environment.get_template(name)


def write_report(results: Results, path: Path) -> None:
    """Draws the figures for a run's results, and writes the page to `path`."""
    with drawing.style():
        drawn = {"matrix": figures.accuracy_matrix(results), "curve": figures.accuracy_curve(results)}
        if results["anytime_accuracy"]:
            drawn["anytime"] = figures.anytime_curve(results)
        concepts = results["concepts"]
        if concepts:
            drawn |= {
                "ccrf": concept_figures.ccrf_curve(results),
                "acr": concept_figures.acr_matrix(results),
                "interventions": concept_figures.intervention_curves(results),
                "web": concept_figures.concept_web(results),
            }
            if concepts["heat_maps"]:
                drawn["heat_maps"] = concept_figures.heat_maps(concepts["heat_maps"])
        images = {name: figures.data_uri(figure) for name, figure in drawn.items()}
    page = template("page.html").render(run=results, images=images, settings=flatten(results["config"]))
    storage.write_text(path, page)
