"""The report's figures about concepts. Draw them inside `drawing.style()`."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mucil_jax.benchmark.report.figures import Results, fraction_matrix, new_axes
from mucil_jax.evaluation.drawing import BLUE, GREY, ORANGE, heat_map_row, short
from mucil_jax.runtime.wording import HEADS

_COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00")
_WEB_EXPERIENCES = 5
_WEB_CLASSES_PER_EXPERIENCE = 3
_WEB_CONCEPTS = 22


def ccrf_curve(results: Results) -> Figure:
    """Plots concept-class relationship forgetting after each experience from the second on."""
    figure, axes = new_axes("Experiences learned", "CCRF")
    values = np.array(results["concepts"]["ccrf_by_experience"], float)
    axes.axhline(0, color=GREY, lw=0.8)
    axes.plot(np.arange(len(values)) + 2, values, "o-", color=BLUE, lw=2)
    axes.grid(axis="y", alpha=0.25)
    return figure


def acr_matrix(results: Results) -> Figure:
    """Draws the active concept ratio: which experience's concepts are active on which experience's images."""
    return fraction_matrix(results["concepts"]["acr"], "Concepts new in experience", "Images of experience")


def intervention_curves(results: Results) -> Figure:
    """Plots accuracy against the number of concepts corrected, for each head."""
    figure, axes = new_axes("Concepts corrected", "Accuracy")
    curves = results["concepts"]["interventions"]
    steps = np.arange(len(curves["corrected"]))
    for (head, orders), colour in zip(curves["heads"].items(), _COLOURS, strict=False):
        axes.plot(steps, orders["uncertain"], "o-", color=colour, ms=3, label=HEADS[head].capitalize())
        axes.plot(steps, orders["random"], "--", color=colour, lw=1)
    axes.plot([], [], "--", color=GREY, lw=1, label="The same, in random order")
    axes.set_xticks(steps, [str(count) for count in curves["corrected"]])
    axes.grid(axis="y", alpha=0.25)
    axes.legend(loc="best")
    return figure


def heat_maps(examples: Sequence[Mapping[str, Any]]) -> Figure:
    """Draws a row for each example: its photo, and then a heat map for each of its concepts.

    An example has a `jpeg`, a `label` and `concepts`. Each concept has a `name`, a `score` and its `heat`. So has
    its `evidence` for a class, if there is any, which is drawn first.
    """
    examples = [_with_evidence_first(example) for example in examples]
    columns = 1 + max(len(example["concepts"]) for example in examples)
    figure = Figure(figsize=(1.85 * columns, 2.2 * len(examples)), layout="constrained")
    for row, example in zip(figure.subplots(len(examples), columns, squeeze=False), examples, strict=True):
        heat_map_row(row, example)
    return figure


def _with_evidence_first(example: Mapping[str, Any]) -> Mapping[str, Any]:
    if "evidence" not in example:
        return example
    evidence = example["evidence"] | {"name": f"Why {example['evidence']['name']}"}
    return {**example, "concepts": [evidence, *example["concepts"]]}


def _most_shared(uses: collections.Counter[str], introduced: Mapping[str, int]) -> list[str]:
    """Picks the concepts for the web, taking each experience's most used ones in turn. Returns them by experience."""
    ranked = []
    taken_from = collections.Counter[int]()
    for concept, _ in uses.most_common():
        experience = introduced[concept]
        ranked.append((taken_from[experience], experience, concept))
        taken_from[experience] += 1
    picked = [concept for _, _, concept in sorted(ranked)[:_WEB_CONCEPTS]]
    return sorted(picked, key=lambda concept: introduced[concept])


def concept_web(results: Results) -> Figure:
    """Draws some classes of each experience, joined to the concepts that they share most (the paper's Figure 1)."""
    lists = results["class_concepts"]
    learned = results["experiences"][: len(results["accuracy_matrix"])]
    if learned[0]["domain"]:  # Every domain has the same classes.
        learned = learned[:1]
    introduced: dict[str, int] = {}
    for index, experience in enumerate(learned):
        for concept in (concept for name in experience["classes"] for concept in lists[name]):
            introduced.setdefault(concept, index)
    shown = np.unique(np.linspace(0, len(learned) - 1, _WEB_EXPERIENCES).round().astype(int)).tolist()
    classes = [(index, name) for index in shown for name in learned[index]["classes"][:_WEB_CLASSES_PER_EXPERIENCE]]
    uses = collections.Counter(concept for _, name in classes for concept in lists[name])
    concepts = _most_shared(uses, introduced)

    figure = Figure(figsize=(9.2, 0.8 + 0.22 * max(len(concepts), len(classes))), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-0.75, 1.75), ylim=(1.04, -0.1))
    axes.set_axis_off()
    colour = {index: _COLOURS[position] for position, index in enumerate(shown)}
    height = dict(zip(concepts, np.linspace(0, 1, len(concepts)), strict=True))
    along = np.linspace(0, 1, 24)
    for y, (index, name) in zip(np.linspace(0, 1, len(classes)), classes, strict=True):
        ends = [height[concept] for concept in lists[name] if concept in height]
        curves = [np.column_stack([along, y + (end - y) * along**2 * (3 - 2 * along)]) for end in ends]
        axes.add_collection(LineCollection(curves, colors=colour[index], linewidths=0.9, alpha=0.55))
        axes.plot(0, y, "o", color=colour[index])
        axes.text(-0.03, y, f"{short(name, 34)}  ({index + 1})", ha="right", va="center")
    for concept, y in height.items():
        axes.plot(1, y, "s", color=colour.get(introduced[concept], GREY), ms=5)
        axes.text(1.03, y, f"({introduced[concept] + 1})  {short(concept, 38)}", va="center")
    axes.text(0, -0.08, "Class (experience)", ha="right", weight="bold")
    axes.text(1, -0.08, "Concept (first used in)", weight="bold")
    return figure
