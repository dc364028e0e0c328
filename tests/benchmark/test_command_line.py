"""`python -m mucil_jax.main`: its flags, configs, output and messages."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import mucil_jax
from mucil_jax.cli.benchmark import default_workdir
from mucil_jax.cli.common import split_flags
from mucil_jax.config.files import shipped_configs
from mucil_jax.config.resolving import keys
from mucil_jax.main import main
from mucil_jax.methods.registry import resolve_config
from tests import tiny

ROOT = Path(__file__).parents[2]


def test_train_then_eval_print_scores_and_the_report(settings, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny.write_config(tmp_path / "mine.py", settings)
    assert main(["--config=mine.py", "--config.seed", "3"]) == 0
    printed = capsys.readouterr()
    (workdir,) = (tmp_path / "runs").iterdir()
    results = json.loads((workdir / "results.json").read_text())
    assert results["config"]["seed"] == 3
    assert printed.out.splitlines()[0] == f"Final average accuracy (FAA): {results['faa']:.3f}"
    assert printed.out.splitlines()[-1] == f"Report: {workdir / 'report.html'}"
    assert "Experience 2/2" in printed.err
    for arguments in ([f"--workdir={workdir}"], [f"--workdir={workdir}", "--config=mine.py"]):
        assert main([*arguments, "--mode=eval"]) == 0
        assert capsys.readouterr().out == printed.out


def test_a_flag_beats_the_file_which_beats_the_method():
    flags = ["--config.train.epochs=2", "--config.data.shuffle_classes", "--config.data.class_order=oak tree, b"]
    file = {"train.epochs": 7, "train.batch_size": 6}
    config = resolve_config(file | split_flags([*flags, "--config.replay.concepts", "False"])[1])
    assert (config.train.epochs, config.train.batch_size, config.train.learning_rate) == (2, 6, 1e-3)
    assert (config.data.shuffle_classes, config.data.class_order) == (True, ("oak tree", "b"))
    assert config.replay.concepts is False


def test_the_default_workdir_follows_the_flags_that_matter():
    assert default_workdir("configs/cub.py", {"data.path": "/a", "train.micro_batch_size": "2"}) == Path("runs/cub")
    assert default_workdir("cub", {"seed": "1"}) != default_workdir("cub", {"seed": "2"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config.train.epoch=1"], "Unknown config key 'train.epoch'. Did you mean 'train.epochs'"),
        (["--config.heads=1"], "Did you mean 'model.heads'"),
        (["--config.train.epochs=two"], "train.epochs must be a whole number, not 'two'"),
        (["--config.train.epochs=0"], "train.epochs must be at least 1"),
        (["--config.train.epochs"], "needs a value"),
        (["--config.train.learning_rate=nan"], "finite"),
        (["--config.replay.strategy=der"], "must be one of none, er, agem"),
        (["--config.method=mucill"], "Did you mean 'mucil'"),
        (["--config.options.depth=1"], "has no options.depth"),
        (["--config.model.heads=5"], "must divide"),
        (["--config.train.keep=best"], "validation_fraction"),
        (["--config.train.batch_size=1"], "at least 2 with replay"),
        (["--config.data.path=/no/such"], "/no/such does not exist"),
        ([], "image-net.org"),
        (["--config=inet10"], "Did you mean 'inet100'"),
        (["--config=typo.py"], "Unknown config key 'train.epoks'"),
        (["--config=broken.py"], "broken.py, line 2 failed: NameError"),
        (["--config=empty.py"], "must define get_config()"),
    ],
)
def test_a_mistake_gives_one_line_and_a_failing_status(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    typo = "import mucil_jax\ndef get_config():\n c = mucil_jax.default_config()\n c.train.epoks = 1\n return c\n"
    for name, text in {"typo.py": typo, "broken.py": "def get_config():\n oops\n", "empty.py": ""}.items():
        (tmp_path / name).write_text(text)
    assert main(["--config=inet100", *arguments]) == 1
    printed = capsys.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert message in printed.err
    assert not (tmp_path / "runs").exists()


def test_the_shipped_configs_load_from_anywhere_with_their_protocols(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configs = {name: resolve_config(mucil_jax.load_config(name)) for name in shipped_configs()}
    paper = {name: configs[name].train for name in ("cifar100", "cub", "inet100")}
    assert [(it.epochs, it.learning_rate, it.batch_size) for it in paper.values()] == [
        (10, 1e-3, 48),
        (25, 3e-4, 64),
        (5, 1e-3, 48),
    ]
    small = [configs[name] for name in ("cifar20_cpu", "cifar100_cpu", "cub100_cpu")]
    assert [(it.data.num_classes, it.num_experiences, it.replay.size) for it in small] == [
        (20, 5, 100),
        (100, 10, 500),
        (100, 10, 500),
    ]


@pytest.mark.parametrize("module", ["mucil_jax.main", "mucil_jax.cli.commands"])
def test_help_imports_neither_jax_nor_transformers(module):
    program = f"import sys, {module} as m\ntry: m.main(['--help'])\n"
    program += "finally: print({'jax', 'transformers'} & set(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.startswith("usage:")
    assert printed.endswith("set()\n")


def test_every_config_key_and_public_name_is_documented():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs" / "configuration.md").read_text()))
    assert set(keys()) <= documented
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert [name for name in mucil_jax.__all__ if f"`{name}" not in manual or not getattr(mucil_jax, name)] == []
