"""`mucil sweep`: which runs a table stands for, and how they are run and resumed."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import mucil_jax
from mucil_jax.benchmark import sweeps
from mucil_jax.cli.commands import main
from mucil_jax.cli.common import split_flags
from mucil_jax.config.resolving import flatten
from mucil_jax.methods.bottlenecks.labo import Labo
from mucil_jax.methods.registry import resolve_config
from mucil_jax.model import checkpoints
from tests import tiny

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin.py"


def expand(name, **selection):
    return sweeps.expand(name, sweeps.Selection(**selection), {}, Path("root"))


def test_every_table_expands_to_its_cells():
    counts = {name: len(expand(name, seeds=[0])) for name in sweeps.table_names()}
    assert counts == {"table1": 78, "table2": 15, "table3": 9, "table4": 6, "table5": 6, "tableA6": 27} | {
        "tableA7": 42,
        "tableA8": 42,
        "tableA9": 72,
        "tableA10": 72,
        "tableA11": 72,
    } | {"tableM1": 7, "tableM2": 8, "tableM3": 21, "tableM4": 2}


def test_the_masking_tables_carry_their_options_onto_a_small_protocol():
    jobs = expand("tableM2", rows=["text-relevant-10"], seeds=[0], protocol="cub_captions_cpu")
    jobs += expand("tableM3", rows=["ssf-5"], seeds=[0], protocol="cub_captions_cpu")
    masking, ssf = (job.settings for job in jobs)
    assert (masking.options["text_first"], masking.options["relevant"], masking.num_experiences) == (True, True, 10)
    assert (ssf.method, ssf.train) == ("ssf", masking.train)


def test_tables_share_the_runs_that_they_have_in_common():
    def workdirs(name, row):
        return [job.workdir for job in expand(name, rows=[row], datasets=["cub"])]

    assert workdirs("table3", "mucil") == workdirs("A7", "mucil-er-5") == workdirs("tableA9", "5-10")
    assert len({*workdirs("table3", "mucil"), *workdirs("table1", "mucil-er-5")}) == 6


def test_a_baseline_keeps_its_own_training_settings_and_mucil_the_papers():
    labo, mucil = (job.settings for job in expand("table2", rows=["mucil", "labo"], datasets=["cub"], seeds=[7]))
    assert (mucil.train.epochs, mucil.seed, mucil.num_experiences) == (25, 7, 1)
    assert (labo.train.epochs, labo.image_encoder.name) == (
        Labo.defaults["train.epochs"],
        "openai/clip-vit-base-patch16",
    )


def test_listed_commands_mean_the_same_runs(tmp_path, capsys):
    arguments = ["--protocol=cifar20_cpu", "--rows=cbm_joint-er", "--seeds=0", "--data", "cifar100=/my data; x"]
    assert main(["sweep", "tableA7", "--list", f"--root={tmp_path}", *arguments]) == 0
    printed = capsys.readouterr()
    settings = [
        resolve_config(flatten(mucil_jax.load_config("cifar20_cpu")) | split_flags(shlex.split(line))[1])
        for line in printed.out.splitlines()
    ]
    assert [(it.num_experiences, it.replay.size, it.data.path) for it in settings] == [
        (n, 400, "/my data; x") for n in (5, 10)
    ]
    assert "2 of 2 runs are left" in printed.err
    assert main(["sweep", "table4", "--list", "--datasets=imagenet100"]) == 0
    assert "6 of 6 runs are left" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "table9"], "one of: table1, table2"),
        (["sweep", "table1", "--rows=mucl"], "Did you mean 'mucil'"),
        (["sweep", "table1", "--datasets=inet"], "'imagenet100'"),
        (["sweep", "table1", "--config.seed=1"], "--seeds"),
        (["sweep", "table5", "--datasets=imagenet100", "--seeds=0"], "2 of 2 runs failed"),
        (["report", "."], "no results.json"),
        (["report", ".", "--metrics=fa"], "Did you mean 'faa'"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert message in capsys.readouterr().err


def test_the_example_plug_in_trains_resumes_sweeps_and_reports(encoders, tmp_path, capsys):
    flags = [f"--config.image_encoder.name={encoders / 'vit'}", f"--config.text_encoder.name={encoders / 'bert'}"]
    flags += ["--config.image_encoder.size=8", "--config.eval.yardsticks=false", "--config.eval.concepts=false"]
    sweep = ["sweep", str(PLUGIN), "--seeds=0,1", f"--root={tmp_path}", *flags]
    save = checkpoints.save

    def stop(folder, checkpoint):
        if folder.name == "experience_02":
            raise KeyboardInterrupt
        save(folder, checkpoint)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoints, "save", stop)
        assert main(sweep) == 130
    assert main(sweep) == 0
    runs = [json.loads(path.read_text()) for path in tmp_path.rglob("results.json")]
    assert [run["resumed_from"] for run in runs if run["resumed_from"]] == [{"experience": 2, "step": 0}]
    assert len({json.dumps(run["accuracy_matrix"]) for run in runs}) == 1
    assert runs[0]["faa"] >= 0.5
    capsys.readouterr()
    assert main(sweep) == 0
    assert capsys.readouterr().err.count("is finished already") == 4

    # A process that has never heard of the plug-in can report on its runs, and names it when asked to score one.
    def fresh(*arguments):
        program = "import sys; from mucil_jax.cli.commands import main; sys.exit(main())"
        return subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True, check=False)

    lines = fresh("report", tmp_path, "--format=markdown").stdout.splitlines()
    assert sorted(line.split(" | ")[1:3] for line in lines[2:]) == [
        [f"options.temperature={t}", "2"] for t in (1.0, 100.0)
    ]
    refused = fresh("run", "--mode=eval", f"--workdir={next(tmp_path.rglob('run.json')).parent}")
    assert "the method 'prototypes', which is not registered" in refused.stderr


def test_a_sweep_does_not_pass_off_old_scores_for_changed_inputs(settings, colours, tmp_path, capsys):
    file = tiny.write_config(tmp_path / "mine.py", settings | {"method": "ridge_cbm", "options.width": 16})
    file.write_text(file.read_text() + "def get_sweep():\n    return {'only': {}}\n")
    sweep = ["sweep", str(file), "--seeds=0", f"--root={tmp_path / 'root'}"]
    assert main(sweep) == 0
    assert main([*sweep, "--data", f"folder={tiny.write_colours(tmp_path / 'more', train=7)}"]) == 1
    (colours / "concepts.json").write_text(json.dumps(tiny.CONCEPTS | {"red": ["warm"]}))
    assert main(sweep) == 1
    printed = capsys.readouterr().err
    assert "the training images changed" in printed
    assert "the concepts changed" in printed


def test_a_method_under_another_methods_training_settings_is_warned_of(capsys):
    main(["run", "--config=cub", "--config.method=cbm_joint", "--config.data.path=/no/such"])
    assert "For cbm_joint's own, add: --config.train.epochs=30" in capsys.readouterr().err
