"""`mucil report`: comparing runs over seeds, and printing the table."""

import csv
import io
import json
from pathlib import Path

import pytest

import mucil_jax
from mucil_jax import MucilError
from mucil_jax.benchmark import paper
from mucil_jax.benchmark.report import tables
from mucil_jax.benchmark.report.comparison import Comparison, Figure, Row, compare
from mucil_jax.config.resolving import flatten, nest
from mucil_jax.methods.registry import resolve_config
from mucil_jax.model import migration


def results(faa, values=None, test_images=10_000):
    """Results as a run of the paper's CIFAR-100 config would write them."""
    config = resolve_config(flatten(mucil_jax.load_config("cifar100")) | (values or {}))
    return {
        "format_version": migration.RUN_FORMAT,
        "code": {},
        "name": None,
        "complete": True,
        "faa": faa,
        "af": 0.25,
        "concepts": None,
        "scored_on": "test",
        "config": nest(flatten(config)),
        "content": {"training images": "a", "test images": str(test_images), "image encoder": "c"},
        "class_order": [str(label) for label in range(100)],
        "experiences": [{"train_images": 10_000, "test_images": test_images // 5, "known_concepts": 9}] * 5,
    }


def compared(*runs):
    """Compares runs, each given as its results."""
    return compare({Path(f"run{index}"): migration.run_results(run) for index, run in enumerate(runs)})


def test_seeds_are_pooled_and_the_papers_figures_are_marked_as_quoted():
    seeds = [results(faa, {"seed": seed, "data.path": f"/copy{seed}"}) for seed, faa in enumerate([0.5, 0.6, 0.7])]
    found = compared(*seeds, results(0.4, {"replay.strategy": "agem"}), results(0.3, {"train.epochs": 1}))
    assert [(row.settings, row.seeds, row.figures[0].mean) for row in found.rows] == [
        ("", 3, pytest.approx(0.6)),
        ("quoted from the paper's Table 1", None, 0.67),
        ("replay.strategy=agem", 1, 0.4),
        ("quoted from the paper's Table 1", None, 0.36),
        ("train.epochs=1", 1, 0.3),
    ]
    assert found.rows[0].figures[:3] == [Figure(pytest.approx(0.6), pytest.approx(0.1)), Figure(0.25, 0), None]
    assert found.warnings == []
    assert all(paper.DEVIATIONS[1] in render(found) for render in tables.FORMATS.values())
    assert "0.600 ± 0.100" in tables.terminal(found)


def test_other_protocols_are_warned_of_and_get_no_quoted_figures():
    found = compared(results(0.5, test_images=500), results(0.5, test_images=600))
    assert [row.seeds for row in found.rows] == [1, 1]
    assert "different protocols (data)" in found.warnings[0]
    assert not found.notes


def test_unfinished_and_repeated_runs_are_left_out_with_a_warning():
    found = compared(results(0.5), results(0.9), results(0.1, {"seed": 1}) | {"complete": False})
    assert (found.rows[0].seeds, found.rows[0].figures[0]) == (1, Figure(0.5))
    assert ["repeats" in found.warnings[0], "unfinished" in found.warnings[1]] == [True, True]
    with pytest.raises(MucilError, match="None of these runs is finished"):
        compared(results(0.1) | {"complete": False})


def test_names_stay_text_in_every_format():
    table = Comparison(["FAA"], [Row("=SUM(1)_x", 'a|b & 5% \\x{$} <i>,"\n\x1b', 1, [Figure(0.5)])], [], [])
    assert r"""| =SUM(1)\_x | a\|b \& 5% \\x{\$} \<i\>,"\\n\\x1b | 1 | 0.500 |""" in tables.markdown(table)
    assert r"=SUM(1)\_x & a\textbar{}b \& 5\% \textbackslash{}x\{\$\} \textless{}i" in tables.latex(table)
    _, row = csv.reader(io.StringIO(tables.comma_separated(table)))
    assert row[:4] == ["'=SUM(1)_x", r'a|b & 5% \x{$} <i>,"\n\x1b', "1", "0.5"]
    assert len(tables.terminal(table).splitlines()) == 2


def test_runs_from_before_a_key_existed_are_labelled_by_what_they_ran_with():
    old, new = (json.loads(json.dumps(results(0.5, {"method": "cim", "seed": seed}))) for seed in (0, 1))
    old["format_version"] = 1
    del old["config"]["data"]["domain_order"], old["config"]["scenario"]
    del old["config"]["options"]["mask_steps"], old["config"]["options"]["area_weight"]
    assert [row.settings for row in compared(old, new).rows] == ["options.mask_steps=0", "options.mask_steps=20"]


def test_a_plug_ins_results_are_reported_after_its_name_has_been_built_in():
    saved = results(0.5)
    saved["config"] |= {"method": "gmm", "options": {"components": 3}}
    assert [row.method for row in compared(saved).rows] == ["gmm"]


def test_a_plug_in_that_replaces_a_built_in_method_has_its_own_row_and_no_quoted_figures():
    rows = compared(results(0.5) | {"code": {"method": "7"}}, results(0.6)).rows
    assert [row.settings for row in rows] == ["code=7", "code=built-in", "quoted from the paper's Table 1"]
