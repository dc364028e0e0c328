"""`mucil report --curves`: what the figures hold, and the page in a real browser."""

import json

import numpy as np
import pytest

from mucil_jax.benchmark.report import curves
from mucil_jax.cli.commands import main
from mucil_jax.evaluation import drawing
from tests import browser
from tests.benchmark.test_tables import compared, results

NAME = "_<img src=x onerror=document.title=1> $x_{"


def runs():
    """Three seeds with exemplars, and one run that stores nothing."""
    matrices = ([[0.9], [0.4, 0.6]], [[0.8], [0.5, 0.7]], [[1.0], [0.6, 0.8]])
    found = [
        results(0.5 + seed / 10, {"seed": seed}) | {"accuracy_matrix": matrix, "memory_bytes": 5_000_000}
        for seed, matrix in enumerate(matrices)
    ]
    bare = {"accuracy_matrix": [[None], [None, 0.2]], "memory_bytes": 0, "name": NAME}
    return [*found, results(0.2, {"replay.strategy": "none"}) | bare]


@pytest.fixture
def root(tmp_path):
    for index, run in enumerate(runs()):
        (tmp_path / "runs" / str(index)).mkdir(parents=True)
        (tmp_path / "runs" / str(index) / "results.json").write_text(json.dumps(run | {"format_version": 1}))
    return tmp_path / "runs"


def test_the_figures_hold_the_mean_and_the_spread_over_seeds():
    series = curves.gather(compared(*runs()))
    (axes,) = curves.over_experiences(series).axes
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines], [[0.9, 0.6], [np.nan, 0.2]])
    band = {(x, round(y, 6)) for x, y in axes.collections[0].get_paths()[0].vertices}
    assert band == {(1, 0.8), (1, 1.0), (2, 0.5), (2, 0.7)}
    (axes,) = curves.against_bytes(series).axes
    np.testing.assert_allclose([line.get_xydata()[0] for line in axes.lines], [[5e6, 0.6], [0, 0.2]])
    np.testing.assert_allclose(axes.collections[0].get_segments(), [[[5e6, 0.5], [5e6, 0.7]]])
    assert axes.get_xlim()[0] < 0 < 5e6 < axes.get_xlim()[1]


def test_with_a_larger_first_experience_each_image_weighs_the_same():
    more = {"accuracy_matrix": [[0.9], [0.8, 0.2]], "memory_bytes": 0}
    more["experiences"] = [{"train_images": 9, "test_images": count, "known_concepts": 9} for count in (50, 10)]
    (axes,) = curves.over_experiences(curves.gather(compared(results(0.5, {"first_classes": 50}) | more))).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), [0.9, 0.7])
    assert axes.get_ylabel() == "Accuracy on all images so far"


@pytest.mark.parametrize("draw", [curves.over_experiences, curves.against_bytes])
def test_a_long_legend_fits_and_tells_all_rows_apart_above_the_warning(draw):
    more = {"accuracy_matrix": [[0.9], [0.8, 0.2]], "memory_bytes": 10}
    rows = [
        {"scenario": ("class", "task")[at % 2], "data.concepts": "ab"[at % 2] * 150, "train.epochs": at + 1}
        for at in range(10)
    ]
    with drawing.style():
        figure = draw(curves.gather(compared(*(results(0.5, values) | more for values in rows))))
        figure.draw_without_rendering()
    (legend,) = figure.legends
    (note,) = figure.texts
    assert len({text.get_text() for text in legend.texts}) == 10
    assert "different protocols (scenario)" in note.get_text()
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
    assert 0 <= note.get_window_extent().y0 < note.get_window_extent().y1 < legend.get_window_extent().y0


def test_the_page_shows_both_figures_and_keeps_names_as_text(root, tmp_path, capsys):
    assert main(["report", str(root), "--curves", str(tmp_path / "figures")]) == 0
    assert "0.600 ± 0.100" in capsys.readouterr().out
    with browser.chromium() as chromium:
        page = chromium.new_page()
        page.goto((tmp_path / "figures" / "comparison.html").as_uri())
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
        assert NAME in page.inner_text("table")
        links = [link.get_attribute("href") for link in page.query_selector_all("a")]
    assert [(tmp_path / "figures" / link).read_bytes()[:5] for link in links] == [b"%PDF-"] * 2


def test_a_file_in_place_of_the_folder_is_left_alone(root, tmp_path, capsys):
    (tmp_path / "taken").write_text("mine")
    assert main(["report", str(root), "--curves", str(tmp_path / "taken")]) == 1
    assert "Cannot write to" in capsys.readouterr().err
    assert (tmp_path / "taken").read_text() == "mine"
